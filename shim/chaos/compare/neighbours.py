"""Whether each item's answer stands beside what it stood beside in the healthy run.

An answer's *signs* are the words and replies around it that no other answer of that place has there, such
as its ticket's number. An answer is misplaced if it has none of its own signs, and some of another's.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from shim.chaos.compare.places import Passage, ResultPlace
from shim.chaos.documents import CONTEXT
from shim.chaos.words import Words, words_of

_REACH = 30  # words from an answer, or from the start of a record beside it
_NAME = -CONTEXT - 1  # a file's name counts as a record before the others
_EDGE = "^"
_BY_ORDER = 2  # the grade from which a sign is no name


class Sign(NamedTuple):
    record: int  # from the answer's own
    word: int
    token: object


class Misplaced(NamedTuple):
    owner: object
    passage: Passage
    beside: object  # the owner whose place it has
    is_by_order: bool  # no name told, only its position


def signs_in(place: ResultPlace, usual_shapes: set[Words] | None = None) -> dict[object, dict[Sign, Passage]]:
    """Of each owner. Lines that hold no reply, and that the healthy run does not write, are logs."""
    signs: dict[object, dict[Sign, Passage]] = {}
    for document, every_passage in place.documents:
        if not any(passage.spans for passage in every_passage):
            continue
        passages = every_passage
        if usual_shapes is not None:
            passages = [each for each in every_passage if each.spans or each.shape in usual_shapes]
        name = [Sign(_NAME, index, word) for index, word in enumerate(words_of(document.name))]
        for index, passage in enumerate(passages):
            around = name + list(_around(passages, index)) if passage.spans else []
            for at, owner in enumerate(passage.tokens):
                if not isinstance(owner, str):
                    own = [sign for sign in (*_beside(passage, at), *around) if sign.token is not owner]
                    signs.setdefault(owner, {}).update(dict.fromkeys(own, passage))
    return signs


def _beside(passage: Passage, at: int) -> Iterator[Sign]:
    """A record can be a whole list, so the signs end with the next reply."""
    for step in (-1, 1):
        for index in range(at + step, at + step * _REACH, step):
            if not 0 <= index < len(passage.tokens):
                break
            yield Sign(0, index - at, passage.tokens[index])
            if not isinstance(passage.tokens[index], str):
                break


def _around(passages: Sequence[Passage], index: int) -> Iterator[Sign]:
    for distance in (*range(-CONTEXT, 0), 1):
        tokens: Sequence[object] = [_EDGE]
        if 0 <= index + distance < len(passages):
            tokens = passages[index + distance].tokens[:_REACH]
        yield from (Sign(distance, word, token) for word, token in enumerate(tokens))


class Neighbours:
    """Of one place in the healthy run. `asked` gives the words of an owner's prompt."""

    def __init__(self, usual: ResultPlace, asked: Callable[[object], set[str]]) -> None:
        self._shapes = {passage.shape for passage in usual.passages}
        signs = signs_in(usual)
        counts = Counter(sign for own in signs.values() for sign in own)
        prompts = {owner: asked(owner) for owner in signs}
        askers = Counter(word for words in prompts.values() for word in words)
        self._order = _order(usual)
        self._grades: dict[object, dict[Sign, int]] = {}
        for owner, own in signs.items():
            names = {word for word in prompts[owner] if 2 * askers[word] <= len(prompts)}
            self._grades[owner] = {sign: _grade(sign, names) for sign in own if counts[sign] == 1}

    def misplaced(self, place: ResultPlace, healthy: Sequence[ResultPlace] = ()) -> Iterator[Misplaced]:
        """A sign that another healthy run lacks, such as a clock, is none.

        Where those runs differ in their order, any neighbour may be chance. Then only a name counts, or else
        a sign in the answer's own record, if every answer has kept one.
        """
        steady = [signs_in(other, self._shapes) for other in healthy]
        surest: dict[object, dict[Sign, int]] = {}
        for owner, grades in self._grades.items():
            kept = {s: grade for s, grade in grades.items() if all(s in run.get(owner, ()) for run in steady)}
            best = min(kept.values(), default=0)
            surest[owner] = {sign: grade for sign, grade in kept.items() if grade == best}
        if any(_order(other) != self._order for other in healthy):
            worst = [max(own.values(), default=_BY_ORDER + 1) for own in surest.values()]
            if max(worst, default=0) > _BY_ORDER:
                surest = {
                    owner: own for owner, own in surest.items() if max(own.values(), default=0) < _BY_ORDER
                }
        owners = {sign: owner for owner, own in surest.items() for sign in own}
        for owner, found in signs_in(place, self._shapes).items():
            own = surest.get(owner)
            if not own or any(sign in found for sign in own):
                continue
            for sign in [sign for sign in found if sign in owners][:1]:
                yield Misplaced(owner, found[sign], owners[sign], max(own.values()) >= _BY_ORDER)


def _order(place: ResultPlace) -> list[object]:
    return [token for passage in place.passages for token in passage.tokens if not isinstance(token, str)]


def _grade(sign: Sign, names: set[str]) -> int:
    """0 is the surest. A word of the item's own prompt names it; another may travel with the answer."""
    return _BY_ORDER * (sign.token not in names) + (sign.record != 0)
