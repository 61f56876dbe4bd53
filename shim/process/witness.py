"""Tells a signal that was sent to our whole process group from one that was sent to us alone.

A signal does not say which it is. So a small process sits in the group, and reports those that reach it.
"""

import asyncio
import os
import signal
import subprocess
import sys
from collections.abc import Collection, Sequence
from contextlib import suppress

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
