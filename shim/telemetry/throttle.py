"""Keeps one sort of alert from flooding."""

import asyncio
from collections.abc import Callable

from shim.records.record import Record

PERIOD = 600.0
_AT_ONCE = 3  # in one period; the rest wait for its end, and go as one
_REMEMBERED = 10_000

Tell = Callable[[Record, int], None]  # a call, and how many more culprits it stands for


class Throttle:
    """Tells of each culprit once, however often it offends."""

    def __init__(self, tell: Tell) -> None:
        self._tell = tell
        self._culprits: dict[str, None] = {}  # the one that offended longest ago is first
        self._period: asyncio.TimerHandle | None = None
        self._told = 0
        self._first_held: Record | None = None
        self._held = 0

    def note(self, culprit: str, record: Record) -> None:
        if not self._is_new(culprit):
            return
        if not self._period:
            self._period = asyncio.get_running_loop().call_later(PERIOD, self.flush)
        if self._told < _AT_ONCE:
            self._told += 1
            self._tell(record, 0)
        else:
            self._first_held = self._first_held or record.without_bodies()
            self._held += 1

    def flush(self) -> None:
        """End the period."""
        if self._period:
            self._period.cancel()
        if self._first_held:
            self._tell(self._first_held, self._held - 1)
        self._period = None
        self._first_held = None
        self._told = self._held = 0

    def _is_new(self, culprit: str) -> bool:
        is_new = culprit not in self._culprits
        self._culprits.pop(culprit, None)
        self._culprits[culprit] = None
        if len(self._culprits) > _REMEMBERED:
            del self._culprits[next(iter(self._culprits))]
        return is_new
