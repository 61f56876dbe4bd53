"""Named parts: <tags>, [[ ## markers ## ]], headings, or lines that start with a label."""

import re
from typing import NamedTuple

from shim.offline.contracts import items, json_value, records, scalar
from shim.offline.contracts.json_value import field
from shim.offline.contracts.prompt import PromptText, first_sentence
from shim.offline.contracts.writer import Answer, Writer
from shim.wire import Json

_TAG = r"<([A-Za-z][\w-]*)>"
_MARKER = r"\[\[(?: ?#+)? (\w+) (?:#+ ?)?\]\]|={2,} ?(\w+) ?={2,}"
_FORMAT = r"\b(?:format|structure|template|sections|headings|follows|like this)\b"
_ELEMENT = re.compile(rf"\s*{_TAG}(.*?)</\1>", re.DOTALL)
_HEADING = re.compile(r"\s*(#+ ([^\n]+)|[=-]{2,} ?(\w[\w ]*?) ?[=-]{2,}|\[([A-Z_ ]+)\])(\n[^\n#=]*(?=\n|$))?")
_LABEL = re.compile(r"\n?[ \t]*(\**([A-Z][\w ]{0,30}):\**) ([^\n]+)")
_PLACEHOLDER = re.compile(r"(?is)\s*($|\.\.\.|…|[\[{<(]|your\b|and\b|.{0,60}\bhere\b)")
_NOT_SECTIONS = {"code", "format_example", "example", "example_response"}
_VERDICT = re.compile(r"(?i)answer|verdict|result|score|rating|label|category|decision|output|json")


class Section(NamedTuple):
    opening: str
    schema: Json | None  # None for a marker that only ends the reply
    closing: str = ""
    inner: tuple["Section", ...] = ()


def read(prompt: PromptText) -> Answer | None:
    template = _template(prompt)
    if len(template) == 1 and records.read(prompt):  # one line with several fields
        return None
    if markers := _markers(prompt):
        return lambda writer: _written(markers, writer)
    if template and _repeats(prompt):
        return lambda writer: _repeated(template, writer)
    if sections := template or _tags(prompt):
        return lambda writer: _written(sections, writer)
    return None


def _repeats(prompt: PromptText) -> bool:
    """Whether the template is for each of several answers."""
    if not re.search(
        r"(?i)\b(?:each|every)\b[^.\n]{0,80}format|format[^.\n]{0,40}\b(?:each|every)\b", prompt.text
    ):
        return False
    return bool(items.fixed_lengths(prompt))


def _repeated(sections: list[Section], writer: Writer) -> str:
    return "\n\n".join(_written(sections, one) for one in writer.rows(writer.given.rows([])))


def _written(sections: list[Section], writer: Writer) -> str:
    writer = writer.share(len(sections) + 1)
    return "\n".join(part.opening + _content(part, writer) + part.closing for part in sections).strip()


def _content(section: Section, writer: Writer) -> str:
    if section.inner:
        return _written([*section.inner], writer)
    if section.schema is None:
        return ""
    name = "_".join(re.findall(r"[a-z]+", section.opening.lower()))
    is_given = any(writer.given.values(name, section.schema)) or writer.given.rewords
    if section.schema == {"type": "string"} and not is_given and not name.endswith("title"):
        return writer.prose(300)
    return writer.plain(section.schema, name=name)


def _markers(prompt: PromptText) -> list[Section]:
    """Those that one sentence lists."""
    sentences = [first_sentence(order) for order in prompt.orders(_MARKER)]
    sentence = max(sentences, key=len, default="")
    sections = []
    for found in re.finditer(_MARKER, sentence):
        name = found[1] or found[2]
        if name.lower() in ("completed", "end", "done"):
            sections.append(Section(found[0], None))
        else:
            sections.append(Section(f"{found[0]}\n", field(name, "", prompt.text), "\n"))
    return sections


def _template(prompt: PromptText) -> list[Section]:
    """Those that are shown, one after another, below "use this format"."""
    for order in prompt.orders(_FORMAT):
        shown = re.sub(r"^[^\n:]{0,80}[:\n]\s*(?:```\w*\n)?", "", order, count=1)
        if sections := _elements(shown, prompt.text) or _lines(shown, prompt.text):
            return sections
    return []


def _elements(shown: str, text: str) -> list[Section]:
    sections = []
    at = 0
    while (found := _ELEMENT.match(shown, at)) and found[1] not in _NOT_SECTIONS:
        name, body = found.groups()
        gap = ""
        if body.startswith("\n"):
            gap = "\n"
        schema = field(name, body.rpartition("# note:")[2], text)
        inner = _elements(body, text)
        if len(inner) == 1 and "items" in schema and not inner[0].inner:
            inner = [inner[0]._replace(schema=schema["items"])] * 2
        sections.append(Section(f"<{name}>{gap}", schema, f"{gap}</{name}>", tuple(inner)))
        at = found.end()
    return sections


def _lines(shown: str, text: str) -> list[Section]:
    sections = []
    at = 0
    while found := _HEADING.match(shown, at):
        name = found[2] or found[3] or found[4]
        sections.append(Section(f"{found[1]}\n", field(name, found[5] or "", text), "\n"))
        at = found.end()
    while found := _LABEL.match(shown, at):
        sections.append(Section(f"{found[1]} ", field(found[2], found[3].strip("[]"))))
        at = found.end()
    return sections


def _tags(prompt: PromptText) -> list[Section]:
    """Those that orders name. One that is filled elsewhere in the prompt holds the input."""
    names = [order[1:].partition(">")[0] for order in prompt.orders(_TAG)]
    sections = []
    for name in dict.fromkeys(reversed(names)):
        bodies = re.findall(rf"(?s)<{name}>((?:(?!<{name}>).)*?)</{name}>", prompt.text)
        is_input = any(not _PLACEHOLDER.match(body) for body in bodies)
        is_called_a_tag = re.search(rf"</{name}>|\btags?\b", prompt.text)
        if is_input or name in _NOT_SECTIONS or not is_called_a_tag:
            continue
        schema = field(name, "".join(bodies[:1]), prompt.text)
        if _VERDICT.search(name):
            schema = json_value.demanded(prompt) or scalar.demanded(prompt) or schema
        sections.append(Section(f"<{name}>", schema, f"</{name}>"))
    return sections
