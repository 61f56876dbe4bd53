"""LLM traffic that no format reads. It is counted, so that nobody takes it for guarded."""

import re
from collections.abc import Mapping

from shim.text import counted
from shim.wire.jsonish import loads, obj

WEBSOCKET = "websocket"
_CONVERSATIONS = "mistral-conversations"  # OpenAI has the same paths, where it only stores items
# By the end of a POST's path; the first that fits. These names are metrics' labels, so no client chooses one.
_ENDPOINTS = {
    "unreadable-body": r"/chat/completions|/responses|/v1/messages|:(streamG|g)enerateContent"
    r"|/converse(-stream)?|/api/(chat|generate)",
    "legacy-completions": r"/completions|/v1/complete",
    "cohere": r"/v[12]/(chat|generate)",
    "gemini-interactions": r"/v1\w*(/projects/[^/]+/locations/[^/]+)?/interactions",
    "bedrock-invoke": r"/model/.+/invoke(-with-response-stream)?",
    "vertex-raw-predict": r"(?<!/count-tokens):(streamR|r)awPredict",
    "batches": r"/batches|/v1/batch/jobs|:batchGenerateContent"
    r"|/batchPredictionJobs|/model-invocation-job|/async-invoke",
    "assistants": r"/threads(/[^/]+)?/runs(/[^/]+/submit_tool_outputs)?",
    _CONVERSATIONS: r"/v1/conversations(/[^/]+(/restart)?)?",
}
DISTINCTIVE = ("bedrock-invoke", "vertex-raw-predict")  # no other sort of service has such a path
_PATTERNS = {name: re.compile(f"({ending})/?$") for name, ending in _ENDPOINTS.items()}


def endpoint_of(method: str, path: str, body: bytes | None = None) -> str | None:
    """None for a request that generates nothing, such as an upload. Without a body, the path decides."""
    if method != "POST":
        return None
    endpoint = next((name for name, pattern in _PATTERNS.items() if pattern.search(path)), None)
    if endpoint == _CONVERSATIONS and body is not None and not _has_inputs(body):
        return None
    return endpoint


def needs_body(method: str, path: str) -> bool:
    return endpoint_of(method, path) == _CONVERSATIONS


def _has_inputs(body: bytes) -> bool:
    try:
        fields = obj(loads(body))
    except ValueError:
        return False
    return "inputs" in fields or "tool_confirmations" in fields


def described(counts: Mapping[str, int], offline: bool) -> str:
    """Empty if there was none."""
    if not counts:
        return ""
    requests = counted(sum(counts.values()), "LLM request")
    each = ", ".join(f"{count:,} {name}" for name, count in sorted(counts.items()))
    if offline:
        return f"{requests} could not be judged or answered offline ({each})"
    return f"{requests} passed unjudged ({each})"
