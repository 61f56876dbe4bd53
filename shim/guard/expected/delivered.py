"""The tool calls that reached the client whole."""

from dataclasses import replace

from shim.guard.facts import AddressedAttempt, CallFacts
from shim.judge.signals.reading import arguments
from shim.records.record import Record
from shim.wire import Part, Reply


def delivered_attempt(call: CallFacts, record: Record) -> AddressedAttempt | None:
    """The attempt whose output the client got, if it got any."""
    pairs = zip(call.attempts, record.attempts, strict=False)
    given = [attempt for attempt, tried in pairs if tried.verdict is record.verdict]
    if not given or not 200 <= record.status < 300:
        return None
    attempt = given[-1]
    if record.action in ("failed", "cancelled") and not attempt.untouched:
        is_withheld = not attempt.gate.opened or any(event.grew for event in attempt.gate.held)
        if is_withheld:
            return None
    return attempt


def is_whole(call: Part, choice: Reply, record: Record) -> bool:
    """Where arguments travel as an object, those of a cut call still parse."""
    if call is choice.parts[-1]:
        if record.verdict.kind == "truncated":
            return False
        stopped_early = not (choice.ending or choice.terminated or call.closed)
        if stopped_early and (call.freeform or not call.text.strip()):
            return False
    return call.freeform or arguments(call).state == "whole"


def as_received(call: Part, attempt: AddressedAttempt) -> Part:
    """An id that the reader made up reaches the client only if the guard may repair."""
    if attempt.untouched and "tool-call-id" in attempt.reply.quirks:
        return replace(call, id="")
    return call
