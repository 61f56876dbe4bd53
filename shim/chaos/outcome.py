"""Decides a run's outcome, and says why."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from shim.chaos.changes import Changes
from shim.chaos.command import Exit
from shim.chaos.conduct import Conduct
from shim.chaos.result import Basis, Outcome
from shim.chaos.trace.damage import Damage, answers, reply_of
from shim.chaos.trace.trail import STDOUT, TracedCall, Trail
from shim.chaos.trace.work import Work
from shim.chaos.withheld import Withheld
from shim.offline.contracts import understood
from shim.records.record import Record, ask_of
from shim.runs.expectations import Unmet
from shim.text import counted
from shim.wire.jsonish import as_text
from shim.wire.traffic import EMBEDDINGS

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
_BY_THE_WORK = ("silent-failure", "survived")
_LOG = re.compile(r"(?<![a-z])logs?(?![a-z])")  # in the name of a file that may quote a discarded reply
_SHOWN = 2  # of a list of files or calls
# Node and Java print a stack or a version after the error's own line.
_TRAILER = re.compile(r"\s+\S|Node\.js v\d|[})\]]*\s*$")
_ERROR = re.compile(r"^(?:\w+\.)+(?=\w*(?:Error|Exception)\b)")
_NO_CALLS = (
    "It may have cached the healthy run's answers. Name the cache with --watch, so that it is restored."
)


def conduct_fixes(names: Iterable[Conduct]) -> list[str]:
    return [_CONDUCT_FIXES[name] for name in names]


def silent_fix(culprits: list[TracedCall], recovered: bool, healthy: Trail) -> str:
    if not culprits:
        return _QUIRK
    if recovered:
        return _UNUSED
    first = culprits[0]
    record = first.record
    if record.action in ("failed", "cancelled") or not 200 <= record.status < 300:
        return _SWALLOWED
    if record.traffic is EMBEDDINGS and record.kind == "malformed":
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


@dataclass(frozen=True, kw_only=True)
class Facts:
    """All that was seen of one run. `records` are in the order in which the calls ended."""

    exit: Exit
    records: list[Record]
    timeout: float
    changes: Changes = field(default_factory=Changes)
    withheld: Withheld = field(default_factory=Withheld)
    verify: Exit | None = None
    side_calls: tuple[str, ...] = ()
    unmet: list[Unmet] = field(default_factory=list)  # of --expect-call
    tools_called: str = ""

    @cached_property
    def trail(self) -> Trail:
        results = {STDOUT: self.exit.stdout} | self.changes.texts
        for output in self.changes.outputs:
            results |= output.texts
        for request in self.withheld.kept_back:
            name = f"the {request.method} to {request.host}"
            results[name] = f"{results.get(name, '')}{request.text}\n"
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
    return record.stopped_by == "budget"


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


class Explanation(NamedTuple):
    outcome: Outcome
    basis: Basis
    summary: str
    evidence: list[str]
    fix: str


def explain(facts: Facts, healthy: Facts) -> Explanation:
    work = Work(healthy.trail, facts.trail)
    outcome, reasons = _decide(facts, healthy, work)
    damaged = [call for stage in work.lost for call in stage.tries]
    damaged = damaged or [call for call in facts.trail.calls if call.record.damaged]
    culprits = [call.record for call in damaged]
    if outcome == "hung" and facts.calls and facts.calls[-1].action == "cancelled":
        culprits = facts.calls[-1:]
    evidence = list(reasons)
    for record in culprits[:_SHOWN]:
        evidence += _story(record, facts, work)
    if len(culprits) > _SHOWN:
        evidence.append(f"and {counted(len(culprits) - _SHOWN, 'more damaged call')}")
    if outcome in _BY_THE_WORK and not (facts.verify or facts.unmet):
        evidence += work.notes
        if facts.changes.unread:
            evidence.append(f"written, but not read as text: {_listed(facts.changes.unread)}")
    # Such as a miss in the recording, which must not pass for the pipeline's own good sense.
    strays = _strays(facts, healthy)
    summary = strays[0] if strays and outcome == "failed-loudly" else reasons[0]
    fix = FIXES.get(outcome, "")
    if outcome == "not-exercised" and not facts.records:
        fix = _NO_CALLS
    elif outcome == "silent-failure" and facts.unmet:
        fix = UNMET_FIXES[facts.unmet[0].missing].format(facts.unmet[0].pattern)
    elif outcome == "silent-failure":
        fix = silent_fix(damaged, bool(work.flaws) and not work.lost, healthy.trail)
    return Explanation(outcome, _basis(outcome, facts, healthy, work), summary, evidence + strays, fix)


def _strays(facts: Facts, healthy: Facts) -> list[str]:
    """What went wrong though no fault caused it."""
    refused = facts.withheld.beyond(healthy.withheld).refused_lines
    for record in facts.calls:
        if record.status >= 400 and not record.faults and record.action != "rejected":
            number = facts.number(record)
            return [f"call {number} failed with no fault injected: {record.verdict.evidence}", *refused]
    return refused


def _listed(names: list[str]) -> str:
    return ", ".join(names[:_SHOWN]) + (", …" if len(names) > _SHOWN else "")


def _basis(outcome: Outcome, facts: Facts, healthy: Facts, work: Work) -> Basis:
    if outcome not in _BY_THE_WORK or facts.unmet:
        return "calls"
    if facts.verify:
        return "verify"
    if facts.changes.outputs and (outcome == "survived" or any(_output_flaws(facts, healthy, work))):
        return "output"
    if work.traced:
        return "trace"
    return "calls"


def _decide(facts: Facts, healthy: Facts, work: Work) -> tuple[Outcome, list[str]]:
    if lost := sorted(facts.changes.removed - healthy.changes.removed):
        names = _listed([_short(path) for path in lost])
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
    if flaws := _flaws(facts, healthy, work):
        return "silent-failure", [f"exit 0, but {flaws[0]}", *flaws[1 : _SHOWN * 2]]
    if work.lost:
        return "survived", [f"intact, though call {work.lost[0].tries[0].number} was never recovered"]
    return "survived", ["the work is intact"]


def _flaws(facts: Facts, healthy: Facts, work: Work) -> list[str]:
    """Why the work is not intact. --verify sees only what is left behind, so it cannot vouch for a call."""
    if facts.unmet:
        return [*(unmet.sentence for unmet in facts.unmet), facts.tools_called]
    if not facts.verify:
        return [*_output_flaws(facts, healthy, work), *work.flaws]
    if facts.verify.code != 0:
        return [verify_failure(facts.verify)]
    return []


def _output_flaws(facts: Facts, healthy: Facts, work: Work) -> Iterator[str]:
    outstanding = [call.record for stage in work.lost for call in stage.tries]
    damage = Damage([call.record for call in facts.trail.calls], healthy.records, outstanding)
    for output, usual in zip(facts.changes.outputs, healthy.changes.outputs, strict=True):
        yield from output.shortfalls(usual)
        for name, record in output.damaged(usual, damage):
            if record in outstanding or not _LOG.search(name):
                yield f"{name} holds the damaged reply of call {facts.number(record)}"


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


def _story(record: Record, facts: Facts, work: Work) -> list[str]:
    """What was done to one call, what the pipeline received, and what it did next."""
    calls = facts.calls
    number = facts.number(record)
    injected = ", ".join(dict.fromkeys(record.faults)) or "no fault"
    found = "it looks sound"
    if record.kind != "ok":
        found = f"{record.kind}: {record.verdict.evidence}"
    again = work.retries_of(number)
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
    if record.traffic is EMBEDDINGS:
        return f"status {record.status}"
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


def _short(path: str) -> str:
    if Path(path).is_relative_to(Path.cwd()):
        return os.path.relpath(path)
    return path
