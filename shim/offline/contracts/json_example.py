"""An example of the JSON that is wanted. People write them loosely: `{"age": <int>, tags: [...]}`."""

import re
from collections import deque

from shim.offline.contracts.fields import field
from shim.wire import Json

_START = re.compile(r"""(?:\[\s*)?\{\s*(?:"[^"\n]+"|'[^'\n]+'|\w+)\??\s*:|\[\s*"[^"\n]*"\s*[,\]]""")
_TOKEN = re.compile(
    r"""(?://|\#)[^\n]*|"(?:\\.|[^"\\\n])*"|'[^'\n]*'|<[^>\n]*>|[{}\[\]:,]|[^\s{}\[\]:,"'][^\n{}\[\]:,"'/]*"""
)
_DEEPEST = 12


def described(text: str, prompt: str) -> Json | None:
    """The shape of the first example in `text`. `prompt` may say more about its fields."""
    if not (start := _START.search(text)):
        return None
    tokens = [token.strip() for token in _TOKEN.findall(text, start.start())]
    return _value(deque(token for token in tokens if not token.startswith(("//", "#"))), "", prompt, 0)


def _value(tokens: deque[str], name: str, prompt: str, depth: int) -> Json:
    if tokens and tokens[0] in ("{", "[") and depth < _DEEPEST:
        if tokens.popleft() == "{":
            return _object(tokens, prompt, depth + 1)
        return _array(tokens, prompt, depth + 1)
    words = _until(tokens, ",", "}", "]")
    if words[-1:] == ["["] and tokens:  # as in string[]
        tokens.popleft()
        return {"type": "array", "items": field("", words[0])}
    hint = " ".join(words)
    if len(words) == 1 and hint[0] in "\"'":
        return _quoted(name, hint[1:-1], prompt)
    return field(name, hint, prompt)


def _quoted(name: str, hint: str, prompt: str) -> Json:
    """A sample such as "2031-03-04" or "90210" stays a string; a description may name another type."""
    if re.fullmatch(r"\d{4}-\d\d-\d\d|YYYY-MM-DD", hint):
        return {"type": "string", "format": "date"}
    if hint.isdecimal():
        return {"type": "string", "pattern": rf"^\d{{{len(hint)}}}$"}
    return field(name, hint, prompt)


def _object(tokens: deque[str], prompt: str, depth: int) -> Json:
    properties = {}
    while tokens:
        name = "".join(_until(tokens, ":", ",", "}")[-1:]).strip("\"'?")
        if tokens and tokens[0] == ":":
            tokens.popleft()
            properties[name] = _value(tokens, name, prompt, depth)
        if tokens and tokens.popleft() == "}":
            break
    return {"type": "object", "properties": properties, "required": [*properties]}


def _array(tokens: deque[str], prompt: str, depth: int) -> Json:
    items = []
    while tokens:
        items.append(_value(tokens, "", prompt, depth))
        if tokens and tokens.popleft() == "]":
            break
    return {"type": "array", "items": next(iter(items), {})}


def _until(tokens: deque[str], *ends: str) -> list[str]:
    taken = []
    while tokens and tokens[0] not in ends:
        taken.append(tokens.popleft())
    return taken
