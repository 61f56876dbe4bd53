"""What a recording holds beside chat: whole answers, and the vector of each input that was embedded."""

import json
import logging
from array import array
from collections import defaultdict, deque
from functools import cache, cached_property, partial

from shim.conversation.identity import steady
from shim.guard.upstream import Request, Response
from shim.offline.nearest import exact_key
from shim.offline.side import simulate_side
from shim.records.exchanges import Exchange
from shim.records.record import LONGEST_MODEL
from shim.text import printable
from shim.wire import Ask, Json
from shim.wire.formats.side import SIDE_NAMED, read_side, side_of
from shim.wire.formats.side.embeddings import Embeddings, vector
from shim.wire.formats.side.stored import Store

log = logging.getLogger("shim")
_Input = tuple[str, str, str]  # a model, the options that change its vectors, and a text


class _Vectors:
    """By input, since a concurrent program fills its batches otherwise in each run."""

    def __init__(self, calls: list[tuple[Embeddings, Ask, Exchange]]) -> None:
        self.sizes: dict[str, int] = {}  # by model, where none was asked for
        self._exact: dict[_Input, array[float]] = {}
        self._steadied: dict[_Input, set[_Input]] = defaultdict(set)
        for format, ask, exchange in calls:
            vectors = format.vectors_in(ask, exchange.body or b"")
            for input, numbers in zip(_inputs(format, ask), vectors, strict=False):
                self._exact[input] = numbers
                self._steadied[_steady(input)].add(input)
            if vectors and format.asked_size(ask.body) is None:
                self.sizes[ask.model] = len(vectors[0])

    def of(self, format: Embeddings, ask: Ask) -> list["array[float] | None"]:
        return [self._find(input) for input in _inputs(format, ask)]

    def _find(self, input: _Input) -> "array[float] | None":
        if input in self._exact:
            return self._exact[input]
        alike = self._steadied.get(_steady(input), set())
        if len(alike) == 1:  # among several, the id or the time may be all that tells them apart
            return self._exact[next(iter(alike))]
        return None


class SideRecording:
    """Only the exact request gets a whole answer, because another's count would be wrong for this one."""

    def __init__(self) -> None:
        self._answers: dict[bytes, deque[Exchange]] = defaultdict(deque)
        self._embedded: list[tuple[Embeddings, Ask, Exchange]] = []
        self._store = Store()

    def add(self, exchange: Exchange) -> None:
        """Takes any exchange, and keeps those of a side endpoint."""
        if exchange.record:
            side = SIDE_NAMED.get(exchange.record.format)
        else:
            side = side_of("POST" if exchange.request else "GET", exchange.url)
        if not (side and (ask := read_side(side, exchange.url, exchange.request or {}))):
            return
        self._answers[exact_key(ask)].append(exchange)
        if isinstance(ask.format, Embeddings) and exchange.status == 200:
            self._embedded.append((ask.format, ask, exchange))

    def take(self, ask: Ask) -> Exchange | None:
        """A repeated request gets its next answer, and then the last one again."""
        answers = self._answers.get(exact_key(ask))
        if not answers:
            return None
        if len(answers) > 1:
            return answers.popleft()
        return answers[0]

    def has_vectors(self, ask: Ask) -> bool:
        """Whether it asks for embeddings, and each of its inputs was recorded."""
        return isinstance(ask.format, Embeddings) and all(self._vectors.of(ask.format, ask))

    async def stand_in(self, request: Request) -> Response:
        """The recorded vectors, and the simulator's answer to all else."""
        ask = request.ask
        made_up = None
        if isinstance(ask.format, Embeddings):
            made_up = partial(self._embeddings, ask.format)
        is_recorded = self.has_vectors(ask)
        response = await simulate_side(request, self._store, made_up)
        if not is_recorded:
            _say_simulated(ask.format.suffix, ask.model[:LONGEST_MODEL])
            response.headers["x-shim-simulated"] = "true"
        return response

    def _embeddings(self, format: Embeddings, ask: Ask) -> Json:
        """Made-up vectors have the recorded size, so that one index can hold both."""
        size = format.size(ask, self._vectors.sizes.get(ask.model))
        vectors = []
        for text, recorded in zip(format.inputs(ask.body), self._vectors.of(format, ask), strict=True):
            vectors.append(recorded.tolist() if recorded else vector(text, size))
        return format.document(ask, vectors)

    @cached_property
    def _vectors(self) -> _Vectors:
        """Read only once a batch differs from the recorded ones."""
        return _Vectors(self._embedded)


@cache  # once, though chaos makes a replay for each run
def _say_simulated(endpoint: str, model: str) -> None:
    request = printable(f"{endpoint} {model}".strip())
    log.warning("the recording has no answer for a request to %s, so the simulator gave one", request)


def _inputs(format: Embeddings, ask: Ask) -> list[_Input]:
    pairs = zip(format.options(ask.body), format.inputs(ask.body), strict=True)
    return [(ask.model, json.dumps(options, sort_keys=True), text) for options, text in pairs]


def _steady(input: _Input) -> _Input:
    model, options, text = input
    return model, options, steady(text)
