"""What `schema-violation` follows in a schema."""

import json

import pytest

import shim

STAY = {"type": "object", "properties": {"nights": {"type": "integer"}}, "required": ["nights"]}
REF = {"$ref": "#/$defs/Stay"}
LOOP = {"$ref": "#/$defs/Loop"}
DEFINITIONS = {"Stay": STAY, "Loop": {"anyOf": [LOOP, LOOP, LOOP]}}


@pytest.mark.parametrize(
    ("schema", "value", "why"),
    [
        (REF, {"nights": 2}, ""),
        (REF, {}, "nights is missing"),
        ({"allOf": [REF]}, {"nights": "2"}, "nights is not of type integer"),
        ({"anyOf": [REF, {"type": "null"}]}, None, ""),
        ({"anyOf": [REF, {"type": "null"}]}, "{}", "x is not of type object"),
        ({"anyOf": [REF, {"type": "string"}]}, "two", ""),
        ({"oneOf": [REF, {"const": "none"}]}, "two", "x fits none of its alternatives"),
        ({"type": ["integer", "null"]}, 2, ""),
        ({"type": ["integer", "null"]}, "2", "x is not of type integer or null"),
        ({"type": "ARRAY", "items": REF}, [{"nights": 1}, 2], "an item of x is not of type object"),
        ({"$ref": "#"}, {"x": 1}, "x is not of type object"),
        ({"$ref": "#/$defs/Gone"}, 1, ""),
        ({"$ref": "other.json#/$defs/Stay"}, 1, ""),
        ({"anyOf": [REF, True]}, 1, ""),
        (LOOP, 1, ""),
    ],
)
def test_violations(schema, value, why):
    root = {"type": "object", "properties": {"x": schema}, "$defs": DEFINITIONS}
    request = {"messages": [], "response_format": {"type": "json_schema", "json_schema": {"schema": root}}}
    choice = {"message": {"content": json.dumps({"x": value})}, "finish_reason": "stop"}
    verdict = shim.classify("/chat/completions", request, {"choices": [choice]})
    details = [signal.detail for signal in verdict.signals if signal.name == "schema-violation"]
    assert "".join(details).removeprefix("the answer breaks the demanded schema: ") == why
