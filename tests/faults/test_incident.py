"""`shim scenario from`: the same requests against the scenario give the journal's verdicts again."""

import asyncio
import json
from contextlib import suppress

import aiohttp
import pytest
from click.testing import CliRunner
from yarl import URL

from shim.cli.scenario import scenario as command
from shim.errors import UsageError
from shim.faults import library
from shim.faults.authoring.incident import MOST_PHASES, scenario_text
from shim.faults.inject import Player
from shim.judge import KINDS, judge
from shim.offline.simulator import Simulator
from shim.records.exchanges import from_json
from shim.wire import read_ask, read_reply
from tests.builders import FORMATS, cases
from tests.fake import HANG, HEALTHY, Answer, fails, says
from tests.faults import rig

SECRET = "the plans for project nightjar"
TOOLS, JSON = {"tools": True}, {"wants_json": True}
STOP, CALLS = ({"fault": "finish_reason", "to": to} for to in ("stop", "tool_calls"))
INCIDENT = [
    *(([], {}),) * 2,
    *(([name], {}) for name in "empty empty reasoning_only refusal repetition truncate drop_usage".split()),
    *(([name], {}) for name in "zero_usage cut_stream disconnect error_event error_in_200 html_page".split()),
    *(
        ([name], TOOLS)
        for name in "lost_call leaked_call broken_arguments unknown_tool repeated_call".split()
    ),
    ([{"fault": "tiny", "text": "nightjar"}], {}),
    (["corrupt_frame"], {}),
    (["tiny"], JSON),
    (["truncate", CALLS, "drop_usage"], {}),
    (["truncate", CALLS], TOOLS),
    (["truncate", STOP], JSON),
    ([{"fault": "truncate", "at_limit": True}, STOP], {}),
    ([{"fault": "repetition", "text": "\n"}, STOP], {}),
    (["empty", {"fault": "finish_reason", "to": "network_error"}], {}),
    ([{"fault": "finish_reason", "to": "nightjar"}], {}),
    ([{"fault": "http_error", "status": 429, "code": "insufficient_quota", "message": SECRET}], {}),
    ([{"fault": "http_error", "status": 500}], {}),
    ([{"fault": "tcp_reset", "at": "headers"}], {}),
    ([], {}),
]


def derived(journal):
    text = CliRunner().invoke(command, ["from", str(journal)], catch_exceptions=False).stdout
    assert "nightjar" not in text
    journal.with_suffix(".yaml").write_text(text)
    return library.load(str(journal.with_suffix(".yaml")))


def verdicts(engine):
    attempts = [attempt for record in engine.records for attempt in record.attempts if not attempt.fallback]
    return [(a.verdict.kind, a.verdict.silent, [s.name for s in a.verdict.signals]) for a in attempts]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("format", FORMATS)
async def test_every_kind_of_verdict_comes_again(proxy, post, tmp_path, format, stream):
    async def run(scenario, **options):
        engine = await proxy("simulator", observe=True, min_chars=10, **options)
        engine.play(scenario)
        for _, asking in INCIDENT:
            with suppress(aiohttp.ClientError):
                await post(engine, format, stream, prompt=SECRET, limit=250, **asking)
        return verdicts(engine)

    phases = [
        {"calls": 1, "faults": rig.scenario(*faults).faults if faults else []} for faults, _ in INCIDENT
    ]
    file = tmp_path / "journal.jsonl"
    first = await run(rig.scenario(phases=phases), **{"record" if stream else "journal": file})
    assert {kind for kind, *_ in first} == {*KINDS} - {"stalled"}
    assert await run(derived(file)) == first


async def test_retries_and_stalls_are_calls_and_a_fallback_s_are_not(proxy, fake, post, tmp_path):
    provider = await fake(Answer([HANG]), fails(529), says(text=""), HEALTHY)
    file, spare = tmp_path / "journal.jsonl", await fake(fails(500))
    first = await proxy(provider, journal=file, fallback=spare.url, stall=0.2, first_token=0.2)
    await post(first), await post(first)
    again = await proxy("simulator", fallback=spare.url, stall=0.2, first_token=0.2)
    again.play(derived(file))
    await post(again), await post(again)
    assert verdicts(again) == verdicts(first) and verdicts(first)[0][0] == "stalled"


async def test_a_client_that_left_gets_a_stall_that_outlasts_its_wait(proxy, fake, post, tmp_path):
    provider, file = await fake(Answer([HANG])), tmp_path / "journal.jsonl"
    engine = await proxy(provider, journal=file)
    waiting = asyncio.create_task(post(engine))
    await provider.called()
    waiting.cancel()
    await engine.settle(20)
    (stall,) = derived(file).phases[0].faults
    assert (stall.fault, stall.at) == ("stall", "headers") and stall.lasts > engine.records[0].duration


async def test_publicly_reported_failures_come_again(tmp_path):
    (file := tmp_path / "cases.jsonl").write_text("\n".join(map(json.dumps, cases("reported").values())))
    player, differing = Player(derived(file), Simulator()), []
    for id, case in cases("reported").items():
        exchange = from_json(case, id)
        asked = rig.request().with_body(exchange.request, URL(exchange.url))
        ask = read_ask(exchange.url, exchange.request)
        before = judge(ask, read_reply(ask, exchange.body, exchange.status))
        after = judge(ask, await rig.answer(player, asked))
        differing += [(id, before, after)] * ((before.kind, before.silent) != (after.kind, after.silent))
    # Its provider answered a broken history, which the simulator refuses as OpenAI does.
    assert [(id, after.kind) for id, _, after in differing] == [
        ("orphaned-tool-pair-after-compaction", "error")
    ]


def test_a_file_with_nothing_or_too_much_to_reproduce_is_refused():
    healthy, failed = rig.exchange(rig.request()), rig.exchange(rig.request(), status=503)
    with pytest.raises(UsageError, match="holds no degraded call to reproduce, among 2 calls"):
        scenario_text([healthy] * 2, "journal")
    with pytest.raises(UsageError, match="pass only the incident's lines"):
        scenario_text([healthy, failed] * MOST_PHASES, "journal")
