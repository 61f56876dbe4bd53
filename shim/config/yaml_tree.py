"""YAML text as a tree whose nodes know their place. Nothing is constructed, so no tag can run code."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.reader import ReaderError

STANDARD = "tag:yaml.org,2002:"
# Only the spellings that YAML 1.1 and 1.2 agree on. Others stay text, for the model to read.
_INTEGER = re.compile(r"-?(0|[1-9][0-9]{0,99})")
_FLOAT = re.compile(r"-?[0-9]+\.[0-9]*([eE][-+][0-9]+)?")
_WORDS = {"": None, "~": None, "null": None, "Null": None, "NULL": None}
_TRUTH = {spell(str(value)): value for value in (True, False) for spell in (str, str.lower, str.upper)}


class Mistake(NamedTuple):
    """Lines and columns count from 0."""

    line: int
    column: int
    message: str


class Unreadable(Exception):
    def __init__(self, line: int, column: int, message: str) -> None:
        self.mistake = Mistake(line, column, message)


@dataclass(slots=True, eq=False)
class Node:
    """A scalar has `text`, a list has `items`, and a mapping has `pairs` and what it `merges`."""

    line: int
    column: int
    tag: str = ""
    text: str | None = None
    plain: bool = False  # written without quotes
    items: list["Node"] | None = None
    pairs: list[tuple["Node", "Node"]] | None = None
    merges: list["Node"] = field(default_factory=list)
    size: int = 1  # in nodes, with aliases expanded
    depth: int = 1

    def mistake(self, message: str) -> Mistake:
        return Mistake(self.line, self.column, message)

    def scalar(self) -> Any:
        text = self.text or ""
        if not self.plain:
            return text
        if _INTEGER.fullmatch(text):
            return int(text)
        if _FLOAT.fullmatch(text):
            return float(text)
        return _TRUTH.get(text, _WORDS.get(text, text))


def tree(text: str, max_nodes: int, max_depth: int) -> Node | None:
    """The one document in `text`, or None if there is none. Raises Unreadable at the first limit passed."""
    stream = YAML(typ="safe", pure=True).parse(text)
    builder = _Builder(stream, max_nodes, max_depth)
    documents = []
    try:
        for event in stream:
            if isinstance(event, events.NodeEvent) and (node := builder.node(event, 1)).text != "":
                documents.append(node)
    except MarkedYAMLError as error:
        # An unclosed quote or bracket is noticed far from where it opens.
        opens = re.search("quoted scalar|flow (seq|map)|simple key", error.context or "")
        mark = error.context_mark if opens else error.problem_mark
        raise Unreadable(mark.line, mark.column, _plainly(f"{error.problem} {error.context}")) from None
    except ReaderError as error:
        before = text[: error.position].split("\n")
        message = f"the character U+{ord(text[error.position]):04X} is not allowed in YAML"
        raise Unreadable(len(before) - 1, len(before[-1]), message) from None
    except (ValueError, OverflowError, AssertionError):  # a bad \U escape, or an unknown %YAML version
        raise Unreadable(*builder.place, "this is not valid YAML") from None
    if len(documents) > 1:
        raise Unreadable(*documents[1].mistake("a second document starts here; a file holds one"))
    return next(iter(documents), None)


_PLAINLY = {
    "unknown escape|escape sequence": "a backslash in double quotes starts an escape; use single quotes",
    "quoted scalar": "this quote is never closed",
    "flow sequence": "this [ is not closed, or a comma is missing inside it",
    "flow mapping": "this { is not closed, or a comma is missing inside it",
    "flow node": "a value is missing here, or a [ or { above is not closed",
    "simple key": "expected `key: value`, with a space after the colon",
    "mapping values are not": "unexpected colon; check the indentation, or put the value in quotes",
    "block end": "this does not line up with the lines above; check the indentation and the quotes",
    "cannot start any token|an alias|an anchor": "a value that starts with this character needs quotes",
}


def _plainly(problem: str) -> str:
    return next(
        (said for sign, said in _PLAINLY.items() if re.search(sign, problem)), "this is not valid YAML"
    )


class _Builder:
    def __init__(self, stream: Iterator[Any], max_nodes: int, max_depth: int) -> None:
        self.place = (0, 0)
        self._stream = stream
        self._max_nodes = max_nodes
        self._max_depth = max_depth
        self._anchors: dict[str, Node] = {}
        self._count = 0

    def node(self, event: Any, depth: int) -> Node:
        self.place = (event.start_mark.line, event.start_mark.column)
        alias = isinstance(event, events.AliasEvent)
        if not alias:
            node = Node(*self.place, str(event.tag or ""))
        elif event.anchor in self._anchors:
            node = self._anchors[event.anchor]
        else:
            raise Unreadable(*self.place, "no anchor above has this name; a pattern like *-mini needs quotes")
        self._count += node.size
        if self._count > self._max_nodes:
            raise Unreadable(*self.place, f"the file has over {self._max_nodes:,} values, counting aliases")
        if depth + node.depth - 1 > self._max_depth:
            raise Unreadable(*self.place, f"this is nested over {self._max_depth} levels deep")
        if not alias:
            self._fill(node, event, depth)
            if event.anchor:
                self._anchors[event.anchor] = node  # only now, so that nothing can contain itself
        return node

    def _fill(self, node: Node, start: Any, depth: int) -> None:
        if isinstance(start, events.ScalarEvent):
            node.text = start.value
            node.plain = not start.style and node.tag != f"{STANDARD}str"
            return
        children = []
        while not isinstance(event := next(self._stream), events.CollectionEndEvent):
            children.append(self.node(event, depth + 1))
        node.size += sum(child.size for child in children)
        node.depth += max((child.depth for child in children), default=0)
        if isinstance(start, events.SequenceStartEvent):
            node.items = children
            return
        node.pairs = []
        for key, value in zip(children[::2], children[1::2], strict=True):
            if not (key.plain and key.text == "<<"):
                node.pairs.append((key, value))
            elif value.items is None:
                node.merges.append(value)
            else:
                node.merges += value.items
        if any(merged.pairs is None for merged in node.merges):
            raise Unreadable(*node.mistake("<< takes a mapping, or a list of mappings"))
