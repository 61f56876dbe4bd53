"""An upstream that answers from a recording."""

import asyncio
import json
import logging
from base64 import b64decode
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from hashlib import blake2b

from multidict import CIMultiDict

from shim.conversation.identity import Fingerprint
from shim.errors import UsageError
from shim.guard.upstream import Broken, Injected, Request, Response, Upstream
from shim.offline.places import Split, body_of
from shim.offline.side import simulate_side
from shim.records.exchanges import Exchange
from shim.records.record import is_own_trouble
from shim.text import printable
from shim.wire import Ask, Ending, Failure, content_type, read_ask, read_reply
from shim.wire.edits import end
from shim.wire.formats.side import SIDE_NAMED, read_side, side_of
from shim.wire.formats.side.embeddings import Embeddings
from shim.wire.jsonish import loads

log = logging.getLogger("shim")
Site = tuple[str, str]  # a format and a model


class SideRecording:
    """Only the exact request matches, because another's vectors or count would be wrong for this one."""

    def __init__(self) -> None:
        self._answers: dict[bytes, deque[Exchange]] = defaultdict(deque)
        self._samples: dict[str, tuple[Embeddings, Exchange]] = {}  # by model

    def add(self, exchange: Exchange) -> None:
        """Takes any exchange, and keeps those of a side endpoint."""
        if exchange.record:
            side = SIDE_NAMED.get(exchange.record.format)
        else:
            side = side_of("POST" if exchange.request else "GET", exchange.url)
        if not (side and (ask := read_side(side, exchange.url, exchange.request or {}))):
            return
        self._answers[_side_digest(ask)].append(exchange)
        if isinstance(side, Embeddings) and exchange.status == 200 and side.asked_size(ask.body) is None:
            self._samples[ask.model] = side, exchange

    def take(self, ask: Ask) -> Exchange | None:
        """A repeated request gets its next answer, and then the last one again."""
        answers = self._answers.get(_side_digest(ask))
        if not answers:
            return None
        if len(answers) > 1:
            return answers.popleft()
        return answers[0]

    async def stand_in(self, request: Request) -> Response:
        """The simulator's answer. Its vectors have the recorded size, so that one index can hold both."""
        ask = request.ask
        _say_simulated(ask.format.suffix, ask.model[:200])
        made_up = None
        if isinstance(ask.format, Embeddings) and ask.model in self._samples:
            made_up = partial(ask.format.made_up, usual_size=_size(*self._samples[ask.model]))
        response = await simulate_side(request, made_up)
        response.headers["x-shim-simulated"] = "true"
        return response


@cache  # once, though chaos makes a replay for each run
def _say_simulated(endpoint: str, model: str) -> None:
    request = printable(f"{endpoint} {model}".strip())
    log.warning("the recording has no answer for a request to %s, so the simulator gave one", request)


def _size(format: Embeddings, exchange: Exchange) -> int | None:
    with suppress(ValueError, LookupError, TypeError):
        vector = format.rows(loads(exchange.body or b""))[0]
        if type(vector) is dict:
            vector = vector[format.reader.vector_key]
        if type(vector) is str:
            return len(b64decode(vector)) // 4
        return len(vector)
    return None


def _side_digest(ask: Ask) -> bytes:
    text = json.dumps([ask.format.name, ask.model, ask.body], sort_keys=True)
    return blake2b(text.encode(), digest_size=16).digest()


class Replay:
    """Matches the exact request, else the next unused exchange with the same endpoint and model.

    Among those, one that differs only in dates and ids comes first, since concurrent calls arrive in any
    order. A reworded retry of a reply that a fault damaged gets that exchange again, not the next stage's.
    Streaming is no part of a match. A repeated request gets its next recorded answer, and then the last
    one again. What matches nothing goes to `miss`, or gets an error; it never goes live by itself.
    """

    def __init__(self, exchanges: Iterable[Exchange], miss: Upstream | None = None) -> None:
        self._miss = miss
        self._exchanges: list[tuple[Ask, Exchange]] = []
        self._exact: dict[bytes, deque[int]] = defaultdict(deque)
        self._similar: dict[Site, deque[int]] = defaultdict(deque)
        self._worded: dict[tuple[Site, str], deque[int]] = defaultdict(deque)
        self._served: dict[int, Injected] = {}  # what became of each exchange when it was last given
        self._used: set[int] = set()
        self._given: dict[bytes, int] = {}
        self._side = SideRecording()
        bodiless = False
        for exchange in exchanges:
            if not (ask := read_ask(exchange.url, exchange.request or {})):
                if exchange.body is not None and _was_answered(exchange):
                    self._side.add(exchange)
                continue
            if exchange.body is None:
                bodiless = True
            elif _was_answered(exchange):
                self._add(ask, exchange)
        if bodiless and not self._exchanges and not miss:
            raise UsageError("the recording holds no response bodies; make it with --record, not --journal")

    def _add(self, ask: Ask, exchange: Exchange) -> None:
        self._exact[_digest(ask)].append(len(self._exchanges))
        self._similar[_site(ask)].append(len(self._exchanges))
        self._worded[_site(ask), Fingerprint.of(ask).template].append(len(self._exchanges))
        self._exchanges.append((ask, exchange))

    async def __call__(self, request: Request) -> Response:
        ask = request.ask
        if not ask.traffic.is_in_words:
            return await self._beside_chat(request)
        if request.raised_from:
            return await self._with_higher_limit(request, request.raised_from)
        key = _digest(request.ask)
        index = self._take(self._exact.get(key))
        if index is None:
            index = self._given.get(key)
        if index is None and key in self._exact:  # a similar request took it first
            index = self._exact[key][-1]
        if index is None:
            index = self._take(self._worded.get((_site(ask), Fingerprint.of(ask).template)))
        if index is None:
            index = self._retried(ask)
        if index is None:
            index = self._take(self._similar.get(_site(ask)))
        if index is None:
            if self._miss:
                return await self._miss(request)
            return self._missed(request)
        self._given[key] = index
        return await self._serve(request, index)

    async def _with_higher_limit(self, request: Request, first: Ask) -> Response:
        """A recording holds more than the cut reply only if it was a fault that cut it."""
        index = self._given.get(_digest(first))
        if index is None and self._miss:
            return await self._miss(request)
        if index is None or not self._served[index].damaged:
            return _no_answer(request, "it holds no longer reply than the one that was cut")
        return await self._serve(request, index)

    async def _serve(self, request: Request, index: int) -> Response:
        self._served[index] = request.injected
        recorded, exchange = self._exchanges[index]
        if exchange.raised_limit:  # in place, so that the guard judges the reply by the limit that it had
            request.ask = request.with_limit(exchange.raised_limit).ask
        return await _response(request.ask, recorded, exchange)

    async def _beside_chat(self, request: Request) -> Response:
        if exchange := self._side.take(request.ask):
            return await _response(request.ask, request.ask, exchange)
        return await (self._miss or self._side.stand_in)(request)

    def _take(self, indexes: deque[int] | None) -> int | None:
        """The first unused one. The last is never dropped, so an exact match can always be found."""
        while indexes and indexes[0] in self._used and len(indexes) > 1:
            indexes.popleft()
        if not indexes or indexes[0] in self._used:
            return None
        self._used.add(indexes[0])
        return indexes[0]

    def _retried(self, ask: Ask) -> int | None:
        fingerprint = Fingerprint.of(ask)
        for index, injected in reversed(self._served.items()):
            first = self._exchanges[index][0]
            if injected.damaged and _site(first) == _site(ask) and fingerprint.retries(Fingerprint.of(first)):
                return index
        return None

    def _missed(self, request: Request) -> Response:
        ask = request.ask
        if _site(ask) in self._similar:
            why = "every exchange for it has been used, and this request matches none exactly"
        else:
            sites = ", ".join(f"{model} ({format})" for format, model in list(self._similar)[:5])
            why = f"it has {sites or 'no LLM calls'}"
        return _no_answer(request, why)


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


def _site(ask: Ask) -> Site:
    return ask.format.name, ask.model


def _digest(ask: Ask) -> bytes:
    text = json.dumps([ask.format.name, ask.model, ask.format.unstreamed(ask.body)], sort_keys=True)
    return blake2b(text.encode(), digest_size=16).digest()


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
