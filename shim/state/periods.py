"""The periods of budgets that refill.

Each period has counters of its own, named from the clock alone. So nothing is ever reset, and replicas agree
on the counters without asking each other, even while their server is away.
"""

from math import inf
from time import time
from typing import NamedTuple

_MONDAY = 4 * 86400  # the first in Unix time. Counted from here, days begin at 00:00 UTC and weeks on Monday.


class Period(NamedTuple):
    suffix: str  # of its counters' keys
    end: float

    @property
    def is_over(self) -> bool:
        return time() >= self.end


FOR_EVER = Period("", inf)


def current_period(length: float | None) -> Period:
    if not length:
        return FOR_EVER
    start = (time() - _MONDAY) // length * length + _MONDAY
    return Period(f"@{start:.0f}+{length:.0f}", start + length)
