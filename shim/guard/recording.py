"""Turns a finished call into its record, with every credential taken out."""

from time import monotonic

from shim.conversation.identity import turn_of
from shim.guard.headers import request_id, shown
from shim.guard.parts import AddressedAttempt, CallFacts
from shim.guard.retry import cause_of, is_lost, retry_after
from shim.judge import Verdict
from shim.judge.signals.reading import answer_chars
from shim.records.record import VERSION, Action, Answered, Asked, Record, Try
from shim.records.redaction import Redactor
from shim.state.bounds import tokens_of
from shim.wire.jsonish import string

_LONGEST_ID = 200


async def record_of(
    call: CallFacts, verdict: Verdict, action: Action, status: int, keep_bodies: bool
) -> Record:
    """It waits only while large bodies are redacted, and no cancellation lands inside it."""
    record = _unredacted(call, verdict, action, status)
    if not keep_bodies:
        return record
    record.request.body = call.asked.ask.body
    return await call.redactor.bodies(record, len(call.asked.body))


def _unredacted(call: CallFacts, verdict: Verdict, action: Action, status: int) -> Record:
    """Its bodies are still to be redacted."""
    ask = call.asked.ask
    given = call.given
    redactor = call.redactor
    for attempt in call.attempts:
        if attempt.body is not None or attempt.verdict.signals:
            call.learn_keys()  # again: a busy proxy may have forgotten them during a long call
            break
    tries = [_try(call, attempt, redactor) for attempt in call.attempts]
    if not given:  # an attempt's verdict is redacted with the attempt
        verdict = redactor.verdict(verdict)
    record = Record(
        id=call.id,
        version=VERSION,
        time=call.time,
        request=Asked(redactor.name(shown(call.asked.url))),
        response=Answered(0),
        verdict=verdict,
        action=action,
        status=status,
        format=ask.format.name,
        model=redactor.model(ask),
        upstream=call.target.name,
        duration=monotonic() - call.start,
        attempts=tries,
        stream=ask.stream,
        failed=action == "rejected",
        prompt_chars=ask.chars,
        turn=turn_of(ask),
    )
    record.conversation = redactor.name(call.given_name) or call.conversation
    record.recognised = call.conversation != call.given_name
    record.compacted = call.compacted
    record.baseline = call.baseline
    record.site = call.asked.site
    if given:
        _add_answer(record, call, given)
    return record


def _add_answer(record: Record, call: CallFacts, given: AddressedAttempt) -> None:
    chosen = record.attempts[call.attempts.index(given)]
    record.response = chosen.response
    record.verdict = chosen.verdict
    record.upstream = chosen.upstream
    record.raised_limit = chosen.raised_limit
    record.chars = chosen.chars
    record.damaged = chosen.damaged
    if given.verdict.kind != "ok":
        record.failed = given.timed_out or (record.action != "cancelled" and is_lost(given))
        record.cause = cause_of(given) or ""
        if given.verdict.has("late-start"):  # a fallback is not named for time that others took
            record.upstream = call.target.name
    if record.status >= 400 and ("Retry-After" in given.headers or "Retry-After-Ms" in given.headers):
        record.retry_after = max(0.0, retry_after(given.headers))
    if chosen.first_token is not None:
        record.first_token = chosen.start + chosen.first_token
    if given.body is not None:
        chosen.response = chosen.response.with_data(None)


def _try(call: CallFacts, attempt: AddressedAttempt, redactor: Redactor) -> Try:
    request = attempt.request
    reply = attempt.reply
    end = "aborted" if attempt.cancelled else reply.end
    response = Answered(attempt.status, attempt.headers.get("Content-Type", ""), None, end)
    if attempt.body is not None:
        response = response.with_data(b"".join(attempt.body))
    raised_limit = 0
    if request.ask.limit != call.asked.ask.limit:
        raised_limit = request.ask.limit or 0
    tried = Try(
        upstream=attempt.target.name,
        model=redactor.model(request.ask),
        verdict=redactor.verdict(attempt.verdict, request.ask),
        response=response,
        tokens=tokens_of(request.ask, reply),
        start=attempt.start - call.start,
        duration=attempt.finish - attempt.start,
        first_token=attempt.first_token,
        chars=reply.chars,
        fallback=attempt.target is not call.target,
        faults=tuple(request.injected.fired),
        skipped=tuple(request.injected.skipped),
        damaged=request.injected.damaged,
        raised_limit=raised_limit,
        answer_chars=answer_chars(request.ask, reply),
    )
    if found := request_id(attempt.headers):
        tried.request_id = redactor.id(found[:_LONGEST_ID])
    elif found := string(reply.envelope.get(request.ask.format.id_key)):
        tried.response_id = redactor.id(found[:_LONGEST_ID])
    return tried
