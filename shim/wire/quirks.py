"""What it takes to pass for each provider: its ids, its errors, its refusals and its hosts' mistakes."""

from dataclasses import replace
from http import HTTPStatus
from typing import Literal

from shim.wire.ask import Ask
from shim.wire.framing import Event, Role, sse
from shim.wire.jsonish import Json, dumps, obj, objs
from shim.wire.model import Ending, Failure, Part, Reply, Usage

IndexQuirk = Literal["shifted", "shared", "missing"]

# Status: (message, code). Each format's error_body adds the type that goes with the status.
_OPENAI_ERRORS = {
    401: ("Incorrect API key provided.", "invalid_api_key"),
    404: ("The model does not exist or you do not have access to it.", "model_not_found"),
    429: ("Rate limit reached for requests. Please try again later.", "rate_limit_exceeded"),
    500: ("The server had an error while processing your request. Sorry about that!", ""),
    503: ("The engine is currently overloaded, please try again later.", ""),
}
_ERRORS = {
    "openai-chat": _OPENAI_ERRORS,
    "openai-responses": _OPENAI_ERRORS,
    "anthropic": {
        401: ("invalid x-api-key", ""),
        413: ("Request exceeds the maximum allowed number of bytes.", ""),
        429: ("This request would exceed the rate limit for your organization.", ""),
        500: ("Internal server error", ""),
        529: ("Overloaded", ""),
    },
    "gemini": {
        400: ("Request contains an invalid argument.", ""),
        403: ("The caller does not have permission", ""),
        429: ("Resource has been exhausted (e.g. check quota).", ""),
        500: ("An internal error has occurred. Please retry.", ""),
        503: ("The model is overloaded. Please try again later.", ""),
        504: ("Deadline expired before operation could complete.", ""),
    },
}
# The key and the prefix of a response's id, and the prefix of a call's.
_IDS = {
    "openai-chat": ("id", "chatcmpl-", "call_"),
    "openai-responses": ("id", "resp_", "call_"),
    "anthropic": ("id", "msg_", "toolu_"),
    "gemini": ("responseId", "", ""),
}
_CREATED = 1_750_000_000  # clients take a time of zero for a missing one


def usual_failure(ask: Ask, status: int, message: str | None = None, code: str | None = None) -> Failure:
    phrase = next((known.phrase for known in HTTPStatus if known == status), "Overloaded")
    usual = _ERRORS[ask.format.name].get(status, (phrase, ""))
    spent = code == "insufficient_quota" and ask.format.name.startswith("openai")  # a type of its own
    return Failure(status, message or usual[0], code or usual[1], {"type": code} if spent else None)


def refusal(ask: Ask, text: str) -> tuple[list[Part], Ending]:
    """OpenAI has a field for it and ends normally. The others have only their ending."""
    if ask.format.name.startswith("openai"):
        return [Part("refusal", [text])], Ending.STOP
    return [Part("text", [text])], Ending.CONTENT_FILTER


def has_freeform_calls(ask: Ask) -> bool:
    return ask.format.name.startswith("openai")


def identify(ask: Ask, reply: Reply, unique: str) -> None:
    """Give a made-up reply, its items and its calls ids of their own. Frameworks merge on them."""
    key, prefix, call_prefix = _IDS[ask.format.name]
    reply.envelope[key] = prefix + unique
    for number, part in enumerate(reply.parts):
        part.id = f"{call_prefix}{unique}{number}" if part.kind == "call" else ""
        if ask.format.name == "openai-responses":
            part.native["id"] = f"{'fc' if part.kind == 'call' else 'msg'}_{unique}{number}"
    if ask.format.name.startswith("openai"):
        reply.envelope["created" if ask.format.name == "openai-chat" else "created_at"] = _CREATED


def sample_request(stream: bool, tool: str | None) -> tuple[str, Json]:
    """The URL and the body of a small Chat request, to show faults on."""
    body: Json = {"model": "any", "messages": [{"role": "user", "content": "Any news?"}], "max_tokens": 1000}
    if stream:
        body |= {"stream": True, "stream_options": {"include_usage": True}}
    if tool:
        schema = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}
        body["tools"] = [{"type": "function", "function": {"name": tool, "parameters": schema}}]
    return "https://api.openai.com/v1/chat/completions", body


def unstreamed(ask: Ask) -> Json:
    """The request's body, less what only says how the reply is to be framed."""
    return {key: value for key, value in ask.body.items() if key not in ("stream", "stream_options")}


def write_choices(ask: Ask, replies: list[Reply]) -> bytes:
    """One body that holds each reply as a choice, for Chat's `n` and Gemini's `candidateCount`."""
    first, *others = replies
    if others:
        counts = [reply.usage or Usage() for reply in replies]
        usage = Usage(counts[0].input, sum(count.output or 0 for count in counts))
        first = replace(first, usage=usage, others=dict(enumerate(others, 1)))
    return ask.format.write(ask, first)


def misindex(ask: Ask, event: Event, how: IndexQuirk) -> bytes | None:
    """The frame with its call's index made wrong, or None if that changes nothing."""
    name = ask.format.name
    if event.style != "sse" or type(event.data) is not dict or (how != "shifted" and name != "openai-chat"):
        return None
    data, key = event.data, "output_index" if name == "openai-responses" else "index"
    if name == "openai-chat":
        deltas = [obj(choice.get("delta")) for choice in objs(data.get("choices"))]
        holders = [call for delta in deltas for call in objs(delta.get("tool_calls"))]
    else:
        holders = [data] if event.role is Role.CALL else []
    before = dumps(data)
    for holder in holders:
        if type(index := holder.get(key)) is int and how == "missing":
            del holder[key]
        elif type(index) is int:
            holder[key] = index + 1 if how == "shifted" else 0
    return None if dumps(data) == before else sse(data, event.name)
