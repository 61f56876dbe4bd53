"""The webhook's events about budgets and warnings."""

import pytest

from shim.app import running
from shim.config.flags import load_settings
from shim.config.settings import Settings
from shim.errors import UsageError
from tests.builders import PROSE
from tests.fake import Answer, fails, says

TAKEN = Answer(b"")
NO_USAGE = says(text=PROSE, tokens=None)


def named(name):
    return {"x-shim-conversation": name}


async def events(fake, post, upstream, names, **settings):
    """All that the webhook has got by the time the proxy has stopped, and each call's id."""
    hook = await fake(TAKEN)
    settings = Settings(listen="127.0.0.1:0", upstream=upstream.url, webhook=hook.url, backoff=0, **settings)
    async with running(settings) as shim:
        ids = [(await post(shim, headers=named(name))).headers["x-shim-id"] for name in names]
    return [seen.json for seen in hook.seen], ids


async def test_a_runaway_is_told_of_once_and_the_alert_leads_to_it(fake, post, tmp_path):
    journal = tmp_path / "calls.jsonl"
    names = ["<!channel>"] * 100
    (alert,), ids = await events(fake, post, await fake(), names, max_conversation_calls=1, journal=journal)
    id = ids[1]
    assert alert["text"] == (
        f"shim: the budget max_conversation_calls of 1 is spent (call {id}, conversation __channel_); "
        f"see {journal}"
    )
    facts = [alert[key] for key in ("event", "budget", "limit", "call", "conversation", "journal")]
    assert facts == ["budget", "max_conversation_calls", 1, id, "<!channel>", str(journal)]


async def test_many_conversations_make_three_alerts_and_one_for_the_rest(fake, post):
    names = [f"c{n}" for n in range(50)] * 2
    alerts, _ = await events(fake, post, await fake(NO_USAGE), names, alert_on=["usage-missing", "tool-loop"])
    assert [(a["warning"], a["conversation"], a["more"]) for a in alerts] == [
        ("usage-missing", "c0", 0),
        ("usage-missing", "c1", 0),
        ("usage-missing", "c2", 0),
        ("usage-missing", "c3", 46),
    ]
    assert alerts[-1]["text"].endswith("conversation c3), and in 46 more conversations")


async def test_the_overall_budget_is_one_alert_and_an_unlisted_warning_is_none(fake, post):
    alerts, _ = await events(fake, post, await fake(NO_USAGE), "abcdef", max_total_tokens=1)
    assert [(alert["event"], alert["budget"]) for alert in alerts] == [("budget", "max_total_tokens")]


async def test_a_budget_that_refuses_only_a_retry_is_told_of(fake, post):
    alerts, ids = await events(fake, post, await fake(says(text="")), "a", max_calls=1)
    assert [(alert["budget"], alert["call"]) for alert in alerts] == [("max_calls", ids[0])]


async def test_what_was_held_goes_at_the_end_of_the_period(fake, proxy, post, monkeypatch):
    monkeypatch.setattr("shim.telemetry.incidents.PERIOD", 0.01)
    monkeypatch.setattr("shim.telemetry.incidents._AT_ONCE", 0)
    hook = await fake(TAKEN)
    shim = await proxy(await fake(NO_USAGE), webhook=hook.url, alert_on=["usage-missing"])
    for number, name in enumerate("ab", 1):
        await post(shim, headers=named(name))
        await hook.called(number)
    assert [seen.json["conversation"] for seen in hook.seen] == ["a", "b"]


async def test_no_event_is_stuck_behind_a_wait_at_the_exit(fake, post, monkeypatch):
    monkeypatch.setattr("shim.telemetry.alerts._WAITS", (3600,))
    monkeypatch.setattr("shim.telemetry.alerts._AT_EXIT", 30)
    hook = await fake(Answer(b"", 503), TAKEN)
    async with running(
        Settings(listen="127.0.0.1:0", upstream="simulator", webhook=hook.url, max_calls=0)
    ) as shim:
        await post(shim)
        await hook.called()
    assert [seen.json["event"] for seen in hook.seen] == ["budget", "budget"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"alert_on": ("tool-lop",)}, "tool-lop is not a warning; the warnings are usage-missing, "),
        ({"alert_on": ("tool-loop",)}, "--alert-on needs --webhook URL"),
        ({"expect_call": (" ",)}, "it cannot be blank"),
    ],
)
def test_a_setting_that_would_do_nothing_is_refused(flags, message):
    with pytest.raises(UsageError, match=message):
        load_settings(flags)


async def test_streaks_past_the_third_are_counted_as_streaks(fake, post):
    upstream = await fake(*[fails(401), says(text=PROSE)] * 5)
    alerts, _ = await events(fake, post, upstream, "a" * 10, breaker={"failures": 1})
    assert [(alert["event"], alert["more"]) for alert in alerts] == [*[("failing", 0)] * 3, ("failing", 1)]
    assert alerts[-1]["text"].endswith(", and in 1 more streak")
