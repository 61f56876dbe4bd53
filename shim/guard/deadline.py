"""Cancels a call that has stopped making progress."""

import asyncio
from math import inf
from time import monotonic


class Deadline:
    """Like asyncio.timeout, but moving the deadline is free: a new timer for each chunk costs too much."""

    def __init__(self, stall: float, bites: bool) -> None:
        self.stall = stall
        self.deadline = monotonic() + stall  # may be moved later at will; to move it earlier, use `hurry`
        self.excused = False  # a slow client is not a stalled provider
        self.bit = False
        self.bites = bites
        self._task: asyncio.Task[object] | None = None
        self._timer: asyncio.TimerHandle | None = None

    def start(self) -> None:
        if self.bites and self.deadline < inf:
            self._task = asyncio.current_task()
            self._timer = asyncio.get_running_loop().call_later(self.deadline - monotonic(), self._check)

    def hurry(self, wait: float) -> None:
        self.stop()
        self.deadline = monotonic() + min(wait, self.stall)
        self.start()

    def stop(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = None

    def owns_cancellation(self) -> bool:
        """Whether the CancelledError in hand is ours alone, and so may be swallowed."""
        return self.bit and self._task is not None and self._task.uncancel() == 0

    def _check(self) -> None:
        assert self._task
        now = monotonic()
        if self.excused:
            self.deadline = max(self.deadline, now + self.stall)
        if now < self.deadline < inf:
            self._timer = self._task.get_loop().call_later(self.deadline - now, self._check)
        elif now >= self.deadline:
            self.bit = True
            self._task.cancel()
