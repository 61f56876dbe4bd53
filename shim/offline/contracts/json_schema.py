"""A JSON Schema that is pasted into a prompt."""

import json
from collections.abc import Iterator

from shim.wire import Json
from shim.wire.jsonish import obj

_STARTS = 200  # places that are tried as the start of an object


def described(text: str) -> Json | None:
    """The last one, since frameworks put the real schema after any example."""
    schemas = [value for value in objects(text) if _is_schema(value)]
    if schemas:
        return schemas[-1]
    return None


def objects(text: str) -> Iterator[Json]:
    at = 0
    decoder = json.JSONDecoder()
    for _ in range(_STARTS):
        if (at := text.find("{", at)) < 0:
            return
        try:
            value, at = decoder.raw_decode(text, at)
        except (ValueError, RecursionError):
            at += 1
        else:
            yield value


def _is_schema(value: Json) -> bool:
    is_list = value.get("type") == "array" and "items" in value
    return is_list or bool(obj(value.get("properties"))) or "$ref" in value
