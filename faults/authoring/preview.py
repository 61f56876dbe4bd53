"""What each phase of a scenario makes of a healthy reply. Nothing is sent, and no time passes."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from random import Random
from selectors import SelectorKey, SelectSelector

from multidict import CIMultiDict
from yarl import URL

from shim.faults.base import Fault
from shim.faults.inject import inject
from shim.faults.scenario import Phase, Scenario
from shim.guard.upstream import Broken, Injected, Request, Upstream
from shim.judge import Verdict, judge
from shim.offline.prose import prose
from shim.offline.script import ScriptedCall, ScriptedReply
from shim.offline.simulator import Simulator
from shim.offline.when import When
from shim.wire import End, Reply, read_ask, read_reply
from shim.wire.formats.openai_chat import sample_request
from shim.wire.formats.side.embeddings import OpenAIEmbeddings
from shim.wire.jsonish import dumps

PATIENCE = 600.0
_TOOL = "save_note"


@dataclass(frozen=True, slots=True)
class Sample:
    stream: bool
    body: bytes
    reply: Reply
    verdict: Verdict
    injected: Injected
    seconds: float


def preview(scenario: Scenario) -> Iterator[tuple[Phase, Sample, Sample]]:
    """Each phase, a healthy call, and that call with all of the phase's faults, whatever their triggers."""
    text = prose(Random(0), 160)
    call = ScriptedCall(name=_TOOL, arguments={"text": text})
    upstream = Simulator([ScriptedReply(call=call), ScriptedReply(text=text)])
    requests: list[Callable[[], Request]] = [
        *(partial(_request, stream, tool) for tool, stream in product((None, _TOOL), (False, True))),
        _embedding_request,
    ]
    with asyncio.Runner(loop_factory=Timeless) as runner:
        for phase in scenario.timeline:
            faults = [fault.model_copy(update={"chance": 1, "when": When()}) for fault in phase.faults]
            pairs = [
                [runner.run(play(these, request(), upstream)) for these in ([], faults)]
                for request in requests
            ]
            # The plainest request on which the most faults apply.
            healthy, degraded = max(pairs, key=lambda pair: len(pair[1].injected.fired))
            yield phase, healthy, degraded


def _request(stream: bool, tool: str | None) -> Request:
    url, body = sample_request(stream, tool)
    ask = read_ask(url, body)
    assert ask
    return Request(URL(url), CIMultiDict(), dumps(body), ask)


def _embedding_request() -> Request:
    format = OpenAIEmbeddings()
    body = format.sample_request()
    url = URL("https://api.openai.com/v1" + format.suffix)
    return Request(url, CIMultiDict(), dumps(body), format.ask(url.path, "", body))


async def play(faults: Sequence[Fault], request: Request, upstream: Upstream) -> Sample:
    loop = asyncio.get_running_loop()
    status = 0
    chunks = []
    start = loop.time()
    end: End = "complete"
    try:
        async with asyncio.timeout(PATIENCE):
            response = await inject(faults, request, upstream, Random(0))
            status = response.status
            async for chunk in response.body:
                chunks.append(chunk)
    except Broken:
        end = "aborted"
    except TimeoutError:
        end = "stalled"
    body = b"".join(chunks)
    reply = read_reply(request.ask, body, status, end)
    if end == "aborted" and not status:
        verdict = Verdict("error")
    else:
        verdict = judge(request.ask, reply)
    return Sample(request.ask.stream, body, reply, verdict, request.injected, loop.time() - start)


class _Skipper(SelectSelector):
    now = 0.0

    def select(self, timeout: float | None = None) -> list[tuple[SelectorKey, int]]:
        self.now += timeout or 0
        return super().select(None if timeout is None else 0)


class Timeless(asyncio.SelectorEventLoop):
    """A loop whose clock jumps to the next timer instead of waiting for it."""

    def __init__(self) -> None:
        self._skipper = _Skipper()
        super().__init__(self._skipper)

    def time(self) -> float:
        return self._skipper.now
