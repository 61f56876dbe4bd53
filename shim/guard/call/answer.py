"""Chooses the attempt that a call ends with, and gives the client the last of its answer."""

from typing import NamedTuple

from multidict import CIMultiDict

from shim.config.settings import Policy
from shim.guard.attempt.repeats import client_must_not_retry, is_transient_error
from shim.guard.call import caller
from shim.guard.call.targets import is_misconfigured_fallback
from shim.guard.client import Client
from shim.guard.delivery import Delivery, as_error_event, deliver, failing
from shim.guard.facts import AddressedAttempt, CallFacts
from shim.guard.headers import cors
from shim.judge import Signal, Verdict
from shim.wire import read_reply


class FinalAnswer(NamedTuple):
    attempt: AddressedAttempt | None  # None if the request was never sent
    verdict: Verdict
    delivery: Delivery


def final_answer(call: CallFacts, policy: Policy, streaming: bool) -> FinalAnswer:
    """`streaming`: the client already has a stream's headers."""
    if call.attempts:
        answer = _from_attempts(call, policy, streaming)
    else:
        answer = _from_rejection(call, streaming)
    attempt, verdict, delivery = answer
    call.stamp(delivery.headers, "unjudged" if delivery.action == "unjudged" else verdict.kind)
    if delivery.status >= 400 and not (attempt and policy.observe):
        _complete_error_headers(call, attempt, delivery.headers)
        if not streaming:
            return answer._replace(delivery=_unretried(call, delivery))
    return answer


def _unretried(call: CallFacts, delivery: Delivery) -> Delivery:
    """boto3 goes by the status alone, so that has to say when our error must not be retried."""
    ask = call.asked.ask
    is_ours = delivery.action in ("failed", "rejected")
    is_final = delivery.headers.get("x-should-retry") == "false"
    if not (ask.format.final_status and is_ours and is_final and delivery.status >= 500):
        return delivery
    failure = read_reply(ask, delivery.data, ask.format.final_status).failure
    assert failure
    final = failing(ask, failure)
    delivery.headers.update(final.headers)
    return delivery._replace(status=final.status, data=final.data)


async def break_off(client: Client, answer: FinalAnswer) -> None:
    """Give the client what there is, and then break its connection as the upstream broke ours."""
    attempt, _, delivery = answer
    if delivery.status and not client.status:
        await client.start(delivery.status, delivery.headers)
    await client.write(delivery.data)
    client.abort(reset=bool(attempt and attempt.broken and attempt.broken.reset))


def _from_attempts(call: CallFacts, policy: Policy, streaming: bool) -> FinalAnswer:
    telling = [attempt for attempt in call.attempts if not is_misconfigured_fallback(attempt, call)]
    attempt = (telling or call.attempts)[-1]
    delivery = deliver(attempt, policy, streaming)
    if call.cuts and _is_error(delivery) and not _has_reached_client(call.attempts[-1]):
        # A higher limit was our idea, so the client gets the answer to the request that it made.
        attempt = call.cuts[0]
        delivery = deliver(attempt, policy, streaming)
        return FinalAnswer(attempt, attempt.verdict, delivery)
    if streaming or delivery.status < 400 or attempt.verdict.has("deadline"):
        return FinalAnswer(attempt, attempt.verdict, delivery)
    own = call.latest_at(call.target)
    if own and own is not attempt and own.status >= 400 and is_transient_error(own):
        # The client's retry goes to its own upstream, so that one's error and Retry-After must guide it.
        attempt = own
        delivery = deliver(own, policy, streaming)
    if caller.wants_error_events(call.asked.headers):
        delivery = as_error_event(attempt, delivery)
    return FinalAnswer(attempt, attempt.verdict, delivery)


def _is_error(delivery: Delivery) -> bool:
    return delivery.status >= 300 or delivery.abort


def _has_reached_client(attempt: AddressedAttempt) -> bool:
    return attempt.gate.opened or attempt.untouched


def _from_rejection(call: CallFacts, streaming: bool) -> FinalAnswer:
    failure = call.rejection
    assert failure
    signal = Signal(failure.code.removeprefix("shim_"), "fault", failure.message.removeprefix("shim: "))
    verdict = call.request_verdict or Verdict("error", signals=(signal,))
    delivery = failing(call.asked.ask, failure, streaming)._replace(action="rejected")
    return FinalAnswer(None, verdict, delivery)


def _complete_error_headers(
    call: CallFacts, attempt: AddressedAttempt | None, headers: CIMultiDict[str]
) -> None:
    if call.rejection or (attempt and client_must_not_retry(attempt, call.attempts)):
        headers["x-should-retry"] = "false"
    if not cors(headers):
        # A browser hides an error that lacks them, and a lost connection or a fallback gives none.
        given = (cors(earlier.headers) for earlier in call.attempts)
        headers.extend(next(filter(None, given), ()))
