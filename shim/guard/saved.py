"""Judges saved exchanges, with the machine and the observer that judge live ones."""

from typing import Any

from multidict import CIMultiDict

from shim.bounded import BoundedMap
from shim.conversation.observer import Memory, Observer
from shim.conversation.sizes import ENOUGH, KEEP, OFFLINE, SITES, sample_of
from shim.conversation.tracker import STEP
from shim.guard.attempt.gate import Handling
from shim.guard.attempt.machine import Attempt
from shim.guard.upstream import Broken
from shim.judge import Contract, Signal, Verdict, judge
from shim.judge.decide import NO_CONTRACT, as_bytes
from shim.judge.table import CONVERSATION_WARNINGS
from shim.records.record import Record
from shim.wire import Ask, End, Reply, read_ask
from shim.wire.formats.side import read_side, side_of

_OBSERVING = Handling(observe=True, keep_text=True)
# These need no settings and no earlier request, so a saved request shows all that the proxy saw.
_IN_THE_REQUEST = {"cut-json-in-prompt", "empty-summary", "orphaned-tool-result", "tool-loop"}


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
    if not side or not side.traffic.is_guarded:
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
    return Past().judge(ask, reply, NO_CONTRACT)


class Past:
    """Judges saved exchanges in order, so that each is seen in the light of those before it."""

    def __init__(self) -> None:
        self._memory = Memory()
        self._sizes: BoundedMap[str, list[int]] = BoundedMap(SITES)
        self._count = 0

    def judge(
        self, ask: Ask, reply: Reply, contract: Contract, record: Record | None = None, label: str = ""
    ) -> Verdict:
        """`label` is the client's own name for the conversation."""
        if not ask.traffic.is_in_words:
            return judge(ask, reply, contract)
        if not ask.body:  # with no request saved, everything would seem to be missing from it
            return judge(ask, reply, contract, _known_only_live(record, ask, [], 0))
        self._count += 1
        observer = Observer(self._memory, ask, contract, self._count * STEP, str(self._count), label)
        is_offline = record is not None and record.upstream in ("simulator", "replay")
        site, sample = sample_of(ask, reply, OFFLINE if is_offline else "")
        recent = self._sizes.get(site, [])
        signals, is_typical = observer.answered(ask, reply, sample, recent)
        verdict = judge(ask, reply, contract, signals + _known_only_live(record, ask, signals, len(recent)))
        observer.ended(ask, reply, failed=verdict.silent or reply.failure is not None)
        is_faulted = record is not None and any(attempt.faults for attempt in record.attempts[-1:])
        if is_typical and verdict.kind == "ok" and not is_faulted and not verdict.has("output-shrank"):
            self.learn(site, sample)
        return verdict

    def learn(self, site: str, sample: int) -> None:
        self._sizes.put(site, [*self._sizes.get(site, ()), sample][-KEEP:])


def _known_only_live(record: Record | None, ask: Ask, found: list[Signal], samples: int) -> list[Signal]:
    """The proxy knew more than the file holds: older baselines, and what a fault did to the request."""
    if not record:
        return []
    unseen = set(CONVERSATION_WARNINGS) - {signal.name for signal in found}
    if samples >= ENOUGH:
        unseen.discard("output-shrank")
    if ask.body and not any(attempt.faults for attempt in record.attempts):
        unseen -= _IN_THE_REQUEST
    live = [signal for signal in record.verdict.signals if signal.name in unseen]
    return [Signal(signal.name, "warning", signal.detail) for signal in live]
