"""The faults that damage context, and the examples that they catch out."""

import json
import sys
from pathlib import Path

import pytest
from yarl import URL

from shim.wire import read_ask, read_reply
from tests.builders import FORMATS, PROSE
from tests.fake import HEALTHY, fails, says
from tests.faults.rig import scenario
from tests.histories import request, said, text, used, user

EXAMPLES = Path(__file__).parents[2] / "examples" / "context"
ROWS = json.dumps([{"row": n, "note": PROSE} for n in range(9)])
AGENT = user("Begin.") + said("How?") + user("Read it.") + used("headroom_retrieve", {"hash": "a1"}, ROWS)
REVIEW = {"status": "open", "summary": "The pump leaks.", "action_required": True, "by": PROSE}


@pytest.fixture
def through(fake, proxy, http):
    """One call through a fault. Gives what the provider saw, what the client got, and the record."""

    async def send(fault, turns, format, *answers, stream=False, **options):
        upstream = await fake(*answers)
        shim = await proxy(upstream)
        shim.play(scenario(fault))
        path, body = request(turns, format, "Be exact.", ["headroom_retrieve"], stream, **options)
        async with http.post(URL(shim.url + path, encoded=True), json=body) as response:
            reply = read_reply(read_ask(path, body), await response.read())
        return read_ask(path, upstream.seen[-1].body), reply, shim.records[0]

    return send


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("stream", [False, True])
async def test_a_retrieval_is_recompressed_and_asked_for_again(through, format, stream):
    seen, reply, record = await through("recompress_retrieval", AGENT, format, stream=stream)
    assert seen.last.text.startswith("<<ccr:") and seen.last.text.endswith(",string,2KB>>")
    assert [(call.name, json.loads(call.text)) for call in reply.calls] == [
        ("headroom_retrieve", {"hash": "a1"})
    ]
    assert record.damaged and record.kind == "ok" and record.verdict.has("retrieval-recompressed")


async def test_a_real_model_can_be_left_to_answer_for_itself(through):
    fault = {
        "fault": "recompress_retrieval",
        "ask_again": False,
        "tools": "expand",
        "marker": "[gone {size}]",
    }
    seen, reply, _ = await through(fault, user("Go.") + used("expand", {}, ROWS), "openai-chat")
    assert (seen.last.text, reply.text) == ("[gone 2KB]", PROSE)


@pytest.mark.parametrize("format", FORMATS)
async def test_tool_results_are_cut_afresh_on_each_attempt(through, format):
    seen, _, record = await through("cut_tool_results", AGENT, format, fails(503), HEALTHY)
    assert seen.last.text == ROWS[:400] and record.faults == ["cut_tool_results"] * 2
    assert record.damaged and record.verdict.has("cut-json-in-prompt")


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(
    ("fields", "roles"),
    [
        ({"keep": 3}, ["user", "assistant", "tool"]),
        ({"keep": 1}, ["assistant", "tool"]),
        ({"keep": 1, "orphans": True}, ["tool"]),
    ],
)
async def test_old_history_is_dropped(through, format, fields, roles):
    seen, _, record = await through({"fault": "drop_history", **fields}, AGENT, format)
    assert [message.role for message in seen.messages] == ["system", *roles]
    assert record.damaged and record.verdict.has("orphaned-tool-result") == ("orphans" in fields)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("answer", [PROSE, json.dumps(REVIEW)])
async def test_a_summary_outgrows_its_source(through, format, answer):
    turns = user(f"{text(9000)}\nSummarise the above.")
    seen, reply, record = await through("inflate_summary", turns, format, says(text=answer), stream=True)
    assert seen.chars * 1.12 < len(reply.text) < seen.chars * 1.2 and record.kind == "ok"
    assert answer == PROSE or json.loads(reply.text)["action_required"]


async def test_a_summariser_that_calls_itself_an_extractor_is_inflated(through):
    turns = user(f"<role>\nContext Extraction Assistant\n</role>\n{text(9000)}")
    seen, reply, _ = await through("inflate_summary", turns, "openai-chat")
    assert len(reply.text) > seen.chars


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("where", ["text", "call"])
async def test_a_padded_field_pushes_the_later_ones_past_a_slice(through, format, where):
    _, reply, record = await through("pad_field", user("Go."), format, says(**{where: json.dumps(REVIEW)}))
    padded = json.loads(reply.parts[-1].text)
    assert (
        padded["summary"].startswith(REVIEW["summary"]) and padded | {"summary": REVIEW["summary"]} == REVIEW
    )
    assert "action_required" not in json.dumps(padded)[:3000] and not record.damaged


@pytest.mark.parametrize(
    "fault", ["recompress_retrieval", "cut_tool_results", "drop_history", "inflate_summary", "pad_field"]
)
async def test_a_call_that_does_not_fit_is_left_alone(through, fault):
    seen, reply, record = await through(fault, user("Go."), "openai-chat")
    assert (seen.last.text, reply.text, record.faults, len(record.attempts[0].skipped)) == (
        "Go.",
        PROSE,
        [],
        1,
    )


@pytest.mark.parametrize(
    ("name", "script", "bug", "fix", "warning"),
    [
        ("compressor-runaway", "compressor.py", "runaway", "failed-loudly", "compaction-not-shrinking"),
        ("retrieval-loop", "retrieval.py", "runaway", "failed-loudly", "retrieval-recompressed"),
        ("lost-field", "digest.py", "silent-failure", "survived", "must-survive"),
    ],
)
@pytest.mark.slow
async def test_chaos_fails_each_bug_and_passes_its_fix(cli, tmp_path, name, script, bug, fix, warning):
    options = ["--no-intercept", "--max-calls", 9, "--must-survive", "action_required", "--journal", "j"]
    options += ["--verify", "grep -q action_required {run_dir}/out"] * (name == "lost-field")
    for flags, expected in (([], (1, bug)), (["--fixed"], (0, fix))):
        command = [sys.executable, EXAMPLES / script, "{run_dir}/out", *flags]
        status, _, _ = await cli("chaos", name, *options, "--json", "r", "--", *command, cwd=tmp_path)
        assert (status, json.loads((tmp_path / "r").read_text())["runs"][0]["outcome"]) == expected
    assert warning in (tmp_path / "j").read_text()
