"""What a request's headers say about the client's own retries and timeout."""

import re
from contextlib import suppress
from math import inf

from shim.guard.headers import Headers

# A header, and what it holds from the second try on.
_RETRY_MARKS = {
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


def is_retry(headers: Headers) -> bool:
    return any(mark.search(headers.get(name, "")) for name, mark in _RETRY_MARKS.items())


def timeout(headers: Headers) -> float:
    """How long the client waits for an answer, as far as it says."""
    for name in _TIMEOUTS:
        with suppress(KeyError, ValueError):
            if (seconds := float(headers[name])) > 0:
                return seconds
    if "amz-sdk-request" in headers:
        return _AWS_TIMEOUT
    return inf


def has_timed_out(headers: Headers, silence: float, had_output: bool) -> bool:
    """Whether a client that left after so long a silence gave up. If not, it no longer wanted the answer."""
    limit = timeout(headers)
    if limit == inf and not had_output:
        limit = _UNDECLARED_TIMEOUT
    limit = min(limit, _LONGEST_SILENCE)
    margin = max(limit * _EARLY, min(_HEAD_START, limit / 4))
    return silence >= limit - margin


def waits_for_status(headers: Headers) -> float:
    """How long a client with retries of its own can safely be left without headers. Zero for any other."""
    if not any(name in headers for name in _RETRY_MARKS):
        return 0.0
    return min(timeout(headers), _LONGEST_SILENCE) * 0.9


def wants_error_events(headers: Headers) -> bool:
    """Codex decides by the code in a failed stream whether to retry, compact or stop.

    The same error as a status misleads it: it never retries a 429, and does retry a 403.
    """
    return _is_codex(headers)


def retries_unannounced(headers: Headers) -> bool:
    """Codex tries a failing server up to 30 times, and marks none of them as a retry."""
    return _is_codex(headers)


def _is_codex(headers: Headers) -> bool:
    return any(headers.get(name, "").lower().startswith("codex") for name in ("originator", "user-agent"))
