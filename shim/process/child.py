"""Runs CMD so that, in signals and job control, shim's process stands for it.

CMD stays in our process group. That gives it the terminal, its place in a pipeline, and each signal
that is sent to the group. Only those that are sent to us alone are left to pass on.
"""

import asyncio
import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress

from shim.errors import UsageError
from shim.process import tuning
from shim.process.lifetime import is_ignored
from shim.process.witness import Witness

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
            with tuning.original_limits():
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
