"""What `shim run` says at the end, its exit status, and what the webhook hears of it."""

import asyncio
import sys

import pytest

from shim.cli.run_summary import RunCalls, RunSummary
from shim.config.settings import Settings
from shim.runs.log import CallLog
from tests.builders import PROSE
from tests.cli.test_serve_and_run import PIPELINE
from tests.fake import HANG, HEALTHY, Answer, fails, says

MADE_GOOD = "1 failed call did not lose work: asked again, or a side call"
EXITS_3 = "the command exited 0 with that work undone, so the exit status is 3"


@pytest.fixture
def run(fake, proxy):
    async def start(*answers, **settings):
        calls = RunCalls(Settings(**settings))
        shim = await proxy(await fake(*answers), calls=[calls], **settings)
        shim.summary = lambda status=0: list(RunSummary(calls, "", status).lines())
        shim.exit_status = calls.exit_status
        return shim

    return start


def named(name):
    return {"x-shim-conversation": name}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(("kind", "ending"), [("truncated", "length"), ("refused", "content_filter")])
async def test_an_honest_ending_fails_the_run_only_if_it_was_made_an_error(run, post, kind, ending, stream):
    lenient = await run(says(text=PROSE, ending=ending), attempts=1)
    strict = await run(says(text=PROSE, ending=ending), HEALTHY, actions={kind: "error"})
    for shim in (lenient, strict):
        await post(shim, stream=stream)
    word = {"truncated": "cut short", "refused": "refused"}[kind]
    totals, named = lenient.summary()
    assert totals == f"1 call, 1 {word}" and named.startswith(f"{word}: 1 call, from call 1 (")
    totals, failure, last = strict.summary()
    assert (totals, last) == ("1 call, 1 failed, 1 never recovered", EXITS_3)
    assert failure.startswith(f"call 1 to m: {kind}: ")
    await post(strict, stream=stream)
    assert strict.summary() == ["2 calls, 1 failed", MADE_GOOD]


@pytest.mark.parametrize("error", [fails(401), fails(402), fails(404), fails(400, "prompt is too long")])
async def test_a_swallowed_final_error_fails_the_run(run, post, error):
    shim = await run(error, HEALTHY)
    await post(shim, prompt=f"Summarise: {PROSE}")
    await post(shim, prompt="Summarise: On plums.")
    assert (shim.summary()[0], shim.exit_status(0)) == ("2 calls, 1 failed, 1 never recovered", 3)


@pytest.mark.parametrize("format", ["openai-chat", "anthropic", "gemini", "ollama"])
@pytest.mark.parametrize(
    ("message", "again"),
    [("no tools here", f"Use no tools. {PROSE} Reply in JSON."), ("prompt is too long", PROSE[:60])],
)
async def test_a_program_that_copes_is_no_failure(run, post, format, message, again):
    shim = await run(fails(400, message), HEALTHY)
    await post(shim, format, prompt=PROSE, tools=True)
    await post(shim, format, prompt=again)
    assert (shim.summary(), shim.exit_status(0)) == (["2 calls, 1 failed", MADE_GOOD], 0)


async def test_too_few_calls(run, post):
    shim = await run(min_calls=2)
    await post(shim)
    assert shim.summary() == ["1 call", "1 call came through, and --min-calls is 2", EXITS_3]
    assert (shim.exit_status(0), shim.exit_status(5)) == (3, 5)
    await post(shim)
    assert shim.exit_status(0) == 0


async def test_an_observed_run_keeps_its_status(run, post):
    shim = await run(says(text=""), observe=True)
    await post(shim)
    assert shim.summary()[-1] == "that work was left undone: without --observe, the exit status would be 3"
    assert (shim.exit_status(0), shim.exit_status(5)) == (0, 5)


async def test_warnings_are_named(run, post):
    shim = await run(HEALTHY, says(text=PROSE, tokens=None))
    for _ in range(3):
        await post(shim, headers=named("notes"))
    assert shim.summary() == [
        "3 calls, 2 with warnings",
        f"warning usage-missing: 2 calls, from call 2 ({shim.records[1].id}, conversation notes)",
    ]


async def test_a_swallowed_budget_and_pause_are_one_line_each_and_no_fault_of_the_provider(run, post):
    shim = await run(max_conversation_calls=1)
    await shim.app.state.set_paused({"held"}, True)
    for name in ["loop"] * 10 + ["held"] * 2:
        await post(shim, headers=named(name), prompt=name)
    totals, budget, pause, last = shim.summary()
    assert totals == "12 calls, 9 stopped by a budget, 2 stopped by a pause, 11 never recovered"
    assert "loop's budget of 1 calls is spent: 9 calls not sent, from call 2 (" in budget
    assert "held is paused" in pause and ": 2 calls not sent, from call 11 (" in pause
    assert last == EXITS_3 and EXITS_3 not in shim.summary(status=1)


async def test_conversations_whose_names_differ_in_brackets_have_a_line_each(run, post):
    shim = await run(max_conversation_calls=1)
    for name in ["job (a)", "job (b)"] * 2 + ["job (a)"]:
        await post(shim, headers=named(name), prompt=name)
    _, first, second, _ = shim.summary()
    assert first.startswith("conversation job (a)'s budget of 1 calls is spent: 2 calls not sent")
    assert second.startswith("conversation job (b)'s budget of 1 calls is spent: 1 call not sent")


async def test_another_agent_does_not_make_good_one_that_was_stopped(run, post):
    shim = await run(max_conversation_calls=1)
    for task in ("Fix the parser.", "Fix the parser.", "Fix the docs."):
        turns = zip(["user", "assistant", "user"], [task, "Half done.", "Go on."], strict=True)
        await post(shim, headers=named(task), messages=[{"role": r, "content": text} for r, text in turns])
    assert shim.summary()[-1] == EXITS_3


async def test_a_budget_that_refused_a_retry_is_named(run, post):
    shim = await run(says(text=""), max_calls=1)
    await post(shim)
    assert "; not retried, because the budget of 1 calls is spent" in shim.summary()[1]


async def test_a_run_with_no_call_meets_no_expectation(run):
    shim = await run(expect_call=["check"])
    assert shim.summary()[1:] == [
        "check was never called, and no request offered it",
        "no tool was called",
        EXITS_3,
    ]


@pytest.mark.slow
@pytest.mark.parametrize(("then", "status", "events"), [("", 3, ["run-failed"]), ("sys.exit(5)", 5, [])])
async def test_the_webhook_has_heard_of_exit_3_before_the_process_ends(fake, cli, then, status, events):
    hook = await fake(Answer(b""))
    flags = ["--upstream", "simulator", "--webhook", hook.url, "--expect-call", "check"]
    ran, _, err = await cli("run", *flags, "--", sys.executable, "-c", PIPELINE + then, "a")
    assert (ran, [seen.json["event"] for seen in hook.seen]) == (status, events)
    assert "check was never called" in err
    for seen in hook.seen:
        assert seen.json["unmet"] == [
            {"tool": "check", "missing": "call", "call": None, "conversation": None}
        ]
        assert seen.json["never_recovered"] == 0


@pytest.mark.slow
async def test_a_webhook_that_hangs_does_not_keep_the_run_from_ending(fake, cli):
    hook = await fake(Answer([HANG]))
    status, _, err = await cli("run", "--webhook", hook.url, "--expect-call", "check", "--", "true")
    assert status == 3 and "stopping before the webhook has taken every event" in err


@pytest.mark.parametrize("failure_ends_first", [True, False])
async def test_a_hedged_request_is_recovered_for_a_run_and_for_a_test(fake, proxy, post, failure_ends_first):
    slow, quick = Answer(lambda ask: [0.2, HEALTHY.steps(ask)]), says(text="")
    if not failure_ends_first:
        slow, quick = Answer(lambda ask: [0.2, says(text="").steps(ask)]), HEALTHY
    upstream = await fake(slow, quick)
    logs = [RunCalls(Settings()), CallLog(Settings(), lambda record: record.kind != "ok")]
    shim = await proxy(upstream, calls=logs, attempts=1)
    first = asyncio.create_task(post(shim))
    await upstream.called()
    await asyncio.gather(first, post(shim))
    assert sorted(record.kind for record in shim.records) == ["empty", "ok"]
    assert [log.never_recovered for log in logs] == [[], []]


async def test_a_fallback_does_not_hide_a_spent_account(run, fake, post):
    shim = await run(fails(402), fallback=[(await fake()).url])
    await post(shim)
    assert any(line.startswith("the fallback ") and " gave error: " in line for line in shim.summary())
