"""Decides a run's outcome, and says why."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from shim.chaos.advice import FIXES, UNMET_FIXES, silent_fix
from shim.chaos.command import Exit
from shim.chaos.conduct import conduct
from shim.chaos.outputs import Output
from shim.chaos.result import Basis, Outcome, Run, tokens_in
from shim.chaos.trace.damage import Damage, answers, ask_of, reply_of
from shim.chaos.trace.trail import STDOUT, Trail
from shim.chaos.trace.work import Work
from shim.chaos.withheld import Withheld
from shim.guard.expected.expectations import Unmet
from shim.offline.contracts import understood
from shim.records.record import Record
from shim.text import counted
from shim.wire.jsonish import as_text

_BY_THE_WORK = ("silent-failure", "survived")
_LOG = re.compile(r"(?<![a-z])logs?(?![a-z])")  # in the name of a file that may quote a discarded reply
_SHOWN = 2  # of a list of files or calls
# Node and Java print a stack or a version after the error's own line.
_TRAILER = re.compile(r"\s+\S|Node\.js v\d|[})\]]*\s*$")
_ERROR = re.compile(r"^(?:\w+\.)+(?=\w*(?:Error|Exception)\b)")

_NO_CALLS = (
    "It may have cached the healthy run's answers. Name the cache with --watch, so that it is restored."
)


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
    unmet: list[Unmet] = field(default_factory=list)  # of --expect-call
    tools_called: str = ""
    withheld: Withheld = field(default_factory=Withheld)

    @cached_property
    def trail(self) -> Trail:
        results = {STDOUT: self.exit.stdout} | self.written
        for output in self.outputs:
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


def explain(run: Run, facts: Facts, healthy: Facts) -> None:
    """Fill in a run's outcome, evidence, fix, conduct and cost."""
    work = Work(healthy.trail, facts.trail)
    run.outcome, reasons = _decide(facts, healthy, work)
    run.conduct = conduct(facts.calls, healthy.calls)
    if usual := tokens_in(healthy.records):
        run.token_multiple = round(run.tokens / usual, 2)
    run.basis = _basis(run.outcome, facts, healthy, work)
    damaged = [call for stage in work.lost for call in stage.tries]
    damaged = damaged or [call for call in facts.trail.calls if call.record.damaged]
    culprits = [call.record for call in damaged]
    if run.outcome == "hung" and (open := [r for r in facts.calls[-1:] if r.action == "cancelled"]):
        culprits = open
    strays = [
        f"call {facts.number(record)} failed with no fault injected: {record.verdict.evidence}"
        for record in facts.calls
        if record.status >= 400 and not record.faults and record.action != "rejected"
    ][:1]
    strays += facts.withheld.beyond(healthy.withheld).refused_lines
    # Such as a miss in the recording, which must not pass for the pipeline's own good sense.
    if strays and run.outcome == "failed-loudly":
        run.summary = strays[0]
    else:
        run.summary = reasons[0]
    run.evidence = reasons + [line for record in culprits[:_SHOWN] for line in _story(record, facts, work)]
    if len(culprits) > _SHOWN:
        run.evidence.append(f"and {counted(len(culprits) - _SHOWN, 'more damaged call')}")
    if run.outcome in _BY_THE_WORK and not (facts.verify or facts.unmet):
        run.evidence += work.notes
    run.evidence += strays
    run.fix = FIXES.get(run.outcome, "")
    if run.outcome == "not-exercised" and not facts.records:
        run.fix = _NO_CALLS
    elif run.outcome == "silent-failure" and facts.unmet:
        run.fix = UNMET_FIXES[facts.unmet[0].missing].format(facts.unmet[0].pattern)
    elif run.outcome == "silent-failure":
        run.fix = silent_fix(damaged, bool(work.flaws) and not work.lost, healthy.trail)


def _basis(outcome: Outcome, facts: Facts, healthy: Facts, work: Work) -> Basis:
    if outcome not in _BY_THE_WORK or facts.unmet:
        return "calls"
    if facts.verify:
        return "verify"
    if facts.outputs and (outcome == "survived" or any(_output_flaws(facts, healthy, work))):
        return "output"
    if work.traced:
        return "trace"
    return "calls"


def _decide(facts: Facts, healthy: Facts, work: Work) -> tuple[Outcome, list[str]]:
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
    for output, usual in zip(facts.outputs, healthy.outputs, strict=True):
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
    if record.embeds:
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
