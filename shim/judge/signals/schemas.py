"""Arguments and answers, against the schemas that the request gave for them."""

from typing import Any

from shim.judge.finding import Finding
from shim.judge.signals.reading import Reading
from shim.wire import Json
from shim.wire.jsonish import obj, string

_TYPES: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "integer": (int, float),
    "number": (int, float),
    "boolean": (bool,),
    "array": (list,),
    "object": (dict,),
}


def schema_violation(reading: Reading) -> Finding | None:
    """JSON breaks its schema's types, enums or required keys."""
    for call, parsed in reading.arguments:
        tool = reading.ask.tools.get(call.name)
        if not tool or not tool.schema or parsed.value is None:
            continue
        if why := _violation(parsed.value, tool.schema):
            return Finding("arguments of {tool} break its schema: ", tool=call.name).followed_by(why)
    if not reading.ask.schema or not reading.owes_json or reading.json.state != "whole":
        return None
    if why := _violation(reading.json.value, reading.ask.schema):
        return Finding("the answer breaks the demanded schema: ").followed_by(why)
    return None


def _violation(value: Any, schema: Json, name: str = "the value", depth: int = 0) -> Finding | None:
    """Types, enums and required keys only: full validation would cost more than the rest of a call."""
    expected = string(schema.get("type")).lower()
    if value is not None and type(value) not in _TYPES.get(expected, (type(value),)):
        return Finding("{field} is not of type {type}", field=name, type=expected)
    if type(value) is str and type(schema.get("enum")) is list and value not in schema["enum"]:
        return Finding("{field} is none of the allowed values", field=name)
    if type(value) is not dict or depth > 4:
        return None
    required = schema.get("required")
    if type(required) is list:
        for key in required:
            if type(key) is str and key not in value:
                return Finding("{field} is missing", field=key)
    for key, inner in obj(schema.get("properties")).items():
        if key in value and (why := _violation(value[key], obj(inner), key, depth + 1)):
            return why
    return None
