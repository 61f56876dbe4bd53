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
from typing import Any, Literal

from shim.faults.base import Ask, Ending, Part, Reply, ReplyFault, Skip, as_text, obj, parse, recount, string
from shim.judge.signals.schemas import referred
from shim.offline.contracts.items import fixed_lengths, speaks_of_lines
from shim.offline.contracts.json_value import pasted_schema
from shim.offline.contracts.prompt import PromptText
from shim.offline.lists import DEEPEST, lists_in, outer_arrays
from shim.wire import Json
from shim.wire.jsonish import objs

_FENCED = re.compile(r"```(?:json)?[ \t]*\n(.*?)```", re.DOTALL | re.IGNORECASE)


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
        lengths = fixed_lengths(prompt)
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
    for spans in lists_in(part.text, plain=speaks_of_lines(prompt)):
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
    for _, items in outer_arrays(value):
        if len(items) in lengths:
            return items
    return None


def _at_their_minimum(value: Any, schema: Json, root: Json, depth: int = 0) -> Iterator[list[Any]]:
    """The arrays that their schema allows to be no shorter."""
    if depth > DEEPEST or not schema:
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
