"""The schema of a named field, from the words that describe it."""

import re

from shim.offline.contracts import choice, json_schema, number, yes_no
from shim.wire import Json

_TYPES = {
    "array": r"list|array|\w+\[\]",
    "boolean": r"bool|boolean|true|false",
    "integer": r"int|integer|-?\d+(?!\.\d)",
    "number": r"float|number|decimal|double|-?\d+\.\d+",
    "object": r"dict|object|mapping",
    "string": r"str|string|text",
}
_NAMES = {
    "boolean": r"^(is|has|should|can|needs)_|^(ok|valid|passed|safe|approved|relevant|correct|urgent)$",
    "integer": r"(^|_)(age|count|year|quantity|rating|rank|index|number)$",
    "number": r"(^|_)(score|confidence|probability|price|amount|total)$",
    "array": r"(^|_)(tags|keywords|items|steps|topics|points|entities|questions|queries|names|facts)$",
}
_MANY = re.compile(r"(?i)\s*(?:an? )?(?:list|array)\b(?: of |\[)?")


def field(name: str, hint: str, text: str = "") -> Json:
    """`hint` stands where the value will. `text` is the prompt, which may describe the field elsewhere."""
    hints = [hint.strip(" \n<>{}()"), *_descriptions(name, text)]
    for described in (json_schema.described, _array, _typed, number.described, yes_no.described):
        for words in hints:
            if schema := described(words):
                return schema
    for words in hints:
        if schema := choice.described(words):
            return schema
    for kind, pattern in _NAMES.items():
        if re.search(pattern, name.lower()):
            return {"type": kind}
    return {"type": "string"}


def _descriptions(name: str, text: str) -> list[str]:
    """As in `name` (int), "- name: one of a, b", "name must be ..." and "{name}  # note"."""
    if not name:
        return []
    after = r"""(?:[`"'*]* ?\(|\}[ \t]+#|[`"'*]* (?:must be|should be|is) |[`*]*: )"""
    found = re.findall(rf"(?<!\w){re.escape(name)}{after}([^\n]*)", text)
    return [words if '{"' in words else re.split(r"\)[,:.]|\)$|\) and |\. ", words)[0] for words in found[:8]]


def _array(hint: str) -> Json | None:
    if found := _MANY.match(hint):
        return {"type": "array", "items": field("", re.sub(r"^(\w+)s\b", r"\1", hint[found.end() :][:200]))}
    return None


def _typed(hint: str) -> Json | None:
    for kind, pattern in _TYPES.items():
        if re.match(rf"(?i)(?:an? |Optional\[)?(?:{pattern})\s*(?:$|[,;:|(\]]|or\b|between|from|\d)", hint):
            if kind == "integer":
                return number.described(f"int {hint}") or {"type": kind}
            if kind == "number":
                return number.described(f"float {hint}") or {"type": kind}
            if kind == "string" and "one of" in hint:
                return None
            return {"type": kind}
    return None
