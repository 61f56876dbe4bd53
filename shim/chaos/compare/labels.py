"""Compares the records that hold a label, such as "spam" or a score, which cannot be traced to its reply."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from shim.chaos.compare.places import Passage, ResultPlace
from shim.chaos.words import Words
from shim.conversation.identity import steady


class Labelled(NamedTuple):
    before: Words  # what leads up to the label, such as an item's name
    label: Words
    passage: Passage


def labelled(place: ResultPlace, labels: set[Words]) -> list[Labelled]:
    """The records that hold a label. Only the first in each counts, as a later one may count tries."""
    rows = []
    for document, passages in place.documents:
        name = (document.name,) if len(place.documents) > 1 else ()
        for passage in passages:
            words = tuple(token for token in passage.tokens if isinstance(token, str))
            for at in range(len(words)):
                label = next(
                    (each for each in (words[at : at + 2], words[at : at + 1]) if each in labels), ()
                )
                if label:
                    rows.append(Labelled(_timeless(name + words[:at]), label, passage))
                    break
    return rows


def _timeless(words: Iterable[str]) -> Words:
    return tuple("#" if "." in word and word[0].isdigit() else steady(word) for word in words)


def first_difference(
    usual: list[Labelled], rows: list[Labelled], changed: Mapping[Words, set[Words]]
) -> tuple[Passage, Passage | None] | None:
    """The healthy record, and the one in its place. `changed` has the labels that a retry gave otherwise."""

    def fits(row: Labelled, wanted: Labelled) -> bool:
        return row.label == wanted.label or row.label in changed.get(wanted.label, ())

    groups: dict[Words, list[Labelled]] = {}
    for row in rows:
        groups.setdefault(row.before, []).append(row)
    # Each healthy record is looked for after the last that was found, so added lines do no harm.
    left = {before: iter(group) for before, group in groups.items()}
    for wanted in usual:
        if wanted.before in left and not any(fits(row, wanted) for row in left[wanted.before]):
            misfits = [row.passage for row in groups[wanted.before] if not fits(row, wanted)]
            return wanted.passage, misfits[0] if misfits else None
    lacking = Counter(row.label for row in usual) - Counter(row.label for row in rows)
    for wanted in usual:
        is_replaced = wanted.label in changed and len(rows) >= len(usual)
        if lacking[wanted.label] and wanted.before not in groups and not is_replaced:
            return wanted.passage, None
    return None
