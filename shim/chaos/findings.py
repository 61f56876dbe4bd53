"""Gathers the failed runs into findings: one for each cause, at the line to fix."""

from collections.abc import Sequence
from dataclasses import dataclass

from shim.chaos.advice import RULES
from shim.chaos.run import RootCause, Run, pasteable
from shim.chaos.sites import SourceLine

# The worst first.
_OUTCOMES = ("destructive", "poisoned", "silent-failure", "runaway", "hung", "failed-loudly")
_CALLERS = 3


@dataclass(frozen=True)
class ChaosFinding:
    causes: list[RootCause]
    runs: list[Run]  # of each cause

    @property
    def cause(self) -> RootCause:
        return self.causes[0]

    @property
    def run(self) -> Run:
        """The run that shows the finding best."""
        return self.runs[0]

    @property
    def line(self) -> SourceLine | None:
        return self.cause.site.place

    @property
    def stages(self) -> list[str]:
        return list(dict.fromkeys(cause.stage for cause in self.causes))

    @property
    def place(self) -> str:
        return str(self.line or self.cause.stage or self.run.scenario)

    @property
    def title(self) -> str:
        guarded = ", behind the guard" if self.run.shield else ""
        return f"{self.place}  {self.cause.does}{guarded}".strip()

    @property
    def callers(self) -> list[SourceLine]:
        """The line may be a helper's, and the fault its caller's."""
        callers = [cause.site.own[1] for cause in self.causes if len(cause.site.own) > 1]
        return list(dict.fromkeys(callers))[:_CALLERS]

    @property
    def framework(self) -> list[SourceLine]:
        """The line that made the call, and the first one above it in another file."""
        site = self.cause.site
        by_file: dict[str, SourceLine] = {}
        for line in site.framework:
            by_file.setdefault(line.file, line)
        return [line for line in list(by_file.values())[:2] if line != self.line]

    @property
    def gets_through(self) -> list[str]:
        return list(dict.fromkeys(cause.fault for cause in self.causes if cause.fault))

    @property
    def fix(self) -> str:
        """Each fault may need a check of its own, and then the rule's general fix is the one that fits."""
        fixes = {cause.fix for cause in self.causes}
        return self.cause.fix if len(fixes) == 1 else RULES[self.cause.rule].fix

    @property
    def details(self) -> list[str]:
        """All that is said under its title."""
        lines = [f"  {self.line.source}"] if self.line and self.line.source else []
        lines += [f"called from {line}" for line in self.callers]
        lines += [f"through {line}" for line in self.framework]
        if self.gets_through:
            is_silent = self.run.outcome == "silent-failure"
            lines.append(f"{'gets through' if is_silent else 'on'}: {', '.join(self.gets_through)}")
        lines += [*self.cause.evidence.lines, *self.run.notes]
        return [*lines, f"fix: {self.fix}", f"again: {pasteable(self.run.reproduce)}"]


def findings_of(failures: Sequence[Run], are_searched: bool) -> list[ChaosFinding]:
    """A run with one cause shows a finding best, as does one that has the two results to compare.

    A search has already merged its failures by cause, and each that is left has a file of its own.
    """
    gathered: dict[tuple[object, ...], list[tuple[RootCause, Run]]] = {}
    for run in failures:
        for cause in run.causes:
            site = cause.site
            place = (site.own[:1], site.framework[:1]) if site.place else cause.stage
            key = (place, cause.rule, run.shield, are_searched and run.scenario)
            gathered.setdefault(key, []).append((cause, run))
    findings = []
    for pairs in gathered.values():
        pairs.sort(key=lambda pair: (len(pair[1].causes), not pair[0].evidence.healthy, pair[1].faults_fired))
        findings.append(ChaosFinding([cause for cause, _ in pairs], [run for _, run in pairs]))
    return sorted(findings, key=_badness)


def _badness(finding: ChaosFinding) -> tuple[int, int]:
    outcome = finding.run.outcome
    return _OUTCOMES.index(outcome) if outcome in _OUTCOMES else len(_OUTCOMES), -len(finding.runs)
