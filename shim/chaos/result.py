"""The one result that the terminal, JSON, JUnit and Markdown reports are all made from.

Its text is raw: evidence and output hold what a model or a command said, and each report escapes it.
"""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

import click

from shim.chaos.conduct import Conduct
from shim.chaos.evidence import Evidence
from shim.chaos.findings import Cause, Finding, findings_of, pasteable
from shim.chaos.withheld import Withheld
from shim.records.record import Record, Try
from shim.text import counted

# In order: the first outcome that fits wins.
Outcome = Literal[
    "destructive",
    "runaway",
    "hung",
    "not-exercised",
    "silent-failure",
    "poisoned",
    "failed-loudly",
    "survived",
]
Basis = Literal["verify", "output", "trace", "calls"]  # what decided an outcome

_HOLLOW = (
    "The healthy run is hollow: no reply reached its output, its files or a later request, so these outcomes"
    " prove little."
)
HIDDEN_BY_THE_DRIVER = "and the driver exited 0"
_CACHED = "A cache may have answered: switch it off when $SHIM_CHAOS is set, or empty it and --watch it."


@dataclass(frozen=True, slots=True, kw_only=True)
class Run:
    """One run of the command. Its records hold their bodies, in the order in which the calls began."""

    scenario: str
    about: str = ""
    shield: bool = False
    stage: str = ""  # at which its scenario began
    from_call: int = 1  # the calls before this one were left healthy
    is_by_stage: bool = False  # it was aimed at that stage, and not at that call
    is_first: bool = False  # no stage before that one could meet its faults
    outcome: Outcome = "survived"
    basis: Basis = "calls"
    passed: bool = True
    ran: bool = True  # False if the healthy run showed that no fault could fire
    exit_code: int | None  # None if it had to be ended; the healthy run's if it was not run
    duration: float
    records: list[Record]
    call_stages: list[str] = field(default_factory=list)  # of each record
    output: str  # the end of its stdout and stderr
    summary: str = ""  # the outcome's reason, in one phrase
    evidence: list[Evidence] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # of a search, or about a known failure
    causes: list[Cause] = field(default_factory=list)
    fix: str = ""
    reproduce: str = ""
    conduct: dict[Conduct, str] = field(default_factory=dict)  # each with its evidence
    must_be_polite: bool = False
    token_multiple: float | None = None  # of the healthy run's; None if either is not known
    known: bool = False  # it passes only because its failure is accepted
    reason: str = ""  # for accepting it
    withheld: Withheld = field(default_factory=Withheld)

    @property
    def mode(self) -> str:
        return "shielded" if self.shield else "bare"

    @property
    def faults_fired(self) -> int:
        return sum(len(record.faults) for record in self.records)

    @property
    def struck(self) -> dict[str, list[str]]:
        """The kinds of failure that each stage met. Damage that the guard would not see goes by its name."""
        kinds: dict[str, list[str]] = {}
        for stage, record in zip(self.call_stages, self.records, strict=False):
            for attempt in record.attempts:
                if attempt.faults:
                    kinds.setdefault(stage, []).append(_kind_met(attempt))
        return kinds

    @property
    def evidence_lines(self) -> list[str]:
        return [*(line for each in self.evidence for line in each.lines), *self.notes]

    def noting(self, *notes: str) -> "Run":
        return replace(self, notes=[*self.notes, *notes])

    @property
    def tokens(self) -> int:
        return tokens_in(self.records)

    @property
    def cost(self) -> str:
        if self.token_multiple is None:
            return "-"
        return f"{self.token_multiple:,.1f}x"

    @property
    def misconduct(self) -> list[Conduct]:
        """The conduct for which it fails."""
        if self.must_be_polite:
            return list(self.conduct)
        return []

    @property
    def conduct_lines(self) -> list[str]:
        return [f"{name}: {evidence}" for name, evidence in self.conduct.items()]

    @property
    def label(self) -> str:
        """Its outcome, and what else decides whether it passes."""
        if self.known:
            return f"{self.outcome} (known)"
        if self.misconduct:
            return f"{self.outcome} (impolite)"
        return self.outcome

    @property
    def why(self) -> str:
        return self.reason or "; ".join([*self.misconduct, self.summary])

    @property
    def details(self) -> list[str]:
        """All that is said of a failure."""
        output = [f"| {line}" for line in last_lines(self.output)]
        advice = [f"fix: {self.fix}", f"again: {pasteable(self.reproduce)}"]
        return [*self.evidence_lines, *self.conduct_lines, *output, *advice]


def _kind_met(attempt: Try) -> str:
    if attempt.verdict.kind != "ok":
        return attempt.verdict.kind
    return attempt.faults[0].replace("_", "-") if attempt.damaged else "quirk"


def tokens_in(records: list[Record]) -> int:
    """Of every attempt, the guard's too, but for those that the provider turned away."""
    attempts = [attempt for record in records for attempt in record.attempts]
    return sum(each.tokens.input + each.tokens.output for each in attempts if each.response.status < 400)


def last_lines(output: str) -> list[str]:
    lines = click.unstyle(output).splitlines()
    return [line.expandtabs()[:200] for line in lines if line.strip()][-5:]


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
        if self.unjudged:
            warnings.append(f"{self.unjudged}. No fault was tried on that traffic, and no outcome covers it.")
        if idle := sum(run.ran and run.exit_code == 0 and not run.records for run in self.runs):
            warnings.append(f"{counted(idle, 'run')} made no call, unlike the healthy run. {_CACHED}")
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
    def findings(self) -> list[Finding]:
        return findings_of(self.failures)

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
