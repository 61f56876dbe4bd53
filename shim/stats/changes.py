"""What differs between two periods by more than chance.

Every comparison is one of two shares, by Fisher's exact test. For a percentile, it is the share of each
period's values that lie above a point between the two, as in Mood's test. The more comparisons are made, the
stricter each is, so that two periods of the same traffic show any change at all about once in a hundred.
"""

from collections.abc import Iterator
from math import exp, lgamma
from typing import Literal, NamedTuple

from shim.stats.spread import Spread
from shim.stats.traffic import Counts, Pair, TrafficCounts

_FALSE_ALARMS = 0.01
_LEAST_RATIO = 1.1  # of two percentiles. With enough calls, any trifle is beyond chance
_PERCENTILES = (50, 95)
_NEGLIGIBLE = 1e-9

Unit = Literal["share", "seconds", "chars"]


class Proportion(NamedTuple):
    some: int
    of: int


class Change(NamedTuple):
    pair: Pair
    measure: str
    unit: Unit
    before: float
    after: float
    chance: float  # of so large a difference, had nothing changed


def unit_of(spread: str) -> Unit:
    return "chars" if spread == "chars" else "seconds"


def changes(before: TrafficCounts, after: TrafficCounts) -> list[Change]:
    compared: list[Change] = []
    for pair, counts in after.busiest_first():
        if pair in before.pairs:
            compared += _of_shares(pair, before.pairs[pair], counts)
            compared += _of_spreads(pair, before.pairs[pair], counts)
    return [change for change in compared if change.chance * len(compared) < _FALSE_ALARMS]


def _of_shares(pair: Pair, before: Counts, after: Counts) -> Iterator[Change]:
    kinds = sorted({kind for kind, _ in before.failed_attempts + after.failed_attempts})
    warnings = sorted(before.warnings | after.warnings)
    earlier = _shares(before, kinds, warnings)
    for measure, new in _shares(after, kinds, warnings).items():
        old = earlier[measure]
        if old.of and new.of and (old.some or new.some):
            yield Change(pair, measure, "share", old.some / old.of, new.some / new.of, chance_of(old, new))


def _shares(counts: Counts, kinds: list[str], warnings: list[str]) -> dict[str, Proportion]:
    calls = counts.calls.total()
    attempts = counts.attempts.total()
    shares = {
        "failed calls": Proportion(counts.failed, calls),
        "recovered calls": Proportion(counts.recovered, calls),
        "got through": Proportion(counts.got_through, calls),
    }
    for kind in kinds:
        shares[f"{kind} attempts"] = Proportion(counts.attempts[kind], attempts)
    for name in warnings:
        shares[f"warning {name}"] = Proportion(min(counts.warnings[name], attempts), attempts)
    return shares


def _of_spreads(pair: Pair, before: Counts, after: Counts) -> Iterator[Change]:
    for name, new in after.spreads.items():
        old = before.spreads[name]
        if not old.count or not new.count:
            continue
        unit = unit_of(name)
        for percent in _PERCENTILES:
            measure = f"{name.replace('_', ' ')} p{percent}"
            chance = _chance_of_shift(old, new, percent)
            yield Change(pair, measure, unit, old.percentile(percent), new.percentile(percent), chance)


def _chance_of_shift(old: Spread, new: Spread, percent: int) -> float:
    low, high = sorted([old.percentile(percent), new.percentile(percent)])
    if high <= low * _LEAST_RATIO:
        return 1.0
    middle = (low + high) / 2
    return chance_of(Proportion(old.above(middle), old.count), Proportion(new.above(middle), new.count))


def chance_of(one: Proportion, other: Proportion) -> float:
    """Fisher's exact test, as twice the tail that the first share lies in."""
    if one.some * other.of < other.some * one.of:
        one, other = other, one
    both = one.some + other.some
    every_way = _log_ways(one.of + other.of, both)
    tail = 0.0
    for some in range(one.some, min(both, one.of) + 1):
        term = exp(_log_ways(one.of, some) + _log_ways(other.of, both - some) - every_way)
        tail += term
        if term <= tail * _NEGLIGIBLE:
            break
    return min(1.0, 2 * tail)


def _log_ways(items: int, chosen: int) -> float:
    return lgamma(items + 1) - lgamma(chosen + 1) - lgamma(items - chosen + 1)
