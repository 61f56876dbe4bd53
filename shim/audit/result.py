"""What an audit found. The terminal report and the JSON both come from this."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from statistics import fmean
from typing import NamedTuple

from shim.audit.items import KINDS, Item, Kind
from shim.audit.steps import Step, Turn
from shim.audit.survival import State
from shim.wire import Json

DIMENSIONS = (
    "accuracy",
    "context_awareness",
    "artifact_trail",
    "completeness",
    "reasoning",
    "instruction_following",
)


class Fate(NamedTuple):
    item: Item
    state: State
    dropped: bool  # no turn that it came from is left


class Tally(list[Fate]):
    def of(self, kind: Kind) -> list[Fate]:
        return [fate for fate in self if fate.item.kind == kind]

    def kept(self, kind: Kind) -> int:
        return sum(fate.state == "kept" for fate in self.of(kind))

    @property
    def retention(self) -> float | None:
        """Each kind weighs the same, or a hundred numbers would hide a lost decision."""
        return _mean(self.kept(kind) / len(self.of(kind)) for kind in KINDS if self.of(kind))


@dataclass(frozen=True)
class Rework:
    tool: str
    arguments: str
    result_changed: bool


@dataclass
class Spend:
    calls: int = 0
    input: int = 0
    output: int = 0
    estimated: bool = False  # some call had no usage

    @property
    def total(self) -> int:
        return self.input + self.output

    def add(self, input: int, output: int, estimated: bool) -> None:
        self.calls += 1
        self.input += input
        self.output += output
        self.estimated |= estimated

    def to_dict(self) -> Json:
        return asdict(self) | {"total": self.total}


@dataclass
class Probe:
    """It has grades or a failure, never both."""

    kind: str
    question: str
    expected: list[str]
    answer: str | None = None
    grades: dict[str, float] | None = None
    failure: str | None = None


@dataclass(eq=False)
class Compaction:
    before: Step
    after: Step
    fates: Tally
    task: Spend  # the whole conversation's
    rework: list[Rework] = field(default_factory=list)
    probes: list[Probe] = field(default_factory=list)

    @property
    def context(self) -> list[Turn]:
        return self.after.context

    def to_dict(self) -> Json:
        summariser = self.after.summariser
        return {
            "before": _size(self.before),
            "after": _size(self.after),
            "summarising_call": summariser.id if summariser else None,
            "retention": self.fates.retention,
            **{kind: _listed(self.fates.of(kind)) for kind in KINDS},
            "rework": list(map(asdict, self.rework)),
            "task_tokens": self.task.to_dict(),
            "probes": list(map(asdict, self.probes)),
        }


@dataclass(eq=False)
class Audit:
    name: str
    calls: int
    tokens: Spend
    compactions: list[Compaction]
    fates: Tally  # each item once, however many compactions it went through
    without_bodies: int = 0
    remote: int = 0
    encrypted: int = 0
    judge_tokens: Spend | None = None

    @property
    def rework(self) -> int:
        return sum(len(compaction.rework) for compaction in self.compactions)

    @property
    def probes(self) -> list[Probe]:
        return [probe for compaction in self.compactions for probe in compaction.probes]

    @property
    def graded(self) -> list[dict[str, float]]:
        return [probe.grades for probe in self.probes if probe.grades]

    def grade(self, *dimensions: str) -> float | None:
        return _mean(grades[name] for grades in self.graded for name in dimensions or DIMENSIONS)

    @property
    def lowest_retention(self) -> float | None:
        shares = [tally.retention for tally in (self.fates, *(c.fates for c in self.compactions))]
        return min((share for share in shares if share is not None), default=None)

    def to_dict(self) -> Json:
        judge = self.judge_tokens and {
            "overall": self.grade(),
            "grades": {name: self.grade(name) for name in DIMENSIONS},
            "scored": len(self.graded),
            "failed": len(self.probes) - len(self.graded),
            "tokens": self.judge_tokens.to_dict(),
        }
        return {
            "recording": self.name,
            "calls": self.calls,
            "retention": self.fates.retention,
            **{kind: {"kept": self.fates.kept(kind), "of": len(self.fates.of(kind))} for kind in KINDS},
            "rework": self.rework,
            "tokens": self.tokens.to_dict(),
            "not_audited": {name: getattr(self, name) for name in ("without_bodies", "remote", "encrypted")},
            "judge": judge,
            "compactions": [compaction.to_dict() for compaction in self.compactions],
        }


def ranked(audits: list[Audit]) -> list[Audit]:
    """Those that can be ranked, best first: by retention, and then by the cost of the whole task."""
    measured = [audit for audit in audits if audit.fates.retention is not None]
    return sorted(measured, key=lambda audit: (-(audit.fates.retention or 0), audit.tokens.total))


def _mean(values: Iterable[float]) -> float | None:
    listed = list(values)
    if not listed:
        return None
    return round(fmean(listed), 4)


def _size(step: Step) -> Json:
    return {"id": step.id, "messages": step.messages, "chars": step.chars, "tokens": step.input}


def _listed(fates: list[Fate]) -> Json:
    listed: Json = {"kept": [], "lost": []}
    for item, state, _ in fates:
        entry: Json = {"text": item.text}
        if item.kind in ("facts", "artifacts"):
            entry["type"] = item.sort
        if item.context:
            entry["context"] = item.context
        if state == "reworded":
            entry["reworded"] = True
        listed["kept" if state == "kept" else "lost"].append(entry)
    return listed
