"""What finish reasons and error objects mean. Gateways mix the formats, so one table serves all."""

from typing import Any

from shim.wire.causes import final_status
from shim.wire.jsonish import Json, as_text, count, obj, string
from shim.wire.model import Ending, Failure

_SPELLINGS = {
    Ending.STOP: "stop end_turn stop_sequence completed complete eos eos_token end finished",
    Ending.TOOL_CALLS: "tool_calls tool_use function_call tool_call",
    Ending.LENGTH: """length max_tokens max_output_tokens model_length token_limit max_messages incomplete
        model_context_window_exceeded reasoning_deadline_exceeded repetition repetition_detected""",
    Ending.CONTENT_FILTER: """content_filter content_filtered refusal sensitive guardrail_intervened safety
        recitation language blocklist prohibited_content spii model_armor escalation pup_limited_disabled
        image_safety image_prohibited_content image_recitation""",
    Ending.ERROR: """error failed cancelled abort aborted timeout network_error server_error server_timeout
        insufficient_system_resource engine_overloaded schema_enforcement_failed malformed_function_call
        malformed_response unexpected_tool_call too_many_tool_calls missing_thought_signature no_image
        malformed_model_output malformed_tool_use""",
    Ending.PAUSE: "pause_turn compaction continuation steered queued in_progress",
}
_MEANINGS = {word: ending for ending, words in _SPELLINGS.items() for word in words.split()}
_OTHER_CUTS = frozenset(
    "model_length model_context_window_exceeded max_messages reasoning_deadline_exceeded".split()
)

# The first word found in an error's type, code or status gives the HTTP status that it deserves.
_STATUSES = {
    "overloaded": 529,
    "rate_limit": 429,
    "too_many_requests": 429,
    "resource_exhausted": 429,
    "throttlingexception": 429,
    "validationexception": 400,
    "capacity_exceeded": 498,
    "unavailable": 503,
    "timeout": 504,
    "deadline": 504,
    "authentication": 401,
    "unauthenticated": 401,
    "invalid_api_key": 401,
    "billing": 402,
    "permission": 403,
    "not_found": 404,
    "request_too_large": 413,
    "context_length": 400,
    "missing_thought_signature": 400,
    "cancelled": 400,
    "invalid": 400,
}
_MINIMAX_STATUSES = {1002: 429, 1004: 401, 1008: 402, 1026: 400, 1027: 400, 2013: 400}


def meaning(claimed: str) -> Ending:
    return _MEANINGS.get(claimed.lower(), Ending.UNKNOWN)


def names_a_loop(claimed: str | None) -> bool:
    """Whether the server's own loop detector ended the reply."""
    return (claimed or "").lower().startswith("repetition")


def names_another_cut(claimed: str | None) -> bool:
    """Whether a reply was cut by something other than its limit on output, such as the context window."""
    return (claimed or "").lower() in _OTHER_CUTS


def guardrail_intervened(data: Json) -> bool:
    """Outside Converse, Bedrock leaves the model's own finish reason on a guardrail's stock text."""
    return data.get("amazon-bedrock-guardrailAction") == "INTERVENED"


def failure(error: Any) -> Failure:
    """Read an error object, or a bare message."""
    fields = obj(error)
    code = string(fields.get("code")) or string(fields.get("type")) or string(fields.get("status"))
    message = string(fields.get("message")) or as_text(error)
    return Failure(_status(fields), message, code, fields or None)


def failure_in(data: Json) -> Failure | None:
    """The error that a body or event carries at its top level, if any."""
    error = data.get("error")
    # Hosts written in Go send an error object of empty strings beside a good answer.
    if error and (type(error) is not dict or any(error.values())):
        return failure(error)
    if data.get("type") == "error" or data.get("object") == "error":
        return failure({key: value for key, value in data.items() if key not in ("type", "error")})
    if "base_resp" in data and (code := count(obj(data["base_resp"]).get("status_code"))):
        message = string(data["base_resp"].get("status_msg"))
        return Failure(_MINIMAX_STATUSES.get(code, 502), message, str(code))
    return None


def _status(fields: Json) -> int:
    if final := final_status("", fields):
        return final
    for key in ("status_code", "code", "status"):
        value = fields.get(key)
        if type(value) is str and value.isdecimal() and len(value) == 3:
            value = int(value)
        number = count(value)
        if number and 400 <= number < 600:
            return number
    words = " ".join(string(fields.get(key)) for key in ("code", "type", "status")).lower()
    return next((status for word, status in _STATUSES.items() if word in words), 502)
