"""Runs one command to its end, and leaves none of its processes behind."""

import asyncio
import ctypes
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import psutil

from shim.errors import UsageError
from shim.process.lifetime import original_limits
from shim.records.credentials import in_process
from shim.records.redaction import Redactor

_PR_SET_CHILD_SUBREAPER = 36
_TAIL = 8192  # characters of output that are kept
MOST_STDOUT = 16 << 20  # bytes that can be compared
_GRACE = 1.0  # between SIGTERM and SIGKILL


@dataclass(eq=False)
class Family:
    """One command's processes. A daemon leaves its session, and is then known by its $SHIM_RUN_DIR."""

    run_dir: str
    leader: int = 0

    def has(self, process: psutil.Process) -> bool:
        with suppress(OSError, psutil.Error):
            is_in_session = os.getsid(process.pid) == self.leader
            return is_in_session or process.environ().get("SHIM_RUN_DIR") == self.run_dir
        return False


class _Reaper:
    """Linux can hand orphans to us. That is a setting of the whole process, so there is one of these."""

    def __init__(self) -> None:
        self._running = 0
        self._strangers: set[psutil.Process] = set()

    @contextmanager
    def no_orphans(self, family: Family) -> Iterator[None]:
        if sys.platform != "linux":
            yield
            return
        prctl = ctypes.CDLL(None).prctl
        if not self._running:
            self._strangers = set(psutil.Process().children())
            prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        self._running += 1
        try:
            yield
        finally:
            self._running -= 1
            while orphans := self._orphans(family):
                for orphan in orphans:
                    self._end(orphan)
            if not self._running:
                prctl(_PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)

    def spare(self, pid: int) -> None:
        """A child of ours that was started while commands were running, and is none of theirs."""
        with suppress(psutil.Error):
            self._strangers.add(psutil.Process(pid))

    def _orphans(self, family: Family) -> list[psutil.Process]:
        """The ones to end now. One that may belong to another command waits until no command is running."""
        children = set(psutil.Process().children()) - self._strangers
        return [child for child in children if not self._running or family.has(child)]

    def _end(self, orphan: psutil.Process) -> None:
        try:
            orphan.kill()
            os.waitpid(orphan.pid, 0)
        except (OSError, psutil.Error):
            self._strangers.add(orphan)


reaper = _Reaper()


class Exit(NamedTuple):
    code: int | None  # None if we had to end it; 128 + N after signal N, as in a shell
    duration: float
    output: str  # the end of stdout and stderr, interleaved and without secrets
    stdout: str = ""  # far more of stdout alone, also without secrets
    ended: float = 0  # Unix time, as in records
    is_stdout_cut: bool = False  # its start was dropped


@dataclass(frozen=True)
class Launch:
    command: Sequence[str]
    environment: Mapping[str, str]
    folder: Path
    stdout: int
    stderr: int
    stdin: int = subprocess.DEVNULL


class Process(Protocol):
    """The leader of a session of its own."""

    pid: int
    returncode: int | None

    def wait(self, timeout: float | None = None) -> int: ...


Start = Callable[[Launch], Process]


def spawn(launch: Launch) -> "subprocess.Popen[bytes]":
    with original_limits():
        return subprocess.Popen(
            launch.command,
            env=launch.environment,
            cwd=launch.folder,
            stdin=launch.stdin,
            stdout=launch.stdout,
            stderr=launch.stderr,
            start_new_session=True,
        )


def without_secrets(text: str) -> str:
    """Reports become CI artifacts, and a command's words and output can hold its keys."""
    return Redactor(in_process(os.environ)).text(text)


async def execute(
    command: Sequence[str],
    environment: Mapping[str, str],
    timeout: float | None,
    folder: Path,
    family: Family,
    stop: asyncio.Event | None = None,
    redact: Callable[[str], str] = without_secrets,
    start: Start = spawn,
    grace: float = _GRACE,
    extension: Callable[[], float] = lambda: 0,
) -> Exit:
    """Run a command until it exits, the timeout passes, `stop` is set or this task is cancelled.

    Whenever the time is up, `extension` is asked for how much longer than `timeout` it may run.
    """
    began = time.monotonic()
    both = bytearray()
    stdout = bytearray()
    tail = (both, 2 * _TAIL)  # enough to redact before the cut
    with (
        reaper.no_orphans(family),
        ThreadPoolExecutor(1) as waiter,  # the loop's own pool has too few threads for many jobs
        _drained(tail) as err,
        _drained(tail, (stdout, MOST_STDOUT)) as out,
    ):
        try:
            child = start(Launch(command, environment, folder, out, err))
        except OSError as error:
            message = f"cannot run {redact(command[0])}: {error.strerror}"
            if " " in command[0]:
                message += "; give it as separate words, or after sh -c"
            raise UsageError(message) from None
        stop = stop or asyncio.Event()
        family.leader = child.pid
        waits: list[asyncio.Future[Any]] = [
            asyncio.wrap_future(waiter.submit(child.wait)),
            asyncio.create_task(stop.wait()),
        ]
        try:
            left = timeout
            while not (await asyncio.wait(waits, timeout=left, return_when=asyncio.FIRST_COMPLETED))[0]:
                assert timeout is not None
                left = began + timeout + extension() - time.monotonic()
                if left <= 0:
                    break
            code = child.returncode
            duration = time.monotonic() - began
            ended = time.time()
            if code is None:  # other runs' calls must go on while it ends
                _ask_to_end(child)
                await asyncio.wait(waits[:1], timeout=grace)
                grace = 0
        finally:
            for wait in waits:
                wait.cancel()
            _end(child, grace)
    output = redact(both.decode("utf-8", "replace"))[-_TAIL:]
    if code and code < 0:
        code = 128 - code
    printed = redact(stdout.decode("utf-8", "replace"))
    return Exit(code, duration, output, printed, ended, is_stdout_cut=len(stdout) == MOST_STDOUT)


def _ask_to_end(child: Process) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(child.pid, signal.SIGTERM)


def _end(child: Process, grace: float) -> None:
    """Blocks on purpose: a second Ctrl-C must not leave the command writing while files are restored."""
    _ask_to_end(child)
    with suppress(subprocess.TimeoutExpired):
        child.wait(grace)
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(child.pid, signal.SIGKILL)
    child.wait()


@contextmanager
def _drained(*tails: tuple[bytearray, int]) -> Iterator[int]:
    """The inlet of a pipe that is always read. Each buffer keeps that many of its last bytes."""
    outlet, inlet = os.pipe()
    os.set_blocking(outlet, False)

    def read() -> None:
        with suppress(BlockingIOError):
            data = os.read(outlet, 1 << 20)
            for buffer, size in tails:
                buffer.extend(data)
                del buffer[:-size]

    loop = asyncio.get_running_loop()
    loop.add_reader(outlet, read)
    try:
        yield inlet
    finally:
        loop.remove_reader(outlet)
        read()
        os.close(outlet)
        os.close(inlet)
