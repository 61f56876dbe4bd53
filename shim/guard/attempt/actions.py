"""What the guard does about an attempt that has ended.

Invariants:
- Once the client has seen output there is no retry, because two generations must never be spliced.
- A retry needs the policy's leave. What is observed, or could not be judged, is never changed or retried.
- A repair loses nothing, and a relabel only turns a claimed success into an admitted cut.
- A failure reaches the client as a success only where the policy says `forward`.
- The proxy's own trouble is an error whatever the policy, since that is about what providers do.

`seen`: the client has seen output. The first row that fits applies, and its first possible step is taken:
  retry    if repeating is safe and might help (retry.py), and attempts and time remain
  relay    the provider's bytes, unread: unless the provider was never reached
  forward  what is held, as it came: an error status only if it is whole, and the client has no status yet
  repair   what is held, with lossless repairs: if the reply is honest about how it ended
  relabel  the same, with an ending that admits the cut: if that ending has not been sent
  error    a status or an event that SDKs raise on: always possible
"""

from functools import cache
from typing import Literal

from shim.config.settings import Policy
from shim.guard.attempt.machine import Attempt
from shim.judge import Kind

Step = Literal["retry", "relay", "forward", "repair", "relabel", "error"]
Arrival = Literal["untouched", "own trouble", "partly read", "error status", "accepted", "nothing"]

ANY = None
# fmt: off
TABLE: list[tuple[Arrival | None, set[Kind] | None, str | None, bool | None, tuple[Step, ...]]] = [
    # what arrived    verdict                   policy     seen   steps
    ("untouched",     ANY,                      ANY,       ANY,   ("relay", "error")),
    ("own trouble",   ANY,                      ANY,       ANY,   ("error",)),
    ("partly read",   ANY,                      ANY,       ANY,   ("forward",)),
    ("error status",  ANY,                      "retry",   False, ("retry", "forward", "error")),
    ("error status",  ANY,                      ANY,       ANY,   ("forward", "error")),
    ("accepted",      {"ok", "refused"},        "forward", ANY,   ("repair", "relabel", "error")),
    ("accepted",      ANY,                      "forward", ANY,   ("forward",)),
    ("accepted",      {"refused", "truncated"}, "retry",   False, ("retry", "repair", "relabel", "error")),
    ("accepted",      {"refused", "truncated"}, "retry",   True,  ("repair", "relabel", "error")),
    (ANY,             ANY,                      "retry",   False, ("retry", "error")),
    (ANY,             ANY,                      ANY,       ANY,   ("error",)),
]
# fmt: on


def steps_for(attempt: Attempt, policy: Policy) -> tuple[Step, ...]:
    kind = attempt.verdict.kind
    return look_up(_arrival(attempt), kind, policy.action(kind), attempt.gate.opened)


@cache
def look_up(arrival: Arrival, kind: Kind, action: str, output_seen: bool) -> tuple[Step, ...]:
    return next(
        steps
        for its_arrival, its_kinds, its_action, its_seen, steps in TABLE
        if its_arrival in (ANY, arrival)
        and (its_kinds is ANY or kind in its_kinds)
        and its_action in (ANY, action)
        and its_seen in (ANY, output_seen)
    )


def _arrival(attempt: Attempt) -> Arrival:
    verdict = attempt.verdict
    if attempt.untouched:
        return "untouched"
    if attempt.own_trouble:
        return "own trouble"
    if verdict.kind == "ok" and verdict.signals and verdict.has("unread-content"):
        return "partly read"  # an edit could lose what we did not read
    if attempt.accepted:
        return "accepted"
    if attempt.status >= 300:
        return "error status"
    return "nothing"
