"""The one result that every report is made from."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from shim.chaos.conduct import Conduct
from shim.chaos.findings import ChaosFinding, findings_of
from shim.chaos.run import HIDDEN_BY_THE_DRIVER, Run
from shim.text import counted

_HOLLOW = (
    "The healthy run is hollow: no reply reached its output, its files or a later request, so these outcomes"
    " prove little."
)
_CACHED = "A cache may have answered: switch it off when $SHIM_CHAOS is set, or empty it and --watch it."
_NEXT_RUN_UNCHECKED = (
    "no run was checked for what it leaves to the next one, so a pass may hide `poisoned`. With --in-place,"
    " that check needs the program's state to be restored: name it with --watch."
)


class StageSummary(NamedTuple):
    name: str
    calls: int  # in the healthy run
    prompt: str  # how its first one starts


@dataclass(frozen=True, slots=True)
class Result:
    command: str
    provider: str
    healthy: Run
    runs: list[Run]
    sweep: bool = False
    hollow: bool = False  # nothing shows that the healthy run used its replies
    doubts: list[str] = field(default_factory=list)  # of each stage at which it did no real work
    way_out: str = ""  # for either
    stages: list[StageSummary] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)  # the stages at which no scenario was started
    prompts: list[str] = field(default_factory=list)  # of each healthy call, as --from-call counts them
    script: str = ""  # the first file that the command names
    checked_next_runs: bool = True  # False if no run could have been found `poisoned`
    unjudged: str = ""  # says what LLM traffic of all the runs no format read
    now_passing: list[str] = field(default_factory=list)  # the titles of known failures that passed
    searched: list[str] = field(default_factory=list)  # what a search covered; `runs` are its findings

    @property
    def warnings(self) -> list[str]:
        """Why the outcomes may mean less than they seem to."""
        warnings = []
        if self.hollow:
            warnings.append(f"{_HOLLOW} {self.way_out}".strip())
        elif self.doubts:
            why = f"the healthy run may have done no real work {'; '.join(self.doubts)}."
            warnings.append(f"{why} Outcomes there prove little. {self.way_out}".strip())
        if self.left_out:
            warnings.append(
                f"scenarios were started at only the first {len(self.stages) - len(self.left_out)} stages."
                f" Left out: {', '.join(self.left_out)}. `--stage NAME` plays one."
            )
        if hidden := sum(HIDDEN_BY_THE_DRIVER in run.summary for run in self.runs):
            warnings.append(
                f"in {counted(hidden, 'run')} the driver exited 0 on an HTTP error. The service was honest"
                " there, so that counts as failed-loudly. Have the driver fail, as `curl -f` does."
            )
        if astray := [run for run in self.runs if run.stray and run.outcome != "poisoned"]:
            warnings.append(
                f"the outcome of {counted(len(astray), 'run')} may not be the scenario's doing."
                f" In {self.title(astray[0])}, {astray[0].stray}"
            )
        if self.unjudged:
            warnings.append(f"{self.unjudged}. No fault was tried on that traffic, and no outcome covers it.")
        if idle := sum(run.ran and run.exit_code == 0 and not run.records for run in self.runs):
            warnings.append(f"{counted(idle, 'run')} made no call, unlike the healthy run. {_CACHED}")
        if broken := [run for run in self.runs if run.outcome == "not-exercised" and run.exit_code]:
            warnings.append(
                f"in {counted(len(broken), 'run')} the command failed before any fault fired, unlike the"
                f" healthy run. The first is {self.title(broken[0])}."
            )
        if not self.checked_next_runs and (self.searched or any(run.passed for run in self.runs)):
            warnings.append(_NEXT_RUN_UNCHECKED)
        if refused := [run for run in self.runs if run.withheld.beyond(self.healthy.withheld).refused_lines]:
            first = refused[0].withheld.beyond(self.healthy.withheld).refusals
            warnings.append(
                f"in {counted(len(refused), 'run')} shim refused what the healthy run never tried, so a real"
                f" run may end otherwise. In {self.title(refused[0])} it {first.refused_lines[0]};"
                f" `{first.flags}` allows that."
            )
        return warnings

    @property
    def withheld_lines(self) -> list[str]:
        """What the healthy run was kept from doing, and then what only other runs tried."""
        usual = self.healthy.withheld
        lines = usual.lines
        if usual.refused_lines:
            lines.append(f"to allow what was refused, add: {usual.refusals.flags}")
        titles: dict[str, list[str]] = {}
        for run in self.runs:
            for line in run.withheld.beyond(usual).kept_back_lines:
                titles.setdefault(line, []).append(self.title(run))
        for line, names in titles.items():
            others = f" and {counted(len(names) - 1, 'other run')}" if names[1:] else ""
            lines.append(f"{line}, in {names[0]}{others}")
        return lines

    @property
    def not_run(self) -> list[str]:
        """The scenarios of which no run was needed."""
        return [name for name, runs in self.scenarios.items() if not any(run.ran for run in runs)]

    @property
    def failures(self) -> list[Run]:
        return [run for run in self.runs if not run.passed]

    @property
    def findings(self) -> list[ChaosFinding]:
        return findings_of(self.failures, bool(self.searched))

    @property
    def known(self) -> list[Run]:
        return [run for run in self.runs if run.known]

    @property
    def now_passing_line(self) -> str:
        """Names the known failures that passed, if any did."""
        if not self.now_passing:
            return ""
        return f"known to fail, but now passing: {'; '.join(self.now_passing)}"

    @property
    def conduct_lines(self) -> list[str]:
        """The first case of each conduct, unless it is a finding."""
        first: dict[tuple[bool, Conduct], Run] = {}
        for run in self.runs:
            for name in run.conduct:
                if run.passed or not run.misconduct:
                    first.setdefault((run.shield, name), run)
        return [f"{self.title(run)}: {name}: {run.conduct[name]}" for (_, name), run in first.items()]

    @property
    def totals(self) -> str:
        if not self.runs:
            return "passed (no finding)"
        passing = [run for run in self.runs if run.passed]
        passed = f"({_by_outcome(passing)})"
        if self.known:
            passed += f", with {counted(len(self.known), 'known failure')}"
        if not self.failures:
            return f"passed {passed}"
        failed = f"{len(self.failures):,} of {len(self.runs):,} failed ({_by_outcome(self.failures)})"
        return f"{failed}; {len(passing):,} passed {passed}" if passing else failed

    @property
    def coverage(self) -> dict[StageSummary, list[str]]:
        """Each stage, with the kinds of failure that it met in any run."""
        met: dict[str, set[str]] = {}
        for run in self.runs:
            for stage, kinds in run.struck.items():
                met.setdefault(stage, set()).update(kinds)
        return {stage: sorted(met.get(stage.name, ())) for stage in self.stages}

    @property
    def coverage_lines(self) -> list[str]:
        """A search tells its own, since `runs` holds only its findings."""
        if self.searched:
            return []
        lines = []
        for stage, kinds in self.coverage.items():
            lines.append(f"{stage.name} ({counted(stage.calls, 'call')}): {', '.join(kinds) or 'no fault'}")
        return lines

    @property
    def modes(self) -> list[str]:
        """`bare`, `shielded`, or both."""
        return list(dict.fromkeys(run.mode for run in self.runs))

    @property
    def scenarios(self) -> dict[str, list[Run]]:
        """Each scenario's runs: bare before shielded, and in a sweep call by call."""
        grouped: dict[str, list[Run]] = {}
        for run in self.runs:
            grouped.setdefault(run.scenario, []).append(run)
        return grouped

    @property
    def rows(self) -> dict[tuple[str, str], dict[str, Run]]:
        """By scenario and stage, the run in each mode. A scenario that needed no run is left out."""
        rows: dict[tuple[str, str], dict[str, Run]] = {}
        for run in self.runs:
            if run.ran:
                rows.setdefault((run.scenario, run.stage), {})[run.mode] = run
        return rows

    def title(self, run: Run) -> str:
        """A name that no other run has."""
        title = run.scenario
        if run.is_by_stage:
            if len(self.stages) > 1 and run.ran:
                title += f" at {run.stage}"
        elif self.sweep or run.from_call > 1:
            title += f" from call {run.from_call} ({run.stage})"
        if run.shield or len(self.modes) > 1:
            title += f", {run.mode}"
        return title


def _by_outcome(runs: list[Run]) -> str:
    return ", ".join(f"{n:,} {outcome}" for outcome, n in Counter(run.outcome for run in runs).most_common())
