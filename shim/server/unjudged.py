"""LLM traffic that no format reads. It is counted, so that nobody takes it for guarded."""

import re
from collections.abc import Mapping

from shim.text import counted

WEBSOCKET = "websocket"
# By the end of a POST's path; the first that fits. These names are metrics' labels, so no client chooses one.
_ENDPOINTS = {
    "unreadable-body": r"/chat/completions|/responses|/v1/messages|:(streamG|g)enerateContent"
    r"|/converse(-stream)?|/api/(chat|generate)",
    "legacy-completions": r"/completions|/v1/complete",
    "cohere": r"/v[12]/(chat|generate)",
    "gemini-interactions": r"/v1\w*(/projects/[^/]+/locations/[^/]+)?/interactions",
    "bedrock-invoke": r"/model/.+/invoke(-with-response-stream)?",
    "vertex-raw-predict": r"(?<!/count-tokens):(streamR|r)awPredict",
}
DISTINCTIVE = ("bedrock-invoke", "vertex-raw-predict")  # no other sort of service has such a path
_PATTERNS = {name: re.compile(f"({ending})/?$") for name, ending in _ENDPOINTS.items()}


def endpoint_of(method: str, path: str) -> str | None:
    """None for a request that generates nothing, such as an upload."""
    if method != "POST":
        return None
    return next((name for name, pattern in _PATTERNS.items() if pattern.search(path)), None)


def described(counts: Mapping[str, int], offline: bool) -> str:
    """Empty if there was none."""
    if not counts:
        return ""
    requests = counted(sum(counts.values()), "LLM request")
    each = ", ".join(f"{count:,} {name}" for name, count in sorted(counts.items()))
    if offline:
        return f"{requests} could not be judged or answered offline ({each})"
    return f"{requests} passed unjudged ({each})"
