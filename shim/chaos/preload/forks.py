"""Starts the runs of a Python command as forks of one process that has made its imports."""

import asyncio
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, Self

from shim.chaos.command import Launch, Process, reaper
from shim.chaos.jobs import Job
from shim.errors import UsageError

_PYTHON = re.compile(r"python[\d.]*")
_HARMLESS_OPTIONS = ("-u", "-B")
_LONGEST_SHEBANG = 256
_INSIDE = str(Path(__file__).with_name("inside.py"))


class PythonCommand(NamedTuple):
    python: list[str]  # with its options
    words: list[str]  # a script or `-m MODULE`, and its arguments


def program_of(command: Sequence[str], folder: Path) -> PythonCommand:
    first, *words = command
    if not _is_python(first):
        return _script(first, words, folder)
    python = [first]
    while words and words[0] in _HARMLESS_OPTIONS:
        python.append(words.pop(0))
    is_module = len(words) > 1 and words[0] == "-m"
    is_script = bool(words) and (folder / words[0]).is_file()
    if not (is_module or is_script):
        raise _no_python()
    return PythonCommand(python, words)


def can_preload(command: Sequence[str], folder: Path) -> bool:
    try:
        program_of(command, folder)
    except (UsageError, OSError):
        return False
    return sys.platform == "linux"


def _script(name: str, arguments: list[str], folder: Path) -> PythonCommand:
    """Such as the `pytest` or `llm` that pip installs."""
    script = shutil.which(str(folder / name) if os.sep in name else name)
    if not script:
        raise _no_python()
    with Path(script).open("rb") as file:
        first_line = os.fsdecode(file.readline(_LONGEST_SHEBANG))
    python = first_line.removeprefix("#!").split()
    if not (first_line.startswith("#!") and python and _is_python(python[-1])):
        raise _no_python()
    return PythonCommand(python, [script, *arguments])


def _is_python(word: str) -> bool:
    return bool(_PYTHON.fullmatch(Path(word).name))


def _no_python() -> UsageError:
    return UsageError("--preload needs `python SCRIPT`, `python -m MODULE` or a script that starts #!…python")


class CannotPreload(Exception):
    """A fork would not do what a new process does."""


class Forks:
    """Of one job, since an import may keep the names of its folder and its home.

    Start the healthy run with one job's `watch`. Call a job's `preload` before the first use of its `fork`.
    """

    def __init__(self, job: Job) -> None:
        self._job = job
        self._stack = ExitStack()
        self._notes = job.world.root / "imports.json"
        self._line, self._far_end = map(self._stack.enter_context, socket.socketpair())
        self._answers = self._stack.enter_context(self._line.makefile("rb"))
        self._watched: Launch | None = None
        self.is_ready = False
        self._read: dict[str, str | None] = {}  # the variables that imports read, as they saw them

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def watch(self, launch: Launch) -> Process:
        self._watched = launch
        self._notes.unlink(missing_ok=True)
        environment = {**launch.environment, "SHIM_IMPORTS": str(self._notes)}
        return self._job.world.spawn(replace(launch, environment=environment))

    async def preload(self, watcher: "Forks") -> None:
        """Start the process that runs are forked from. `watcher` noted the healthy run's imports."""
        watched = watcher._watched
        assert watched
        if not watcher._notes.exists():
            raise CannotPreload("the program ends without Python's own clean-up")
        world = self._job.world

        def here(text: str) -> str:
            return text.replace(f"{watcher._job.world.root}/", f"{world.root}/")

        if watcher is not self:
            self._notes.write_text(here(watcher._notes.read_text()))
        environment = {name: here(value) for name, value in watched.environment.items()}
        launch = Launch(
            [here(word) for word in watched.command],
            environment | self._job.variables(),
            world.folder,
            stdin=self._far_end.fileno(),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        # On the loop, or a run that ends could take this process for its orphan before it is spared.
        server = world.spawn(self._inside(launch))
        reaper.spare(server.pid)
        self._stack.callback(server.wait)
        self._stack.callback(os.kill, server.pid, signal.SIGKILL)
        self._far_end.close()
        if not (answer := await asyncio.to_thread(self._answer)):
            raise CannotPreload("an import ends the process")
        if answer["problems"]:
            raise CannotPreload(answer["problems"][0])
        self._read = {name: launch.environment.get(name) for name in answer["read"]}
        self.is_ready = True

    def fork(self, launch: Launch) -> Process:
        for name, value in self._read.items():
            if launch.environment.get(name) != value:
                raise CannotPreload(f"an import reads ${name}, which differs between runs")
        request = {
            "program": program_of(launch.command, launch.folder).words,
            "environment": dict(launch.environment),
            "folder": str(launch.folder),
        }
        socket.send_fds(self._line, [b"\0"], [launch.stdout, launch.stderr])
        self._line.sendall(json.dumps(request).encode() + b"\n")
        if not (pid := self._answer()):
            raise CannotPreload("the process that runs are forked from has ended")
        return _Orphan(pid)

    def _inside(self, launch: Launch) -> Launch:
        python, words = program_of(launch.command, launch.folder)
        return replace(launch, command=[*python, _INSIDE, str(self._notes), *words])

    def _answer(self) -> Any:
        return json.loads(self._answers.readline() or "null")


class _Orphan:
    """A process that fell to us, since we take in orphans during a run. Popen cannot adopt one."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self.returncode: int | None = None
        self._reaper = threading.Thread(target=self._reap, daemon=True)
        self._reaper.start()

    def _reap(self) -> None:
        self.returncode = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])

    def wait(self, timeout: float | None = None) -> int:
        self._reaper.join(timeout)
        if self.returncode is None:
            raise subprocess.TimeoutExpired(str(self.pid), timeout or 0)
        return self.returncode
