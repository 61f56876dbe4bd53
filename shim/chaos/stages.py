"""The stages of a program: the places in it that ask, as its healthy runs show them.

The calls of one stage are its *items*. A batch of 60 tickets is one stage, and so is an agent's call after
each result of one tool. A stage is named from its function, where the program tells its call sites, and from
its own words. So the name stays when the program gains a call.
"""

import re
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import count, takewhile

from shim.chaos.calls import ModelCall, opening_of
from shim.chaos.evidence import CallName
from shim.chaos.sites import CallSite
from shim.chaos.wording import Wording, slug
from shim.chaos.words import Words
from shim.wire.traffic import EMBEDDINGS

HOLD = 0.1  # seconds for which the second healthy run holds each stage's first call, to see who overtakes it

_LEAD = 2  # words
# So many prompts that each occur once are taken for one template with its items filled in.
_MANY_WITH_A_LEAD = 3
_MANY_IN_A_FRAME = 5
_QUOTE = 40  # characters of a reply, by which the next prompt is seen to build on it


def _keys(wording: Wording) -> list[Hashable]:
    """From fine to coarse: its opening, its first words, and only what stands around the prompt.

    A framework makes many kinds of call for one line of the user's, so there the words still count.
    """
    site = wording.site.key
    if wording.site.is_direct:
        return [("site", site, wording.fixed_name, wording.contract)] * 3
    frame = (site, wording.fixed_name, wording.instructions, wording.contract)
    closing = () if wording.instructions or site else wording.closing
    return [
        ("opening", frame, wording.opening),
        ("lead", frame, wording.opening[:_LEAD]),
        ("frame", frame, closing),
    ]


class Naming:
    """Gives a request of any run the name of its stage."""

    def __init__(self, healthy: Sequence[ModelCall]) -> None:
        self._names: dict[Hashable, str] = {}
        self._by_words: dict[Hashable, str] = {}  # for a call that is made again from another line
        taken: set[str] = set()
        groups: dict[Hashable, list[Wording]] = {}
        for call, level in zip(healthy, _levels(healthy), strict=True):
            groups.setdefault(_keys(call.wording)[level], []).append(call.wording)
        for key, wordings in groups.items():
            name = self._names[key] = _unlike(taken, _names_for(_shared(wordings)))
            taken.add(name)
            for wording in wordings:
                self._by_words.setdefault(_keys(wording._replace(site=CallSite()))[0], name)

    def known(self, wording: Wording) -> str:
        """Empty for a request that is like none of the healthy run's."""
        for key in _keys(wording):
            if key in self._names:
                return self._names[key]
        return self._by_words.get(_keys(wording._replace(site=CallSite()))[0], "")

    def of(self, wording: Wording) -> str:
        return self.known(wording) or _names_for(wording)[0]

    def name(self, call: ModelCall, is_healthy: bool = False) -> CallName:
        return CallName(self.of(call.wording), opening_of(call.ask), call.number, is_healthy)


def _levels(calls: Sequence[ModelCall]) -> list[int]:
    """Which of its keys each call is known by. The steps of a chain stay apart, however many they are."""
    keys = [_keys(call.wording) for call in calls]
    levels = [0] * len(calls)
    for level, many in ((1, _MANY_WITH_A_LEAD), (2, _MANY_IN_A_FRAME)):
        sizes = Counter(own[at] for own, at in zip(keys, levels, strict=True))
        candidates = []
        for index, own in enumerate(keys):
            is_alone = sizes[own[levels[index]]] == 1
            if is_alone and not (index and _builds_on(calls[index], calls[index - 1])):
                candidates.append(index)
        crowds = Counter(keys[index][level] for index in candidates)
        for index in candidates:
            if crowds[keys[index][level]] >= (2 if calls[index].wording.site.own else many):
                levels[index] = level
    return levels


def _builds_on(call: ModelCall, earlier: ModelCall) -> bool:
    start = earlier.reply.text[:_QUOTE]
    return len(start) == _QUOTE and start in call.fingerprint.last.text


def _shared(wordings: list[Wording]) -> Wording:
    """What all the calls of a stage say, in whichever order they came."""

    def start(texts: list[Words]) -> Words:
        alike = takewhile(lambda words: len(set(words)) == 1, zip(*texts, strict=False))
        return tuple(words[0] for words in alike)

    return wordings[0]._replace(
        instructions=start([each.instructions for each in wordings]),
        opening=start([each.opening for each in wordings]),
        closing=start([each.closing for each in wordings]),
    )


def _names_for(wording: Wording) -> list[str]:
    """The names that its stage could have, the best first."""
    own = wording.opening
    function = slug((wording.site.name.lower(),)) if wording.site.name else ""
    is_embedding = wording.fixed_name == EMBEDDINGS.name
    if is_embedding and function and wording.site.framework:  # its words are only those of its input
        name = f"{function}.embeddings-{slug((wording.site.framework[-1].function.lower(),))}"
    elif not function:
        name = wording.fixed_name or slug(own or wording.instructions or wording.closing)
    elif words := wording.fixed_name or "-".join((own or wording.instructions)[:_LEAD]):
        name = f"{function}.{slug((words,))}"
    else:
        name = function
    context = wording.instructions or wording.contract or wording.opening[::-1]
    return [name, f"{name}-{slug(context[:_LEAD])}"] if context else [name]


def _unlike(taken: set[str], names: list[str]) -> str:
    for name in names:
        if name not in taken:
            return name
    return next(name for number in count(2) if (name := f"{names[0]}-{number}") not in taken)


@dataclass(frozen=True, eq=False)
class Stage:
    """`items` are in the order of their calls, or of their prompts where calls overlap."""

    name: str
    items: list[ModelCall]
    is_concurrent: bool  # other calls are made while one of its calls is open
    is_steady: bool  # it asks the same in every run, so that an item can be waited for

    @property
    def prompt(self) -> str:
        return opening_of(self.items[0].ask)


def stages_of(naming: Naming, healthy: Sequence[ModelCall], again: Sequence[ModelCall]) -> list[Stage]:
    """`again` is a second healthy run, in which each stage's first call was held."""
    items: dict[str, list[ModelCall]] = {}
    for call in healthy:
        items.setdefault(naming.of(call.wording), []).append(call)
    overtaken = _overtaken(naming, again)
    concurrent = overtaken.keys() | {name for names in overtaken.values() for name in names}
    asked_again = {call.fingerprint.key for call in again}
    stages = []
    for name in _in_a_fixed_order(list(items), overtaken):
        calls = items[name]
        if name in concurrent:
            calls.sort(key=_by_prompt)
        is_steady = all(call.fingerprint.key in asked_again for call in calls)
        stages.append(Stage(name, calls, name in concurrent, is_steady))
    return stages


def _overtaken(naming: Naming, calls: Sequence[ModelCall]) -> dict[str, set[str]]:
    """For each stage whose first call was overtaken while it was held, the stages that did so."""
    overtaken: dict[str, set[str]] = {}
    seen = set()
    for index, held in enumerate(calls):
        name = naming.of(held.wording)
        if name in seen:
            continue
        seen.add(name)
        released = held.record.time + min(HOLD, held.record.duration)
        for later in calls[index + 1 :]:
            if later.record.time >= released:
                break
            overtaken.setdefault(name, set()).add(naming.of(later.wording))
    return overtaken


def _by_prompt(call: ModelCall) -> tuple[int, list[str], list[bytes]]:
    """As a person would sort them, with ticket 2 before ticket 10."""
    fingerprint = call.fingerprint
    texts = [fingerprint.messages[0].text, fingerprint.last.text, fingerprint.instructions]
    padded = [re.sub(r"\d+", lambda number: number[0].zfill(12), text) for text in texts]
    return len(fingerprint.messages), padded, fingerprint.media


def _in_a_fixed_order(names: list[str], overtaken: dict[str, set[str]]) -> list[str]:
    """Stages that start together, as in one `gather`, would change places from run to run."""
    groups: list[list[str]] = []
    for name in names:
        latest = groups[-1] if groups else []
        if any(name in overtaken.get(other, ()) or other in overtaken.get(name, ()) for other in latest):
            latest.append(name)
        else:
            groups.append([name])
    return [name for group in groups for name in sorted(group)]
