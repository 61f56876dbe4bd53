"""Arguments and answers, against the schemas that the request gave for them."""

from typing import Any
from urllib.parse import unquote

from shim.judge.finding import Finding
from shim.judge.signals.reading import Reading
from shim.wire import Json
from shim.wire.jsonish import obj, objs, string

_TYPES: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "integer": (int, float),
    "number": (int, float),
    "boolean": (bool,),
    "array": (list,),
    "object": (dict,),
    "null": (),
}
_PARTS = frozenset(["allOf", "$ref", "ref", "anyOf", "any_of", "oneOf"])  # each brings in other schemas
_DEEPEST = 24  # schemas within schemas, references included
_MOST_STEPS = 2000  # a union of unions could take any time, and a list may be of any length


def schema_violation(reading: Reading) -> Finding | None:
    """JSON breaks its schema's types, enums or required keys."""
    for call, parsed in reading.arguments:
        tool = reading.ask.tools.get(call.name)
        if not tool or not tool.schema or parsed.value is None:
            continue
        if why := _Validator(tool.schema).violation(parsed.value, tool.schema):
            return Finding("arguments of {tool} break its schema: ", tool=call.name).followed_by(why)
    if not reading.ask.schema or not reading.owes_json or reading.json.state != "whole":
        return None
    if why := _Validator(reading.ask.schema).violation(reading.json.value, reading.ask.schema):
        return Finding("the answer breaks the demanded schema: ").followed_by(why)
    return None


def referred(root: Json, ref: str) -> Json:
    """The part of a schema that a `$ref` points to. Empty, which allows anything, if there is none."""
    found: Any = root
    for step in unquote(ref).partition("#")[2].split("/")[1:]:
        if type(found) is list:
            found = {str(index): member for index, member in enumerate(found)}
        found = obj(found).get(step.replace("~1", "/").replace("~0", "~"))
    return obj(found)


class _Validator:
    """Types, enums and required keys only: full validation would cost more than the rest of a call.

    Null passes anywhere, since models write it for what they leave out. So does what is past the limits.
    """

    def __init__(self, root: Json) -> None:
        self._root = root
        self._steps = 0

    def violation(self, value: Any, schema: Json, name: str = "the value", depth: int = 0) -> Finding | None:
        self._steps += 1
        if value is None or depth > _DEEPEST or self._steps > _MOST_STEPS:
            return None
        why = _own_violation(value, schema, name)
        if not why and not _PARTS.isdisjoint(schema):
            why = self._in_parts(value, schema, name, depth + 1)
        if not why and type(value) in (dict, list):
            why = self._in_members(value, schema, name, depth + 1)
        return why

    def _in_parts(self, value: Any, schema: Json, name: str, depth: int) -> Finding | None:
        parts = objs(schema.get("allOf"))
        ref = string(schema.get("$ref") or schema.get("ref"))  # Vertex leaves out the dollar
        if ref == "#" or ref.startswith("#/"):
            parts = [*parts, referred(self._root, ref)]
        for part in parts:
            if why := self.violation(value, part, name, depth):
                return why
        options = schema.get("anyOf") or schema.get("any_of") or schema.get("oneOf")
        if type(options) is not list:
            return None
        reasons = []
        for option in options:
            why = self.violation(value, obj(option), name, depth)
            if not why:
                return None
            if _types(obj(option)) != ["null"]:
                reasons.append(why)
        if len(reasons) == 1:
            return reasons[0]
        return Finding("{field} fits none of its alternatives", field=name)

    def _in_members(self, value: Any, schema: Json, name: str, depth: int) -> Finding | None:
        if type(value) is dict:
            for key, inner in obj(schema.get("properties")).items():
                if key in value and (why := self.violation(value[key], obj(inner), key, depth)):
                    return why
        elif (items := obj(schema.get("items"))) and "prefixItems" not in schema:
            for item in value:
                if self._steps > _MOST_STEPS:
                    break
                if why := self.violation(item, items, f"an item of {name}", depth):
                    return why
        return None


def _own_violation(value: Any, schema: Json, name: str) -> Finding | None:
    types = _types(schema)
    if types and not _is_of(value, types):
        return Finding("{field} is not of type {type}", field=name, type=" or ".join(types))
    allowed = schema.get("enum")
    if "const" in schema:
        allowed = [schema["const"]]
    if type(value) is str and type(allowed) is list and value not in allowed:
        return Finding("{field} is none of the allowed values", field=name)
    required = schema.get("required")
    if type(value) is dict and type(required) is list:
        for key in required:
            if type(key) is str and key not in value:
                return Finding("{field} is missing", field=key)
    return None


def _is_of(value: Any, types: list[str]) -> bool:
    """A type that we don't know allows anything."""
    return any(name not in _TYPES or type(value) in _TYPES[name] for name in types)


def _types(schema: Json) -> list[str]:
    named = schema.get("type")
    if type(named) is not list:
        named = [named]
    return [each.lower() for each in named if type(each) is str]
