"""The lists in a text, and their items, whether they are written as data or laid out in lines."""

import ast
import json
import re
import warnings
from collections.abc import Iterator
from itertools import groupby, pairwise
from typing import Any, NamedTuple

from shim.wire import Json
from shim.wire.jsonish import as_text, obj, string

LONGEST_LINE = 300  # characters; a longer line without a delimiter is a paragraph
DEEPEST = 12  # values within values
_MOST_STARTS = 200  # places that are tried as the start of a value

# The name of a field that says which item is meant.
KEY = re.compile(r"(?:^|[_ -])(?i:id|key|index|idx|n|no|num|number|line)$|[a-z](?:Id|ID|Index|Number)$")
_VALUE_START = re.compile(r"""\[\s*["'{\[\d]|\{\s*["'}]""")
_PYTHON_TOKEN = re.compile(
    r"""'(?:\\.|[^'\\\n])*+'|"(?:\\.|[^"\\\n])*+"|[\]\[{}]|True|False|None|[\d\s,:.-]+"""
)
_MARK = re.compile(r"(?:[-*•]|#?\d+[.):]|\[[\w-]+\]:?|[A-Za-z]+[-_]?\d+[.):])[ \t]")
# What stands before an item's own words: a bullet, a number or an id, a subtitle's times, an opening tag.
_HEAD = re.compile(
    r"(?P<cue>\d+)\n[\d:,.]+ --> .*\n"
    r"""|<[\w-]+(?: [^<>\n]*?(?:id|index|key|n|name)=["']?(?P<tag>[^"'<> ]+)[^<>\n]*| [^<>\n]*)?>\s*"""
    r"|(?:[-*•] )?(?:[#\[]|[A-Za-z]+ #?|(?i:id)[:=] ?)?(?P<mark>(?:[A-Za-z]+[-_]?)?\d+)"
    r"(?:[.):\]]+\s+|[ \t]*[|\t\n][ \t]*| - )"
    r"|\[(?P<name>[\w-]+)\]:? |[-*•] "
)
_TAIL = re.compile(r"(?:</[\w-]+>|\n([-=%#*~])\1+)\Z")
_SEPARATOR = re.compile(r"^([-=%#*~])\1+[ \t]*\n", re.MULTILINE)
_SUBTITLE = re.compile(r"^\d+\n[\d:,.]+ --> .*(?:\n.+)*\n*", re.MULTILINE)
_OPENING_TAG = re.compile(r"<([\w-]+)(?: [^<>\n]{1,200})?>")
_NUMBERED_BLOCK = re.compile(r"^(#|[A-Z][a-z]+ #?)(\d+)(?::.*)?$(?:\n(?!\1\d).+)*", re.MULTILINE)
_FRAME = re.compile(r"```.*|.*:|#+ .*|</?[\w|]+>|[-|:=%* ]*")  # a line around a list, and no item of it
_DELIMITER = re.compile(r"[|\t{]")


class ItemSpan(NamedTuple):
    """An item's place in a text."""

    start: int
    end: int


class ListItem(NamedTuple):
    """In lines, an item is written as `head + text + tail`."""

    text: str
    key: str = ""  # its id or its number, if it has one
    fields: Json | None = None
    head: str = ""
    tail: str = ""

    @classmethod
    def of_value(cls, value: Any) -> "ListItem":
        if type(value) is not dict:
            return cls(as_text(value))
        keys = [as_text(member) for name, member in value.items() if KEY.search(name)]
        texts = [string(member) for name, member in value.items() if not KEY.search(name)]
        return cls(max(texts, key=len, default=""), "".join(keys[:1]), value)

    @classmethod
    def of_lines(cls, written: str) -> "ListItem":
        text = written.strip()
        head = key = tail = ""
        if found := _HEAD.match(text):
            head = found[0]
            key = found["cue"] or found["tag"] or found["mark"] or found["name"] or ""
        if found := _TAIL.search(text, len(head)):
            tail = found[0]
        return cls(text.removeprefix(head).removesuffix(tail), key, None, head, tail)


def values_in(text: str) -> Iterator[tuple[int, Any]]:
    """Each array or object, as JSON or as Python prints it, and where it starts."""
    decoder = json.JSONDecoder()
    at = 0
    for _ in range(_MOST_STARTS):
        if not (start := _VALUE_START.search(text, at)):
            return
        try:
            value, at = decoder.raw_decode(text, start.start())
        except (ValueError, RecursionError):
            value, at = _printed(text, start.start())
        if value is not None:
            yield start.start(), value


def _printed(text: str, start: int) -> tuple[Any, int]:
    """The Python literal at a place, or None, and where to look next."""
    at = start
    depth = 0
    while depth <= DEEPEST and (token := _PYTHON_TOKEN.match(text, at)):
        at = token.end()
        depth += (token[0] in "[{") - (token[0] in "]}")
        if not depth:
            try:
                with warnings.catch_warnings(action="ignore"):  # about the escapes in someone's prompt
                    return json.loads(json.dumps(ast.literal_eval(text[start:at]))), at
            except (ValueError, SyntaxError, TypeError, RecursionError):
                break
    return None, start + 1


def outer_arrays(value: Any, name: str = "", depth: int = 0) -> Iterator[tuple[str, list[Any]]]:
    """With the name of each. An array inside another belongs to one item."""
    if type(value) is list:
        yield name, value
    elif depth < DEEPEST:
        for key, member in obj(value).items():
            yield from outer_arrays(member, key, depth + 1)


def lists_in(text: str, plain: bool) -> list[list[ItemSpan]]:
    """The lists that are laid out in lines, in the clearest form that the text has.

    `plain`: bare lines count too.
    """
    subtitles = [ItemSpan(*found.span()) for found in _SUBTITLE.finditer(text)]
    forms = [subtitles, *_marked(text), _separated(text), *_tagged(text)]
    forms += _numbered_blocks(text)
    found = [spans for spans in forms if len(spans) > 1]
    if found:
        return found
    return [spans for spans in _lines(text, plain) if len(spans) > 1]


def _numbered_blocks(text: str) -> list[list[ItemSpan]]:
    """Lines under headings such as "Document 2:". A list ends where the numbers start again."""
    lists: list[list[ItemSpan]] = [[]]
    seen: set[str] = set()
    for block in _NUMBERED_BLOCK.finditer(text):
        if block[2] in seen:
            lists.append([])
            seen.clear()
        seen.add(block[2])
        lists[-1].append(ItemSpan(*block.span()))
    return lists


def _marked(text: str) -> list[list[ItemSpan]]:
    """Numbered or bulleted items. One ends where the next begins, and so takes its indented lines along."""
    lists: list[list[ItemSpan]] = [[]]
    for line in re.finditer(r"(?m)^\S.*", text):
        if _MARK.match(line[0]):
            lists[-1].append(ItemSpan(*line.span()))
        elif lists[-1]:
            lists.append([])
    return lists


def _separated(text: str) -> list[ItemSpan]:
    """Records with a line such as `---` between them."""
    starts = [0, *(found.end() for found in _SEPARATOR.finditer(text)), len(text)]
    return [
        ItemSpan(start, end) for start, end in pairwise(starts) if _SEPARATOR.sub("", text[start:end]).strip()
    ]


def _tagged(text: str) -> list[list[ItemSpan]]:
    """Elements of one name. Those that begin first come first, so a list comes before its items' parts."""
    starts: dict[str, list[int]] = {}
    for tag in _OPENING_TAG.finditer(text):
        starts.setdefault(tag[1], []).append(tag.start())
    repeated = [name for name in starts if len(starts[name]) > 1]
    for name in repeated[:_MOST_STARTS]:
        closing = f"</{name}>"
        spans = []
        for start, limit in pairwise([*starts[name], len(text)]):
            if (end := text.find(closing, start, limit)) >= 0:
                spans.append(ItemSpan(start, end + len(closing)))
        if len(spans) > 1:
            return [spans]
    return []


def _lines(text: str, plain: bool) -> Iterator[list[ItemSpan]]:
    """Lines with no blank one between them, which would make them paragraphs."""

    def is_item(line: re.Match[str]) -> bool:
        if _FRAME.fullmatch(line[0].strip()):
            return False
        return bool(_DELIMITER.search(line[0])) or (plain and len(line[0]) <= LONGEST_LINE)

    for are_items, lines in groupby(re.finditer(r"(?m)^.*", text), is_item):
        if are_items:
            yield [ItemSpan(*line.span()) for line in lines]
