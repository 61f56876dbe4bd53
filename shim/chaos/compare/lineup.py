"""Lines up a run's calls with the healthy run's, so that each is known as a try of one item."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial

from shim.chaos.calls import ModelCall
from shim.chaos.stages import Naming
from shim.chaos.words import words_of

_OPEN = 50  # failed items that a call is compared with, the latest first

_Pairs = Iterable[tuple[ModelCall, ModelCall]]
_Match = Callable[[list[ModelCall], list[ModelCall]], _Pairs]  # of calls, with the healthy ones that are free


@dataclass(eq=False)
class WorkItem:
    """One piece of work: the healthy run's call, and another run's tries. Either can be missing."""

    usual: ModelCall | None
    tries: list[ModelCall] = field(default_factory=list)
    guesses: set[ModelCall] = field(default_factory=set)  # tries only because nothing else explains them

    @property
    def call(self) -> ModelCall:
        """The call that identifies it: the healthy one, or else its first try."""
        return self.usual or self.tries[0]

    @property
    def answers(self) -> list[ModelCall]:
        return [call for call in self.tries if call.is_sound]

    @property
    def spoiled(self) -> list[ModelCall]:
        return [call for call in self.tries if not call.is_sound]

    @property
    def met_a_fault(self) -> bool:
        return any(call.record.faults or not call.is_sound for call in self.tries)


def line_up(naming: Naming, healthy: Sequence[ModelCall], calls: Sequence[ModelCall]) -> list[WorkItem]:
    """The healthy run's items in its order, and then those that it did not have.

    A call is matched to a healthy one wherever it can be, before it is taken for a retry in other words.
    To mistake the next step for a retry would excuse a lost reply.
    """
    items = {call: WorkItem(call) for call in healthy}
    item_of: dict[ModelCall, WorkItem] = {}
    retried: dict[ModelCall, ModelCall] = {}

    def pair(key: Callable[[ModelCall], Hashable], match: _Match) -> None:
        taken = {item.usual for item in item_of.values()}
        free = _grouped((call for call in healthy if call not in taken), key)
        left = [call for call in calls if call not in item_of and call not in retried]
        for group, unplaced in _grouped(left, key).items():
            for call, twin in match(unplaced, free.get(group, [])):
                item_of[call] = items[twin]

    def stage(call: ModelCall) -> str:
        return naming.known(call.wording)

    pair(lambda call: call.fingerprint.key, _in_order)
    pair(lambda call: call.fingerprint.loose_key, partial(_by_their_words, _in_order))
    retried |= _retries(calls, item_of, stage)
    pair(stage, partial(_by_their_words, _from_the_end))
    pair(lambda call: call.record.traffic, _from_the_end)

    extra: list[WorkItem] = []
    faulted: list[WorkItem] = []
    for call in calls:
        if call in retried:
            item_of[call] = item_of[retried[call]]
        elif call not in item_of:
            item_of[call] = _guessed(call, faulted) or WorkItem(None)
        item = item_of[call]
        if not (item.usual or item.tries):
            extra.append(item)
        item.tries.append(call)
        if (call.record.faults or not call.is_sound) and item not in faulted[-_OPEN:]:
            faulted.append(item)
    return [*items.values(), *extra]


def _grouped(
    calls: Iterable[ModelCall], key: Callable[[ModelCall], Hashable]
) -> dict[Hashable, list[ModelCall]]:
    groups: dict[Hashable, list[ModelCall]] = {}
    for call in calls:
        groups.setdefault(key(call), []).append(call)
    return groups


def _in_order(calls: list[ModelCall], free: list[ModelCall]) -> _Pairs:
    return zip(calls, free, strict=False)


def _from_the_end(calls: list[ModelCall], free: list[ModelCall]) -> _Pairs:
    """Of too many calls the first are the retries. Of too few, it is the last items that were not made."""
    return zip(calls[max(0, len(calls) - len(free)) :], free, strict=False)


def _by_their_words(otherwise: _Match, calls: list[ModelCall], free: list[ModelCall]) -> _Pairs:
    """Pairs calls by the words that only one healthy prompt has, such as a ticket's number."""
    if len(free) < 2:
        return otherwise(calls, free)
    own = {twin: set(words_of(twin.fingerprint.last.text)) for twin in free}
    counts = Counter(word for words in own.values() for word in words)
    owners = {word: twin for twin, words in own.items() for word in words if counts[word] == 1}
    twins: dict[ModelCall, ModelCall] = {}
    for call in calls:
        words = set(words_of(call.fingerprint.last.text))
        votes = Counter(owners[word] for word in words if word in owners)
        # A number names an item, where other words may only be those of a reply that it quotes.
        votes.update({owners[word]: len(words) for word in words if word in owners and word.isdigit()})
        if votes:
            twins.setdefault(votes.most_common(1)[0][0], call)
    placed = set(twins.values())
    rest = otherwise([c for c in calls if c not in placed], [twin for twin in free if twin not in twins])
    return [*((call, twin) for twin, call in twins.items()), *rest]


def _retries(
    calls: Sequence[ModelCall], placed: dict[ModelCall, WorkItem], stage: Callable[[ModelCall], str]
) -> dict[ModelCall, ModelCall]:
    """Each call that asks again what an earlier one did, with that one."""
    retried: dict[ModelCall, ModelCall] = {}
    if len(placed) == len(calls):
        return retried
    first: dict[int, ModelCall] = {}
    failed: list[ModelCall] = []
    for call in calls:
        earlier = first.setdefault(call.fingerprint.key, call)
        if earlier is call:  # among those that differ only in a clock or an id, one that failed is likeliest
            loose = call.fingerprint.loose_key
            alike = [each for each in failed[-_OPEN:] if each.fingerprint.loose_key == loose]
            earlier = alike[-1] if alike else first.setdefault(loose, call)
        if call not in placed and earlier is call:
            candidates = [each for each in failed[-_OPEN:] if stage(call) in ("", stage(each))]
            asked = call.fingerprint
            earlier = next((each for each in candidates[::-1] if asked.retries(each.fingerprint)), call)
        if call not in placed and earlier is not call:
            retried[call] = earlier
            if earlier in failed[-_OPEN:]:
                failed.remove(earlier)
        if not call.is_sound:
            failed.append(call)
    return retried


def _guessed(call: ModelCall, faulted: list[WorkItem]) -> WorkItem | None:
    """An extra call after a fault is its retry, however it is worded."""
    alike = [item for item in faulted[-_OPEN:] if item.call.record.traffic is call.record.traffic]
    if not alike:
        return None

    def fit(item: WorkItem) -> tuple[bool, bool, bool, int]:
        asked = item.call.fingerprint
        repeats = call.fingerprint.retries(asked)
        return not item.answers, repeats, call.fingerprint.media == asked.media, item.tries[-1].number

    item = max(alike, key=fit)
    if not call.fingerprint.retries(item.call.fingerprint):
        item.guesses.add(call)
    return item
