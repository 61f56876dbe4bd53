"""How many runs the machine can take at once."""

import asyncio
import os
import resource
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import psutil

_FOR_EACH_CORE = 4  # runs, since most of them wait: for a retry, or on a stall
_MOST = 32
_LOOK = 0.1  # seconds between looks at the processors
_IDLE = 50  # per cent of one core
_LIMIT = Path("/sys/fs/cgroup/memory.max")  # of a container, which psutil does not see


def _cores() -> list[int]:
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def core_count() -> int:
    return len(_cores())


def most_jobs() -> int:
    return min(_MOST, _FOR_EACH_CORE * core_count())


def jobs_that_fit() -> int:
    """How many jobs fit in half of the free memory. Ask after the healthy run, which shows a run's size.

    Each job may hold a run and the process that it is forked from.
    """
    available = psutil.virtual_memory().available
    with suppress(OSError, ValueError):
        available = min(available, int(_LIMIT.read_text()))
    largest = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024
    return max(1, int(available / 2 // (2 * largest or 1)))


class Cores:
    """Lets a run begin while there is a core for it. One that only waits leaves its core idle."""

    def __init__(self, is_rationed: bool) -> None:
        self._cores = _cores()
        self._is_rationed = is_rationed
        self._running = 0
        self._queue = asyncio.Lock()

    @asynccontextmanager
    async def taken(self) -> AsyncIterator[None]:
        async with self._queue:
            while self._is_rationed and self._running >= len(self._cores):
                if await self._is_one_idle():
                    break
            self._running += 1
        try:
            yield
        finally:
            self._running -= 1

    async def _is_one_idle(self) -> bool:
        psutil.cpu_percent(percpu=True)
        await asyncio.sleep(_LOOK)
        busy = psutil.cpu_percent(percpu=True)
        return sum(100 - busy[core] for core in self._cores if core < len(busy)) >= _IDLE
