"""A list that lacks an item.

A shorter list is a fault only where the request fixes its length, since no program could notice otherwise.
A request does that in one of three ways:

    its schema gives the list a `minItems`
    it orders a number of things, as in "write five titles"
    it sends items, and asks for an answer to each

A list in the reply is owed if it has just that length, so that one item less is too few.
"""

import json
import re
from collections.abc import Iterator
from itertools import groupby, pairwise
from typing import Any, Literal, NamedTuple

from shim.faults.base import Ask, Ending, Part, Reply, ReplyFault, Skip, as_text, obj, parse, recount, string
from shim.judge.signals.schemas import referred
from shim.offline.contracts.json_value import pasted_schema
from shim.offline.contracts.prompt import PromptText
from shim.wire import Json
from shim.wire.jsonish import objs

_DEEPEST = 12  # values within values, and schemas within schemas
_MOST_STARTS = 200  # places in a prompt that are tried as the start of JSON
_LONGEST_LINE = 300  # characters; a longer line without a delimiter is a paragraph

_NUMBERS = "two three four five six seven eight nine ten eleven twelve".split()
_COUNT = rf"(\d{{1,4}}|{'|'.join(_NUMBERS)})"
# "At most 5", "3 to 5" and "5 or fewer" fix nothing, and "in 3 words" counts no items.
_THINGS = (
    r"(?!(?:to|or|and|at|words|characters|sentences|paragraphs)\b)"
    r"(?:[a-z-]+ ){0,2}?[a-z-]+s\b(?!,? (?:at most|or (?:fewer|less)|max))"
)
_ORDERED = re.compile(
    r"\b(?:exactly|at least|(?:list|array) of|list|name|give|write|suggest|generate|return|provide|produce"
    r"|create|propose|output|extract|pick|choose|(?:reply|respond|answer) with)"
    rf"(?: (?:me|us|the|top))* {_COUNT} {_THINGS}",
    re.IGNORECASE,
)
_ANNOUNCED = re.compile(rf"\b(?:these|following|all|each of the) {_COUNT} {_THINGS}", re.IGNORECASE)
# "Extract every name" and "one tag per line" leave the number to the model.
_FOR_EACH = re.compile(
    r"\b(?:(?:for|to|of) (?:each|every)|each of|one (?:\w+ ){1,3}per(?! line)|in order(?! to| of)"
    r"|same (?:order|number|length)|translate|classify"
    r"|(?:label|rate|score|grade|judge|tag|categori[sz]e|summari[sz]e|rewrite|correct|convert|answer|describe"
    r"|review|analy[sz]e|process|check|read) (?:each|every))\b",
    re.IGNORECASE,
)
# The end of what introduces a list that says how to answer, and holds no work.
_GUIDANCE = re.compile(
    r"\b(?:rules|instructions|requirements|guidelines|constraints|criteria|steps|format|schema|examples?|e\.g"
    r"|like(?: this)?|one of|labels|categories|options|keys|fields)(?: are)?\W*$",
    re.IGNORECASE,
)
# A program that asks for a selection expects a list of any length.
_SELECTION = re.compile(
    r"\b(?:only (?:those|the ones)|(?:omit|skip|leave out|drop) (?:any|those)|filter out|if any)\b",
    re.IGNORECASE,
)
_BY_LINE = re.compile(r"\b(?:lines?|rows?|records?|csv|tsv|jsonl)\b", re.IGNORECASE)

_FENCED = re.compile(r"```(?:json)?[ \t]*\n(.*?)```", re.DOTALL | re.IGNORECASE)
_JSON_START = re.compile(r"[\[{]")
_QUOTED = r"""(?:'(?:\\.|[^'\\\n])*'|"(?:\\.|[^"\\\n])*")"""
_PYTHON_LIST = re.compile(rf"\[{_QUOTED}(?:, {_QUOTED})+\]")
_MARK = re.compile(r"(?:[-*•]|\d+[.):]|\[\d+\])[ \t]")
_SEPARATOR = re.compile(r"^([-=%#*~])\1+[ \t]*\n", re.MULTILINE)
_SUBTITLE = re.compile(r"^\d+\n[\d:,.]+ --> .*(?:\n.+)*\n*", re.MULTILINE)
_FRAME = re.compile(r"```.*|.*:|#+ .*|</?[\w|]+>|[-|:=%* ]*")  # a line around a list, and no item of it
_DELIMITER = re.compile(r"[|\t{]")


class Span(NamedTuple):
    """An item's place in a text."""

    start: int
    end: int


class MissingItem(ReplyFault):
    """A whole, valid list lacks one item, and the reply ends normally. The items after it move up.

    The list is a JSON array in the text or in a call's arguments, numbered or bulleted lines, or a line or
    a record for each item. The fault applies only where the request fixes the list's length: with
    `minItems`, with a count such as "five titles", or by sending items and asking for an answer to each.
    """

    damages = True

    fault: Literal["missing_item"] = "missing_item"

    def edit(self, ask: Ask, reply: Reply) -> None:
        if reply.ending not in (Ending.STOP, Ending.TOOL_CALLS):
            raise Skip("the reply does not end normally")
        prompt = PromptText.of(ask)
        lengths = _fixed_lengths(prompt)
        for part in reply.calls + reply.of("text"):
            if _shorten(part, prompt, lengths):
                recount(reply)
                return
        raise Skip("the reply has no list whose length the request fixes")


def _shorten(part: Part, prompt: PromptText, lengths: set[int]) -> bool:
    """Take an item out of the part's first list that is owed. False if it has none."""
    body = part.text
    if part.kind == "text" and (fenced := _FENCED.search(body)):
        body = fenced[1]
    body = body.strip()
    parsed = parse(body)
    if parsed.state == "whole":
        items = _owed_array(parsed.value, _schema(part, prompt), lengths)
        if items:
            del items[_middle(items)]
            indent = 2 if "\n" in body else None
            part.text = part.text.replace(
                body, json.dumps(parsed.value, ensure_ascii=False, indent=indent), 1
            )
        return bool(items)
    if part.kind == "call":
        return False
    for spans in _lists(part.text, plain=bool(_BY_LINE.search(prompt.text))):
        if len(spans) in lengths:
            index = _middle(spans)
            part.text = part.text[: spans[index].start] + part.text[spans[index + 1].start :]
            return True
    return False


def _middle(items: list[Any]) -> int:
    """Never the last, so that a program that pairs by position goes wrong."""
    return (len(items) - 1) // 2


def _schema(part: Part, prompt: PromptText) -> Json:
    ask = prompt.ask
    if part.kind == "text":
        return ask.schema or pasted_schema(prompt.text) or {}
    if part.name in ask.tools:
        return ask.tools[part.name].schema or {}
    return {}


def _owed_array(value: Any, schema: Json, lengths: set[int]) -> list[Any] | None:
    for items in _at_their_minimum(value, schema, schema):
        return items
    for items in _outer_arrays(value):
        if len(items) in lengths:
            return items
    return None


def _at_their_minimum(value: Any, schema: Json, root: Json, depth: int = 0) -> Iterator[list[Any]]:
    """The arrays that their schema allows to be no shorter."""
    if depth > _DEEPEST or not schema:
        return
    branches = [*objs(schema.get("allOf")), *objs(schema.get("anyOf")), *objs(schema.get("oneOf"))]
    if ref := string(schema.get("$ref")):
        branches.append(referred(root, ref))
    inner = [(value, branch) for branch in branches]
    if type(value) is list:
        minimum = schema.get("minItems", schema.get("min_items"))  # Gemini's is a string, in either spelling
        if len(value) > 1 and as_text(minimum) == str(len(value)):
            yield value
        inner += [(item, obj(schema.get("items"))) for item in value]
    elif type(value) is dict:
        properties = obj(schema.get("properties"))
        inner += [(member, obj(properties.get(key))) for key, member in value.items()]
    for member, own_schema in inner:
        yield from _at_their_minimum(member, own_schema, root, depth + 1)


def _outer_arrays(value: Any, depth: int = 0) -> Iterator[list[Any]]:
    """An array inside another belongs to one item, and a prompt's count is not about it."""
    if type(value) is list:
        yield value
    elif type(value) is dict and depth < _DEEPEST:
        for member in value.values():
            yield from _outer_arrays(member, depth + 1)


def _fixed_lengths(prompt: PromptText) -> set[int]:
    """The lengths of two or more that the prompt's words fix."""
    counts = _ORDERED.findall(prompt.text)
    lengths: set[int] = set()
    if _FOR_EACH.search(prompt.text) and not _SELECTION.search(prompt.text):
        counts += _ANNOUNCED.findall(prompt.text)
        # Not the instructions, whose lists are rules.
        for message in prompt.said("user"):
            if message in prompt.text:
                lengths.update(_sent(message, by_line=bool(_BY_LINE.search(prompt.text))))
    for count in counts:
        if count.isdecimal():
            lengths.add(int(count))
        else:
            lengths.add(_NUMBERS.index(count.casefold()) + 2)
    return lengths - {0, 1}


def _sent(message: str, by_line: bool) -> Iterator[int]:
    """The length of each list of items in a message. `by_line`: the prompt speaks of lines."""
    for start, length in _lists_sent(message, by_line):
        if not _GUIDANCE.search(_lead(message, start)):
            yield length


def _lists_sent(message: str, by_line: bool) -> Iterator[tuple[int, int]]:
    """Where each list starts, and its length."""
    for start, value in _json_values(message):
        if "properties" not in obj(value):  # a schema's arrays are of names
            for items in _outer_arrays(value):
                yield start, len(items)
    for printed in _PYTHON_LIST.finditer(message):
        is_member = _lead(message, printed.start()).endswith('":')  # of JSON, which was read above
        if not is_member:
            yield printed.start(), len(re.findall(_QUOTED, printed[0]))
    delimited = _lists(message, plain=False)
    for spans in _lists(message, plain=True):
        first = message[spans[0].start : spans[0].end]
        if spans in delimited or _FOR_EACH.search(_lead(message, spans[0].start)):
            yield spans[0].start, len(spans)
        elif _FOR_EACH.search(first):  # the order itself, with the items right below it
            yield spans[1].start, len(spans) - 1
        elif by_line:
            yield spans[0].start, len(spans)


def _lead(message: str, start: int) -> str:
    """The last line before a place."""
    before = message[max(0, start - _LONGEST_LINE) : start].replace("```json", "")
    return before.rstrip().rpartition("\n")[2]


def _json_values(text: str) -> Iterator[tuple[int, Any]]:
    decoder = json.JSONDecoder()
    at = 0
    for _ in range(_MOST_STARTS):
        if not (start := _JSON_START.search(text, at)):
            return
        try:
            value, at = decoder.raw_decode(text, start.start())
        except (ValueError, RecursionError):
            at = start.end()
        else:
            yield start.start(), value


def _lists(text: str, plain: bool) -> list[list[Span]]:
    """The lists of a text, in the clearest form that it has. `plain`: bare lines count too."""
    forms = [_subtitles(text), *_marked(text), _separated(text)]
    found = [spans for spans in forms if len(spans) > 1]
    if found:
        return found
    return [spans for spans in _lines(text, plain) if len(spans) > 1]


def _subtitles(text: str) -> list[Span]:
    return [Span(*found.span()) for found in _SUBTITLE.finditer(text)]


def _marked(text: str) -> list[list[Span]]:
    """Numbered or bulleted items. One ends where the next begins, and so takes its indented lines along."""
    lists: list[list[Span]] = [[]]
    for line in re.finditer(r"(?m)^\S.*", text):
        if _MARK.match(line[0]):
            lists[-1].append(Span(*line.span()))
        elif lists[-1]:
            lists.append([])
    return lists


def _separated(text: str) -> list[Span]:
    """Records with a line such as `---` between them."""
    starts = [0, *(found.end() for found in _SEPARATOR.finditer(text)), len(text)]
    return [
        Span(start, end) for start, end in pairwise(starts) if _SEPARATOR.sub("", text[start:end]).strip()
    ]


def _lines(text: str, plain: bool) -> Iterator[list[Span]]:
    """Lines with no blank one between them, which would make them paragraphs."""

    def is_item(line: re.Match[str]) -> bool:
        if _FRAME.fullmatch(line[0].strip()):
            return False
        return bool(_DELIMITER.search(line[0])) or (plain and len(line[0]) <= _LONGEST_LINE)

    for are_items, lines in groupby(re.finditer(r"(?m)^.*", text), is_item):
        if are_items:
            yield [Span(*line.span()) for line in lines]
