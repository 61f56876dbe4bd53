"""One run, once it has been judged.

Its text is raw: evidence and output hold what a model or a command said, and each report escapes it.
"""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

import click

from shim.chaos.advice import RULES
from shim.chaos.conduct import Conduct
from shim.chaos.evidence import Evidence
from shim.chaos.sites import CallSite
from shim.chaos.withheld import Withheld
from shim.records.record import Record, Try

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

QUIRK = "quirk"  # a fault that damages nothing, such as missing usage
HIDDEN_BY_THE_DRIVER = "and the driver exited 0"
_QUOTED = re.compile(r"""\"'\"|'([^']*)'""")  # as shlex writes a quote, and the rest


class RootCause(NamedTuple):
    """What one stage did wrong in one run."""

    rule: str  # such as `unchecked-reply`
    fix: str
    stage: str
    site: CallSite
    fault: str  # what got through, in words
    evidence: Evidence

    @property
    def does(self) -> str:
        return RULES[self.rule].does

    def shown(self, redact: Callable[[str], str]) -> "RootCause":
        return self._replace(site=self.site.with_source(redact), evidence=self.evidence.shown(redact))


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
    time_in_trouble: float = 0
    stray: str = ""  # says which call failed though no fault struck it
    notes: list[str] = field(default_factory=list)  # of a search, or about a known failure
    causes: list[RootCause] = field(default_factory=list)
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
    return attempt.faults[0].replace("_", "-") if attempt.damaged else QUIRK


def tokens_in(records: list[Record]) -> int:
    """Of every attempt, the guard's too, but for those that the provider turned away."""
    attempts = [attempt for record in records for attempt in record.attempts]
    return sum(each.tokens.input + each.tokens.output for each in attempts if each.response.status < 400)


def last_lines(output: str) -> list[str]:
    lines = click.unstyle(output).splitlines()
    return [line.expandtabs()[:200] for line in lines if line.strip()][-5:]


def pasteable(command: str) -> str:
    """On one line. A quoted argument that holds a newline, or the like, is written as `$'…'`."""

    def rewritten(quoted: re.Match[str]) -> str:
        if quoted[0].isprintable():
            return quoted[0]
        escaped = [each if each.isprintable() and each != "\\" else _escaped(each) for each in quoted[1]]
        return f"$'{''.join(escaped)}'"

    return _QUOTED.sub(rewritten, command)


def _escaped(character: str) -> str:
    known = {"\n": r"\n", "\t": r"\t", "\\": r"\\"}
    return known.get(character) or "".join(f"\\x{byte:02x}" for byte in os.fsencode(character))
