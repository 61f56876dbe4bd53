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


def classify(url: str, request_body: Any, response_body: Any, status: int = 200) -> Verdict:
    """Judge one exchange. Each body is text, bytes or parsed JSON; a stream is its raw text or bytes.

    Raises ValueError if the URL's path is in no format that shim reads, or the request is not JSON.
    """
    try:
        ask = read_ask(str(url), request_body or {})
    except (ValueError, TypeError) as error:
        raise ValueError(f"the request body is not JSON: {error}") from None
    if not ask:
        endpoint = str(url).partition("?")[0]
        raise ValueError(
            f"{endpoint} is not a Chat, Responses, Messages, Gemini, Converse or Ollama endpoint"
        )
    reply = read_saved(ask, as_bytes(response_body), status)
    warnings, _ = answered(Conversations().sent(ask, NO_CONTRACT), ask, reply)
    return judge(ask, reply, context=warnings)
