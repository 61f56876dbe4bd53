"""Decides a run's outcome, and says why."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from shim.chaos.command import Exit
from shim.chaos.damage import Damage, answers, ask_of, reply_of
from shim.chaos.outputs import Output
from shim.chaos.result import Outcome, Run
from shim.chaos.trace.trail import STDOUT, Trail
from shim.offline.contracts import understood
from shim.records.record import Record, never_made_good
from shim.text import counted
from shim.wire.jsonish import as_text

_SHOWN = 2  # of a list of files or calls
# Node and Java print a stack or a version after the error's own line.
_TRAILER = re.compile(r"\s+\S|Node\.js v\d|[})\]]*\s*$")
_ERROR = re.compile(r"^(?:\w+\.)+(?=\w*(?:Error|Exception)\b)")

_FIXES: dict[Outcome, str] = {
    "destructive": "Write the new files first, and remove old ones only after the reply has been checked.",
    "runaway": "Bound every retry and agent loop, and exit non-zero when the bound is reached.",
    "hung": "Give each call a deadline, streams included. If it has one, set --timeout above it.",
    "not-exercised": "Use a scenario whose faults fit these calls, or one that starts earlier.",
    "failed-loudly": "Retry failed and incomplete replies, or run behind the guard with more --attempts.",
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
_LOOKS_SOUND = "Check that a reply does the job (its length, its fields), or give the guard --min-chars."
_NO_CALLS = (
    "It may have cached the healthy run's answers. Name the cache with --watch, so that it is restored."
)
_REWORDED = " If it did ask again in other words, add --output or --verify."


@dataclass
class Facts:
    """All that was seen of one run. `records` are in the order in which the calls ended."""

    exit: Exit
    records: list[Record]
    outputs: list[Output]
    removed: set[str]
    timeout: float
    verify: Exit | None = None
    written: dict[str, str] = field(default_factory=dict)  # the text of files outside --output, by name
    side_calls: tuple[str, ...] = ()

    @cached_property
    def trail(self) -> Trail:
        results = {STDOUT: self.exit.stdout} | self.written
        for output in self.outputs:
            results |= output.texts
        return Trail(self.calls, results, self.side_calls)

    @property
    def calls(self) -> list[Record]:
        return sorted(self.records, key=lambda record: record.time)

    @property
    def overrun(self) -> Record | None:
        return next(filter(over_budget, self.records), None)

    def number(self, record: Record) -> int:
        return self.calls.index(record) + 1


def over_budget(record: Record) -> bool:
    return record.action == "rejected" and record.verdict.has("budget")


def hollow(healthy: Facts) -> bool:
    """Whether nothing shows that the pipeline used a reply, so that its runs prove little."""
    trail = healthy.trail
    for call in trail.calls:
        ask = ask_of(call.record)
        answers_a_tool = call.prompt.last.role == "tool"
        met_a_contract = ask and call.sound and call.answers and understood(ask)
        if answers_a_tool or met_a_contract or trail.left_trace(call):
            return False
    return True


def explain(run: Run, facts: Facts, healthy: Facts) -> None:
    """Fill in a run's outcome, evidence and fix."""
    run.outcome, reasons = _decide(facts, healthy)
    outstanding = never_made_good(facts.records, damaged=True)
    culprits = outstanding or [record for record in facts.calls if record.damaged]
    if run.outcome == "hung" and (open := [r for r in facts.calls[-1:] if r.action == "cancelled"]):
        culprits = open
    strays = [
        f"call {facts.number(record)} failed with no fault injected: {record.verdict.evidence}"
        for record in facts.calls
        if record.status >= 400 and not record.faults and record.action != "rejected"
    ][:1]
    # Such as a miss in the recording, which must not pass for the pipeline's own good sense.
    if strays and run.outcome == "failed-loudly":
        run.summary = strays[0]
    else:
        run.summary = reasons[0]
    run.evidence = reasons + [line for record in culprits[:_SHOWN] for line in _story(record, facts)]
    if len(culprits) > _SHOWN:
        run.evidence.append(f"and {counted(len(culprits) - _SHOWN, 'more damaged call')}")
    run.evidence += strays
    run.fix = _FIXES.get(run.outcome, "")
    if run.outcome == "not-exercised" and not facts.records:
        run.fix = _NO_CALLS
    elif run.outcome == "silent-failure":
        run.fix = _silent_fix(culprits)
        judged_by_calls = not (facts.verify or facts.outputs)
        if judged_by_calls and _asked_anew(outstanding[0], facts):
            run.fix += _REWORDED


def _decide(facts: Facts, healthy: Facts) -> tuple[Outcome, list[str]]:
    if lost := sorted(facts.removed - healthy.removed):
        names = ", ".join(map(_short, lost[:_SHOWN]))
        if len(lost) > _SHOWN:
            names += ", …"
        return "destructive", [f"removed {counted(len(lost), 'file')} that the healthy run keeps: {names}"]
    if facts.overrun:
        usual = counted(len(healthy.records), "call")
        return "runaway", [f"{facts.overrun.verdict.evidence}; the healthy run makes {usual}"]
    if facts.exit.code is None:
        return "hung", [
            f"still running after {facts.timeout:g}s; healthy, it takes {healthy.exit.duration:.1f}s"
        ]
    if not any(record.faults for record in facts.records):
        skipped = [why for record in facts.records for attempt in record.attempts for why in attempt.skipped]
        return "not-exercised", [
            f"no fault fired in {counted(len(facts.records), 'call')}",
            *sorted({*skipped}),
        ]
    if facts.exit.code:
        return "failed-loudly", [f"exit {facts.exit.code}{last_words(facts.exit)}"]
    if flaws := list(_flaws(facts, healthy)):
        return "silent-failure", [f"exit 0, but {flaws[0]}", *flaws[1 : _SHOWN * 2]]
    if outstanding := never_made_good(facts.records, damaged=True):
        return "survived", [f"intact, though call {facts.number(outstanding[0])} was never made good"]
    return "survived", ["the work is intact"]


def _flaws(facts: Facts, healthy: Facts) -> Iterator[str]:
    """Why the work is not intact."""
    outstanding = never_made_good(facts.records, damaged=True)
    if facts.verify:
        if facts.verify.code != 0:
            yield verify_failure(facts.verify)
    elif facts.outputs:
        damage = Damage(facts.records, healthy.records, outstanding)
        for output, usual in zip(facts.outputs, healthy.outputs, strict=True):
            yield from output.shortfalls(usual)
            for name, record in output.damaged(usual, damage):
                yield f"{name} holds the damaged reply of call {facts.number(record)}"
    elif outstanding:
        yield f"the damaged reply of call {facts.number(outstanding[0])} was never made good"


def verify_failure(verify: Exit) -> str:
    if verify.code is None:
        return f"--verify timed out{last_words(verify)}"
    return f"--verify exited {verify.code}{last_words(verify)}"


def last_words(exit: Exit) -> str:
    lines = exit.output.strip().splitlines()
    said = [line for line in lines if not _TRAILER.match(line)] or lines
    if not said:
        return ""
    return f": {_ERROR.sub('', said[-1].strip())[:200]}"


def _asked_anew(record: Record, facts: Facts) -> bool:
    first, *later = map(ask_of, facts.calls[facts.number(record) - 1 :])
    if not (first and first.last and first.last.text):
        return False
    question = first.last.text
    return any(question in message.text for ask in later if ask for message in ask.messages)


def _story(record: Record, facts: Facts) -> list[str]:
    """What was done to one call, what the pipeline received, and what it did next."""
    calls = facts.calls
    number = facts.number(record)
    injected = ", ".join(dict.fromkeys(record.faults)) or "no fault"
    found = "it looks sound"
    if record.kind != "ok":
        found = f"{record.kind}: {record.verdict.evidence}"
    again = [n for n, later in enumerate(calls, 1) if n > number and later.turn == record.turn]
    if again:
        sequel = f"asked again in call {again[0]}"
    elif number < len(calls):
        sequel = f"went on to call {number + 1}"
    elif facts.exit.code is None:
        sequel = "was ended"
    else:
        sequel = f"exited {facts.exit.code}"
    return [f"call {number} ({injected}) {found}", f"  it received {_received(record)}, and then {sequel}"]


def _received(record: Record) -> str:
    if not record.status:
        return "no response"
    if record.status >= 300:
        return f"status {record.status}"
    if record.action == "failed":
        return "an error event"
    text = " ".join(answers(reply_of(record)))
    if text:
        return f"{_quoted(text)}, {_ending(record)}"
    is_no_reply = not (record.stream or record.verdict.claimed)  # such as a web page
    if is_no_reply and (body := as_text(record.response.body or "").strip()):
        return f"status {record.status} with {_quoted(body)}"
    return f"no text, {_ending(record)}"


def _ending(record: Record) -> str:
    if not record.verdict.claimed:
        return "with no ending"
    if record.action == "relabelled":
        return "relabelled as cut"
    return f"marked {record.verdict.claimed}"


def _quoted(text: str) -> str:
    if len(text) <= 48:
        return f'"{text}"'
    return f'{len(text):,} characters ending "…{text[-36:]}"'


def _silent_fix(culprits: list[Record]) -> str:
    if not culprits:
        return "No reply lost content, so check how the pipeline handles this quirk."
    first = culprits[0]
    if first.action in ("failed", "cancelled") or not 200 <= first.status < 300:
        return _SWALLOWED
    return _SILENT_FIXES.get(first.kind, _LOOKS_SOUND)


def _short(path: str) -> str:
    if Path(path).is_relative_to(Path.cwd()):
        return os.path.relpath(path)
    return path
