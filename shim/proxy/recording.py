"""Turns a finished call into its record, with every credential taken out."""

import zlib
from dataclasses import replace
from time import monotonic
from typing import TYPE_CHECKING

from msgspec.structs import replace as changed

from shim.files.record import VERSION, Action, Answered, Asked, Record, Try
from shim.judge import Verdict
from shim.proxy.attempt import Attempt
from shim.proxy.bounds import tokens_of
from shim.proxy.headers import redacted, secrets, shown
from shim.proxy.repeats import is_failure
from shim.wire import Ask
from shim.wire.jsonish import as_text, decode, encode, loads

if TYPE_CHECKING:
    from shim.proxy.guard import Call


def record_of(call: "Call", given: Attempt | None, verdict: Verdict, action: Action, status: int) -> Record:
    ask, keys = call.asked.ask, []
    if [attempt for attempt in call.attempts if attempt.body is not None or attempt.verdict.signals]:
        requests = [call.asked, *(attempt.request for attempt in call.attempts)]
        keys = [key for request in requests for key in secrets(request.url, request.headers)] + ask.secrets
    tries = [_try(call, attempt, keys) for attempt in call.attempts]
    record = Record(
        id=call.id,
        version=VERSION,
        time=int(call.time * 1000) / 1000,
        request=Asked(shown(call.asked.url)),
        response=Answered(0),
        verdict=verdict,
        action=action,
        status=status,
        format=ask.format.name,
        model=ask.model[:200],
        upstream=call.target.name,
        duration=_seconds(monotonic() - call.start),
        attempts=tries,
        stream=ask.stream,
        failed=action == "rejected",
        prompt_chars=ask.chars,
        turn=turn_of(ask),
        conversation=call.conversation,
        baseline=call.watch.taught,
    )
    if given:
        chosen = tries[call.attempts.index(given)]
        record.response, record.verdict, record.upstream = chosen.response, chosen.verdict, chosen.upstream
        record.chars, record.damaged = chosen.chars, chosen.damaged
        record.failed = action != "cancelled" and is_failure(given)
        if chosen.first_token is not None:
            record.first_token = _seconds(chosen.start + chosen.first_token)
        if given.body is not None:
            record.request.body = loads(redacted(as_text(ask.body), keys)) if ask.secrets else ask.body
            chosen.response = changed(chosen.response, body=None)
    return record


def _seconds(time: float) -> float:
    return int(time * 10_000 + 0.5) / 10_000  # round() goes by way of decimal digits, at ten times the cost


def turn_of(ask: Ask) -> str:
    """Tells whether two requests ask for the same thing, without storing the prompt."""
    text = ask.last.text if ask.last else ""
    return f"{zlib.crc32(encode(text)):08x}{len(text):x}"


def _try(call: "Call", attempt: Attempt, keys: list[str]) -> Try:
    request, reply, verdict = attempt.request, attempt.reply, attempt.verdict
    if verdict.signals:
        verdict = replace(
            verdict, signals=tuple(replace(s, detail=redacted(s.detail, keys)) for s in verdict.signals)
        )
    body = None if attempt.body is None else decode(b"".join(attempt.body))
    if body and (reply.failure or reply.flaws or request.ask.secrets):
        body = redacted(body, keys)
    end = "aborted" if attempt.cancelled else reply.end
    return Try(
        upstream=attempt.target.name,
        model=request.ask.model[:200],
        verdict=verdict,
        response=Answered(attempt.status, attempt.headers.get("Content-Type", ""), body, end),
        tokens=tokens_of(request.ask, reply),
        start=_seconds(attempt.start - call.start),
        duration=_seconds(attempt.finish - attempt.start),
        first_token=attempt.first_token and _seconds(attempt.first_token),
        chars=reply.chars,
        fallback=attempt.target is not call.target,
        faults=tuple(request.injected.fired),
        skipped=tuple(request.injected.skipped),
        damaged=request.injected.damaged,
    )
