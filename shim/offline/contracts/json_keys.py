"""JSON that is described by the names of its keys."""

import re

from shim.offline.contracts.fields import field
from shim.offline.contracts.prompt import first_sentence
from shim.wire import Json

_KEYS = re.compile(r"(?i)\b(?:keys?|fields?|properties|attributes)\b(?: named| called| are)?\s*:?")
_BULLET = re.compile(r"""\s*(?:[-*•]|\d+[.)])\s*["'`*]*(\w[\w-]*)["'`*]*\s*[:(-]?(.*)""")
_QUOTED = re.compile(r"""["'`](\w[\w -]*)["'`]""")
_NAMED = re.compile(r"""\s*(?:an? |the )?(?:["'`](\w[\w -]*)["'`]|(\w[\w-]*))(.*)""", re.DOTALL)
_ITEM = re.compile(r"(?:\([^)]*\)|\[[^\]]*\]|[^,;])+")
_FILLER = {
    "no",
    "nothing",
    "where",
    "which",
    "each",
    "with",
    "without",
    "or",
    "do",
    "in",
    "for",
    "from",
    "only",
}
_NEAR = 200  # characters from the word JSON to the word keys


def described(order: str, prompt: str) -> Json | None:
    if keys := _KEYS.search(order, 0, _NEAR):
        before = dict.fromkeys(_QUOTED.findall(order[: keys.start()]), "")  # a "name" key and an "age" key
        after = order[keys.end() :]
        if before:
            hints = before | dict.fromkeys(re.findall(_QUOTED.pattern + " (?:key|field)", after[:_NEAR]), "")
        else:
            hints = _bullets(after) or _listed(after)
    elif keys := re.match(r"(?i)json(?: object)? (?:with|containing):?", order):
        hints = _bullets(order[keys.end() :]) or _listed(order[keys.end() :])
    else:
        return None
    if not hints:
        return None
    properties = {name: field(name, hint, prompt) for name, hint in hints.items()}
    return {"type": "object", "properties": properties, "required": [*properties]}


def _bullets(text: str) -> dict[str, str]:
    hints = {}
    for line in text.strip().splitlines():
        if not (bullet := _BULLET.match(line)):
            break
        hints[bullet[1]] = bullet[2].replace("):", ",")
    return hints


def _listed(text: str) -> dict[str, str]:
    hints = {}
    listed = re.sub(r"\b(?:and|then)\b(?![^(]*\))", ",", first_sentence(text.lstrip(" \n[{(")).split("\n")[0])
    for item in _ITEM.findall(listed):
        if not (named := _NAMED.match(item)):
            continue
        if named[2] in _FILLER:
            break
        hints[named[1] or named[2]] = named[3].strip(" .:")
        if named[3].startswith((" for ", " from this", " from the")):  # the material follows
            break
    return hints
