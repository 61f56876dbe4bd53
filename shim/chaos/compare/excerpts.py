"""Picks the records that show a flaw to the user: a healthy one, and what the faulty run has in its place.

Nothing here decides whether there is a flaw. `comparison.py` does.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from shim.chaos.calls import ModelCall
from shim.chaos.compare.places import PROMPTS, Passage, Rank, ResultPlace
from shim.chaos.evidence import Evidence
from shim.chaos.replies import Piece

_END = 40  # characters at the end of a damaged reply, which are shown with as many after them


class Excerpts:
    """Adds records to evidence. `usual` has the healthy run's places by key, and `faulty` the other run's."""

    def __init__(self, usual: Mapping[str, ResultPlace], faulty: Callable[[str], ResultPlace]) -> None:
        self._usual = usual
        self._faulty = faulty

    def of_difference(
        self, said: Evidence, key: str, healthy: Passage, faulty: Passage | None = None
    ) -> Evidence:
        """With no `faulty`, the new record that is most like the healthy one is shown."""
        usual = self._usual[key]
        faulty = faulty or _most_like(healthy, usual, self._faulty(key))
        shown = (faulty.text,) if faulty else ()
        return replace(said, place=usual.name_of[healthy], healthy=(healthy.text,), faulty=shown)

    def of_loss(self, said: Evidence, pieces: list[Piece], keys: Sequence[str]) -> Evidence:
        """`pieces` are those of the healthy reply, and `keys` name the places that it reached."""
        if not keys:
            return said
        in_prompts = []
        for key in sorted(keys, key=lambda key: self._usual[key].rank):
            usual = self._usual[key]
            if usual.rank >= Rank.ASIDE and len(keys) > 1:
                break
            _, healthy = usual.held(pieces)[0]
            shown = self.of_difference(said, key, healthy)
            if not key.startswith(PROMPTS):
                return shown  # what the user sees says most
            in_prompts.append(shown)
        for shown in in_prompts:
            if shown.faulty:  # it shows what took the reply's place
                return shown
        return self._of_any_loss(said) or next(iter(in_prompts), said)

    def _of_any_loss(self, said: Evidence) -> Evidence | None:
        """The first reply that a result lacks, such as an answer that was to be built on the lost one."""
        for key, usual in self._usual.items():
            if usual.kind == "prompt" or usual.rank >= Rank.ASIDE:
                continue
            for piece, held in usual.holding.items():
                if piece not in self._faulty(key).holding:
                    _, healthy = held[0]
                    return self.of_difference(said, key, healthy)
        return None


def of_damage(said: Evidence, damaged: ModelCall, healthy: Passage, faulty: Passage) -> Evidence:
    """Both records from where the damaged reply ends, since up to there they may be the same."""
    end = " ".join(damaged.answers[-1].split())[-_END:]
    return replace(said, healthy=(_starting_at(end, healthy),), faulty=(_starting_at(end, faulty),))


def of_repeat(said: Evidence, healthy: Sequence[Passage], faulty: Sequence[Passage]) -> Evidence:
    """Of records that are all alike, and of which the faulty run has more."""
    usual = Counter(passage.text for passage in healthy)
    added = next(iter(Counter(passage.text for passage in faulty) - usual))
    once = added if added in usual else healthy[0].text
    return replace(said, healthy=(once,), faulty=(once, added))


def _most_like(healthy: Passage, usual: ResultPlace, place: ResultPlace) -> Passage | None:
    """Among the records that the healthy run lacks."""
    known = {passage.text for passage in usual.passages}
    new = [passage for passage in place.passages if passage.text not in known]
    return max(new, key=lambda passage: len({*passage.tokens} & {*healthy.tokens}), default=None)


def _starting_at(phrase: str, passage: Passage) -> str:
    text = " ".join(passage.text.split())
    start = text.find(phrase)
    if start < _END:
        return text
    stop = start + 2 * _END
    return f"…{text[start:stop]}{'…' if stop < len(text) else ''}"
