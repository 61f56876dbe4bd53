"""Failures that a team has accepted, and how a result stands against them."""

from dataclasses import dataclass, field
from typing import Literal

from pydantic import Field

from shim.chaos.conduct import Conduct
from shim.chaos.result import Outcome, Result, Run
from shim.config.values import Model


class Entry(Model):
    """It covers one run, so that what is accepted bare, or at one call, hides nothing elsewhere."""

    scenario: str = Field(min_length=1)
    outcome: Outcome
    shield: bool = False
    from_call: int = Field(1, ge=1)
    conduct: tuple[Conduct, ...] = ()
    reason: str | None = None

    def is_about(self, run: Run) -> bool:
        return (self.scenario, self.shield, self.from_call) == (run.scenario, run.shield, run.from_call)

    def accepts(self, run: Run) -> bool:
        return self.outcome == run.outcome and {*run.misconduct} <= {*self.conduct}

    def still_holds(self, run: Run) -> bool:
        """Of a run that passed. Another job may be stricter than this one, and need the entry."""
        if run.outcome == "not-exercised":
            return True  # which shows nothing either way
        if self.outcome != run.outcome:
            return False
        return run.outcome != "survived" or any(name in run.conduct for name in self.conduct)

    @property
    def failure(self) -> str:
        return ", ".join([self.outcome, *self.conduct])


class KnownFailures(Model):
    version: Literal[1] = 1
    known: tuple[Entry, ...] | None = None


@dataclass
class Changes:
    """What would make the entries agree with a result. Numbers are places in their list."""

    added: list[Entry] = field(default_factory=list)
    changed: dict[int, Entry] = field(default_factory=dict)
    removed: set[int] = field(default_factory=set)

    def __bool__(self) -> bool:
        return bool(self.added or self.changed or self.removed)

    def applied(self, entries: list[Entry]) -> list[Entry]:
        kept = [self.changed.get(at, entry) for at, entry in enumerate(entries) if at not in self.removed]
        return kept + self.added


def changes_for(result: Result, entries: list[Entry]) -> Changes:
    """Entries about runs that were not made are left alone."""
    changes = Changes()
    for run in result.runs:
        own = {at: entry for at, entry in enumerate(entries) if entry.is_about(run)}
        if run.passed:
            if _now_passes(run, list(own.values())):
                changes.removed.update(own)
        elif not own:
            changes.added.append(_entry(run))
        elif not any(entry.accepts(run) for entry in own.values()):
            at = next((at for at, entry in own.items() if entry.outcome == run.outcome), min(own))
            conduct = tuple(sorted({*own[at].conduct, *run.misconduct}))
            changes.changed[at] = own[at].model_copy(update={"outcome": run.outcome, "conduct": conduct})
    return changes


def name_those_now_passing(result: Result, entries: list[Entry]) -> None:
    for run in result.runs:
        own = [entry for entry in entries if entry.is_about(run)]
        if run.passed and _now_passes(run, own):
            result.now_passing.append(result.title(run))


def accept(result: Result, entries: list[Entry]) -> None:
    """Let each known failure pass, and say of the others how they differ from what is known."""
    for run in result.failures:
        own = [entry for entry in entries if entry.is_about(run)]
        if entry := next((entry for entry in own if entry.accepts(run)), None):
            run.passed = True
            run.known = True
            run.reason = " ".join((entry.reason or "").split())
        elif own:
            run.evidence.append(f"changed: the known failure is {own[0].failure}")
        elif any(entry.scenario == run.scenario for entry in entries):
            run.evidence.append("new: this scenario is known to fail only with another shield or from_call")


def _now_passes(run: Run, own: list[Entry]) -> bool:
    return bool(own) and not any(entry.still_holds(run) for entry in own)


def _entry(run: Run) -> Entry:
    return Entry(
        scenario=run.scenario,
        outcome=run.outcome,
        shield=run.shield,
        from_call=run.from_call,
        conduct=tuple(run.misconduct),
        reason="",
    )
