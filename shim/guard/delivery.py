"""What the client gets at the end of a call: which attempt, and in what form."""

import logging
from dataclasses import replace
from math import ceil
from typing import NamedTuple

from multidict import CIMultiDict

from shim.config.settings import Policy
from shim.guard import caller
from shim.guard.attempt.actions import Step, steps_for
from shim.guard.attempt.gate import relabel_cut, remainder, repair_reply
from shim.guard.attempt.machine import Attempt
from shim.guard.client import Client
from shim.guard.headers import about_the_call, cors
from shim.guard.parts import AddressedAttempt, CallFacts
from shim.guard.retry import client_must_not_retry, is_misconfigured_fallback, is_transient_error
from shim.guard.upstream import Unreachable
from shim.judge import Signal, Verdict
from shim.records.record import Action
from shim.wire import Ask, Event, Failure, Role, content_type, read_reply
from shim.wire.causes import final_status
from shim.wire.jsonish import dumps

TRY_AGAIN = {"Retry-After": "1"}  # with a 503 of our own


class Delivery(NamedTuple):
    action: Action
    status: int
    headers: CIMultiDict[str]
    data: bytes
    abort: bool = False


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
    if call.raised_for and _is_error(delivery) and not _has_reached_client(call.attempts[-1]):
        # A higher limit was our idea, so the client gets the answer to the request that it made.
        attempt = call.raised_for[0]
        delivery = deliver(attempt, policy, streaming)
        return FinalAnswer(attempt, attempt.verdict, delivery)
    if streaming or delivery.status < 400 or attempt.verdict.has("deadline"):
        return FinalAnswer(attempt, attempt.verdict, delivery)
    own = call.latest_at(call.target)
    if own and own is not attempt and own.status >= 400 and is_transient_error(own):
        # The client's retry goes to its own upstream, so that one's error and Retry-After must guide it.
        attempt = own
        delivery = deliver(own, policy, streaming)
    if caller.has_habit(call.asked.headers, "wants-error-events"):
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


def deliver(attempt: Attempt, policy: Policy, streaming: bool) -> Delivery:
    """`streaming`: the client already has headers, so an error must be an event."""
    try:
        for step in steps_for(attempt, policy):
            if delivery := _take(step, attempt, streaming):
                return delivery
        return _error(attempt, streaming)
    except Exception:
        logging.getLogger("shim").exception("editing failed, so the response is relayed as it came")
        return _as_it_came(attempt)


def _take(step: Step, attempt: Attempt, streaming: bool) -> Delivery | None:
    """None if this step is not possible. The time for a retry has passed, and an error is what is left."""
    reply = attempt.reply
    if step == "repair":
        # A refusal that was then cut off has no ending, and must not end as if it had.
        if not attempt.verdict.silent and (reply.ending or reply.terminated):
            repair_reply(attempt.ask, attempt.reader, attempt.verdict)
            return _edited(attempt)
    elif step == "relabel":
        if relabel_cut(attempt.ask, attempt.reader):
            return _edited(attempt)._replace(action="relabelled")
    elif step == "forward":
        status_can_be_told = not streaming and reply.end == "complete"
        if attempt.accepted or status_can_be_told:
            return _as_it_came(attempt)
    elif step == "relay" and not isinstance(attempt.broken, Unreachable):
        action: Action = "unjudged" if attempt.unjudged else "observed"
        data = b"".join(attempt.unsent)
        return Delivery(action, attempt.status, attempt.headers, data, abort=reply.end != "complete")
    return None


def _error(attempt: Attempt, streaming: bool) -> Delivery:
    if trouble := attempt.own_trouble:
        return _own_error(attempt, trouble.failure, streaming)
    ask = attempt.ask
    verdict = attempt.verdict
    status = 504 if verdict.kind == "stalled" else 502
    own = Failure(status, f"shim: {verdict.kind}: {verdict.evidence}", f"shim_{verdict.kind}")
    failure = attempt.reply.failure or own
    if attempt.accepted and failure.status >= 500:  # the status is ours to choose, and SDKs retry a 5xx
        deserved = final_status(failure.code, failure.native, failure.message)
        failure = replace(failure, status=deserved or failure.status)
    delivery = failing(ask, failure)
    if streaming:
        return delivery._replace(data=_last_events(attempt, failure))
    delivery.headers.extend(about_the_call(attempt.headers))
    if failure.retry_after:
        delivery.headers.setdefault("Retry-After", str(ceil(failure.retry_after)))
    return delivery


def _own_error(attempt: Attempt, failure: Failure, streaming: bool) -> Delivery:
    delivery = failing(attempt.ask, failure)
    if streaming:
        return delivery._replace(data=_last_events(attempt, failure))
    delivery.headers.update(TRY_AGAIN)
    return delivery


def failing(ask: Ask, failure: Failure, streaming: bool = False) -> Delivery:
    headers = CIMultiDict({"Content-Type": "application/json"})
    if streaming:
        data = ask.format.error_event(ask, failure, True)
    else:
        data = dumps(ask.format.error_body(failure))
        headers.update(ask.format.error_headers(failure.status))
    return Delivery("failed", failure.status, headers, data)


def as_error_event(attempt: Attempt, delivery: Delivery) -> Delivery:
    """Leave an error that came inside a stream there, for a client that understands it only so."""
    if delivery.action != "failed" or not _provider_error(attempt):
        return delivery
    assert attempt.reply.failure
    data = _last_events(attempt, attempt.reply.failure)
    return Delivery("failed", attempt.status, attempt.headers, data)


def _provider_error(attempt: Attempt) -> Event | None:
    """The event in which the provider failed its stream, if the client's stream can carry it."""
    framing = attempt.ask.framing
    if not attempt.reply.failure or attempt.status >= 300 or not framing.relays_errors:
        return None
    return next((e for e in attempt.gate.held if e.role is Role.BROKEN and e.framing is framing), None)


def _last_events(attempt: Attempt, failure: Failure) -> bytes:
    """The end of a failed stream, which every SDK raises on."""
    ask = attempt.ask
    gate = attempt.gate
    error = _provider_error(attempt)
    if error and ask.format.raises(error):
        return error.raw
    ours = ask.format.error_event(ask, failure, not gate.opened, sequence=attempt.reader.next_sequence)
    if error is None or not ask.format.tells_more(error):
        return ours
    # SDKs read past `response.failed`, but agents look for its code, and retry a stream that lacks it.
    if not gate.opened and gate.held[0].role is Role.IDLE:
        return gate.held[0].raw + error.raw + ours  # stream helpers insist on the opening event
    return error.raw + ours


def _as_it_came(attempt: Attempt) -> Delivery:
    data = b"".join([event.raw for event in attempt.gate.held])
    return Delivery("forwarded", attempt.status, attempt.headers, data, attempt.reply.end == "aborted")


def _edited(attempt: Attempt) -> Delivery:
    ask = attempt.ask
    reader = attempt.reader
    headers = attempt.headers
    data, edited = remainder(reader, attempt.gate.held)
    if reader.framer.framing not in (ask.framing, None):
        data = ask.format.write(ask, read_reply(ask, data))
        edited = True
        headers["Content-Type"] = content_type(ask)
    action: Action = "repaired" if edited or attempt.reply.quirks else "forwarded"
    return Delivery(action, attempt.status, headers, data)
