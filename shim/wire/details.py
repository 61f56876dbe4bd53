"""Fields that only signals, records, traces and the audit ask for. Gateways mix the spellings."""

from collections.abc import Iterator
from typing import Any

from shim.wire.format import Ask
from shim.wire.formats import REGISTRY
from shim.wire.jsonish import Json, count, obj, objs, string
from shim.wire.model import Reply, Usage
from shim.wire.terms import Message

# The conversation and its schemas, where a field named `key` is the user's data.
CONTENT_KEYS = frozenset(key for format in REGISTRY for key in format.content_keys)

# These name what the provider holds of the prompt: a history, a cached document or a template's values.
_STORED = (
    "previous_response_id",
    "conversation",
    "thread",
    "cachedContent",
    "cached_content",
    "promptVariables",
)
_SAMPLING_HOLDERS = ("generationConfig", "generation_config", "inferenceConfig", "options")
_SAMPLING = {
    "temperature": [],
    "seed": [],
    "top_p": ["topP"],
    "top_k": ["topK"],
    "frequency_penalty": ["frequencyPenalty"],
    "presence_penalty": ["presencePenalty"],
}
_IDENTITY = {
    "id": [format.id_key for format in REGISTRY],
    "model": [format.model_key for format in REGISTRY],
}


def identity(reply: Reply) -> dict[str, str]:
    """The response's own `id` and `model`, where it gives them."""
    found = {name: _first(reply.envelope, keys) for name, keys in _IDENTITY.items()}
    return {name: value for name, value in found.items() if type(value) is str}


def cached_anyhow(usage: Usage) -> int:
    """The cached tokens under any host's name for them. A count that is given twice counts once."""
    fields = _usage_fields(usage)
    return sum({count(value) or 0 for key, value in fields if "cache" in key.lower() and "miss" not in key})


def said_stop_sequence(reply: Reply) -> bool:
    # vLLM and SGLang name the sequence beside a plain `stop`.
    matched = reply.beside.get("stop_reason") or reply.beside.get("matched_stop")
    return reply.claimed == "stop_sequence" or (type(matched) is str and matched not in ("stop", "end_turn"))


def native_finish_reason(reply: Reply) -> str:
    """The upstream's own reason, which a router gives beside its translation."""
    return string(reply.beside.get("native_finish_reason"))


def unwritten_tokens(usage: Usage) -> int:
    """Output tokens that are billed by design and are not in the text."""
    unwritten = ("rejected_prediction_tokens", "audio_tokens", "image_tokens")
    return sum(count(value) or 0 for key, value in _usage_fields(usage) if key in unwritten)


def generated_tokens(reply: Reply) -> int:
    """Zero if they were not counted. Some hosts count hidden reasoning only in their total."""
    usage = reply.usage
    if not usage:
        return 0
    total = count(obj(usage.native).get("total_tokens")) or 0
    if not usage.input:
        return usage.output or 0
    return max(usage.output or 0, total - usage.input)


def asks_for_reasoning(ask: Ask) -> bool:
    fields = ask.body | obj(ask.body.get("additionalModelRequestFields"))
    return any(fields.get(key) for key in ("thinking", "think", "reasoning", "reasoning_effort"))


def lets_provider_choose_model(ask: Ask) -> bool:
    return any(ask.body.get(key) for key in ("models", "fallbacks", "route"))


def lets_provider_drop_context(ask: Ask) -> bool:
    return "context_management" in ask.body


def refers_to_stored_items(ask: Ask) -> bool:
    return ask.format.refers_to_stored_items(ask)


def provider_summaries(ask: Ask) -> list[tuple[int, str]]:
    """Each summary that the provider made of the history before it, with its place in the history."""
    summaries = []
    for index, block in _compactions(ask):
        text = string(block.get("content"))
        if text:
            summaries.append((index, text))
    return summaries


def sealed_summaries(ask: Ask) -> list[Json]:
    """Those that only the provider can read."""
    blocks = [block for _, block in _compactions(ask) if not string(block.get("content"))]
    return [block for block in blocks if block.get("encrypted_content")]


def _compactions(ask: Ask) -> Iterator[tuple[int, Json]]:
    for index, turn in enumerate(map(obj, ask.history)):
        for block in ask.format.compactions(turn):
            yield index, block


def _usage_fields(usage: Usage) -> list[tuple[str, Any]]:
    native = obj(usage.native)
    return [*(item for value in native.values() for item in obj(value).items()), *native.items()]


def _first(values: Json, keys: list[str]) -> Any:
    return next((values[key] for key in keys if key in values), None)


def stored_parts(ask: Ask) -> list[Any]:
    """What a request refers to, and does not send."""
    body = ask.format.prompt(ask.body)
    return [value for value in [*map(body.get, _STORED), obj(body.get("prompt"))] if value]


def attachments(message: Message) -> list[Any]:
    """Its images, sounds and files. Ollama has them beside the text."""
    blocks = [block for block in objs(message.holder.get(message.key)) if "text" not in block]
    return [*blocks, *filter(None, [message.holder.get("images")])]


def options(ask: Ask) -> Json:
    """All of a request but what it asks about."""
    asked = (ask.format.history_key, "prompt", "input")
    return {key: value for key, value in ask.format.prompt(ask.body).items() if key not in asked}


def sampling(ask: Ask) -> dict[str, float]:
    """The numbers that steer the choice of tokens, under their usual names, where the request gives them."""
    body = ask.format.prompt(ask.body)
    fields = dict(body)
    for holder in _SAMPLING_HOLDERS:
        fields |= obj(body.get(holder))
    found = {name: _first(fields, [name, *others]) for name, others in _SAMPLING.items()}
    return {name: value for name, value in found.items() if type(value) in (int, float)}
