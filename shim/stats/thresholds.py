"""Thresholds that fit the sound calls, and how many of those calls a given one would have failed.

A sound call is one whose client got an `ok` reply. Only that reply is measured: the call's other attempts
had failed already.
"""

import glob
import json
from collections import Counter
from dataclasses import dataclass
from math import ceil, floor, log10
from typing import NamedTuple

from shim.config.settings import Policy
from shim.config.values import spell_duration
from shim.judge import Contract
from shim.judge.decide import contract_in, enforced
from shim.records.record import Record, Try
from shim.stats.spread import Spread
from shim.stats.traffic import MAX_PAIRS
from shim.wire import Ending
from shim.wire.formats import FORMATS

LEAST_CALLS = 100
_RARE = 0.1  # percent of the calls at either end, which set no threshold
_MARGIN = 2
_LEAST_FLOOR = 10  # a lower one would catch next to nothing
_LEAST_WAIT = 5.0  # seconds. A hiccup of the network must not fail a call
_CALL_ENDINGS = {format.spelling.get(Ending.TOOL_CALLS) for format in FORMATS.values()} - {
    format.spelling.get(Ending.STOP) for format in FORMATS.values()
}


class Measured(NamedTuple):
    """What each threshold is held against."""

    answer_chars: int  # 0 if no floor applies
    wait: float
    duration: float


def _measured(record: Record) -> Measured:
    given = record.attempts[-1]
    wait = given.duration if given.first_token is None else given.first_token
    return Measured(_answer_chars(record, given), wait, record.duration)


def _answer_chars(record: Record, given: Try) -> int:
    if not record.traffic.is_in_words:
        return 0
    if given.answer_chars is not None:
        return given.answer_chars
    # In an older journal, only the ending tells a tool call from a text.
    if given.verdict.claimed in _CALL_ENDINGS:
        return 0
    return given.chars


def _is_sound(record: Record) -> bool:
    return record.kind == "ok" and bool(record.attempts)


@dataclass(frozen=True)
class Fitted:
    model: str
    calls: int
    min_chars: int  # 0 if its answers can be too short for any
    first_token: float
    deadline: float
    would_fail: dict[str, int]  # by setting; within the accuracy of a percentile


class _SoundCalls:
    def __init__(self) -> None:
        self.answers = Spread()
        self.waits = Spread()
        self.durations = Spread()

    def add(self, measured: Measured) -> None:
        if measured.answer_chars:
            self.answers.add(measured.answer_chars)
        self.waits.add(measured.wait)
        self.durations.add(measured.duration)

    def fitted(self, model: str) -> Fitted:
        min_chars = self._floor()
        first_token = _limit(self.waits)
        # There must be time to give up on a silent attempt, and then for a slow one.
        deadline = _two_digits_up(first_token + _limit(self.durations))
        would_fail = {
            "min_chars": self.answers.count - self.answers.above(min_chars - 1),
            "first_token": self.waits.above(first_token),
            "deadline": self.durations.above(deadline),
        }
        return Fitted(model, self.durations.count, min_chars, first_token, deadline, would_fail)

    def _floor(self) -> int:
        if self.answers.count < LEAST_CALLS:
            return 0
        min_chars = int(self.answers.percentile(_RARE) / _MARGIN)
        return min_chars if min_chars >= _LEAST_FLOOR else 0


def _limit(times: Spread) -> float:
    return _two_digits_up(max(_LEAST_WAIT, _MARGIN * times.percentile(100 - _RARE)))


def _two_digits_up(seconds: float) -> float:
    step: int = 10 ** max(0, floor(log10(seconds)) - 1)
    return ceil(seconds / step) * step


class Fitting:
    """By the model that the client asked for, since that is what a rule matches."""

    def __init__(self) -> None:
        self._models: dict[str, _SoundCalls] = {}

    def add(self, record: Record) -> None:
        if not _is_sound(record):
            return
        model = record.model.lower()
        if model not in self._models:
            if len(self._models) >= MAX_PAIRS or not model.isprintable():
                return
            self._models[model] = _SoundCalls()
        self._models[model].add(_measured(record))

    def fitted(self) -> list[Fitted]:
        """For each model that has enough sound calls, the busiest first."""
        fitted = []
        for model, calls in self._models.items():
            if calls.durations.count >= LEAST_CALLS:
                fitted.append(calls.fitted(model))
        return sorted(fitted, key=lambda each: (-each.calls, each.model))


def as_yaml(fitted: list[Fitted]) -> list[str]:
    lines = ["rules:"]
    for each in fitted:
        pattern = json.dumps(glob.escape(each.model), ensure_ascii=False)
        lines.append(f"  - when: {{model: {pattern}}}  # {each.calls:,} sound calls")
        values = {"first_token": spell_duration(each.first_token), "deadline": spell_duration(each.deadline)}
        if each.min_chars:
            values["min_chars"] = str(each.min_chars)
        for name, value in values.items():
            line = f"    {name}: {value}"
            if failed := each.would_fail[name]:
                line += f"  # would have failed about {failed:,}"
            lines.append(line)
    return lines


class Trial:
    """Holds the sound calls against the thresholds that were given."""

    def __init__(self, given: Policy) -> None:
        self.calls = 0
        self.failed_by_any = 0
        self.failed: Counter[str] = Counter()  # by the flag, with its value
        self.examples: dict[str, str] = {}  # the id of the latest call that each failed
        self._given = given
        self._floor = f"--min-chars {given.min_chars}"
        self._first_token = f"--first-token {spell_duration(given.first_token or 0)}"
        self._deadline = f"--deadline {spell_duration(given.deadline or 0)}"
        self._contracts = {f"--enforce {name}": Contract(enforce=frozenset([name])) for name in given.enforce}
        values = {
            self._floor: given.min_chars,
            self._first_token: given.first_token,
            self._deadline: given.deadline,
        }
        self.flags = [*filter(values.get, values), *self._contracts]

    def add(self, record: Record) -> None:
        if not self.flags or not _is_sound(record):
            return
        self.calls += 1
        flags = self._failing(record)
        self.failed_by_any += bool(flags)
        for flag in flags:
            self.failed[flag] += 1
            self.examples[flag] = record.id

    def _failing(self, record: Record) -> list[str]:
        given = self._given
        measured = _measured(record)
        flags = []
        if 0 < measured.answer_chars < given.min_chars:
            flags.append(self._floor)
        if given.first_token and measured.wait > given.first_token:
            flags.append(self._first_token)
        if given.deadline and measured.duration > given.deadline:
            flags.append(self._deadline)
        for flag, contract in self._contracts.items():
            if (
                record.verdict.signals
                and enforced(record.verdict, contract_in(record.traffic, contract)).kind != "ok"
            ):
                flags.append(flag)
        return flags
