"""What each fault's fields do, and how faults compose."""

import asyncio
import json
import socket
from random import Random

import pytest

from shim.faults.base import Call, Fault
from shim.faults.inject import inject
from shim.guard.upstream import Response
from shim.judge import judge
from shim.offline.replay import Replay
from shim.offline.simulator import Simulator
from shim.wire import Ending
from shim.wire.framing import ARRAY
from tests import builders
from tests.builders import ARGUMENTS, FORMATS, PROSE
from tests.fake import HANG, Answer
from tests.faults import rig
from tests.faults.rig import played

every_framing = pytest.mark.parametrize("stream", [False, True])
every_format = pytest.mark.parametrize("format", FORMATS)


def replaying(body, **options):
    status = options.pop("status", 200)
    return Replay([rig.exchange(rig.request(**options), body, status=status)])


@every_format
@every_framing
def test_a_cut_is_honest_until_a_finish_reason_masks_it(format, stream):
    cut = {"fault": "truncate", "keep": "40%", "at_limit": True}
    honest = played(cut, format=format, stream=stream)
    masked = played(cut, "finish_reason", format=format, stream=stream)
    assert honest.reply.text == masked.reply.text == PROSE[: int(len(PROSE) * 0.4)]
    assert (honest.verdict.kind, honest.verdict.silent) == ("truncated", False)
    assert (masked.verdict.kind, masked.verdict.silent, masked.reply.usage.output) == (
        "truncated",
        True,
        1000,
    )


def test_faults_compose_in_the_order_written():
    assert played("finish_reason", "truncate").reply.ending is Ending.LENGTH
    assert played("truncate", "finish_reason").reply.ending is Ending.STOP


def test_rewriting_a_reply_neither_mends_a_frame_nor_swallows_a_delay():
    sample = played(
        {"fault": "stall", "at": "middle", "lasts": "3s"}, "corrupt_frame", "drop_usage", stream=True
    )
    assert (sample.verdict.kind, sample.seconds, sample.reply.usage) == ("malformed", 3, None)


@every_format
@every_framing
def test_arguments_are_cut_as_text_or_to_their_whole_members(format, stream):
    sample = played("truncate", format=format, stream=stream, tools=True)
    as_text = builders.ask(format, stream).format.holds_cut_arguments(builders.ask(format, stream))
    (call,) = sample.reply.calls
    assert call.text.startswith('{"path":') and (call.text.endswith('orchard.md"}') != as_text)
    assert sample.verdict.kind == "truncated"


@every_format
def test_masked_json_is_cut_below_the_limit(format):
    cut = {"fault": "truncate", "part": "json"}
    sample = played(cut, "finish_reason", upstream=Simulator(), format=format, wants_json=True)
    assert sample.verdict.has("cut-json") and sample.verdict.silent


@pytest.mark.parametrize(
    ("fault", "options", "reason"),
    [
        ({"fault": "truncate", "part": "json"}, {}, "the reply has no JSON"),
        ({"fault": "truncate", "part": "arguments"}, {}, "the reply has no arguments"),
        ({"fault": "truncate", "part": "text"}, {"tools": True}, "the reply has no text"),
        ({"fault": "truncate", "at_limit": True}, {"limit": None}, "the request sets no token limit"),
        ({"fault": "finish_reason"}, {}, "the reply already ends in stop"),
        ({"fault": "tiny", "text": PROSE}, {}, "the reply is already that short"),
        ({"fault": "lost_call"}, {}, "the request offers no tool"),
        ({"fault": "leaked_call"}, {"tools": True, "tool_choice": "none"}, "the reply has no tool call"),
        ({"fault": "unknown_tool", "name": "write_file"}, {"tools": True}, "the request offers write_file"),
        (
            {"fault": "drop_usage"},
            {"stream": True, "stream_options": {}},
            "the request does not ask for usage",
        ),
        ({"fault": "empty"}, {"n": 2}, "the request asks for several choices"),
        ({"fault": "tool_index"}, {"stream": True}, "the stream has no frame that it could change"),
    ],
)
def test_a_fault_that_cannot_apply_says_why_and_changes_no_byte(fault, options, reason):
    sample = played(fault, **options)
    assert (sample.injected.fired, sample.injected.damaged) == ([], False)
    assert sample.injected.skipped == [f"{fault['fault']}: {reason}"]
    assert sample.body == played({**fault, "chance": 0}, **options).body


@pytest.mark.parametrize("name", ["truncate", "cut_stream", "error_event", "stall", "disconnect"])
def test_a_provider_s_own_error_is_left_alone(name):
    body = b'{"error": {"message": "no such model"}}'
    sample = played(name, upstream=replaying(body, stream=True, status=404), stream=True)
    assert (sample.body, sample.injected.skipped) == (body, [f"{name}: the response has status 404"])


def test_an_error_answers_in_place_of_the_provider_and_of_earlier_faults():
    sample = played("empty", "http_error", upstream=Replay([]))
    assert (sample.reply.status, sample.injected.fired) == (503, ["http_error"])
    assert sample.injected.skipped == ["empty: http_error answered first"]


@every_format
@pytest.mark.parametrize("to", ["stop", "tool_calls", "length", "content_filter"])
def test_portable_finish_reasons_are_spelt_as_each_format_does(format, to):
    sample = played(
        {"fault": "finish_reason", "to": "odd"}, {"fault": "finish_reason", "to": to}, format=format
    )
    assert sample.reply.claimed == builders.ask(format).format.spelling[Ending(to)]


@every_format
@every_framing
def test_any_other_finish_reason_is_sent_raw(format, stream):
    sample = played({"fault": "finish_reason", "to": "network_error"}, format=format, stream=stream)
    assert (sample.reply.claimed, sample.verdict.kind, sample.injected.damaged) == (
        "network_error",
        "error",
        True,
    )


@every_format
def test_a_gateway_closes_a_cut_stream(format):
    sample = played("cut_stream", "finish_reason", format=format, stream=True)
    assert sample.reply.ending is Ending.STOP and sample.injected.damaged
    assert 0 < len(sample.reply.text) < len(PROSE)


@every_format
@pytest.mark.parametrize("name", ["stall", "cut_stream", "disconnect", "error_event"])
def test_places_in_a_stream(format, name):
    first, middle, end = (
        played({"fault": name, "at": at}, format=format, stream=True)
        for at in ("first_token", "middle", "end")
    )
    assert first.reply.text == "" and 0.3 < len(middle.reply.text) / len(PROSE) < 0.7
    assert PROSE.startswith(end.reply.text) and len(end.reply.text) >= len(PROSE) - 24  # Gemini's last frame
    assert len({first.verdict.kind, middle.verdict.kind, end.verdict.kind} - {"ok"}) == 1


@every_format
@every_framing
@pytest.mark.parametrize("at", ["headers", "first_token", "middle", "end"])
def test_a_stall_that_ends_does_no_harm(format, stream, at):
    stall = {"fault": "stall", "at": at, "lasts": "2s", "keep_alive": at != "headers"}
    sample, healthy = (played(stall | {"chance": chance}, format=format, stream=stream) for chance in (1, 0))
    assert (sample.reply.text, sample.verdict, sample.seconds) == (PROSE, healthy.verdict, 2)
    assert (len(sample.body) > len(healthy.body)) == (at != "headers")
    assert (sample.injected.fired, sample.injected.damaged) == (["stall"], False)


@pytest.mark.parametrize("name", ["cut_stream", "error_event", "corrupt_frame", "repeated_frame", "truncate"])
async def test_gemini_s_json_array_is_a_stream_too(name):
    asked = rig.request("gemini", stream=True)
    asked.ask.framing = ARRAY
    (fault,) = rig.scenario(name).faults
    reply = await rig.answer(lambda asked: inject([fault], asked, Simulator(rig.SCRIPT), Random(0)), asked)
    assert asked.injected.fired == [name] and judge(asked.ask, reply).kind == fault.kind
    assert reply.text != PROSE


def test_a_delay_that_the_client_does_not_sit_out_is_damage():
    assert not played({"fault": "latency", "delay": "1m"}).injected.damaged
    assert played({"fault": "latency", "delay": "1h"}).injected.damaged


def test_rates_and_delays():
    assert played({"fault": "slow_drip", "every": "1s"}).seconds == 20
    assert played({"fault": "slow_drip", "every": "1s"}, stream=True).seconds == len(PROSE) // 24 + 1
    thin = played({"fault": "bandwidth", "bytes_per_second": 100})
    assert thin.seconds == pytest.approx(len(thin.body) / 100)
    assert (
        1 <= (late := played({"fault": "latency", "delay": "2s", "jitter": "1s"}).seconds) <= 3 and late != 2
    )
    assert played({"fault": "disconnect", "after": "5s"}).seconds == 5


async def test_slices_add_up_to_the_body():
    faults = rig.scenario({"fault": "slice", "size": 5, "variation": 2, "delay": 0}).faults
    response = await inject(faults, rig.request(), replaying(PROSE.encode()), Random(0))
    *packets, last = [chunk async for chunk in response.body]
    assert b"".join(packets) + last == PROSE.encode() and {*map(len, packets)} == {3, 4, 5, 6, 7}


@pytest.mark.parametrize(("how", "indexes"), [("shifted", {1, 2}), ("shared", {0}), ("missing", {None})])
def test_tool_index_quirks(how, indexes):
    sample = played("repeated_call", {"fault": "tool_index", "how": how}, stream=True, tools=True)
    chunks = [json.loads(frame[6:]) for frame in builders.frames(sample.body) if b'"tool_calls":' in frame]
    assert {chunk["choices"][0]["delta"]["tool_calls"][0].get("index") for chunk in chunks} == indexes


def test_a_responses_call_is_numbered_from_one():
    body = played("tool_index", format="openai-responses", stream=True, tools=True).body
    assert b'"output_index":1' in body and b'"output_index":0' not in body


@pytest.mark.parametrize("format", FORMATS[:2])
def test_a_spent_quota_is_not_worth_a_retry(format):
    failure = played(
        {"fault": "http_error", "status": 429, "code": "insufficient_quota"}, format=format
    ).reply.failure
    assert (failure.status, failure.native["type"], failure.transient) == (429, "insufficient_quota", False)


@pytest.mark.parametrize("format", ["anthropic", "gemini"])
def test_a_cut_that_would_lose_no_argument_does_not_fire(format):
    upstream = Simulator(rig.scenario(replies=[{"call": {"name": "write_file", "arguments": {}}}]).replies)
    injected = played("truncate", upstream=upstream, format=format, tools=True).injected
    assert (injected.fired, injected.damaged) == ([], False) and "would take no member" in injected.skipped[0]


def test_a_wrongly_typed_argument():
    sample = played({"fault": "invalid_arguments", "how": "wrong_type"}, tools=True)
    assert json.loads(sample.reply.calls[0].text) == json.loads(ARGUMENTS) | {"path": ["notes/orchard.md"]}


@pytest.mark.parametrize(
    ("format", "error"),
    [
        ("openai-chat", {"code": "rate_limit_exceeded"}),
        ("openai-responses", {"code": "rate_limit_exceeded"}),
        ("anthropic", {"type": "rate_limit_error"}),
        ("gemini", {"code": 429, "status": "RESOURCE_EXHAUSTED"}),
    ],
)
async def test_an_http_error_has_the_provider_s_body_and_retry_after(proxy, post, format, error):
    engine = await proxy("simulator", observe=True)
    engine.play(rig.scenario({"fault": "http_error", "status": 429, "retry_after": "1.5s"}))
    response = await post(engine, format)
    assert (response.status, response.headers["Retry-After"], response.headers["retry-after-ms"]) == (
        429,
        "2",
        "1500",
    )
    assert json.loads(response.data)["error"].items() >= error.items()


@pytest.mark.parametrize("at", ["headers", "middle"])
@pytest.mark.parametrize(("name", "reset"), [("tcp_reset", True), ("disconnect", False)])
async def test_a_reset_is_a_real_one_and_a_disconnect_is_not(proxy, name, reset, at):
    engine = await proxy("simulator", observe=True)
    engine.play(rig.scenario({"fault": name, "at": at}))
    asked, received = rig.request(stream=True), []
    head = f"POST {asked.url.path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(asked.body)}\r\n\r\n"

    def was_reset():
        with socket.create_connection(("127.0.0.1", engine.port), timeout=20) as client:
            client.sendall(head.encode() + asked.body)
            try:
                received.extend(iter(lambda: client.recv(65536), b""))
            except ConnectionResetError:
                return True
            return False

    assert await asyncio.to_thread(was_reset) == reset
    assert b"[DONE]" not in b"".join(received) and engine.records[0].faults == [name]
    assert reset or b"".join(received).startswith(b"HTTP/1.1 200") == (at == "middle")


async def test_a_stall_delays_no_other_call_and_lets_its_upstream_go(proxy, fake, post):
    provider = await fake(
        Answer(lambda ask: [builders.frames(rig.healthy(ask))[0], HANG]), Answer(rig.healthy)
    )
    engine = await proxy(provider, observe=True)
    engine.play(rig.scenario({"fault": "stall", "when": {"prompt": "slowly"}}))
    stalled = [asyncio.create_task(post(engine, stream=True, prompt="slowly")) for _ in range(20)]
    await provider.called(20)
    assert [(await post(engine)).headers["x-shim-verdict"] for _ in range(3)] == ["ok"] * 3
    assert not any(task.done() for task in stalled)
    for task in stalled:
        task.cancel()
    await asyncio.wait_for(provider.seen[0].closed.wait(), 20)


async def test_a_fault_with_a_bug_is_left_out(caplog):
    class Buggy(Fault):
        async def apply(self, call: Call) -> Response:
            await call.read()
            raise KeyError("oops")

    asked = rig.request()
    reply = await rig.answer(
        lambda r: inject([Buggy(fault="buggy")], r, Simulator(rig.SCRIPT), Random(0)), asked
    )
    assert (reply.text, asked.injected.skipped) == (PROSE, ["buggy: it raised KeyError"])
    assert "the fault buggy failed" in caplog.text
