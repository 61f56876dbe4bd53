"""Anthropic Messages."""

from typing import ClassVar

from shim.wire.format import Ask, Format
from shim.wire.formats.anthropic import request, writer
from shim.wire.formats.anthropic.reader import AnthropicReader
from shim.wire.framing import Event
from shim.wire.jsonish import Json, obj, objs, string
from shim.wire.model import Failure

_ERROR_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
    529: "overloaded_error",
}


class Anthropic(Format):
    name = AnthropicReader.format_name
    suffix = "/messages"
    reader = AnthropicReader
    key_header = ("x-api-key", "{}")
    content_keys = ("messages", "system", "tools", "output_config", "output_format")
    server_keys = ("mcp_servers", "tools")
    cache_keys: ClassVar = {"read": "cache_read_input_tokens", "write": "cache_creation_input_tokens"}
    index_key = "index"
    id_prefix = "msg_"
    call_prefix = "toolu_"
    names_stop_sequences = True
    provider = "anthropic"
    usual_errors: ClassVar = {
        401: ("invalid x-api-key", ""),
        413: ("Request exceeds the maximum allowed number of bytes.", ""),
        429: ("This request would exceed the rate limit for your organization.", ""),
        500: ("Internal server error", ""),
        529: ("Overloaded", ""),
    }

    messages = staticmethod(request.messages)
    whole = staticmethod(writer.whole)
    events = staticmethod(writer.events)

    def matches(self, path: str) -> bool:
        return super().matches(path) and "/threads/" not in path  # OpenAI Assistants has one too

    def recognises(self, body: Json) -> bool:
        turns = body.get("messages")
        if type(turns) is not list:
            return False
        if "model" in body or "max_tokens" in body:
            return True
        return bool(turns) and all(obj(turn).get("role") in ("user", "assistant") for turn in turns)

    def ask(self, path: str, query: str, body: Json) -> Ask:
        ask = Ask(self, body, model=string(body.get("model")), framing=self.framing(body))
        request.read_terms(ask, body)
        return ask

    def signed(self, ask: Ask) -> bool:
        blocks = [block for turn in objs(ask.history) for block in objs(turn.get("content"))]
        return any(block.get("signature") or block.get("type") == "redacted_thinking" for block in blocks)

    def holds_cut_arguments(self, ask: Ask) -> bool:
        return ask.stream

    def error_body(self, failure: Failure) -> Json:
        usual = "api_error" if failure.status >= 500 else "invalid_request_error"
        error = {"type": _ERROR_TYPES.get(failure.status, usual)}
        if failure.code and not failure.native:
            error["code"] = failure.code
        return {"type": "error", "error": {**error, **(failure.native or {}), "message": failure.message}}

    def raises(self, event: Event) -> bool:
        return event.name == "error" and not event.problem

    def compactions(self, turn: Json) -> list[Json]:
        return [block for block in objs(turn.get("content")) if block.get("type") == "compaction"]
