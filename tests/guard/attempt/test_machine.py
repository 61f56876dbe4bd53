"""The attempt's machine, as transcripts: no socket, no loop and no clock."""

import subprocess
import sys
from math import inf

import pytest
from multidict import CIMultiDict

from shim.config.settings import Policy
from shim.guard.attempt.actions import look_up, steps_for
from shim.guard.attempt.gate import Handling
from shim.guard.attempt.machine import Attempt
from shim.guard.delivery import deliver
from shim.guard.saved import read_saved
from shim.guard.upstream import Broken, OwnTrouble, Unreachable
from shim.judge import KINDS, Contract
from tests.builders import ARGUMENTS, FORMATS, PROSE, ask, body, frames

CHAT = ask("openai-chat", True, tools=True)
PLANT = b'data: {"choices":[{"index":0,"delta":{"content":"Plant "}}]}\n\n'
PEARS = b'data: {"choices":[{"index":0,"delta":{"content":"pears."}}]}\n\n'
STOP = b'data: {"choices":[{"index":0,"delta":{},"finish_reason":"stop"}]}\n\n'
DONE = b"data: [DONE]\n\n"
PING = b": busy\n\n"


def answered(asked=CHAT, status=200, **handling):
    attempt = Attempt(asked, Handling(**{"stall": 60} | handling), now=0)
    attempt.on_headers(status, CIMultiDict(), now=1)
    return attempt


def judged(attempt):
    attempt.judge(Contract())
    return attempt.verdict.kind


def test_text_flows_and_its_ending_waits_for_the_verdict():
    attempt = answered()
    assert attempt.due == 60
    assert (attempt.on_bytes(PLANT, now=2), attempt.due) == (PLANT, 62)
    assert attempt.on_bytes(PEARS[:20], now=3) == b""
    assert (attempt.on_bytes(PEARS[20:], now=4), attempt.due) == (PEARS, 64)
    assert (attempt.on_bytes(STOP, now=5), attempt.due) == (b"", 20)
    assert (attempt.on_bytes(DONE, now=6), attempt.due) == (b"", 6.25)
    attempt.on_end(now=6)
    assert (judged(attempt), attempt.first_token) == ("ok", 2)
    assert deliver(attempt, Policy(), streaming=True).data == STOP + DONE


def test_pings_are_not_progress_and_leave_the_chance_to_retry():
    attempt = answered()
    attempt.on_bytes(PING, now=59)
    assert not attempt.on_time(now=59.9)
    assert attempt.on_time(now=60)
    attempt.on_stall(now=60)
    assert (judged(attempt), steps_for(attempt, Policy())) == ("stalled", ("retry", "error"))
    assert deliver(attempt, Policy(), streaming=False).status == 504


def test_reasoning_is_progress():
    asked = ask("anthropic", True)
    events = frames(body(asked, reasoning=PROSE * 2, text="Yes."))
    attempt = answered(asked)
    times = range(1, 10 * len(events), 10)
    for now, event in zip(times, events, strict=True):
        assert not attempt.on_time(now)
        attempt.on_bytes(event, now)
    attempt.on_end(times[-1])
    assert times[-1] > 120 and judged(attempt) == "ok"


def test_a_slow_client_is_not_a_stalled_provider():
    attempt = answered()
    attempt.on_bytes(PLANT, now=2)
    assert not attempt.on_time(now=62, client_is_slow=True)
    assert attempt.due == 122


def test_a_forwarded_stall_is_waited_out_but_an_open_body_after_the_end_is_not():
    attempt = answered(forwarded=["stalled"])
    attempt.on_bytes(PLANT, now=2)
    assert not attempt.on_time(now=500)
    attempt.on_bytes(STOP + DONE, now=501)
    assert attempt.on_time(now=501.25)
    attempt.on_stall(now=501.25)
    assert judged(attempt) == "ok"


def test_a_break_after_output_is_an_error_event_and_no_retry():
    attempt = answered()
    attempt.on_bytes(PLANT, now=2)
    attempt.on_break(Broken(), now=3)
    assert (judged(attempt), steps_for(attempt, Policy())) == ("interrupted", ("error",))
    assert b"shim_interrupted" in deliver(attempt, Policy(), streaming=True).data


def test_a_cut_call_is_never_seen_and_is_retried_or_else_relabelled():
    attempt = answered()
    assert attempt.on_bytes(body(CHAT, call=ARGUMENTS[:50]), now=2) == b""
    attempt.on_end(now=3)
    assert (judged(attempt), steps_for(attempt, Policy())[0]) == ("truncated", "retry")
    assert deliver(attempt, Policy(), streaming=False).action == "relabelled"


def test_an_error_status_is_held_whole_and_forwarded():
    error = b'{"error": {"message": "no"}}'
    attempt = answered(status=400)
    assert attempt.on_bytes(error, now=2) == b""
    attempt.on_end(now=2)
    assert judged(attempt) == "error"
    delivery = deliver(attempt, Policy(), streaming=False)
    assert (delivery.action, delivery.status, delivery.data) == ("forwarded", 400, error)


def test_a_runaway_is_cut():
    attempt = answered()
    attempt.on_bytes(body(CHAT, text=PROSE + "Check the ties again. " * 3000), now=2)
    assert attempt.is_abandoned
    attempt.on_end(now=2)
    assert judged(attempt) == "degenerate"


def test_an_observed_whole_body_waits_only_a_moment_for_its_verdict():
    attempt = answered(ask("openai-chat"), observe=True, hold="full", stall=inf)
    assert attempt.on_bytes(b'{"choi', now=1.25) == b""
    assert attempt.on_bytes(b'ces"', now=1.26) == b'{"choices"'


def test_past_its_size_limit_the_rest_is_relayed():
    attempt = answered(hold="full", max_bytes=len(PLANT))
    assert attempt.on_bytes(PLANT, now=2) == b""
    assert attempt.on_bytes(PEARS, now=3) == PLANT + PEARS
    assert attempt.on_bytes(b"anything", now=4) == b"anything"
    attempt.on_end(now=5)
    assert judged(attempt) == "ok" and attempt.verdict.has("unjudged")


@pytest.mark.parametrize(
    ("observe", "now", "kind", "cancelled"),
    [(False, 70, "interrupted", True), (True, 30, "interrupted", True), (True, 70, "stalled", False)],
)
def test_a_client_leaves(observe, now, kind, cancelled):
    attempt = answered(observe=observe)
    attempt.on_bytes(PLANT, now=2)
    attempt.on_cancel(now)
    assert (judged(attempt), attempt.cancelled) == (kind, cancelled)


def test_a_shutdown_is_our_error_whatever_the_policy():
    attempt = answered()
    attempt.stop(OwnTrouble("shutdown", "the proxy shut down"))
    attempt.on_cancel(now=2)
    assert (judged(attempt), attempt.cancelled) == ("error", False)
    assert deliver(attempt, Policy(actions={"error": "forward"}), streaming=False).status == 503


def test_an_unreachable_provider_is_an_error_even_when_observing():
    attempt = Attempt(CHAT, Handling(observe=True), now=0)
    attempt.on_break(Unreachable("refused"), now=1)
    assert judged(attempt) == "error"
    assert deliver(attempt, Policy(observe=True), streaming=False).status == 502


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("end", ["complete", "aborted", "stalled"])
def test_a_saved_response_keeps_its_text_and_its_end(format, end):
    asked = ask(format, True)
    reply = read_saved(asked, body(asked, text=PROSE), 200, end)
    assert (reply.parts[0].text, reply.end) == (PROSE, end)


@pytest.mark.parametrize("arrival", ["untouched", "own trouble", "error status", "accepted", "nothing"])
def test_the_table_keeps_its_invariants(arrival):
    for kind in KINDS:
        for action in ("forward", "retry", "error"):
            assert "retry" not in look_up(arrival, kind, action, True)
            steps = look_up(arrival, kind, action, False)
            assert steps[-1] in ("forward", "error")
            if action != "retry" or arrival in ("untouched", "own trouble"):
                assert "retry" not in steps
            if arrival == "accepted" and action != "forward":
                assert "forward" not in steps


def test_classify_loads_neither_the_server_nor_the_settings():
    program = "import shim, sys; shim.classify; print({'aiohttp', 'pydantic'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"
