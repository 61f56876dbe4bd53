"""Conversation signals in the live proxy, in its journal and in `shim check`."""

import json
import re

import pytest
from click.testing import CliRunner
from pydantic import ValidationError
from yarl import URL

from shim.cli.check import check
from shim.config.settings import Settings
from shim.state import baselines
from shim.state.memory import State
from tests.builders import FORMATS, PROSE
from tests.fake import HEALTHY, Answer, fails, says
from tests.histories import MARKER, compactions, request, text, used, user

LONG, SHORT = says(text=text(2999) + "."), says(text=text(405) + ".")
NIGHTLY = user("Write the confidential report.")
CUT = user(json.dumps({"report": PROSE * 3, "action_required": True})[:400])


@pytest.fixture
def send(http):
    async def send(shim, turns=NIGHTLY, format="openai-chat", headers=None, **options):
        path, body = request(turns, format, **{"system": "Secret instructions."} | options)
        async with http.post(URL(shim.url + path, encoded=True), json=body, headers=headers) as response:
            response.data = await response.read()
            return response

    return send


def warnings(record):
    return [signal.name for signal in record.verdict.signals if signal.level == "warning"]


def checked(*arguments):
    result = CliRunner().invoke(check, ["--json", *map(str, arguments)], catch_exceptions=False)
    lines = [json.loads(line) for line in result.stdout.splitlines() if line.startswith("{")]
    return result.exit_code, [[signal["name"] for signal in line["signals"]] for line in lines]


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("stream", [False, True])
async def test_a_warning_changes_nothing(fake, proxy, send, format, stream):
    upstream = await fake()
    shim = await proxy(upstream, must_survive="action_required")
    assert (await send(shim, CUT, format, stream=stream)).status == 200
    assert warnings(shim.records[0]) == ["cut-json-in-prompt", "must-survive"]
    assert [seen.json for seen in upstream.seen] == [
        request(CUT, format, "Secret instructions.", stream=stream)[1]
    ]


@pytest.mark.parametrize("stream", [False, True])
async def test_an_enforced_warning_stops_a_request_before_it_is_paid_for(fake, proxy, send, stream):
    upstream = await fake()
    shim = await proxy(upstream, enforce="cut-json-in-prompt")
    response = await send(shim, CUT, stream=stream)
    assert (response.status, response.headers["x-should-retry"], upstream.seen) == (502, "false", [])
    error = json.loads(response.data)["error"]
    assert error["code"] == "shim_malformed" and "cut-json-in-prompt: JSON in message 2" in error["message"]
    assert (shim.records[0].action, shim.records[0].kind, shim.records[0].failed) == (
        "rejected",
        "malformed",
        True,
    )
    assert (await send(shim)).status == 200


@pytest.mark.parametrize("options", [{"observe": True}, {"actions": {"malformed": "forward"}}])
async def test_observing_or_forwarding_still_sends_it(fake, proxy, send, options):
    shim = await proxy(await fake(), enforce="cut-json-in-prompt", **options)
    assert (await send(shim, CUT)).status == 200
    assert shim.records[0].kind == "malformed"


async def test_a_truncated_prompt_goes_to_a_fallback_and_never_to_the_same_server(fake, proxy, send):
    def counting(ask):
        return HEALTHY.steps(ask).replace(b'"prompt_tokens":20', b'"prompt_tokens":9000')

    small, large, turns = await fake(), await fake(Answer(counting)), user(text(40_000))
    response = await send(await proxy(small, enforce="prompt-truncated"), turns)
    assert (response.status, response.headers["x-should-retry"], len(small.seen)) == (502, "false", 1)
    response = await send(await proxy(small, enforce="prompt-truncated", fallback=large.url), turns)
    assert (response.status, len(small.seen), len(large.seen)) == (200, 2, 1)


async def test_an_enforced_shrunken_reply_is_retried(fake, proxy, send):
    shim = await proxy(await fake(*[LONG] * 8, SHORT, LONG), enforce="output-shrank")
    responses = [await send(shim) for _ in range(9)]
    assert len(responses[-1].data) > 3000
    assert [attempt.verdict.kind for attempt in shim.records[-1].attempts] == ["tiny", "ok"]


async def test_the_guards_own_retries_are_not_rewrites(fake, proxy, send):
    shim = await proxy(await fake(HEALTHY, fails(503), fails(503), HEALTHY))
    for turns in compactions(3, summary=2000, growth=300):
        await send(shim, turns)
    assert ["compaction-not-shrinking" in warnings(record) for record in shim.records] == [False, False, True]


async def test_a_rule_says_which_requests_hold_a_phrase_and_adds_patterns(fake, proxy, send):
    own = {"must_survive": "order 12", "compression_markers": r"\[ref \d+\]", "retrieval_tools": "expand"}
    shim = await proxy(await fake(), rules=[{"when": {"model": "digest"}, **own}])
    for model in ("digest", "other"):
        await send(shim, NIGHTLY + used("expand", {}, "[ref 4]"), model=model)
    assert [*map(warnings, shim.records)] == [["retrieval-recompressed", "must-survive"], []]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"compression_markers": "(a"}, "is not a regular expression"),
        ({"compression_markers": "a*"}, "matches any text"),
        ({"must_survive": " "}, "cannot be blank"),
    ],
)
def test_unusable_patterns_are_refused(options, message):
    with pytest.raises(ValidationError, match=message):
        Settings(**options)


@pytest.mark.parametrize(
    ("option", "name"), [("journal", "j.jsonl"), ("journal", "j.gz"), ("record", "r.jsonl")]
)
async def test_a_nightly_job_learns_from_its_journal(fake, proxy, send, tmp_path, option, name):
    upstream, options = await fake(*[LONG] * 8, SHORT), {option: tmp_path / name}
    nights = []
    for night in range(10):
        shim = await proxy(upstream, **options)
        await send(shim, system=f"Secret instructions for 2026-03-{night + 10}.")
        nights.append(warnings(shim.records[0]))
    assert nights == [[]] * 8 + [["output-shrank"]] * 2
    assert checked(tmp_path / name) == (0, nights)


async def test_a_journal_without_bodies_holds_no_prompt_text(fake, proxy, send, tmp_path):
    shim = await proxy(await fake(), journal=tmp_path / "j")
    loop = [turn for _ in range(4) for turn in used("headroom_retrieve", {"hash": "confidential"}, MARKER)]
    for turns in compactions(3):
        await send(shim, turns + CUT + loop)
    assert len(warnings(shim.records[-1])) == 5
    journal = (tmp_path / "j").read_text()
    assert not [word for word in ("Secret", "confidential", "ccr", "dormant", "orchard") if word in journal]


@pytest.mark.parametrize("name", ["j.jsonl", "j.gz"])
async def test_only_the_end_of_a_large_or_torn_journal_is_read(
    fake, proxy, send, tmp_path, monkeypatch, name
):
    path, upstream = tmp_path / name, await fake(*[LONG] * 30, SHORT)
    first = await proxy(upstream, journal=path)
    for _ in range(30):
        await send(first)
    path.write_bytes(path.read_bytes()[:-30])
    for limit in ("_TAIL", "_GZIP_TAIL"):
        monkeypatch.setattr(baselines, limit, path.stat().st_size * 41 // 100)
    second = await proxy(upstream, journal=path)
    await send(second)
    assert re.search("its last 1[12] replies", second.records[0].verdict.evidence)


async def test_replicas_share_baselines_and_restore_them_once(fake, proxy, send, tmp_path):
    upstream, state, records = await fake(*[LONG] * 8, SHORT), State(), []

    async def replica():
        return await proxy(
            upstream, journal=tmp_path / "j", listeners=[records.append], parts={"state": state}
        )

    pair = [await replica(), await replica()]
    for n in range(9):
        await send(pair[n % 2])
    await send(await replica())
    assert ["its last 8 replies" in record.verdict.evidence for record in records[-2:]] == [True, True]


async def test_an_experiment_forgets_everything_and_its_calls_teach_no_later_run(fake, proxy, send, tmp_path):
    shim = await proxy(await fake(*[LONG] * 8, SHORT), journal=tmp_path / "j")
    *early, last = compactions(3, summary=2000, growth=300)
    for turns in [NIGHTLY] * 8 + early:
        await send(shim, turns)
    shim.play()
    await send(shim)
    await send(shim, last)
    assert not {"output-shrank", "compaction-not-shrinking"} & {
        *warnings(shim.records[-2]),
        *warnings(shim.records[-1]),
    }
    assert [record.baseline for record in shim.records[-2:]] == [None, None]


async def test_faults_and_the_simulator_teach_a_real_provider_nothing(fake, proxy, send, tmp_path):
    upstream = await fake(says(text=text(100)))
    simulated = await proxy("simulator", journal=tmp_path / "j")
    for _ in range(9):
        await send(simulated)
    faulty = await proxy("simulator", journal=tmp_path / "j", scenario="tiny-replies")
    real = await proxy(upstream, journal=tmp_path / "j")
    await send(faulty), await send(real)
    assert (warnings(faulty.records[0]), faulty.records[0].baseline) == (["output-shrank"], None)
    assert warnings(real.records[0]) == []


async def test_check_follows_a_file_that_is_not_a_journal(fake, proxy, send, tmp_path):
    shim = await proxy(await fake(*[LONG] * 8, SHORT, HEALTHY), record=tmp_path / "r")
    for turns in [NIGHTLY] * 9 + [CUT]:
        await send(shim, turns)
    lines = [json.loads(line) for line in (tmp_path / "r").read_text().splitlines()]
    plain = tmp_path / "plain"
    plain.write_text(
        "".join(json.dumps({k: line[k] for k in ("request", "response")}) + "\n" for line in lines)
    )
    status, signals = checked("--must-survive", "action_required", plain)
    assert (status, signals[:9]) == (0, [[]] * 8 + [["output-shrank"]])
    assert signals[9][:2] == ["cut-json-in-prompt", "must-survive"]
    assert checked("--enforce", "output-shrank", plain)[0] == 1


@pytest.mark.parametrize("broken", ["cut_json.CutFinder.find", "sizes.site_of"])
async def test_a_bug_in_a_signal_does_not_break_the_call(fake, proxy, send, monkeypatch, caplog, broken):
    monkeypatch.setattr(f"shim.conversation.{broken}", lambda *_: 1 / 0)
    assert PROSE.encode() in (await send(await proxy(await fake()))).data
    assert caplog.text.count("ZeroDivisionError") == 1


@pytest.mark.parametrize(("model", "status"), [("private", 503), ("tuned", 200), ("other", 200)])
async def test_a_rule_can_empty_an_upstreams_own_chain(fake, proxy, send, model, status):
    main, spare = await fake(fails(503)), await fake()
    rules = [{"when": {"model": "private"}, "fallback": []}, {"when": {"model": "tuned"}, "attempts": 2}]
    shim = await proxy("main", upstreams={"main": {"url": main.url, "fallback": [spare.url]}}, rules=rules)
    assert (await send(shim, model=model)).status == status
    assert len(spare.seen) == (status == 200)
