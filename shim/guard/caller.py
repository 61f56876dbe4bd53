"""What a client's requests say of it: its own retries, its timeout, its habits and its session.

An id that many conversations can share is no session: a user's, a group's, or a cache key of unknown origin.
"""

import re
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from hashlib import blake2b
from math import inf

from shim.catalogue.clients import CLIENTS, Habit
from shim.wire import Ask
from shim.wire.jsonish import encode, obj, string

_CLIENTS = CLIENTS.values()
_RETRY_COUNTS = {name: re.compile(count) for each in _CLIENTS for name, count in each.retry_counts.items()}
_TIMEOUTS = [name for each in _CLIENTS for name in each.timeout_headers]
_SESSION_HEADERS = [name for each in _CLIENTS for name in each.session_headers]
_SUB_AGENT_HEADERS = [each.sub_agent_header for each in _CLIENTS if each.sub_agent_header]
_CACHE_KEYS = tuple(start for each in _CLIENTS for start in each.session_cache_keys)

_LONGEST_SILENCE = 300.0  # Node gives up then, whatever its SDK asks for
_UNDECLARED_TIMEOUT = 30.0  # a shorter wait cannot be told from a user's change of mind
_EARLY = 0.1  # of a timeout, or
_HEAD_START = 0.25  # seconds: the client's clock starts before ours
_SESSION_FIELDS = frozenset(("conversation", "metadata", "prompt_cache_key", "request"))
# Claude Code's `metadata.user_id` is JSON, or in older versions `user_..._account_..._session_...`.
_IN_USER_ID = re.compile(r'(?:_account_[\w-]{0,36}_session_|"session_id": ?")([\w-]+)')
_LONGEST_ID = 500


def is_retry(headers: Mapping[str, str]) -> bool:
    return any(count.search(headers.get(name, "")) for name, count in _RETRY_COUNTS.items())


def timeout(headers: Mapping[str, str]) -> float:
    """How long the client waits for an answer, as far as it says."""
    for name in _TIMEOUTS:
        with suppress(KeyError, ValueError):
            if (seconds := float(headers[name])) > 0:
                return seconds
    for client in _CLIENTS:
        if client.unsent_timeout and any(name in headers for name in client.retry_counts):
            return client.unsent_timeout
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


def has_habit(headers: Mapping[str, str], habit: Habit) -> bool:
    names = [headers.get(header, "").lower() for header in ("originator", "user-agent")]
    for client in _CLIENTS:
        if habit in client.habits and any(name.startswith(client.user_agent) for name in names):
            return True
    return False


def session_name(headers: Mapping[str, str], ask: Ask) -> str:
    """The same on every replica and after a restart. Empty if the client sent no such id."""
    session = _first_of(headers, _SESSION_HEADERS) or _in_body(ask)
    if not session:
        return ""
    return _name(session[:_LONGEST_ID], _first_of(headers, _SUB_AGENT_HEADERS)[:_LONGEST_ID])


def _first_of(headers: Mapping[str, str], names: list[str]) -> str:
    for name in names:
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
