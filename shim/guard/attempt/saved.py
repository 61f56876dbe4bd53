"""Drives the machine from a saved response, so that files and live traffic are read alike."""

from typing import Any

from multidict import CIMultiDict

from shim.guard.attempt.handling import Handling
from shim.guard.attempt.machine import Attempt
from shim.guard.upstream import Broken
from shim.judge import Verdict, judge
from shim.judge.conversation.warnings import Conversations, answered
from shim.judge.decide import NO_CONTRACT, as_bytes
from shim.wire import Ask, End, Reply, read_ask
from shim.wire.formats.side import read_side, side_of

_OBSERVING = Handling(observe=True, keep_text=True)


def read_saved(ask: Ask, body: bytes, status: int, end: End = "complete") -> Reply:
    """With no client to protect, a failure to read it is raised."""
    attempt = Attempt(ask, _OBSERVING, now=0)
    attempt.on_headers(status, CIMultiDict(), now=0)
    attempt.on_bytes(body, now=0)
    if end == "stalled":
        attempt.on_stall(now=0)
    elif end == "aborted" and status:
        attempt.on_break(Broken(), now=0)
    else:
        attempt.on_end(now=0)
        attempt.reply.end = end  # a file does not say why no status came
    if attempt.judging_error:
        raise attempt.judging_error
    return attempt.reply


def read_judged(url: str, body: Any) -> Ask | None:
    """Read a request for chat or embeddings. None for any other; ValueError if the body is not JSON."""
    if ask := read_ask(url, body):
        return ask
    side = side_of("POST", url)
    if not side or not side.guarded:
        return None
    if not isinstance(body, dict):
        body = as_bytes(body)
    return read_side(side, url, body)


def classify(url: str, request_body: Any, response_body: Any, status: int = 200) -> Verdict:
    """Judge one exchange. Each body is text, bytes or parsed JSON; a stream is its raw text or bytes.

    Raises ValueError if the URL's path is in no format that shim reads, or the request is not JSON.
    """
    try:
        ask = read_judged(str(url), request_body or {})
    except (ValueError, TypeError) as error:
        raise ValueError(f"the request body is not JSON: {error}") from None
    if not ask:
        endpoint = str(url).partition("?")[0]
        raise ValueError(
            f"{endpoint} is not a Chat, Responses, Messages, Gemini, Converse or Ollama endpoint, "
            "or a request for embeddings"
        )
    reply = read_saved(ask, as_bytes(response_body), status)
    if not ask.format.chat:
        return judge(ask, reply)
    warnings, _ = answered(Conversations().sent(ask, NO_CONTRACT), ask, reply)
    return judge(ask, reply, context=warnings)
