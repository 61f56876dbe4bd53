"""The time that a call has for its attempts."""

from math import inf

from shim.config.settings import Policy
from shim.guard.attempt.handling import NO_DEADLINE, Deadline
from shim.guard.call import caller
from shim.guard.facts import AddressedAttempt, CallFacts
from shim.wire.model import Overdue

_SHORTEST_ATTEMPT = 1.0  # seconds; a provider seldom answers in less
_SHORTEST_SHARE = 0.1  # of a deadline, where that is less
_MARGIN = 0.9  # of the client's timeout


def deadline_of_next(call: CallFacts, policy: Policy, now: float, raised: bool) -> Deadline:
    seconds = _allowed(call, policy, raised)
    if seconds == inf:
        return NO_DEADLINE
    taken = 0.0
    if call.attempts:
        taken = now - call.start
    return Deadline(call.start + seconds, Overdue("deadline", seconds, taken))


def has_time_to_retry(call: CallFacts, policy: Policy, start: float, raised: bool) -> bool:
    seconds = _allowed(call, policy, raised)
    return start + min(_SHORTEST_ATTEMPT, seconds * _SHORTEST_SHARE) < call.start + seconds


def has_time_to_raise(call: CallFacts, policy: Policy, now: float) -> bool:
    """A longer reply takes at least as long as the one that was cut."""
    cut = call.attempts[-1]
    return now + (cut.finish - cut.start) < call.start + _allowed(call, policy, raised=True)


def note_departure(call: CallFacts, attempt: AddressedAttempt, now: float) -> None:
    """End the attempt of a client that has left: as a stall, if the provider's silence made it leave."""
    headers = call.asked.headers
    last_output = attempt.last_output
    had_output = last_output is not None
    if attempt.unjudged or attempt.reply.ending or attempt.reply.terminated:
        attempt.on_cancel(now)
    elif caller.has_timed_out(headers, now - (last_output or attempt.start), had_output):
        attempt.on_timeout(now, None)
    elif not had_output and caller.has_timed_out(headers, now - call.start, had_output):
        # The work is lost, but earlier attempts took the time, so this upstream is not to blame.
        waited = round(now - call.start, 1)
        attempt.on_timeout(now, Overdue("deadline", waited, attempt.start - call.start))
    else:
        attempt.on_cancel(now)


def _allowed(call: CallFacts, policy: Policy, raised: bool) -> float:
    seconds = policy.deadline or inf
    if raised and not call.asked.ask.stream:
        # No keep-alive holds this client, and it must not time out while there is a cut reply to give it.
        return min(seconds, caller.timeout(call.asked.headers) * _MARGIN)
    return seconds
