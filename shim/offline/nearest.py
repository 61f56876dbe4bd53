"""Finds the recorded request that asked for the same work, where none has the same `exact_key`.

Theory of operation
-------------------
The right request has every trait of the new one but its noise: clocks, random ids, temporary paths and
counters. Most noise is in no recorded request, and so points at none. The search starts from all requests,
and each kind of trait in turn keeps those that have it, unless none does.

A counter is the hard case, because its value is in the recording, beside another item. These signs tell it
from an item's number, and make up a slot's *trust*:

- Answers repeat an item's number.
- A counter stands after a word such as "call".
- A counter has another value in each call, whereas an item comes again, or only in one stage.
- A counter rises, and so has each value at the same point of each run, whereas an item *drifts*.

A set of requests is an integer with a bit for each, so one step tests them all at once.
"""

import json
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from hashlib import blake2b
from math import log
from typing import NamedTuple

from shim.conversation.identity import Traits, Value, ValuePlace
from shim.text import WORD
from shim.wire import Ask

_NUMBER = re.compile(r"[^\W\d]*(\d{1,18})")
_SAMPLES = 12  # answers that are searched for a slot's values
_MOSTLY = 0.75
_NEARLY_ALL = 0.9
_STRONG_SIGN = 100  # how much an echo or a tally's name outweighs drift
_WEAK_SIGN = 4
_TRUSTED = 3  # a drift of a call or two is only the jitter between threads


def exact_key(ask: Ask) -> bytes:
    """Equal for requests that differ at most in whether their reply is streamed."""
    text = json.dumps([ask.format.name, ask.model, ask.format.unstreamed(ask.body)], sort_keys=True)
    return blake2b(text.encode(), digest_size=16).digest()


class NearestRequest(NamedTuple):
    number: int  # its place among the recorded requests
    is_same_work: bool  # otherwise it is only the nearest


@dataclass
class _SlotHistory:
    recorded: list[tuple[int, str]] = field(default_factory=list)  # requests, each with its value
    found: int = 0  # values of this run that the recording has
    new: int = 0
    drift: int = 0  # in calls, summed over those found

    @property
    def is_stable(self) -> bool:
        return self.found > self.new

    @cached_property
    def numbers(self) -> list[int]:
        """In the order of arrival. Empty if it holds anything else."""
        found = [_NUMBER.fullmatch(text) for _, text in self.recorded]
        if not all(found):
            return []
        return [int(number[1]) for number in found if number]

    @cached_property
    def disorder(self) -> float:
        """By how many calls a recorded number is away from its place in a rising order, on average."""
        rising = sorted(range(len(self.numbers)), key=self.numbers.__getitem__)
        return sum(abs(rank - place) for rank, place in enumerate(rising)) / max(len(rising), 1)

    @cached_property
    def different_numbers(self) -> int:
        return len(set(self.numbers))


class Nearest:
    """`requests` are in the order of their arrival, and `answer` gives the text that one of them got."""

    def __init__(self, requests: Iterable[Traits], answer: Callable[[int], str]) -> None:
        self._answer = cache(answer)
        self._holders: dict[Hashable, list[int]] = defaultdict(list)
        self._masks: dict[Hashable, int] = {}
        self._slots: dict[ValuePlace, _SlotHistory] = defaultdict(_SlotHistory)
        self._echoed: dict[ValuePlace, bool] = {}
        self._count = 0
        for traits in requests:
            self._add(traits)

    def _add(self, traits: Traits) -> None:
        held: set[Hashable] = {_roles(traits), _length(traits)}
        held.update(traits.words, traits.values, traits.pairs, traits.clocks)
        held.update(_joints(traits), map(_bare, traits.values))
        for trait in held:
            self._holders[trait].append(self._count)
        for value in traits.values:
            self._slots[value.slot].recorded.append((self._count, value.text))
        self._count += 1

    def observe(self, traits: Traits, points: Sequence[int]) -> None:
        """Learn how slots behave from a request of this run. `points` are the calls before it."""
        for value in traits.values:
            history = self._slots[value.slot]
            if holders := self._holders.get(value):
                history.found += 1
                history.drift += min(_distance(holders, point) for point in points)
            else:
                history.new += 1

    def find(self, traits: Traits, used: int, among: int = -1) -> NearestRequest | None:
        """Of equals, the first that is not used, or else the last. None if `among` is empty."""
        among &= (1 << self._count) - 1
        if not among:
            return None
        among, shared_words = self._with_most(among, traits.words)
        among = self._with_each(among, [_roles(traits)])
        trusted, doubtful = self._by_trust(traits.values, among)
        among = self._with_each(among, trusted)
        among, _ = self._with_most(among, traits.pairs)
        among = self._with_each(among, [_length(traits), *doubtful])
        among, _ = self._with_most(
            among, {_bare(value) for value in traits.values if not value.slot.is_tally}
        )
        among, _ = self._with_most(among, _joints(traits))
        # A time that several requests share is when they were sent. One that is its own may be the item.
        own_clocks = [clock for clock in traits.clocks if len(self._holders.get(clock, ())) == 1]
        among = self._with_each(among, sorted(own_clocks))
        if unused := among & ~used:
            among = unused & -unused  # its lowest bit
        is_same_work = traits.is_worded_alike(shared_words) and not self._names_a_new_item(traits)
        return NearestRequest(among.bit_length() - 1, is_same_work)

    def _names_a_new_item(self, traits: Traits) -> bool:
        new = [value.slot for value in traits.values if value not in self._holders]
        return any(self._slots[slot].is_stable and not slot.is_tally for slot in new)

    def _by_trust(self, values: Iterable[Value], among: int) -> tuple[list[Value], list[Value]]:
        """Those that tell the requests apart: the trusted and the doubtful, each with the best first."""
        telling = [value for value in values if self._tells_apart(value, among)]
        telling.sort(key=lambda value: (-self._trust(value.slot) * self._rarity(value), value))
        trusted = [value for value in telling if self._trust(value.slot) > _TRUSTED]
        doubtful = [value for value in telling if self._trust(value.slot) <= _TRUSTED]
        return trusted, doubtful

    def _tells_apart(self, value: Value, among: int) -> bool:
        """A value that is in all of them does not, even if noise has moved it to another slot in a few."""
        holding = self._mask(value) & among
        if not holding or self._mask(_bare(value)) & among != among:
            return bool(holding)
        is_in_a_path = value.slot.part > 1 and not value.text.isdecimal()
        return not is_in_a_path and holding.bit_count() < _MOSTLY * among.bit_count()

    def _trust(self, slot: ValuePlace) -> float:
        history = self._slots[slot]
        if history.new > history.found:  # so this one is in the recording by chance
            return 0
        trust = 1 + history.disorder + history.drift / max(history.found, 1)
        if history.different_numbers >= self._count * _NEARLY_ALL:
            trust /= _WEAK_SIGN
        if self._is_echoed(slot):
            trust *= _STRONG_SIGN
        if slot.is_tally:
            trust /= _STRONG_SIGN
        return trust

    def _rarity(self, value: Value) -> float:
        return log(1 + self._count / len(self._holders[value]))

    def _is_echoed(self, slot: ValuePlace) -> bool:
        if slot not in self._echoed:
            samples = self._slots[slot].recorded[:_SAMPLES]
            echoes = sum(_repeats(self._answer(number), text) for number, text in samples)
            self._echoed[slot] = echoes >= _MOSTLY * len(samples)
        return self._echoed[slot]

    def _with_each(self, among: int, traits: Iterable[Hashable]) -> int:
        for trait in traits:
            among = among & self._mask(trait) or among
        return among

    def _with_most(self, among: int, traits: Iterable[Hashable]) -> tuple[int, int]:
        """Those that have most of the traits, and how many they have."""
        digits: list[int] = []  # the nth is the set of requests whose count has its nth binary digit set
        for trait in traits:
            carry = self._mask(trait) & among
            place = 0
            while carry:
                if place == len(digits):
                    digits.append(0)
                digits[place], carry = digits[place] ^ carry, digits[place] & carry
                place += 1
        most = 0
        for place in reversed(range(len(digits))):
            if among & digits[place]:
                among &= digits[place]
                most += 1 << place
        return among, most

    def _mask(self, trait: Hashable) -> int:
        holders = self._holders.get(trait)
        if not holders:
            return 0
        if len(holders) == 1:  # most traits, whose masks would fill the memory
            return 1 << holders[0]
        if trait not in self._masks:
            self._masks[trait] = sum(1 << number for number in holders)
        return self._masks[trait]


def _roles(traits: Traits) -> Hashable:
    return "roles", traits.roles


def _joints(traits: Traits) -> set[Hashable]:
    return {("joint", joint) for joint in traits.joints}


def _length(traits: Traits) -> Hashable:
    return "length", traits.length


def _bare(value: Value) -> Hashable:
    """Without its slot, whose label can be noise too."""
    return "value", value.text


def _distance(numbers: Sequence[int], number: int) -> int:
    """To the nearest of some sorted numbers."""
    place = bisect_left(numbers, number)
    return min(abs(other - number) for other in numbers[max(place - 1, 0) : place + 1])


def _repeats(answer: str, value: str) -> bool:
    if value.isdecimal():  # 17 is no echo of 1
        return value in WORD.findall(answer)
    return value in answer
