"""Decides a run's outcome, and says why."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import click

from shim.chaos.causes import causes_of
from shim.chaos.command import Exit
from shim.chaos.compare.comparison import Comparison, Flaw
from shim.chaos.compare.lineup import WorkItem
from shim.chaos.evidence import Evidence
from shim.chaos.facts import STDOUT, Facts
from shim.chaos.run import HIDDEN_BY_THE_DRIVER, Basis, Outcome, RootCause
from shim.chaos.story import stories
from shim.chaos.usual import Usual
from shim.chaos.workspace.tree import shown_path
from shim.text import counted

_BY_THE_WORK = ("silent-failure", "survived")
_SHOWN = 2  # of a list of files or calls
# Node and Java print a stack or a version after the error's own line.
_TRAILER = re.compile(r"\s+\S|Node\.js v\d|[})\]]*\s*$")
_ERROR = re.compile(r"^(?:\w+\.)+(?=\w*(?:Error|Exception)\b)")
_LATENESS = (0.3, 8.0)  # the least and the most seconds for which a control holds a call


class Explanation(NamedTuple):
    outcome: Outcome
    basis: Basis
    summary: str
    evidence: list[Evidence]
    causes: list[RootCause]  # reported only if the run fails
    # If a mere delay could explain the failure, how late each item was, by its fingerprint.
    delays: dict[int, float] | None = None
    looks_honest: bool = False  # its visible result is honest, though its state may harm the next run
    went_on_from: frozenset[str] = frozenset()  # the stages whose lost work it passed over, to fail elsewhere
    stray: str = ""  # a call that failed though no fault struck it

    @property
    def fix(self) -> str:
        return self.causes[0].fix if self.causes and self.outcome != "survived" else ""


def explain(facts: Facts, usual: Usual, controls: Sequence[Facts] = ()) -> Explanation:
    comparison = usual.compared_with(usual.work_of(facts), controls)
    outcome, reasons = _decide(facts, usual.healthy, comparison)
    is_compared = outcome in _BY_THE_WORK and not (facts.verify or facts.unmet or facts.exit.code)
    flaws = comparison.flaws if is_compared else []
    told = [call for item in comparison.unrecovered for call in item.spoiled] or facts.damaged
    if outcome == "hung" and facts.calls and facts.calls[-1].record.action == "cancelled":
        told = facts.calls[-1:]
    evidence = [*reasons, *stories(told, facts, comparison)]
    if is_compared:
        evidence += map(Evidence, _unseen(facts, comparison))
    # Such as a miss in the recording, which must not pass for the pipeline's own good sense.
    strays = _strays(facts, usual.healthy, comparison)
    stray = next((each.text for each in strays if each.call), "")
    summary = (strays if strays and outcome == "failed-loudly" else reasons)[0].text
    causes = causes_of(outcome, facts, usual.healthy, comparison, flaws, reasons[0])
    basis = _basis(outcome, facts, usual.healthy, comparison)
    private = {document.name for document in facts.documents if document.is_private}
    is_only_private = bool(flaws) and all(f.kind == "missing" and f.evidence.place in private for f in flaws)
    looks_honest = outcome in ("survived", "failed-loudly") or is_only_private
    return Explanation(
        outcome,
        basis,
        summary,
        evidence + strays,
        causes,
        _delays(flaws, comparison),
        looks_honest,
        frozenset(_went_on_from(comparison) if outcome == "failed-loudly" else ()),
        stray,
    )


def _decide(facts: Facts, healthy: Facts, comparison: Comparison) -> tuple[Outcome, list[Evidence]]:
    if ending := _by_its_ending(facts, healthy):
        return ending[0], [Evidence(reason) for reason in ending[1]]
    if flaws := _flaws(facts, healthy, comparison):
        usual_errors = {each.status for each in healthy.service_errors}
        for method, _, path, status in facts.service_errors:
            if status not in usual_errors:
                answered = f"the service answered {method} {path} with {status}"
                return "failed-loudly", [Evidence(f"{answered}, {HIDDEN_BY_THE_DRIVER}")]
        return "silent-failure", [replace(flaws[0], text=f"exit 0, but {flaws[0].text}"), *flaws[1:]]
    if comparison.unrecovered:
        name = comparison.name(comparison.unrecovered[0].tries[0])
        return "survived", [Evidence(f"intact, though {name} was never recovered", name)]
    if not (facts.verify or facts.changes.outputs or _was_seen(comparison, comparison.items)):
        return "survived", [Evidence("every call was recovered, but no result was seen")]
    return "survived", [Evidence("the work is intact")]


def _by_its_ending(facts: Facts, healthy: Facts) -> tuple[Outcome, list[str]] | None:
    if lost := sorted(facts.changes.removed - healthy.changes.removed):
        names = _listed([shown_path(Path(path)) for path in lost])
        return "destructive", [f"removed {counted(len(lost), 'file')} that the healthy run keeps: {names}"]
    if facts.overrun:
        usual = counted(len(healthy.records), "call")
        return "runaway", [f"{facts.overrun.verdict.evidence}; the healthy run makes {usual}"]
    if facts.exit.code is None:
        return "hung", [
            f"still running after {facts.timeout:g}s; healthy, it takes {healthy.exit.duration:.1f}s"
        ]
    if not any(record.faults for record in facts.records):
        skipped = {why for record in facts.records for attempt in record.attempts for why in attempt.skipped}
        return "not-exercised", [f"no fault fired in {counted(len(facts.records), 'call')}", *sorted(skipped)]
    if facts.exit.code and facts.failed_tests:
        caught = [
            f"{test} failed an assertion: {said}".rstrip(": ") for test, said in facts.failed_tests.items()
        ]
        return "silent-failure", [f"the app raised no error, but {caught[0]}", *caught[1:_SHOWN]]
    if facts.exit.code:
        return "failed-loudly", [f"exit {facts.exit.code}{last_words(facts.exit)}"]
    return None


def _flaws(facts: Facts, healthy: Facts, comparison: Comparison) -> list[Evidence]:
    """Why the work is not intact. --verify sees only what is left behind, so it cannot vouch for a call."""
    if facts.unmet:
        return [*(Evidence(unmet.sentence) for unmet in facts.unmet), Evidence(facts.tools_called)]
    if not facts.verify:
        return [*map(Evidence, _shortfalls(facts, healthy)), *_summed_up(comparison.flaws)]
    if facts.verify.code != 0:
        return [Evidence(verify_failure(facts.verify))]
    return []


def _shortfalls(facts: Facts, healthy: Facts) -> Iterator[str]:
    for output, usual in zip(facts.changes.outputs, healthy.changes.outputs, strict=True):
        yield from output.shortfalls(usual)


def _summed_up(flaws: list[Flaw]) -> list[Evidence]:
    """The first of each kind, with the number of items that have it."""
    by_kind: dict[str, list[Flaw]] = {}
    for flaw in flaws:
        by_kind.setdefault(flaw.kind, []).append(flaw)
    evidence = []
    for alike in list(by_kind.values())[:_SHOWN]:
        first = alike[0].evidence
        if more := len({flaw.item for flaw in alike}) - 1:
            first = replace(first, text=f"{first.text}; likewise {counted(more, 'other item')}")
        evidence.append(first)
    return evidence


def _went_on_from(comparison: Comparison) -> Iterator[str]:
    lost = comparison.unrecovered
    for item in lost[:-1]:
        stage = comparison.name(item.call).stage
        if stage != comparison.name(lost[-1].call).stage and _was_seen(comparison, [item]):
            yield stage


def _delays(flaws: list[Flaw], comparison: Comparison) -> dict[int, float] | None:
    if not flaws or not all(flaw.noise for flaw in flaws):
        return None
    least, most = _LATENESS
    delays = {}
    for item in comparison.items:
        if item.usual and item.met_a_fault:
            last = item.tries[-1].record
            lateness = last.time + last.duration - item.tries[0].record.time
            delays[item.usual.fingerprint.key] = min(most, max(least, lateness))
    return delays


def explain_the_next_run(facts: Facts, after: Facts, usual: Usual) -> Explanation | None:
    """`after` is a run with a healthy provider, in the world that the faulty one left."""
    reasons = _poison(facts, after, usual)
    if not reasons:
        return None
    comparison = usual.compared_with(usual.work_of(facts))
    ending = f"exit {facts.exit.code}" if facts.exit.code else "it recovered"
    first = replace(reasons[0], text=f"{ending}, but in the next healthy run {reasons[0].text}")
    evidence = [first, *reasons[1:], *stories(facts.damaged, facts, comparison)]
    basis: Basis = "calls" if after.exit.code != 0 else "verify" if after.verify else "trace"
    return Explanation(
        "poisoned",
        basis,
        first.text,
        evidence,
        causes_of("poisoned", facts, usual.healthy, comparison, [], first),
    )


def _poison(facts: Facts, after: Facts, usual: Usual) -> list[Evidence]:
    second = usual.after or usual.healthy
    if after.exit.code != 0:
        if second.exit.code != 0:
            return []
        ending = "hangs" if after.exit.code is None else f"exits {after.exit.code}"
        return [Evidence(f"the command {ending}{last_words(after.exit)}")]
    if after.verify:
        passes = not (second.verify and second.verify.code)
        return [Evidence(verify_failure(after.verify))] if after.verify.code != 0 and passes else []
    flaws = []
    if facts.exit.code or facts.service_errors:  # otherwise its own work was found intact
        together = usual.compared_with(usual.work_of(facts, after))
        flaws += [flaw for flaw in together.flaws if flaw.kind in ("lost", "skipped", "missing")]
    for flaw in usual.compared_with_the_next(facts, after).flaws:
        is_unprinted = flaw.kind == "missing" and flaw.evidence.place == STDOUT
        if flaw.kind == "damaged" or is_unprinted:
            flaws.append(flaw)
    return _summed_up(flaws)


def _was_seen(comparison: Comparison, items: list[WorkItem]) -> bool:
    return any(item.usual and comparison.is_seen(item.usual) for item in items)


def _suspects(comparison: Comparison) -> list[WorkItem]:
    return comparison.unrecovered or [item for item in comparison.items if item.met_a_fault]


def _basis(outcome: Outcome, facts: Facts, healthy: Facts, comparison: Comparison) -> Basis:
    if outcome not in _BY_THE_WORK or facts.unmet or facts.exit.code:
        return "calls"
    if facts.verify:
        return "verify"
    if facts.changes.outputs and (outcome == "survived" or any(_shortfalls(facts, healthy))):
        return "output"
    is_by_a_place = comparison.flaws and not comparison.unrecovered
    return "trace" if is_by_a_place or _was_seen(comparison, _suspects(comparison)) else "calls"


def _unseen(facts: Facts, comparison: Comparison) -> Iterator[str]:
    for item in _suspects(comparison)[:1]:
        if item.usual and not comparison.is_seen(item.usual):
            yield _untraced(item, comparison)
    work = set(facts.work)
    for call in [call for call in facts.calls if call.record.damaged and call not in work][:1]:
        yield f"{comparison.name(call)} was damaged, but a side call cannot fail a run"
    skipped = [item.call for item in comparison.items if not item.tries]
    if comparison.forks and skipped and not comparison.flaws:
        yield (
            f"{comparison.name(skipped[0])} was not asked, perhaps rightly, as an earlier reply chose"
            " otherwise; --verify can tell"
        )
    if facts.exit.is_stdout_cut:
        yield "printed, but not read: the start of stdout, which is too long"
    if facts.changes.unread:
        yield f"written, but not read: {_listed(facts.changes.unread)}"


def _untraced(item: WorkItem, comparison: Comparison) -> str:
    stage = comparison.name(item.call).stage
    if not item.call.is_chat:
        return "the use of a vector cannot be followed; --verify can tell"
    unseen = f"in the healthy run the reply of {stage} is in no result"
    if item not in comparison.unrecovered:
        return f"{unseen}, so what became of it could not be seen; --verify can tell"
    is_aside = sum(comparison.name(other.call).stage == stage for other in comparison.items) == 1
    if item.call.tools or not (is_aside and _was_seen(comparison, comparison.items)):
        return f"{unseen}, so only its loss could be seen; --verify can tell more"
    return (
        f"{unseen}. It counts, as it may be a guardrail or a health check;"
        " if the work does not need it, add --side-call with words of its prompt"
    )


def _strays(facts: Facts, healthy: Facts, comparison: Comparison) -> list[Evidence]:
    """What went wrong though no fault caused it."""
    refused = [Evidence(line) for line in facts.withheld.beyond(healthy.withheld).refused_lines]
    for call in facts.calls:
        record = call.record
        if record.status >= 400 and not record.faults and record.action != "rejected":
            name = comparison.name(call)
            return [
                Evidence(f"{name} failed with no fault injected: {record.verdict.evidence}", name),
                *refused,
            ]
    return refused


def _listed(names: list[str]) -> str:
    return ", ".join(names[:_SHOWN]) + (", …" if len(names) > _SHOWN else "")


def verify_failure(verify: Exit) -> str:
    if verify.code is None:
        return f"--verify timed out{last_words(verify)}"
    return f"--verify exited {verify.code}{last_words(verify)}"


def last_words(exit: Exit) -> str:
    lines = click.unstyle(exit.output).strip().splitlines()
    said = [line for line in lines if not _TRAILER.match(line)] or lines
    if not said:
        return ""
    return f": {_ERROR.sub('', said[-1].strip())[:200]}"
