"""The text in a body, apart from the JSON around it. Only that may be searched and changed."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable
from itertools import accumulate

from shim.records.fragments import Run, Span

# A string, and the numbers and punctuation after it. A cut one ends with its line or its binary frame.
_STRING = re.compile(
    r'"([^"\\\n\uffff]*+(?:\\[^\n\uffff][^"\\\n\uffff]*+)*+)"?'
    r"((?:[\s0-9.eE+\-:,\[\]{}]*[:,\[\]{}]\s*|(?:true|false|null)\b|-?[0-9.]+\Z)*+)"
)
_BEFORE_VALUE = re.compile(r"\s*:\s*")


def find_in_text(body: str, find: Callable[[str], list[Run]]) -> list[Run]:
    """What `find` finds in the strings of a body in any framing, and in whatever of it is not JSON."""
    members, others = _texts(body)
    runs = _find_in(body, others, '"', find)
    for spans in members.values():
        runs += _find_in(body, spans, "", find)  # a stream spells a word out over members of one name
    return runs


def _texts(body: str) -> tuple[dict[str, list[Span]], list[Span]]:
    """The strings that are members' values, by name; and all other text."""
    members: dict[str, list[Span]] = defaultdict(list)
    others = []
    done = 0
    name = ""
    for string in _STRING.finditer(body):
        if string.start() > done:
            others.append((done, string.start()))
            name = ""
        if name:
            members[name].append(string.span(1))
        else:
            others.append(string.span(1))
        done = string.end()
        name = string[1] if _BEFORE_VALUE.fullmatch(string[2]) else ""
    others.append((done, len(body)))
    return members, others


def _find_in(body: str, spans: list[Span], between: str, find: Callable[[str], list[Run]]) -> list[Run]:
    found = find(between.join([body[start:end] for start, end in spans]))
    if not found:
        return []
    offsets = [0, *accumulate(end - start + len(between) for start, end in spans)]
    runs = []
    for run in found:
        places = []
        for start, end in run:
            index = bisect_right(offsets, start) - 1
            shift = spans[index][0] - offsets[index]
            if end + shift <= spans[index][1]:
                places.append((start + shift, end + shift))
        runs.append(places)
    return runs
