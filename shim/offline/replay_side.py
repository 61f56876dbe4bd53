"""The part of a replay that answers beside chat."""

import json
import logging
from base64 import b64decode
from collections import defaultdict, deque
from contextlib import suppress
from functools import cache, partial
from hashlib import blake2b

from shim.guard.upstream import Request, Response
from shim.offline.side import simulate_side
from shim.records.exchanges import Exchange
from shim.text import printable
from shim.wire import Ask
from shim.wire.formats.side import SIDE_NAMED, read_side, side_of
from shim.wire.formats.side.embeddings import Embeddings
from shim.wire.jsonish import loads

log = logging.getLogger("shim")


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
        self._answers[_digest(ask)].append(exchange)
        if isinstance(side, Embeddings) and exchange.status == 200 and side.asked_size(ask.body) is None:
            self._samples[ask.model] = side, exchange

    def take(self, ask: Ask) -> Exchange | None:
        """A repeated request gets its next answer, and then the last one again."""
        answers = self._answers.get(_digest(ask))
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


def _digest(ask: Ask) -> bytes:
    text = json.dumps([ask.format.name, ask.model, ask.body], sort_keys=True)
    return blake2b(text.encode(), digest_size=16).digest()
