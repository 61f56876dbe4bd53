"""Whatever the scenario, a retry never shows: the client gets one reply's start, and nothing twice."""

import json
from functools import partial
from random import Random

import pytest

from shim.offline.simulator import Simulator
from shim.wire import read_reply
from tests import builders
from tests.builders import FORMATS
from tests.faults import rig

OPENINGS = {
    "openai-chat": b'"role":"assistant"',
    "openai-responses": b"event: response.created",
    "anthropic": b"event: message_start",
}
PLACES = ["first_token", "middle", "end"]
FAULTS = [
    *({"fault": name} for name in "empty tiny reasoning_only refusal repetition html_page".split()),
    *({"fault": name} for name in "lost_call leaked_call broken_arguments repeated_call tool_index".split()),
    *({"fault": name} for name in "drop_usage corrupt_frame repeated_frame error_in_200 http_error".split()),
    *({"fault": "truncate", "at_limit": at_limit} for at_limit in (False, True)),
    *({"fault": "finish_reason", "to": to} for to in ("stop", "tool_calls", "network_error")),
    *({"fault": name, "at": at} for name in ("cut_stream", "error_event", "stall") for at in PLACES),
    *({"fault": name, "at": at} for name in ("disconnect", "tcp_reset") for at in ("headers", *PLACES)),
    {"fault": "stall", "keep_alive": True, "every": "5ms"},
    {"fault": "slice", "size": 90, "variation": 89, "delay": 0},
]


def any_scenario(random):
    def phase():
        return {"calls": random.randint(1, 2), "faults": random.sample(FAULTS, random.randint(1, 3))}

    return rig.scenario(phases=[phase() for _ in range(random.randint(1, 3))])


def tap(attempts, upstream):
    """Keeps the bytes of each attempt, as the faults sent them."""

    async def tapped(request):
        attempts.append(chunks := [])
        response = await upstream(request)

        async def body(source):
            async for chunk in source:
                chunks.append(chunk)
                yield chunk

        response.body = body(response.body)
        return response

    return tapped


def numbered(attempts):
    """Each attempt gets other words, so that a mix of two cannot pass for one."""

    def upstream(request):
        text = " ".join(f"try{len(attempts)}word{n}" for n in range(12))
        call = {"name": "write_file", "arguments": {"path": "a", "text": text}}
        replies = [{"text": text, "call": call}, {"text": text}]
        return Simulator(rig.scenario(replies=replies).replies)(request)

    return upstream


@pytest.mark.parametrize("hold", ["first", "calls", "full"])
@pytest.mark.parametrize("format", FORMATS)
async def test_no_second_opening_and_no_repeated_text(proxy, http, format, hold):
    engine, retried, whole = await proxy("simulator", hold=hold, stall=0.02, first_token=0.02), 0, 0
    for seed in range(25):
        random = Random(f"{format}{hold}{seed}")
        scenario, options = any_scenario(random), {"tools": random.random() < 0.5, "limit": 300}
        attempts, (path, body) = [], builders.request(format, True, **options)
        engine.play(scenario, numbered(attempts), around=partial(tap, attempts))
        async with http.post(engine.url + path, json=body) as response:
            data = await response.read()
        case, ask = (
            (seed, scenario.phases, data),
            builders.ask(format, True, **options),
        )
        if response.status != 200:
            assert json.loads(data)["error"], case
            continue
        got, sent = read_reply(ask, data), read_reply(ask, b"".join(attempts[-1]))
        assert format == "gemini" or data.count(OPENINGS[format]) <= 1, case
        assert not any(f"try{n}".encode() in data for n in range(1, len(attempts))), case
        assert sent.text.startswith(got.text) and len(got.calls) <= len(sent.calls), case
        assert all(b.text.startswith(a.text) for a, b in zip(got.calls, sent.calls, strict=False)), case
        assert got.failure or got.ending, case
        retried += len(attempts) > 1
        whole += not got.failure
    assert retried > 3 and whole > 3
