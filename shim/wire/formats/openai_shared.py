"""What OpenAI's two formats have in common."""

from dataclasses import replace
from typing import Any, ClassVar

from shim.wire.format import Ask, Format
from shim.wire.jsonish import Json, count, obj, objs, string
from shim.wire.model import Ending, Failure, Part, Usage

# Where DeepSeek, Moonshot and Together, and gateways to Claude count their cache.
_CACHE_READS = ("prompt_cache_hit_tokens", "cached_tokens", "cache_read_input_tokens")
_CACHE_WRITE = "cache_creation_input_tokens"
_CACHE_AT_THE_TOP = frozenset([*_CACHE_READS, _CACHE_WRITE])

_ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
CREATED = 1_750_000_000  # clients take a time of zero for a missing one


class OpenAIFormat(Format):
    call_prefix = "call_"
    freeform_calls = True
    own_domains = ("openai.com", "chatgpt.com", "azure.com")
    usual_errors: ClassVar = {
        401: ("Incorrect API key provided.", "invalid_api_key"),
        404: ("The model does not exist or you do not have access to it.", "model_not_found"),
        429: ("Rate limit reached for requests. Please try again later.", "rate_limit_exceeded"),
        500: ("The server had an error while processing your request. Sorry about that!", ""),
        503: ("The engine is currently overloaded, please try again later.", ""),
    }

    def error_body(self, failure: Failure) -> Json:
        return openai_error(failure)

    def usual_failure(self, status: int, message: str | None, code: str | None) -> Failure:
        failure = super().usual_failure(status, message, code)
        if code == "insufficient_quota":  # a type of its own
            return replace(failure, native={"type": code})
        return failure

    def retired(self, ask: Ask, path: str) -> Failure:
        page = "https://platform.openai.com/docs/deprecations"
        message = f"The model `{ask.model}` has been deprecated, learn more here: {page}"
        return Failure(404, message, "model_not_found")

    def refusal(self, text: str) -> tuple[list[Part], Ending]:
        """It has a field of its own, and the reply ends normally."""
        return [Part("refusal", [text])], Ending.STOP


def read_tool_choice(ask: Ask, choice: Any) -> None:
    """Chat nests what Responses keeps flat; otherwise they agree."""
    fields = obj(choice)
    if choice in ("required", "any"):
        ask.tool_choice = "required"
    elif choice == "none":
        ask.tool_choice = "none"
    elif fields.get("type") == "allowed_tools":
        subset = obj(fields.get("allowed_tools")) or fields
        if subset.get("mode") == "required":
            ask.tool_choice = "required"
        else:
            ask.tool_choice = "auto"
        ask.allowed_tools = tuple(map(_tool_name, objs(subset.get("tools"))))
    elif name := _tool_name(fields):
        ask.tool_choice = "named"
        ask.allowed_tools = (name,)


def read_usage(usage: Json, input_key: str, output_key: str) -> Usage | None:
    input = count(usage.get(input_key))
    output = count(usage.get(output_key))
    reasoning = count(obj(usage.get(f"{output_key}_details")).get("reasoning_tokens"))
    total = count(usage.get("total_tokens"))
    if input is None and output is None and not total:
        return None
    counted = Usage(input, output, reasoning or 0, usage)
    if details := usage.get(f"{input_key}_details"):
        counted.cache_read = count(obj(details).get("cached_tokens")) or 0
        counted.cache_write = count(obj(details).get("cache_write_tokens")) or 0
    if not _CACHE_AT_THE_TOP.isdisjoint(usage):
        _read_cache_at_the_top(usage, counted)
    return counted.reach(total)


def _read_cache_at_the_top(usage: Json, counted: Usage) -> None:
    for key in _CACHE_READS:
        counted.cache_read = counted.cache_read or count(usage.get(key)) or 0
    counted.cache_write = counted.cache_write or count(usage.get(_CACHE_WRITE)) or 0


def names_an_agent(body: Json) -> bool:
    """A Foundry agent keeps its instructions and its tools at the provider. Older SDKs send `agent`."""
    return bool(body.get("agent_reference")) or obj(body.get("agent")).get("type") == "agent_reference"


def note_agent(ask: Ask) -> None:
    """The provider may run tools that the request does not show, and no other provider has them."""
    ask.repeatable = False
    ask.remote_history = True


def bad_request(message: str, param: str, code: str = "") -> Failure:
    """`param` is the field of the request that is at fault."""
    return Failure(400, message, code, {"param": param})


def openai_error(failure: Failure) -> Json:
    if failure.status >= 500:
        usual = "server_error"
    else:
        usual = "invalid_request_error"
    type = _ERROR_TYPES.get(failure.status, usual)
    error = {"message": failure.message, "type": type, "param": None, "code": failure.code or None}
    return {"error": {**error, **(failure.native or {}), "message": failure.message}}


def _tool_name(tool: Json) -> str:
    return string(obj(tool.get("function") or tool.get("custom") or tool).get("name"))
