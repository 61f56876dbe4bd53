import json
from dataclasses import replace

import pytest

from shim.errors import UsageError
from shim.offline.replay import Replay, _say_unlike
from shim.offline.simulator import Simulator
from shim.wire import Part
from tests import builders
from tests.builders import ARGUMENTS, FORMATS, PROSE
from tests.fake import says
from tests.faults import rig

every_format = pytest.mark.parametrize("format", FORMATS)
every_framing = pytest.mark.parametrize("stream", [False, True])


def recording(*pairs, **options):
    """Each pair is a prompt and the answer to it."""
    requests = [(rig.request(prompt=prompt, **options), text) for prompt, text in pairs]
    return [rig.exchange(asked, builders.body(asked.ask, text)) for asked, text in requests]


async def texts(replay, *prompts, **options):
    return [(await rig.answer(replay, rig.request(prompt=prompt, **options))).text for prompt in prompts]


def replayed(exchange, **options):
    return rig.played({"fault": "empty", "chance": 0}, upstream=Replay([exchange]), **options)


async def test_an_exact_request_wins_over_the_order():
    assert await texts(Replay(recording("a1", "b2", "c3")), "c", "a", "b") == ["3", "1", "2"]


async def test_otherwise_the_next_unused_exchange_answers():
    replay = Replay(recording(("Monday?", "1"), "b2", ("Monday!", "3")))
    assert await texts(replay, "b", "Friday?", "Friday!") == ["2", "1", "3"]


async def test_an_answer_to_another_question_comes_with_one_warning(caplog):
    _say_unlike.cache_clear()
    replay = Replay(recording(("Name the capital of Peru.", "1"), ("Write a poem about rain.", "2")))
    assert sorted(await texts(replay, "Which wine suits fish?", "Fix my bicycle chain")) == ["1", "2"]
    assert caplog.text.count("is like none in the recording") == 1


async def test_dated_prompts_that_come_in_another_order_get_their_own_answers():
    replay = Replay(recording(("Sport of Monday 2024-05-06", "1"), ("Arts of Monday 2024-05-06", "2")))
    assert await texts(replay, "Arts of Friday 2024-05-10", "Sport of Friday 2024-05-10") == ["2", "1"]


@pytest.mark.parametrize(("damaged", "answer"), [(True, "1"), (False, "2")])
async def test_a_reworded_retry_of_a_damaged_reply_is_not_the_next_stage(damaged, answer):
    replay, first = Replay(recording(("Intro?", "1"), ("Body?", "2"))), rig.request(prompt="Intro?")
    await rig.answer(replay, first)
    first.injected.damaged = damaged
    assert await texts(replay, "Intro? Do try harder.", "Body?") == [answer, "2"]


async def test_a_repeated_request_reuses_its_exchange():
    assert await texts(Replay(recording("a1", "b2")), "x", "x", "b", "b", "x", "a") == [*"112211"]


async def test_a_request_recorded_twice_gets_its_answers_in_order():
    assert await texts(Replay(recording("a1", "a2")), "a", "a", "a") == [*"122"]


async def test_the_order_of_keys_and_the_host_do_not_matter():
    asked = rig.request(prompt="b", host="elsewhere.test")
    asked = asked.with_body(dict(reversed(asked.ask.body.items())))
    assert (await rig.answer(Replay(recording("a1", "b2")), asked)).text == "2"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"model": "other"}, "no answer for other on /chat/completions: it has m (openai-chat)"),
        ({"format": "anthropic"}, "no answer for m on /messages"),
        ({"prompt": "new"}, "every exchange for it has been used"),
    ],
)
async def test_a_miss_is_a_clear_error_and_never_goes_live(proxy, fake, post, tmp_path, options, words):
    provider, file = await fake(), tmp_path / "recording.jsonl"
    await post(await proxy(provider, record=file))
    engine = await proxy(provider, replay=file)
    assert (await post(engine)).status == 200
    response = await post(engine, **options)
    assert (response.status, response.headers["x-should-retry"], len(provider.seen)) == (404, "false", 1)
    assert words in json.loads(response.data)["error"]["message"]


async def test_a_miss_can_be_given_to_another_upstream():
    assert await texts(Replay(recording("a1"), Simulator(rig.SCRIPT)), "a", "b") == ["1", PROSE]


@every_format
@every_framing
async def test_what_was_recorded_comes_back_byte_for_byte(proxy, fake, post, tmp_path, format, stream):
    file = tmp_path / "recording.jsonl.gz"
    live = await post(await proxy(await fake(says(text="Crème brûlée 🍮")), record=file), format, stream)
    again = await post(await proxy(replay=file), format, stream)
    assert (again.data, again.content_type) == (live.data, live.content_type)


def test_a_journal_without_bodies_is_refused():
    with pytest.raises(UsageError, match="make it with --record"):
        Replay([replace(recording("a1")[0], body=None)])


@every_format
@every_framing
def test_a_reply_is_served_in_the_other_framing(format, stream):
    recorded = rig.request(format, not stream, tools=True)
    body = builders.body(recorded.ask, PROSE, [ARGUMENTS, '{"path": "b", "text": "c"}'], reasoning="Hm.")
    sample = replayed(rig.exchange(recorded, body), format=format, stream=stream, tools=True)
    reply = sample.reply
    assert (reply.reasoning, reply.text, reply.usage.output, sample.verdict.signals) == ("Hm.", PROSE, 40, ())
    assert [json.loads(call.text)["path"] for call in reply.calls] == ["notes/orchard.md", "b"]
    assert sample.body.startswith(b"{") != stream


@every_framing
def test_a_signature_survives_the_other_framing(stream):
    recorded = rig.request("anthropic", not stream)
    reply = replayed(rig.exchange(recorded), format="anthropic", stream=not stream).reply
    reply.parts.insert(0, Part("reasoning", ["Hm."], native={"signature": "c2ln"}))
    exchange = rig.exchange(recorded, recorded.ask.format.write(recorded.ask, reply))
    assert replayed(exchange, format="anthropic", stream=stream).reply.parts[0].native["signature"] == "c2ln"


@every_format
@every_framing
@pytest.mark.parametrize("recorded_stream", [False, True])
@pytest.mark.parametrize(
    ("fault", "kind"),
    [
        ("cut_stream", "interrupted"),
        ("disconnect", "interrupted"),
        ({"fault": "stall", "at": "middle"}, "stalled"),
        ("error_in_200", "error"),
        ("http_error", "error"),
        ("truncate", "truncated"),
    ],
)
def test_a_recorded_failure_stays_a_failure(format, stream, recorded_stream, fault, kind):
    failed = rig.played(fault, format=format, stream=recorded_stream)
    asked, reply = rig.request(format, recorded_stream), failed.reply
    sample = replayed(
        rig.exchange(asked, failed.body, status=reply.status, end=reply.end), format=format, stream=stream
    )
    assert (sample.verdict.kind, sample.reply.status, sample.reply.end) == (kind, reply.status, reply.end)
    assert (
        sample.body.startswith((b"data:", b"event:")) == (stream and reply.status == 200) or not sample.body
    )


async def test_several_choices_survive_another_framing():
    asked = rig.request(prompt="a", n=2)
    choices = [
        {"index": n, "message": {"content": text}, "finish_reason": "stop"} for n, text in enumerate("xy")
    ]
    replay = Replay([rig.exchange(asked, json.dumps({"choices": choices}).encode())])
    reply = await rig.answer(replay, rig.request(stream=True, prompt="a", n=2))
    assert (reply.text, reply.others[1].text) == ("x", "y")
