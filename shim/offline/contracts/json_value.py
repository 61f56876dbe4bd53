"""A reply that is JSON, whichever way its shape is given."""

import re

from shim.offline.contracts import json_example, json_keys, json_schema
from shim.offline.contracts.answer import Answer
from shim.offline.contracts.fields import field
from shim.offline.contracts.prompt import PromptText, first_sentence
from shim.wire import Json

ANY_JSON = {"properties": {"title": {}, "summary": {}, "tags": {"type": "array"}}}
# "This JSON" is the material, unless it is called a format.
_JSON = (
    r"(?<!this )(?<!the )(?<!following )(?<!given )(?<!\.)\bjson"
    r"|\bjson(?= (?:format|schema|structure|shape|template|object|array|response|output|only))"
)
_SHAPE = r"\b(?:format|schema|structure|shape|like this|exactly|with|only|return)\b(?=\W{0,12}\{\s*[\"'])"
_EXAMPLE = re.compile(r"(?i)\b(?:example|e\.g\.|format|like|shape|structure|form|schema|template|output)\b")
_LIST = re.compile(r"(?i)json (?:array|list)(?: of (\w+))?")
_FENCED = r"```json|\bcode ?(?:block|snippet|fence)"


def native(schema: Json, is_json: bool) -> Answer:
    """Gemini can demand one of an enum's values as plain text."""
    if is_json:
        return lambda writer: writer.json(schema)
    return lambda writer: writer.plain(schema)


def read(prompt: PromptText) -> Answer | None:
    if not (schema := demanded(prompt)):
        return None
    if not prompt.ask.wants_json and prompt.order(_FENCED):
        return lambda writer: f"```json\n{writer.json(schema)}\n```"
    return lambda writer: writer.json(schema)


def demanded(prompt: PromptText) -> Json | None:
    orders = [*prompt.orders(_JSON), *prompt.orders(_SHAPE)]
    if prompt.ask.wants_json:
        orders += [prompt.text[found.start() :] for found in re.finditer("(?i)json", prompt.text)][:8]
    if not orders and not prompt.order(r"\bschema\b"):
        return None
    if schema := json_schema.described(prompt.text):
        return schema
    for order in orders:
        if schema := _shape(order, prompt):
            return schema
    if orders and not prompt.ask.wants_json:
        return ANY_JSON
    return None


def _shape(order: str, prompt: PromptText) -> Json | None:
    lead = re.split(r"[{\[]", order, maxsplit=1)[0]
    introduces_example = lead.strip() == first_sentence(lead).strip() or _EXAMPLE.search(lead[-80:])
    schema = None
    if introduces_example and not json_keys.described(lead, ""):
        schema = json_example.described(order, prompt.text)
    schema = schema or json_keys.described(order, prompt.text)
    listed = _LIST.match(order)
    if not listed or prompt.ask.wants_json or (schema and schema["type"] == "array"):
        return schema
    return {"type": "array", "items": schema or field("", (listed[1] or "").removesuffix("s"))}
