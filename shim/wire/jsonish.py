"""JSON as providers really send it: any value in any field, lone surrogates, and cuts."""

import json
import re
from typing import Any, Literal

import msgspec
from jiter import from_json

Json = dict[str, Any]

_encode = msgspec.json.Encoder().encode
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_LINE_BREAKS = re.compile("[\x85\u2028\u2029]")  # to str.splitlines, and so to httpx
_BEYOND_ASCII = re.compile(r"[^\x00-\x7f]+")


class TooDeep(ValueError):
    pass


def loads(data: bytes | str) -> Any:
    """Parse JSON, or raise ValueError."""
    try:
        try:
            return from_json(data.encode() if isinstance(data, str) else data)
        except ValueError:
            # Clients accept lone surrogates, stray bytes and deep nesting, so the slower parser gets a say.
            return json.loads(data if isinstance(data, str) else decode(data))
    except RecursionError:
        raise TooDeep("nested too deeply") from None


def dumps(value: Any) -> bytes:
    try:
        return _encode(value)
    except UnicodeEncodeError:
        # backslashreplace writes a lone surrogate as \udXXX, which is its JSON escape.
        return encode(json.dumps(msgspec.to_builtins(value), ensure_ascii=False, separators=(",", ":")))


def dumps_line(value: Any) -> bytes:
    """JSON that every client takes for one line."""
    return _escaping(_LINE_BREAKS, dumps(value))


def in_ascii(data: bytes) -> bytes:
    """The same JSON, with an escape for each character beyond ASCII."""
    return _escaping(_BEYOND_ASCII, data)


def _escaping(characters: re.Pattern[str], data: bytes) -> bytes:
    if data.isascii():
        return data
    return encode(characters.sub(lambda found: json.dumps(found[0])[1:-1], decode(data)))


def decode(data: bytes) -> str:
    return data.decode("utf-8", "replace")


def encode(text: str) -> bytes:
    return text.encode("utf-8", "backslashreplace")


def as_text(value: Any) -> str:
    """Tool arguments and results are strings in some formats and JSON values in others."""
    try:
        if isinstance(value, str):
            return value
        if value is None:
            return ""
        return decode(dumps(value))
    except RecursionError:  # it parsed with a few more frames to spare than are left here
        return ""


def obj(value: Any) -> Json:
    if type(value) is dict:
        return value
    return {}


def objs(value: Any) -> list[Json]:
    if type(value) is list:
        return [item for item in value if type(item) is dict]
    return []


def string(value: Any) -> str:
    if type(value) is str:
        return value
    return ""


def count(value: Any) -> int | None:
    if type(value) is float and value.is_integer():
        value = int(value)
    if type(value) is int and 0 <= value < 2**53:
        return value
    return None


class Parsed(msgspec.Struct, frozen=True):
    """`problem` is where a cut fell, such as "inside a string", or the syntax error."""

    state: Literal["whole", "cut", "broken"]
    value: Any = None
    problem: str = ""


def parse(text: str) -> Parsed:
    """Tell JSON that stops midway from JSON that is broken in another way."""
    try:
        return Parsed("whole", loads(text))
    except ValueError as error:
        problem = str(error)
    try:
        from_json(_tamed(text))
    except ValueError as error:
        if ended := re.match(r"EOF while parsing (an? \w+)", str(error)):
            return Parsed("cut", problem=f"inside {ended[1]}")
    return Parsed("broken", problem=problem)


def complete_members(text: str) -> Json:
    """What is whole of a cut object. Formats that carry arguments as objects send just that."""
    try:
        return obj(loads(text))
    except ValueError:
        try:
            return obj(from_json(_tamed(text), partial_mode=True))
        except ValueError:
            return {}


def _tamed(text: str) -> bytes:
    # jiter rejects surrogate halves, which say nothing about where the text ends.
    return _SURROGATE.sub(r"\\u00", text).encode("utf-8", "replace")
