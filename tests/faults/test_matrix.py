"""Each fault, in each format, whole and streamed, on each kind of upstream, as the real SDKs see it."""

import asyncio
import json
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import product

import pytest
from pydantic import ValidationError

from shim.faults.registry import registry
from shim.offline.replay import Replay
from shim.offline.simulator import Simulator
from tests import sdks
from tests.builders import FORMATS, PROSE
from tests.claude_clouds import CLOUDS
from tests.fake import Answer
from tests.faults import rig
from tests.faults.rig import CALL

CHAT, RESPONSES, ANTHROPIC, GEMINI = FORMATS
OLLAMA = "ollama"
CONVERSE = "bedrock-converse"
CLIENTS = [*FORMATS, OLLAMA, CONVERSE, *CLOUDS]
LIMIT = 250


@dataclass
class Seen:
    """What a program was left with: `got`, or an `error`, or neither because it was still waiting."""

    format: str
    stream: bool
    healthy: sdks.Got
    got: sdks.Got | None
    error: Exception | None

    @property
    def intact(self):
        return self.got == self.healthy

    @property
    def status(self):
        if self.format == CONVERSE:
            return self.error.response["ResponseMetadata"]["HTTPStatusCode"]
        return getattr(self.error, "status_code", None) or getattr(self.error, "code", None)

    def raised(self, words):
        # Older releases of AnthropicBedrock raise a ValueError on an exception frame.
        is_exception_frame = isinstance(self.error, ValueError) and ":exception-type" in str(self.error)
        return (is_exception_frame or isinstance(self.error, sdks.ERRORS)) and words in str(
            self.error
        ).lower()

    def says(self, text, ending):
        return (self.got.text, self.got.calls, self.got.ending) == (text, [], ending)

    def counts(self, tokens):
        return self.says(PROSE, "stop") and (self.got.output_tokens or 0) == tokens


@dataclass
class Promise:
    holds: Callable[[Seen], object]
    fields: dict = field(default_factory=dict)
    tools: bool = False
    applies: Callable[[str, bool], bool] = lambda format, stream: True
    warning: str | None = None
    kinds: dict = field(default_factory=dict)  # by format, where the fault's docstring names another


def streamed(format, stream):
    return stream


def hung_up(seen):
    """The SDKs differ in the class, and all name the connection, the payload or its early end."""
    chain = f"{seen.error!r} {seen.error.__cause__!r}".lower()
    return any(word in chain for word in ("connection", "payload", "readerror", "prematurely"))


def unreadable(seen, kind):
    """boto3 takes a body that is not JSON for one with no fields."""
    if seen.format == CONVERSE and not seen.stream:
        return seen.says("", None)
    return isinstance(seen.error, kind) and not seen.raised("")


def corrupted(seen):
    if seen.format == CONVERSE:  # boto3 gives the program an event with no fields
        return isinstance(seen.error, KeyError)
    return isinstance(seen.error, ValueError)


def unended(seen):
    if not seen.stream:
        return unreadable(seen, json.JSONDecodeError)
    return seen.got.ending in (None, "in_progress") and len(seen.got.text) < len(PROSE)


def repeats_its_start(seen):
    # The Responses helper ends with the provider's own snapshot, which has the text once.
    return seen.got.text == (PROSE if seen.format == RESPONSES else PROSE[:24] + PROSE)


def refuses(seen):
    if seen.format in (CHAT, RESPONSES):
        return seen.says("", "stop")  # the words are in a field of their own
    return seen.says("I'm sorry, but I can't help with that.", "content_filter")


def error_in_200(seen):
    if seen.stream:
        return seen.raised("overloaded")
    # No SDK raises the error in a whole one: it or the program finds the answer's fields missing.
    return isinstance(seen.error, TypeError | ValidationError) or seen.says("", None)


def overflows(seen):
    if seen.format == RESPONSES and seen.stream:  # the stream has begun by then
        return seen.raised("exceeds the context window") and seen.error.code == "context_length_exceeded"
    words = ("maximum context length", "exceeds the", "too long")
    return any(map(seen.raised, words)) and seen.status == 400


PROMISES = {
    "truncate": Promise(lambda s: s.says(PROSE[: len(PROSE) // 2], "length")),
    "finish_reason": Promise(
        lambda s: s.says(PROSE, "length"), {"to": "length"}, kinds=dict.fromkeys(CLIENTS, "truncated")
    ),
    "empty": Promise(lambda s: s.says("", "stop")),
    "tiny": Promise(lambda s: s.says("Done. All set.", "stop"), tools=True),
    "reasoning_only": Promise(lambda s: s.says("", "stop")),
    "repetition": Promise(lambda s: s.got.text.count("and so on") > 30 and s.got.ending == "length"),
    "refusal": Promise(refuses),
    "lost_call": Promise(
        lambda s: s.says("", s.healthy.ending),
        tools=True,
        kinds={RESPONSES: "empty", GEMINI: "empty", OLLAMA: "empty"},
    ),
    "claimed_call": Promise(lambda s: s.says("I ran write_file, and everything passed.", "stop"), tools=True),
    "leaked_call": Promise(
        lambda s: s.got.text.startswith('<tool_call>\n{"name": "write_file"') and not s.got.calls, tools=True
    ),
    "broken_arguments": Promise(
        lambda s: isinstance(s.error, ValueError) or s.got.calls[0][1].endswith(",}"),
        tools=True,
        applies=lambda format, stream: (
            format in (CHAT, RESPONSES) or (format.startswith((ANTHROPIC, CONVERSE)) and stream)
        ),
    ),
    "invalid_arguments": Promise(
        lambda s: s.got.calls == [("write_file", {"text": PROSE})], tools=True, warning="schema-violation"
    ),
    "unknown_tool": Promise(
        lambda s: s.got.calls == [("run_task_v2", CALL[1])], tools=True, warning="unknown-tool"
    ),
    "repeated_call": Promise(
        lambda s: s.got.calls == [CALL, CALL] and len({*s.got.ids}) == len(s.got.ids),
        tools=True,
        warning="repeated-call",
    ),
    "drop_usage": Promise(lambda s: s.counts(0) and s.got.output_tokens is None, warning="usage-missing"),
    "zero_usage": Promise(lambda s: s.counts(0) and s.got.output_tokens == 0, warning="usage-missing"),
    "freeze_usage": Promise(lambda s: s.counts(57)),
    "inflate_usage": Promise(lambda s: s.counts(10 * s.healthy.output_tokens)),
    "cut_stream": Promise(unended),
    "error_event": Promise(lambda s: s.raised("overloaded"), {"status": 529}, applies=streamed),
    "corrupt_frame": Promise(corrupted, applies=streamed),
    "repeated_frame": Promise(repeats_its_start, applies=streamed),
    "tool_index": Promise(
        # Newer releases of the Responses helper look the index up, and so get by. So do boto3's users.
        lambda s: isinstance(s.error, IndexError) or (s.format in (RESPONSES, CONVERSE) and s.intact),
        tools=True,
        applies=lambda format, stream: stream and format not in (GEMINI, OLLAMA),
    ),
    "http_error": Promise(lambda s: s.raised("") and s.status == 503),
    "context_overflow": Promise(overflows, applies=lambda format, stream: format != OLLAMA),
    "retired_model": Promise(
        lambda s: s.raised("model") and s.status == (400 if s.format == RESPONSES else 404)
    ),
    "error_in_200": Promise(error_in_200, {"status": 529}),
    "html_page": Promise(lambda s: unreadable(s, Exception)),
    "stall": Promise(lambda s: not s.got and not s.error),
    "slow_drip": Promise(lambda s: s.intact, {"every": 0}),
    "latency": Promise(lambda s: s.intact, {"delay": "1ms"}),
    "bandwidth": Promise(lambda s: s.intact, {"bytes_per_second": 10_000_000}),
    "slice": Promise(lambda s: s.intact, {"size": 100, "variation": 99, "delay": 0}),
    "disconnect": Promise(hung_up),
    "tcp_reset": Promise(hung_up),
}


def test_every_fault_has_a_promise():
    modules = {f"shim.faults.{name}" for name in "calls content errors network stream usage".split()}
    assert PROMISES.keys() == {name for name, fault in registry().items() if fault.__module__ in modules}


async def outcome(engine, scenario, source, format, stream, tools, endless=False):
    """What the SDK gave or raised, and the call's record."""
    requests, before = [], len(engine.records)
    engine.play(
        scenario, source, around=lambda upstream: lambda asked: requests.append(asked) or upstream(asked)
    )
    task = asyncio.create_task(sdks.call(engine.url, format, stream, tools=tools, limit=LIMIT))
    async with asyncio.timeout(30):
        if endless:
            while not (requests and requests[0].injected.fired):
                await asyncio.sleep(0.002)
            await asyncio.wait([task], timeout=3 * engine.settings.stall)
            task.cancel()
        await asyncio.wait([task])
        while len(engine.records) == before:
            await asyncio.sleep(0.002)
    error = None if task.cancelled() else task.exception()
    return None if error or task.cancelled() else task.result(), error, engine.records[-1]


@pytest.fixture(scope="module")
def healthy():
    return {}


@pytest.mark.parametrize("sources", [["simulator"], pytest.param(["replay", "live"], marks=pytest.mark.slow)])
@pytest.mark.parametrize("format", CLIENTS)
@pytest.mark.parametrize("name", PROMISES)
async def test_a_fault_keeps_its_promise(proxy, fake, healthy, name, format, sources):
    promise, fault = PROMISES[name], registry()[name]
    limits = {"min_chars": 20, "stall": 0.005, "first_token": 0.005}
    engine = await proxy(await fake(Answer(rig.healthy)), observe=True, **limits)
    for source, stream in product(sources, (False, True)):
        case = (source, format, stream, promise.tools)
        recorded = rig.exchange(rig.request(format, not stream, tools=promise.tools))
        upstream = {"simulator": Simulator(rig.SCRIPT), "replay": Replay([recorded]), "live": None}[source]
        if case not in healthy:
            healthy[case], _, record = await outcome(engine, None, upstream, format, stream, promise.tools)
            assert (healthy[case].calls == [CALL]) if promise.tools else (healthy[case].text == PROSE), case
            assert (record.kind, record.verdict.signals) == ("ok", ()), case

        scenario = rig.scenario({"fault": name, **promise.fields})
        got, error, record = await outcome(
            engine, scenario, upstream, format, stream, promise.tools, endless=name == "stall"
        )
        seen, (attempt,) = Seen(format, stream, healthy[case], got, error), record.attempts
        if promise.applies(format, stream):
            assert promise.holds(seen), (case, seen)
            assert (attempt.faults, attempt.skipped, record.damaged) == ((name,), (), fault.damages), case
            assert record.kind == promise.kinds.get(format, fault.kind), (case, record.verdict)
            assert not promise.warning or record.verdict.has(promise.warning), case
        else:
            assert seen.intact, (case, seen)
            assert (attempt.faults, record.kind, record.damaged) == ((), "ok", False), case
            assert [reason.partition(": ")[0] for reason in attempt.skipped] == [name], case
