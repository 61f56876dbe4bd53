"""What a client's requests say of it: its own retries, its timeout and its session.

An id that many conversations can share is no session: a user's, a group's, or a cache key of unknown origin.
"""

import re
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from hashlib import blake2b
from math import inf

from shim.wire import Ask
from shim.wire.jsonish import encode, obj, string

# A header, and what it holds from the second try on.
_RETRY_COUNTS = {
    "x-stainless-retry-count": re.compile(r"^0*[1-9]"),  # OpenAI, Anthropic, Groq and others; from 0
    "x-retry-count": re.compile(r"^0*[1-9]"),
    "amz-sdk-request": re.compile(r"\battempt=(?![01]\b)\d"),  # from 1
    "x-goog-api-client": re.compile(r"\bgccl-attempt-count/(?![01]\b)\d"),  # from 1
}
_TIMEOUTS = ("x-stainless-read-timeout", "x-stainless-timeout", "x-server-timeout")  # in seconds
_LONGEST_SILENCE = 300.0  # Node gives up then, whatever its SDK asks for
_AWS_TIMEOUT = 60.0  # boto3's default, which it does not send
_UNDECLARED_TIMEOUT = 30.0  # a shorter wait cannot be told from a user's change of mind
_EARLY = 0.1  # of a timeout, or
_HEAD_START = 0.25  # seconds: the client's clock starts before ours
# The narrowest first: each sub-agent of Codex has a thread of its own, within its parent's session.
_SESSION_HEADERS = (
    "x-claude-code-session-id",
    "thread-id",  # Codex
    "session-id",
    "session_id",
    "x-opencode-session-id",
    "x-opencode-session",
    "x-session-id",  # opencode and Crush
)
_SUB_AGENT = "x-claude-code-agent-id"
_SESSION_FIELDS = frozenset(("conversation", "metadata", "prompt_cache_key", "request"))
# Claude Code's `metadata.user_id` is JSON, or in older versions `user_..._account_..._session_...`.
_IN_USER_ID = re.compile(r'(?:_account_[\w-]{0,36}_session_|"session_id": ?")([\w-]+)')
# The Agents SDK also has keys for a group, which is wider, and for a run, which can be a single turn.
_CACHE_KEYS = ("agents-sdk:session:", "agents-sdk:conversation:")
_LONGEST_ID = 500


def is_retry(headers: Mapping[str, str]) -> bool:
    return any(count.search(headers.get(name, "")) for name, count in _RETRY_COUNTS.items())


def timeout(headers: Mapping[str, str]) -> float:
    """How long the client waits for an answer, as far as it says."""
    for name in _TIMEOUTS:
        with suppress(KeyError, ValueError):
            if (seconds := float(headers[name])) > 0:
                return seconds
    if "amz-sdk-request" in headers:
        return _AWS_TIMEOUT
    return inf


def has_timed_out(headers: Mapping[str, str], silence: float, had_output: bool) -> bool:
    """Whether a client that left after so long a silence gave up. If not, it no longer wanted the answer."""
    limit = timeout(headers)
    if limit == inf and not had_output:
        limit = _UNDECLARED_TIMEOUT
    limit = min(limit, _LONGEST_SILENCE)
    margin = max(limit * _EARLY, min(_HEAD_START, limit / 4))
    return silence >= limit - margin


def waits_for_status(headers: Mapping[str, str]) -> float:
    """How long a client with retries of its own can safely be left without headers. Zero for any other."""
    if not any(name in headers for name in _RETRY_COUNTS):
        return 0.0
    return min(timeout(headers), _LONGEST_SILENCE) * 0.9


def wants_error_events(headers: Mapping[str, str]) -> bool:
    """Codex decides by the code in a failed stream whether to retry, compact or stop.

    The same error as a status misleads it: it never retries a 429, and does retry a 403.
    """
    return _is_codex(headers)


def retries_unannounced(headers: Mapping[str, str]) -> bool:
    """Codex tries a failing server up to 30 times, and marks none of them as a retry."""
    return _is_codex(headers)


def _is_codex(headers: Mapping[str, str]) -> bool:
    return any(headers.get(name, "").lower().startswith("codex") for name in ("originator", "user-agent"))


def session_name(headers: Mapping[str, str], ask: Ask) -> str:
    """The same on every replica and after a restart. Empty if the client sent no such id."""
    if session := _in_headers(headers) or _in_body(ask):
        return _name(session[:_LONGEST_ID], headers.get(_SUB_AGENT, "")[:_LONGEST_ID])
    return ""


def _in_headers(headers: Mapping[str, str]) -> str:
    for name in _SESSION_HEADERS:
        if name in headers:
            return headers[name]
    return ""


def _in_body(ask: Ask) -> str:
    body = ask.body
    if _SESSION_FIELDS.isdisjoint(body):
        return ""
    stored = body.get("conversation")
    if id := string(stored) or string(obj(stored).get("id")):
        return id
    user = string(obj(body.get("metadata")).get("user_id"))
    if found := _IN_USER_ID.search(user, 0, _LONGEST_ID):
        return found[1]
    key = string(body.get("prompt_cache_key"))
    if key.startswith(_CACHE_KEYS):
        return key
    return string(obj(body.get("request")).get("session_id"))  # gemini-cli, through Code Assist


@lru_cache(maxsize=256)
def _name(session: str, sub_agent: str) -> str:
    return "s-" + blake2b(encode(f"{session}\0{sub_agent}"), digest_size=5).hexdigest()
