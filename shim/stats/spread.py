"""Percentiles of any number of values, in a few kilobytes."""

from bisect import bisect_right
from math import ceil, inf

from ddsketch.ddsketch import DDSketch

ACCURACY = 0.01  # of each value that a percentile gives


class Spread:
    """The least and the greatest value are exact."""

    def __init__(self) -> None:
        self.count = 0
        self.least = inf
        self.greatest = 0.0
        self._sketch = DDSketch(ACCURACY)

    def add(self, value: float) -> None:
        self.count += 1
        self._sketch.add(value)
        if value < self.least:
            self.least = value
        if value > self.greatest:
            self.greatest = value

    def percentile(self, percent: float) -> float:
        """The least value that this share of the values do not exceed. There must be one."""
        return self._at(ceil(self.count * percent / 100) - 1)

    def above(self, limit: float) -> int:
        return self.count - bisect_right(range(self.count), limit, key=self._at)

    def _at(self, rank: int) -> float:
        if rank <= 0:
            return self.least
        if rank >= self.count - 1:
            return self.greatest
        # The sketch rounds a rank down, so half a step keeps a float's error from moving it.
        value = self._sketch.get_quantile_value((rank + 0.5) / (self.count - 1)) or 0.0
        return min(max(value, self.least), self.greatest)
