"""One timer for many callbacks, of which nearly all are cancelled before they are due."""

import asyncio
from collections.abc import Callable
from time import monotonic

Alarm = Callable[[], None]


class Alarms:
    """Each rings `delay` after it was set. To set and cancel one costs a fraction of what a timer does."""

    def __init__(self, delay: float) -> None:
        self.delay = delay
        self._due: dict[Alarm, float] = {}  # the earliest first
        self._waiting = False

    def set(self, alarm: Alarm) -> None:
        self._due[alarm] = monotonic() + self.delay
        if not self._waiting:
            self._wait(self.delay)

    def cancel(self, alarm: Alarm) -> None:
        self._due.pop(alarm, None)

    def _wait(self, seconds: float) -> None:
        self._waiting = True
        asyncio.get_running_loop().call_later(seconds, self._ring)

    def _ring(self) -> None:
        self._waiting = False
        while self._due:
            alarm, due = next(iter(self._due.items()))
            if due > monotonic():
                self._wait(due - monotonic())
                return
            del self._due[alarm]
            alarm()
