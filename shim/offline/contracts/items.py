"""The items that a request sends, and how many answers it asks for.

The simulator gives that many, and the fault `missing_item` takes one of them away.
"""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from shim.offline.contracts.prompt import COUNT, PromptText, first_sentence, value_of_count
from shim.offline.lists import LONGEST_LINE, ItemSpan, ListItem, lists_in, outer_arrays, values_in
from shim.wire.jsonish import obj

# "At most 5", "3 to 5" and "5 or fewer" fix nothing, and "in 3 words" counts no items.
_THINGS = (
    r"(?!(?:to|or|and|at|words|characters|sentences|paragraphs|times)\b)"
    r"(?:[a-z-]+,? ){0,2}?[a-z-]+s\b(?!,? (?:at most|or (?:fewer|less)|max))"
)
_ORDERED = re.compile(
    r"\b(?:exactly|at least|(?:list|array) of|list|name|give|write|suggest|generate|return|provide|produce"
    r"|create|propose|output|extract|pick|choose|(?:reply|respond|answer) with)"
    rf"(?: (?:me|us|the|top))* ({COUNT}) {_THINGS}",
    re.IGNORECASE,
)
_ANNOUNCED = re.compile(rf"\b(?:these|following|all|each of the) ({COUNT}) {_THINGS}", re.IGNORECASE)
# "Extract every name" and "one tag per line" leave the number to the model.
_FOR_EACH = re.compile(
    r"\b(?:(?:for|to|of|whether|if) (?:each|every)|each of|one (?:\w+ ){1,3}per(?! line)|in order(?! to| of)"
    r"|same (?:order|number|length)|translate|classify"
    r"|(?:label|rate|score|grade|judge|tag|categori[sz]e|summari[sz]e|rewrite|correct|convert|answer|describe"
    r"|review|analy[sz]e|process|check|read|assign|give|evaluate|map) (?:each|every))\b",
    re.IGNORECASE,
)
_EACH_WHAT = re.compile(r"(?i)\b(?:each|every|per)(?: of)?(?: the| these)?(?: following)? ([a-z]{3,})")
# What introduces a list that says how to answer, and holds no work.
_GUIDANCE = re.compile(
    r"\b(?:rules|instructions|requirements|guidelines|constraints|criteria|steps|format|schema|e\.g|structure"
    r"|like(?: this)?|one of|labels|categories|options|keys|fields|types|glossary)(?: are)?\W*$"
    r"|\bexamples?(?: \w+){0,3}\W*$|^\W*(?:output|a)\W*$",
    re.IGNORECASE,
)
# A program that asks for a selection expects a list of any length.
_SELECTION = re.compile(
    r"\b(?:only (?:those|the ones)|(?:omit|skip|leave out|drop) (?:any|those)|filter out|if any)\b",
    re.IGNORECASE,
)
_ORDER_ABOVE = re.compile(r"(?s).*?(?::\n|\n\n)\s*(?=\w)")
_BY_LINE = re.compile(r"\b(?:lines?|rows?|records?|csv|tsv|jsonl)\b", re.IGNORECASE)


class Sent(NamedTuple):
    """One list of items in a request."""

    items: list[ListItem]
    lead: str  # the words that introduce it
    data: Any = None  # the whole value that holds it, unless it is laid out in lines
    gap: str = "\n"  # between its items


def orders_for_each(prompt: PromptText) -> list[str]:
    """The words that ask for an answer to each item, with the rest of their sentences."""
    if _SELECTION.search(prompt.text):
        return []
    starts = [found.start() for found in _FOR_EACH.finditer(prompt.text)]
    return [first_sentence(prompt.text[start : start + LONGEST_LINE]) for start in starts]


def speaks_of_lines(prompt: PromptText) -> bool:
    return bool(_BY_LINE.search(prompt.text))


def ordered_count(prompt: PromptText) -> int:
    """As in "write five titles", or 0."""
    counts = _ORDERED.findall(prompt.text)
    return value_of_count(counts[-1]) if counts else 0


def fixed_lengths(prompt: PromptText) -> set[int]:
    """The lengths of two or more that the prompt's words fix."""
    lengths = set(map(value_of_count, _ORDERED.findall(prompt.text)))
    if orders_for_each(prompt):
        lengths.update(map(value_of_count, _ANNOUNCED.findall(prompt.text)))
        lengths.update(len(sent.items) for sent in _all_sent(prompt))
    return lengths - {0, 1}


def sent_list(prompt: PromptText) -> Sent | None:
    """The likeliest list to hold the work: one called as in "each claim", then data, then one with ids.

    Among equals it is the last, since examples come first.
    """
    nouns = {noun.lower().removesuffix("s") for noun in _EACH_WHAT.findall(prompt.text)[:20]}

    def fit(sent: Sent) -> tuple[bool, bool, bool]:
        name = sent.lead[-40:].lower()
        return any(noun in name for noun in nouns), sent.data is not None, bool(sent.items[0].key)

    return max(reversed([*_all_sent(prompt)]), key=fit, default=None)


def _all_sent(prompt: PromptText) -> Iterator[Sent]:
    """Not from the instructions, whose lists are rules."""
    by_line = speaks_of_lines(prompt)
    for message in prompt.turn:
        for sent in (*_in_lines(message, by_line), *_as_data(message)):
            if not _GUIDANCE.search(sent.lead):
                yield sent


def _as_data(message: str) -> Iterator[Sent]:
    rows: list[Any] = []  # objects on lines of their own
    first_lead = ""
    for start, value in values_in(message):
        lead = _lead(message, start)
        if "properties" in obj(value) or _GUIDANCE.search(lead):  # a schema's arrays are of names
            continue
        arrays = [(name, array) for name, array in outer_arrays(value) if array]
        for name, array in arrays:
            is_citation = len(array) == 1 and type(array[0]) is int
            if not is_citation:
                yield Sent([ListItem.of_value(each) for each in array], name or lead, value)
        if arrays or not obj(value):
            continue
        if "id" in value:
            rows.append(value)
            first_lead = first_lead or lead
        else:
            yield Sent(
                [ListItem.of_value(each)._replace(key=key) for key, each in value.items()], lead, value
            )
    if len(rows) > 1:
        yield Sent([ListItem.of_value(row) for row in rows], first_lead, rows)


def _in_lines(message: str, by_line: bool) -> Iterator[Sent]:
    delimited = {spans[0] for spans in lists_in(message, plain=False)}
    for spans in lists_in(message, plain=True):
        first = message[slice(*spans[0])]
        is_order = _FOR_EACH.search(first) and not ListItem.of_lines(first).head
        if is_order and (order := _ORDER_ABOVE.match(first)):  # no separator parts it from the first record
            yield _laid_out(message, [ItemSpan(spans[0].start + order.end(), spans[0].end), *spans[1:]])
        elif is_order:  # with the items right below it
            yield _laid_out(message, spans[1:])
        elif by_line or spans[0] in delimited or _FOR_EACH.search(_lead(message, spans[0].start)):
            yield _laid_out(message, spans)


def _laid_out(message: str, spans: list[ItemSpan]) -> Sent:
    items = [ListItem.of_lines(message[start:end]) for start, end in spans]
    is_spaced = message.endswith("\n\n", 0, spans[-1].start)
    return Sent(items, _lead(message, spans[0].start), gap="\n\n" if is_spaced else "\n")


def _lead(message: str, start: int) -> str:
    """The last line before a place."""
    before = message[max(0, start - LONGEST_LINE) : start].replace("```json", "").replace("```", "")
    return before.rstrip().rpartition("\n")[2]
