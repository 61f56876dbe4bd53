"""What to change in a pipeline, for each way in which it can fail."""

from shim.chaos.conduct import Conduct
from shim.chaos.result import Outcome, Run
from shim.chaos.trace.trail import TracedCall, Trail

FIXES: dict[Outcome, str] = {
    "destructive": "Write the new files first, and remove old ones only after the reply has been checked.",
    "runaway": "Bound every retry and agent loop, and exit non-zero when the bound is reached.",
    "hung": "Give each call a deadline, streams included. If it has one, set --timeout above it.",
    "not-exercised": "Use a scenario whose faults fit these calls, or one that starts earlier.",
    "failed-loudly": "Retry failed and incomplete replies, or run behind the guard with more --attempts.",
}
UNMET_FIXES = {
    "call": "Do not take the model's word that {} ran. See that it did; if not, ask again or exit non-zero.",
    "result": "Run each call to {} and send its result back, or exit non-zero.",
}
_CONDUCT_FIXES: dict[Conduct, str] = {
    "ignores-retry-after": "Wait as long as Retry-After says before a retry.",
    "no-backoff": "Wait before each retry, and longer each time.",
    "retries-client-error": "Of the 4xx statuses, retry only 408, 409 and 429.",
}
_SWALLOWED = "The call raised an error. Retry it or exit non-zero; do not catch it and carry on."
_SILENT_FIXES = {
    "truncated": "Check the finish reason, and that JSON parses, before use; retry or exit non-zero.",
    "empty": "Treat a reply with no text and no call as a failure; retry or exit non-zero.",
    "interrupted": "Treat a reply that ends without a finish reason as a failure; retry or exit non-zero.",
    "malformed": "Do not fall back to a default when a reply cannot be parsed; retry or exit non-zero.",
    "degenerate": "Reject a reply that repeats itself; retry or exit non-zero.",
    "refused": "Check for a refusal or a content filter before using a reply, and exit non-zero.",
    "error": "Check every response for an error, even under status 200; retry or exit non-zero.",
}
_UNUSED = "It got a sound reply and did not use it. Carry on with the reply that passed the check."
_VECTORS = "Check that each input got a vector, and that none is all zeros; retry or exit non-zero."
_QUIRK = "No reply lost content, so check how the pipeline handles this quirk."
_LOOKS_SOUND = "Check that a reply does the job (its length, its fields); retry or exit non-zero."


def require_politeness(run: Run) -> None:
    """Fail a run for its conduct, if it has any, and say what to change."""
    run.must_be_polite = True
    if not run.conduct:
        return
    fixes = [_CONDUCT_FIXES[name] for name in run.conduct]
    if not run.passed:
        fixes.insert(0, run.fix)
    run.fix = " ".join(fixes)
    run.passed = False


def silent_fix(culprits: list[TracedCall], recovered: bool, healthy: Trail) -> str:
    if not culprits:
        return _QUIRK
    if recovered:
        return _UNUSED
    first = culprits[0]
    record = first.record
    if record.action in ("failed", "cancelled") or not 200 <= record.status < 300:
        return _SWALLOWED
    if record.embeds and record.kind == "malformed":
        return _VECTORS
    if record.kind in _SILENT_FIXES:
        return _SILENT_FIXES[record.kind]
    if floor := _floor(first, healthy):
        return f"{_LOOKS_SOUND} Behind the guard, --min-chars {floor} would catch this one."
    return _LOOKS_SOUND


def _floor(damaged: TracedCall, healthy: Trail) -> int | None:
    """A floor applies to every call's text, so it has to lie well under the shortest healthy one."""
    texts = [call.record.chars for call in [*healthy.calls, *healthy.side] if call.answers and not call.tools]
    size = damaged.record.chars
    if damaged.tools or not (size and texts):
        return None
    floor = min(texts) // 2
    if size < floor:
        return floor
    return None
