"""The stretch of time that is counted, and the one that it is compared with."""

from contextlib import suppress
from datetime import UTC, datetime
from math import inf
from typing import NamedTuple

from shim.config.values import seconds
from shim.errors import UsageError
from shim.records.record import stamp


class TimeRange(NamedTuple):
    """A call belongs to it if it began at `since` or later, and before `until`."""

    since: float = -inf
    until: float = inf

    def holds(self, time: float) -> bool:
        return self.since <= time < self.until

    def __str__(self) -> str:
        bounds = []
        if self.since > 0:
            bounds.append(f"since {stamp(self.since)}")
        if self.until < inf:
            bounds.append(f"before {stamp(max(self.until, 0))}")
        return " and ".join(bounds)


def period_of(since: str | None, until: str | None, now: float) -> TimeRange:
    period = TimeRange(_moment("--since", since, now, -inf), _moment("--until", until, now, inf))
    if period.since >= period.until:
        raise UsageError(f"--since {since} is not before --until {until}")
    return period


def compared_periods(against: str, period: TimeRange, now: float) -> tuple[TimeRange, TimeRange]:
    """The period itself and the earlier one, which share no call."""
    if (shift := _span(against)) is not None:
        if period.since == -inf:
            raise UsageError(
                f"--against {against} needs --since: it compares with the period that much earlier"
            )
        until = min(period.until, now) - shift
        return period, TimeRange(period.since - shift, min(until, period.since))
    start, dots, end = against.partition("..")
    if not dots or not end or "/" in against:
        raise UsageError(
            f"--against {against}: there is no such file; a period is written as 7d or 2026-03-01..2026-03-08"
        )
    earlier = TimeRange(_moment("--against", start, now, -inf), _moment("--against", end, now, inf))
    if earlier.since >= earlier.until:
        raise UsageError(f"--against {against}: {start} is not before {end}")
    if period.since == -inf:
        period = TimeRange(earlier.until, period.until)
    if not earlier.until <= period.since < period.until:
        raise UsageError(f"--against {against} must end before the period that is counted begins")
    return period, earlier


def _span(text: str) -> float | None:
    if text[-1].isalpha():  # a bare number, such as 20260301, is a date
        with suppress(ValueError):
            return seconds(text)
    return None


def _moment(flag: str, text: str | None, now: float, default: float) -> float:
    if not text:
        return default
    if (ago := _span(text)) is not None:
        return now - ago
    with suppress(ValueError, OverflowError):
        moment = datetime.fromisoformat(text.strip().upper())
        return moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC).timestamp()
    raise UsageError(
        f"{flag} {text}: expected a time such as 2026-03-01 or 2026-03-01T14:30, or 12h or 7d ago"
    )
