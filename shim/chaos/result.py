"""The one result that the terminal, JSON, JUnit and Markdown reports are all made from.

Its text is raw: evidence and output hold what a model or a command said, and each report escapes it.
"""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

import click

from shim.chaos.trace.damage import ask_of
from shim.records.record import Record
from shim.text import counted

# In order: the first outcome that fits wins.
Outcome = Literal[
    "destructive", "runaway", "hung", "not-exercised", "failed-loudly", "silent-failure", "survived"
]
Basis = Literal["verify", "output", "trace", "calls"]  # what decided an outcome

_HOLLOW = (
    "The healthy run is hollow: no reply reached its output, its files or a later request, so these outcomes"
    " prove little. Script the answers that it needs with `--replies FILE`, or record real ones with"
    " `shim run --record calls.jsonl -- CMD` and add `--replay calls.jsonl`."
)
_CACHED = "A cache may have answered: switch it off when $SHIM_CHAOS is set, or empty it and --watch it."


@dataclass(slots=True, kw_only=True)
class Run:
    """One run of the command. Its records hold their bodies, in the order in which the calls began."""

    scenario: str
    about: str = ""
    shield: bool = False
    from_call: int = 1  # the calls before this one were left healthy
    outcome: Outcome = "survived"
    basis: Basis = "calls"
    passed: bool = True
    ran: bool = True  # False if the healthy run showed that no fault could fire
    exit_code: int | None  # None if it had to be ended; the healthy run's if it was not run
    duration: float
    records: list[Record]
    output: str  # the end of its stdout and stderr
    summary: str = ""  # the outcome's reason, in one phrase
    evidence: list[str] = field(default_factory=list)
    fix: str = ""
    reproduce: str = ""

    @property
    def mode(self) -> str:
        return "shielded" if self.shield else "bare"

    @property
    def faults_fired(self) -> int:
        return sum(len(record.faults) for record in self.records)

    @property
    def details(self) -> list[str]:
        """All that is said of a failure."""
        output = [f"| {line}" for line in last_lines(self.output)]
        return [*self.evidence, *output, f"fix: {self.fix}", f"again: {self.reproduce}"]


def last_lines(output: str) -> list[str]:
    lines = click.unstyle(output).splitlines()
    return [line.expandtabs()[:200] for line in lines if line.strip()][-5:]


@dataclass(slots=True)
class Result:
    command: str
    provider: str
    healthy: Run
    runs: list[Run]
    sweep: bool = False
    hollow: bool = False  # nothing shows that the healthy run used its replies
    unjudged: str = ""  # says what LLM traffic of all the runs no format read

    @property
    def warnings(self) -> list[str]:
        """Why the outcomes may mean less than they seem to."""
        warnings = []
        if self.hollow:
            warnings.append(_HOLLOW)
        if self.unjudged:
            warnings.append(f"{self.unjudged}. No fault was tried on that traffic, and no outcome covers it.")
        if idle := sum(run.ran and run.exit_code == 0 and not run.records for run in self.runs):
            warnings.append(f"{counted(idle, 'run')} made no call, unlike the healthy run. {_CACHED}")
        return warnings

    @property
    def not_run(self) -> list[str]:
        """The scenarios of which no run was needed."""
        return [name for name, runs in self.scenarios.items() if not any(run.ran for run in runs)]

    @property
    def failures(self) -> list[Run]:
        return [run for run in self.runs if not run.passed]

    @property
    def first_failures(self) -> list[Run]:
        """In a sweep, only the earliest call at which each scenario fails in each way."""
        first: dict[tuple[str, bool, str], Run] = {}
        for run in self.failures:
            first.setdefault((run.scenario, run.shield, run.outcome), run)
        return list(first.values())

    @property
    def totals(self) -> str:
        counts = Counter(run.outcome for run in self.runs)
        verdict = "passed"
        if self.failures:
            verdict = f"{len(self.failures):,} of {len(self.runs):,} failed"
        return f"{verdict} ({', '.join(f'{n:,} {outcome}' for outcome, n in counts.most_common())})"

    @property
    def prompts(self) -> list[str]:
        """How each call of the healthy run starts, to tell its stage by."""
        return [prompt_of(record) for record in self.healthy.records]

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

    def title(self, run: Run) -> str:
        """A name that no other run has."""
        title = run.scenario
        if self.sweep or run.from_call > 1:
            title += f" from call {run.from_call}"
        if run.shield or len(self.modes) > 1:
            title += f", {run.mode}"
        return title


def prompt_of(record: Record) -> str:
    ask = ask_of(record)
    if not (ask and ask.last):
        return ""
    return " ".join(ask.last.text[:100].split())
