"""Runs CMD so that, in signals and job control, shim's process stands for it.

CMD stays in our process group. That gives it the terminal, its place in a pipeline, and each signal
that is sent to the group. Only those that are sent to us alone are left to pass on.

A signal does not say whether it was sent to our whole process group or to us alone. So a small process, the
witness, sits in the group and reports those that reach it.
"""

import asyncio
import os
import signal
import subprocess
import sys
from collections.abc import Collection, Mapping, Sequence
from contextlib import closing, suppress

from shim.errors import UsageError
from shim.process import lifetime
from shim.process.lifetime import is_ignored

_ANSWER_WITHIN = 2.0  # seconds
# It writes each signal's number, and echoes a zero to show that it has no more to tell.
# Its input ends only if we were killed outright, and then the command goes the same way.
_PROGRAM = """
import os, signal, sys
numbers = [int(word) for word in sys.argv[2].split(",")]
os.set_blocking(1, False)
signal.set_wakeup_fd(1)
signal.signal(signal.SIGPIPE, signal.SIG_IGN)
for number in numbers:
    signal.signal(number, lambda *_: None)
signal.pthread_sigmask(signal.SIG_UNBLOCK, numbers)
try:
    while question := os.read(0, 1):
        os.write(1, question)
finally:
    os.kill(int(sys.argv[1]), signal.SIGKILL)
"""
# These cannot be caught, or tell of this process's own doings.
_OUR_OWN = (
    "KILL",
    "STOP",
    "CHLD",
    "PIPE",
    "XFSZ",
    "XCPU",
    "TTIN",
    "TTOU",
    "SEGV",
    "BUS",
    "FPE",
    "ILL",
    "SYS",
)
_PASSED_ON = signal.valid_signals() - {signal.Signals[f"SIG{name}"] for name in _OUR_OWN}
_TOGETHER = 0.05  # seconds; systemd and timeout(1) signal us first, and the others a moment later


class Witness:
    def __init__(self, numbers: Collection[int], child: int, command: Sequence[str]) -> None:
        # Its command line has CMD's words and not our name, so a kill by pattern hits both or neither.
        python = os.path.realpath(sys.executable)
        listed = ",".join(str(int(number)) for number in numbers)
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, numbers)  # inherited, until it has its handlers
        try:
            self._process = subprocess.Popen(
                [python, "-I", "-S", "-c", _PROGRAM, str(child), listed, *command],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                bufsize=0,
            )
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        assert self._process.stdin and self._process.stdout
        self._questions = self._process.stdin
        self._answers = self._process.stdout
        self._unanswered = 0
        self._answered = asyncio.Event()
        self._seen: dict[int, float] = {}
        self._loop = asyncio.get_running_loop()
        self._loop.add_reader(self._answers.fileno(), self._read)

    async def catch_up(self) -> None:
        with suppress(OSError, TimeoutError):  # it was killed or stopped, and has seen nothing
            self._questions.write(b"\0")
            self._unanswered += 1
            self._answered.clear()
            await asyncio.wait_for(self._answered.wait(), _ANSWER_WITHIN)

    def saw(self, number: int, since: float) -> bool:
        return number in self._seen and self._seen[number] >= since

    def _read(self) -> None:
        told = self._answers.read(4096)
        if not told:
            self._loop.remove_reader(self._answers.fileno())
        self._seen |= dict.fromkeys(told, self._loop.time())
        self._unanswered -= told.count(0)
        if not self._unanswered:
            self._answered.set()

    def close(self) -> None:
        self._loop.remove_reader(self._answers.fileno())
        self._process.kill()
        self._process.wait()
        self._questions.close()
        self._answers.close()


class Child:
    """A started command. Its signal handlers stay to the end, so that no signal costs the journal."""

    def __init__(self, command: Sequence[str], environment: Mapping[str, str]) -> None:
        self.interrupted_late = False  # by a Ctrl-C that came when CMD had ended
        self._loop = asyncio.get_running_loop()
        self._received: dict[int, float] = {}  # when each signal that is still to be judged came
        self._arrived = asyncio.Event()
        self._ended = False
        self._asked_to_stop = False
        self._ignored = set(filter(is_ignored, _PASSED_ON))
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if it is ignored, the exit status is thrown away
        for number in _PASSED_ON - self._ignored:
            signal.signal(number, self._receive)
        try:
            with lifetime.original_limits():
                self._process = subprocess.Popen(command, env=environment, close_fds=False)
        except OSError as error:
            raise UsageError(f"cannot run {command[0]}: {error.strerror}") from None
        # After CMD, so that the witness cannot see a signal which CMD has missed.
        self._witness = Witness(_PASSED_ON, self._process.pid, command)
        for number in self._ignored:  # CMD has inherited that, but may set a handler of its own
            signal.signal(number, self._receive)

    async def wait(self) -> int:
        """The exit status, or -N after signal N."""
        with closing(self._witness):
            passing_on = asyncio.create_task(self._pass_on())
            try:
                self._process.returncode = os.waitstatus_to_exitcode(await self._outlive())
            finally:
                self._ended = True
                passing_on.cancel()
        return self._process.returncode

    def _receive(self, number: int, frame: object) -> None:
        if self._ended:
            if number == signal.SIGINT and number not in self._ignored:
                self.interrupted_late = True
            return
        if number == signal.SIGTSTP:
            self._asked_to_stop = True
        self._loop.call_soon_threadsafe(self._note, number)

    def _note(self, number: int) -> None:
        self._received.setdefault(number, self._loop.time())
        self._arrived.set()

    async def _pass_on(self) -> None:
        while await self._arrived.wait():
            await asyncio.sleep(_TOGETHER)
            self._arrived.clear()
            received = self._received
            self._received = {}
            await self._witness.catch_up()
            for number, when in received.items():
                overtaken = number == signal.SIGTSTP and self._continued_since(when, received)
                with suppress(ProcessLookupError, PermissionError):
                    if not overtaken and not self._has_had(number, when):
                        os.kill(self._process.pid, number)

    def _continued_since(self, when: float, received: dict[int, float]) -> bool:
        return any(signals.get(signal.SIGCONT, -1) >= when for signals in (received, self._received))

    def _has_had(self, number: int, when: float) -> bool:
        in_our_group = os.getpgid(self._process.pid) == os.getpgrp()
        return in_our_group and self._witness.saw(number, since=when - _TOGETHER)

    async def _outlive(self) -> int:
        """Stops whenever CMD is suspended, because the shell watches only us."""
        pid = self._process.pid
        while True:
            _, status = await asyncio.to_thread(os.waitpid, pid, os.WUNTRACED)
            if not os.WIFSTOPPED(status):
                return status
            changed, later = os.waitpid(pid, os.WNOHANG | os.WCONTINUED)
            if not changed:
                self._stop(os.WSTOPSIG(status))
            elif not os.WIFCONTINUED(later):
                return later

    def _stop(self, number: int) -> None:
        asked = self._asked_to_stop
        self._asked_to_stop = False
        if number != signal.SIGSTOP:
            handler = signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
            signal.signal(number, handler)
        elif asked:  # otherwise it is a debugger or a throttle, which will continue CMD and not us
            signal.raise_signal(number)
