"""What a prompt demands of its reply."""

import json

from shim.wire import Ask, Json
from shim.wire.jsonish import obj

_SCHEMA_STARTS = 200  # places in a prompt that are tried as the start of a schema


def understood(ask: Ask) -> bool:
    """Whether the simulator's reply meets a contract: a schema, or one in the prompt."""
    return bool(ask.schema or schema_in_prompt(ask))


def schema_in_prompt(ask: Ask) -> Json | None:
    """Frameworks that do not use a provider's JSON mode paste the schema in, after any example."""
    text = "\n".join([ask.instructions, *[m.text for m in ask.messages if m.role == "user"][-1:]])
    if "json" not in text.lower() or "schema" not in text.lower() or '"properties"' not in text:
        return None
    found = None
    at = 0
    decoder = json.JSONDecoder()
    for _ in range(_SCHEMA_STARTS):
        if (at := text.find("{", at)) < 0:
            break
        try:
            value, at = decoder.raw_decode(text, at)
        except (ValueError, RecursionError):
            at += 1
        else:
            if obj(value.get("properties")):
                found = value
    return found
