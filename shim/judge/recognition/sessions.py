"""The ids that known clients give to one conversation.

An id that many conversations can share is not read: a user's, a group's, or a cache key of unknown origin.
"""

import re
from collections.abc import Mapping
from functools import lru_cache
from hashlib import blake2b

from shim.wire import Ask
from shim.wire.jsonish import encode, obj, string

# The narrowest first: each sub-agent of Codex has a thread of its own, within its parent's session.
_HEADERS = (
    "x-claude-code-session-id",
    "thread-id",  # Codex
    "session-id",
    "session_id",
    "x-opencode-session-id",
    "x-opencode-session",
    "x-session-id",  # opencode and Crush
)
_SUB_AGENT = "x-claude-code-agent-id"
_FIELDS = frozenset(("conversation", "metadata", "prompt_cache_key", "request"))
# Claude Code's `metadata.user_id` is JSON, or in older versions `user_..._account_..._session_...`.
_IN_USER_ID = re.compile(r'(?:_account_[\w-]{0,36}_session_|"session_id": ?")([\w-]+)')
# The Agents SDK also has keys for a group, which is wider, and for a run, which can be a single turn.
_CACHE_KEYS = ("agents-sdk:session:", "agents-sdk:conversation:")
_LONGEST = 500


def session_name(headers: Mapping[str, str], ask: Ask) -> str:
    """The same on every replica and after a restart. Empty if the client sent no such id."""
    if session := _in_headers(headers) or _in_body(ask):
        return _name(session[:_LONGEST], headers.get(_SUB_AGENT, "")[:_LONGEST])
    return ""


def _in_headers(headers: Mapping[str, str]) -> str:
    for name in _HEADERS:
        if name in headers:
            return headers[name]
    return ""


def _in_body(ask: Ask) -> str:
    body = ask.body
    if _FIELDS.isdisjoint(body):
        return ""
    stored = body.get("conversation")
    if id := string(stored) or string(obj(stored).get("id")):
        return id
    user = string(obj(body.get("metadata")).get("user_id"))
    if found := _IN_USER_ID.search(user, 0, _LONGEST):
        return found[1]
    key = string(body.get("prompt_cache_key"))
    if key.startswith(_CACHE_KEYS):
        return key
    return string(obj(body.get("request")).get("session_id"))  # gemini-cli, through Code Assist


@lru_cache(maxsize=256)
def _name(session: str, sub_agent: str) -> str:
    return "s-" + blake2b(encode(f"{session}\0{sub_agent}"), digest_size=5).hexdigest()
