"""An upstream that answers from a recording."""

import asyncio
import json
import logging
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Iterable
from dataclasses import replace
from functools import cache, cached_property

from multidict import CIMultiDict

from shim.conversation.identity import Fingerprint, Traits
from shim.errors import UsageError
from shim.guard.upstream import Broken, Request, Response, Upstream
from shim.offline.nearest import Nearest, exact_key
from shim.offline.places import Split, body_of
from shim.offline.side_recording import SideRecording
from shim.records.exchanges import Exchange
from shim.records.record import LONGEST_MODEL, is_own_trouble
from shim.text import printable
from shim.wire import Ask, Ending, Failure, content_type, read_ask, read_reply
from shim.wire.edits import end

log = logging.getLogger("shim")

_ModelKey = tuple[str, str]  # a format and a model
_RECENT = 256  # calls, among which a retry looks for its first try


class _Calls:
    """The recorded calls to one model in one format, and which of them each request of this run gets."""

    def __init__(self) -> None:
        self.recorded: list[tuple[Ask, Exchange]] = []
        self.given: dict[bytes, int] = {}  # by the digest of a request of this run
        self.served: dict[int, Request] = {}  # the last that got each answer, which knows what became of it
        self._exact: dict[bytes, deque[int]] = defaultdict(deque)
        self._recent: deque[int] = deque(maxlen=_RECENT)
        self._unobserved: deque[tuple[Ask, tuple[int, int]]] = deque(maxlen=_RECENT)
        self._asked = 0
        self._used = 0  # a bit for each call

    def add(self, ask: Ask, exchange: Exchange) -> None:
        self._exact[exact_key(ask)].append(len(self.recorded))
        self.recorded.append((ask, exchange))

    def take(self, ask: Ask) -> int | None:
        key = exact_key(ask)
        # A program's counter may count its retries, or not.
        self._unobserved.append((ask, (self._asked, self._used.bit_count())))
        self._asked += 1
        if key in self._exact:
            number: int | None = self._identical(self._exact[key])
        else:
            number = self._similar(ask, self.given.get(key))
        if number is not None:
            self.given[key] = number
            self._used |= 1 << number
            self._recent.append(number)
        return number

    def _is_used(self, number: int) -> bool:
        return bool(self._used >> number & 1)

    def _identical(self, numbers: deque[int]) -> int:
        """The first unused one, or else the last."""
        while len(numbers) > 1 and self._is_used(numbers[0]):
            numbers.popleft()
        return numbers[0]

    def _similar(self, ask: Ask, given_before: int | None) -> int | None:
        while self._unobserved:
            earlier, points = self._unobserved.popleft()
            self._nearest.observe(Traits.of(earlier), points)
        traits = Traits.of(ask)
        match = self._nearest.find(traits, self._used)
        assert match
        is_used = self._is_used(match.number)
        if given_before is not None and (is_used or not match.is_same_work):
            return given_before
        if match.is_same_work:
            return match.number
        fingerprint = Fingerprint.of(ask)
        if not is_used and fingerprint.resembles(Fingerprint.of(self.recorded[match.number][0])):
            return match.number
        if retried := self._nearest.find(traits, self._used, among=self._retried_by(fingerprint)):
            return retried.number
        if is_used and self.served[match.number].injected.damaged:
            return match.number  # a retry with both a nudge and a new clock
        unused = self._nearest.find(traits, self._used, among=~self._used)
        if not unused:
            return None
        _say_unlike(ask.model[:LONGEST_MODEL])
        return unused.number

    def _retried_by(self, fingerprint: Fingerprint) -> int:
        """The calls whose answers a fault damaged, and which this request may ask for again."""
        numbers = 0
        for number in self._recent:
            request = self.served[number]
            if request.injected.damaged and fingerprint.retries(Fingerprint.of(request.ask)):
                numbers |= 1 << number
        return numbers

    @cached_property
    def _nearest(self) -> Nearest:
        """Most replays meet only identical requests, and never need it."""
        return Nearest((Traits.of(ask) for ask, _ in self.recorded), self._answer)

    def _answer(self, number: int) -> str:
        ask, exchange = self.recorded[number]
        reply = read_reply(ask, exchange.body or b"", exchange.status)
        return "\n".join(part.text for part in reply.parts)


class Replay:
    """Matches the exact request, else the one for the same work, else the nearest that is unused.

    The endpoint and the model must be the same. A reworded retry of a reply that a fault damaged gets that
    exchange again, not the next stage's. Streaming is no part of a match. A repeated request gets its next
    recorded answer, and then the last one again. What matches nothing goes to `miss`, or gets an error; it
    never goes live by itself.
    """

    def __init__(self, exchanges: Iterable[Exchange], miss: Upstream | None = None) -> None:
        self._miss = miss
        self._by_model: dict[_ModelKey, _Calls] = {}
        self._side = SideRecording()
        bodiless = False
        for exchange in _by_arrival(exchanges):
            if not (ask := read_ask(exchange.url, exchange.request or {})):
                if exchange.body is not None and _was_answered(exchange):
                    self._side.add(exchange)
                continue
            if exchange.body is None:
                bodiless = True
            elif _was_answered(exchange):
                self._by_model.setdefault(_model_key(ask), _Calls()).add(ask, exchange)
        if bodiless and not self._by_model and not miss:
            raise UsageError("the recording holds no response bodies; make it with --record, not --journal")

    async def __call__(self, request: Request) -> Response:
        ask = request.ask
        if not ask.traffic.is_in_words:
            return await self._beside_chat(request)
        if request.raised_from:
            return await self._with_higher_limit(request, request.raised_from)
        calls = self._by_model.get(_model_key(ask))
        if calls and (number := calls.take(ask)) is not None:
            return await _serve(request, calls, number)
        if self._miss:
            return await self._miss(request)
        return self._missed(request)

    async def _with_higher_limit(self, request: Request, first: Ask) -> Response:
        """A recording holds more than the cut reply only if it was a fault that cut it."""
        calls = self._by_model.get(_model_key(first)) or _Calls()
        number = calls.given.get(exact_key(first))
        if number is None and self._miss:
            return await self._miss(request)
        if number is None or not calls.served[number].injected.damaged:
            return _no_answer(request, "it holds no longer reply than the one that was cut")
        return await _serve(request, calls, number)

    async def _beside_chat(self, request: Request) -> Response:
        if exchange := self._side.take(request.ask):
            return await _response(request.ask, request.ask, exchange)
        if self._miss and not self._side.has_vectors(request.ask):
            return await self._miss(request)
        return await self._side.stand_in(request)

    def _missed(self, request: Request) -> Response:
        if _model_key(request.ask) in self._by_model:
            why = "every exchange for it has been used, and this request matches none of them"
        else:
            recorded = ", ".join(f"{model} ({format})" for format, model in list(self._by_model)[:5])
            why = f"it has {recorded or 'no LLM calls'}"
        return _no_answer(request, why)


@cache  # once, though chaos makes a replay for each run
def _say_unlike(model: str) -> None:
    log.warning(
        "a request to %s is like none in the recording, so it got the nearest unused answer", printable(model)
    )


def _by_arrival(exchanges: Iterable[Exchange]) -> list[Exchange]:
    """A journal has its calls in the order in which they ended."""
    return sorted(exchanges, key=lambda exchange: exchange.record.time if exchange.record else 0)


async def _serve(request: Request, calls: _Calls, number: int) -> Response:
    calls.served[number] = request
    recorded, exchange = calls.recorded[number]
    if exchange.raised_limit:  # in place, so that the guard judges the reply by the limit that it had
        request.ask = request.with_limit(exchange.raised_limit).ask
    return await _response(request.ask, recorded, exchange)


def _no_answer(request: Request, why: str) -> Response:
    ask = request.ask
    endpoint = ask.format.endpoint(request.url.path)
    message = f"shim: the recording has no answer for {ask.model} on {endpoint}: {why}. Record it again."
    return Response.refusal(ask, Failure(404, message, "shim_replay_miss"))


def _was_answered(exchange: Exchange) -> bool:
    """A call that was rejected, or that its client or the proxy ended, says nothing about the provider."""
    if exchange.record and is_own_trouble(exchange.record.verdict):
        return False
    return not exchange.record or exchange.record.action not in ("rejected", "cancelled")


def _model_key(ask: Ask) -> _ModelKey:
    return ask.format.name, ask.model


async def _response(ask: Ask, recorded: Ask, exchange: Exchange) -> Response:
    data = exchange.body or b""
    type = exchange.content_type or content_type(recorded)
    same_shape = ask.framing is recorded.framing and ask.format is recorded.format
    if not same_shape and 200 <= exchange.status < 300:
        data, type = await _reframed(ask, recorded, exchange) or (data, type)

    async def body() -> AsyncIterator[bytes]:
        if data:
            yield data
        await _end(exchange)

    if not exchange.status:
        await _end(exchange if exchange.end == "stalled" else replace(exchange, end="aborted"))
    headers = CIMultiDict({"Content-Type": type})
    if exchange.status >= 400:
        headers.update(ask.format.error_headers(exchange.status))  # a recording keeps no headers
    return Response(exchange.status, headers, body())


async def _reframed(ask: Ask, recorded: Ask, exchange: Exchange) -> tuple[bytes, str] | None:
    """Writing a reply closes it, so one that failed must keep its failure."""
    reply = read_reply(recorded, exchange.body or b"", exchange.status)
    if reply.failure and ask.stream:
        return ask.format.error_event(ask, reply.failure, first=True), content_type(ask)
    if reply.failure:
        return json.dumps(ask.format.error_body(reply.failure)).encode(), content_type(ask)
    if reply.flaws:
        return None
    if reply.ending or reply.terminated:
        return ask.format.write(ask, reply), content_type(ask)
    end(ask, reply, Ending.STOP)  # only to mark where to cut
    unended = Split(ask, body_of(ask.format.write(ask, reply)), "end" if ask.stream else "middle").before()
    return b"".join([chunk async for chunk in unended]), content_type(ask)


async def _end(exchange: Exchange) -> None:
    if exchange.end == "aborted":
        raise Broken("the connection broke here in the recording")
    if exchange.end == "stalled":
        await asyncio.Event().wait()
