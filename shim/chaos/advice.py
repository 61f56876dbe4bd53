"""What a failure is called, and the fix that fits it."""

from typing import NamedTuple

from shim.chaos.calls import ModelCall
from shim.runs.expectations import Unmet


class Advice(NamedTuple):
    does: str
    fix: str


_OR_EXIT = "retry or exit non-zero."
RULES = {
    "unchecked-reply": Advice(
        "uses the reply unchecked",
        f"Check that the reply ended normally, is no refusal and is not empty or far too short; {_OR_EXIT}",
    ),
    "unchecked-vectors": Advice(
        "uses the vectors unchecked",
        f"Check that each input got a vector, and that none is all zeros; {_OR_EXIT}",
    ),
    "swallowed-error": Advice(
        "carries on after an error",
        "The call raised an error. Retry it or exit non-zero; do not catch it and carry on.",
    ),
    "skipped": Advice("skips work after a retry", "After a retry, go on with the steps that are left."),
    "damaged": Advice(
        "keeps a bad reply after a retry",
        "Have the retry's reply replace the bad one. Keep a reply only once it has passed the check.",
    ),
    "missing": Advice(
        "drops the retry's reply",
        "It got a sound reply and did not use it. Carry on with the reply that passed the check.",
    ),
    "mislabelled": Advice(
        "drops or misplaces a short answer",
        "Use the reply that passed the check, and pair it with its item by id, not by position.",
    ),
    "misplaced": Advice(
        "puts answers beside the wrong items",
        "Pair each answer with its item by id, not by its position among the results.",
    ),
    "twice": Advice(
        "does work twice after a failure",
        "Retry the call that failed and not the whole task, or make the step safe to repeat.",
    ),
    "quirk": Advice(
        "loses work though the replies are whole",
        "No reply lost content, so check how the program handles this quirk.",
    ),
    "unmet": Advice("goes on without its tool", "See that the tool ran; if not, ask again or exit non-zero."),
    "destructive": Advice(
        "removes files when the call fails",
        "Write the new files first, and remove old ones only after the reply has been checked.",
    ),
    "runaway": Advice(
        "asks without end", "Bound every retry and agent loop, and exit non-zero when the bound is reached."
    ),
    "hung": Advice(
        "waits without a deadline",
        "Give each call a deadline, streams included. If it has one, set --timeout above it.",
    ),
    "poisoned": Advice(
        "spoils the next run",
        "Cache a reply or mark its item done only once it is checked. Save a tool call with its result.",
    ),
    "failed-loudly": Advice(
        "gives up", "Retry failed and incomplete replies, or run behind the guard with more --attempts."
    ),
    "not-exercised": Advice(
        "met no fault", "Use a scenario whose faults fit these calls, or one that starts earlier."
    ),
    "ignores-retry-after": Advice("retries too early", "Wait as long as Retry-After says before a retry."),
    "no-backoff": Advice("retries without a wait", "Wait before each retry, and longer each time."),
    "repeats-tool": Advice("runs a tool again", "Retry the call that failed, and not the whole task."),
    "retries-client-error": Advice("retries in vain", "Of the 4xx statuses, retry only 408, 409 and 429."),
}
NO_CALLS = (
    "It may have cached the healthy run's answers. Name the cache with --watch, so that it is restored."
)
_UNMET = {
    "call": "Do not take the model's word that {} ran. See that it did; if not, ask again or exit non-zero.",
    "result": "Run each call to {} and send its result back, or exit non-zero.",
}
_CHECKS = {
    "cut": "Accept only a normal finish reason, and not `length` or a tool call that is not there",
    "cut-json": "Check the finish reason, and that JSON parses, before use",
    "count": "Check that the reply has one item for each that was sent",
    "empty": "Treat a reply with no text and no call as a failure",
    "interrupted": "Treat a reply that ends without a finish reason as a failure",
    "malformed": "Do not fall back to a default when a reply cannot be parsed",
    "bad-call": "Check that each tool call is there, names a tool that you offer and has valid arguments",
    "degenerate": "Reject a reply that repeats itself",
    "refused": "Check for a refusal or a content filter before using a reply",
    "error": "Check every response for an error, even under status 200",
}
_LOOKS_SOUND = "Check that a reply does the job (its length, its fields)"
_IN_WORDS = {
    ("truncate",): "cut at the limit",
    ("truncate", "finish_reason"): "cut and mislabelled",
    ("cut_stream",): "cut off",
    ("cut_stream", "finish_reason"): "cut off and mislabelled",
    ("error_in_200",): "error under status 200",
    ("missing_item",): "an item missing",
}


def for_unmet(unmet: Unmet) -> str:
    return _UNMET[unmet.missing].format(unmet.pattern)


def rule_for(call: ModelCall) -> str:
    """The rule that a program breaks by going on from this call, which was never recovered."""
    record = call.record
    if record.action in ("failed", "cancelled") or not 200 <= record.status < 300:
        return "swallowed-error"
    return "unchecked-reply" if call.is_chat else "unchecked-vectors"


def fix_for(rule: str, call: ModelCall, healthy: list[ModelCall]) -> str:
    if rule != "unchecked-reply":
        return RULES[rule].fix
    check = _CHECKS.get(_trouble(call, healthy))
    if not check and (floor := _floor(call, healthy)):
        return f"{_LOOKS_SOUND}; {_OR_EXIT} Behind the guard, --min-chars {floor} would catch this one."
    return f"{check or _LOOKS_SOUND}; {_OR_EXIT}"


def _trouble(call: ModelCall, healthy: list[ModelCall]) -> str:
    """The key in `_CHECKS`. The verdict alone can mislead: cut prose that claims a call is `malformed`."""
    record = call.record
    if "missing_item" in record.faults:
        return "count"
    if "truncate" in record.faults or record.kind == "truncated":
        is_json = any(answer.lstrip("`json \n").startswith(("{", "[")) for answer in call.answers)
        return "cut-json" if is_json else "cut"
    calls_a_tool = any(other.tools for other in healthy if other.wording == call.wording)
    return "bad-call" if calls_a_tool and record.kind == "malformed" else record.kind


def _floor(damaged: ModelCall, healthy: list[ModelCall]) -> int | None:
    """A floor applies to every call's text, so it has to lie well under the shortest healthy one."""
    texts = [call.record.chars for call in healthy if call.answers and not call.tools]
    size = damaged.record.chars
    if damaged.tools or not (size and texts):
        return None
    floor = min(texts) // 2
    if size < floor:
        return floor
    return None


def fault_in_words(call: ModelCall) -> str:
    record = call.record
    faults = tuple(dict.fromkeys(record.faults))
    if record.damaged:  # these two only accompany the damage, so they are not named
        faults = tuple(fault for fault in faults if fault not in ("drop_usage", "stall")) or faults
    if faults == ("http_error",):
        return f"status {record.attempts[-1].response.status}"
    return _IN_WORDS.get(faults) or " with ".join(faults[:2]).replace("_", " ")
