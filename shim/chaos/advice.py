"""The fix that fits a failure."""

from collections.abc import Iterable

from shim.chaos.calls import Call
from shim.chaos.compare.comparison import Flaw
from shim.chaos.conduct import Conduct
from shim.chaos.facts import Facts
from shim.chaos.result import Outcome

FIXES: dict[Outcome, str] = {
    "destructive": "Write the new files first, and remove old ones only after the reply has been checked.",
    "runaway": "Bound every retry and agent loop, and exit non-zero when the bound is reached.",
    "hung": "Give each call a deadline, streams included. If it has one, set --timeout above it.",
    "not-exercised": "Use a scenario whose faults fit these calls, or one that starts earlier.",
    "poisoned": "Cache a reply or mark its item done only once it is checked. Save a call with its result.",
    "failed-loudly": "Retry failed and incomplete replies, or run behind the guard with more --attempts.",
}
_UNMET = {
    "call": "Do not take the model's word that {} ran. See that it did; if not, ask again or exit non-zero.",
    "result": "Run each call to {} and send its result back, or exit non-zero.",
}
_CONDUCT: dict[Conduct, str] = {
    "ignores-retry-after": "Wait as long as Retry-After says before a retry.",
    "no-backoff": "Wait before each retry, and longer each time.",
    "repeats-tool": "Retry the call that failed, and not the whole task.",
    "retries-client-error": "Of the 4xx statuses, retry only 408, 409 and 429.",
}
_BY_VERDICT = {
    "truncated": "Check the finish reason, and that JSON parses, before use; retry or exit non-zero.",
    "empty": "Treat a reply with no text and no call as a failure; retry or exit non-zero.",
    "interrupted": "Treat a reply that ends without a finish reason as a failure; retry or exit non-zero.",
    "malformed": "Do not fall back to a default when a reply cannot be parsed; retry or exit non-zero.",
    "degenerate": "Reject a reply that repeats itself; retry or exit non-zero.",
    "refused": "Check for a refusal or a content filter before using a reply, and exit non-zero.",
    "error": "Check every response for an error, even under status 200; retry or exit non-zero.",
}
_UNUSED = "It got a sound reply and did not use it. Carry on with the reply that passed the check."
_AFTER_A_RETRY = {
    "skipped": "After a retry, go on with the steps that are left.",
    "damaged": "Have the retry's reply replace the bad one. Keep a reply only once it has passed the check.",
    "missing": _UNUSED,
    "mislabelled": "Use the reply that passed the check, and pair it with its item by id, not by position.",
    "misplaced": "Pair each answer with its item by id, not by its position among the results.",
    "twice": "Retry the call that failed and not the whole task, or make the step safe to repeat.",
}
_SWALLOWED = "The call raised an error. Retry it or exit non-zero; do not catch it and carry on."
_VECTORS = "Check that each input got a vector, and that none is all zeros; retry or exit non-zero."
_COUNT = "Check that the reply has one item for each that was sent; retry or exit non-zero."
_QUIRK = "No reply lost content, so check how the pipeline handles this quirk."
_LOOKS_SOUND = "Check that a reply does the job (its length, its fields); retry or exit non-zero."
_NO_CALLS = (
    "It may have cached the healthy run's answers. Name the cache with --watch, so that it is restored."
)


def for_conduct(names: Iterable[Conduct]) -> list[str]:
    return [_CONDUCT[name] for name in names]


def fix_for(outcome: Outcome, facts: Facts, healthy: Facts, culprits: list[Call], flaws: list[Flaw]) -> str:
    if outcome == "not-exercised" and not facts.records:
        return _NO_CALLS
    if outcome != "silent-failure":
        return FIXES.get(outcome, "")
    if facts.unmet:
        return _UNMET[facts.unmet[0].missing].format(facts.unmet[0].pattern)
    if not culprits:
        return _QUIRK
    if flaws and flaws[0].kind in _AFTER_A_RETRY:
        return _AFTER_A_RETRY[flaws[0].kind]
    return _check_for(culprits[0], healthy)


def _check_for(call: Call, healthy: Facts) -> str:
    record = call.record
    if record.action in ("failed", "cancelled") or not 200 <= record.status < 300:
        return _SWALLOWED
    if not call.is_chat and record.kind == "malformed":
        return _VECTORS
    if "missing_item" in " ".join(record.faults):
        return _COUNT
    if record.kind in _BY_VERDICT:
        return _BY_VERDICT[record.kind]
    if floor := _floor(call, healthy):
        return f"{_LOOKS_SOUND} Behind the guard, --min-chars {floor} would catch this one."
    return _LOOKS_SOUND


def _floor(damaged: Call, healthy: Facts) -> int | None:
    """A floor applies to every call's text, so it has to lie well under the shortest healthy one."""
    texts = [call.record.chars for call in healthy.calls if call.answers and not call.tools]
    size = damaged.record.chars
    if damaged.tools or not (size and texts):
        return None
    floor = min(texts) // 2
    if size < floor:
        return floor
    return None
