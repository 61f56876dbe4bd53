"""What an audit found. The terminal report and the JSON both come from this."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from functools import cached_property
from statistics import fmean
from typing import NamedTuple

from shim.audit.items import KINDS, Item, ItemKind
from shim.audit.steps import HistoryStep, HistoryTurn
from shim.audit.survival import ItemState
from shim.records.record import Tokens
from shim.wire import Json

DIMENSIONS = (
    "accuracy",
    "context_awareness",
    "artifact_trail",
    "completeness",
    "reasoning",
    "instruction_following",
)
# A window of so many messages swells and shrinks with them, so only doubling is flagged whatever the cause.
_RUNAWAY = 2
_SWOLLEN = 1.1
_HEADING = 200  # characters that a summary may add to a short history


class Fate(NamedTuple):
    item: Item
    state: ItemState
    dropped: bool  # no turn that it came from is left


class Tally(list[Fate]):
    def of(self, kind: ItemKind) -> list[Fate]:
        return [fate for fate in self if fate.item.kind == kind]

    def kept(self, kind: ItemKind) -> int:
        return sum(fate.state == "kept" for fate in self.of(kind))

    def decisions(self, state: ItemState) -> int:
        return sum(fate.state == state for fate in self.of("decisions"))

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

    def add(self, tokens: Tokens) -> None:
        self.calls += 1
        self.input += tokens.input
        self.output += tokens.output
        self.estimated |= tokens.estimated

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
    before: HistoryStep
    after: HistoryStep
    fates: Tally
    task: Spend  # the whole conversation's
    first_size: int  # of the context before the conversation's first compaction
    rework: list[Rework] = field(default_factory=list)
    probes: list[Probe] = field(default_factory=list)

    @property
    def context(self) -> list[HistoryTurn]:
        return self.after.context

    @cached_property
    def size(self) -> int:
        """The characters that it left, without the turns that have come since."""
        known = Counter(turn.key for turn in self.before.context + self.after.written)
        size = self.after.chars
        for turn in self.after.turns:
            known[turn.key] -= 1  # a second result may be the same as the first
            if known[turn.key] < 0:
                size -= len(turn.text)
        return size

    @property
    def growth(self) -> float:
        return round(max(0, self.size) / max(1, self.first_size), 2)

    @property
    def grew(self) -> bool:
        added = self.size > self.before.chars + _HEADING
        return self.growth > _RUNAWAY or (added and self.growth > _SWOLLEN)

    def to_dict(self) -> Json:
        summariser = self.after.summariser
        return {
            "before": _size(self.before),
            "after": _size(self.after),
            "summarising_call": summariser.id if summariser else None,
            "retention": self.fates.retention,
            "growth": self.growth,
            "grew": self.grew,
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
    at_provider: int = 0  # compactions that the provider reported, and whose result no request shows
    provider_compaction: Spend = field(default_factory=Spend)  # a part of `tokens`
    never_seen: list[str] = field(default_factory=list)  # declared phrases that no request holds
    restarts: list[str] = field(default_factory=list)  # calls that may be compactions that keep nothing
    judge_tokens: Spend | None = None

    @property
    def growth(self) -> float | None:
        return max((compaction.growth for compaction in self.compactions), default=None)

    @property
    def grew(self) -> bool:
        return any(compaction.grew for compaction in self.compactions)

    @property
    def not_audited(self) -> dict[str, int]:
        return {name: getattr(self, name) for name in ("without_bodies", "remote", "encrypted")}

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
            "reworded": self.fates.decisions("reworded"),
            "reversed": self.fates.decisions("reversed"),
            "growth": self.growth,
            "grew": self.grew,
            "rework": self.rework,
            "tokens": self.tokens.to_dict(),
            "not_audited": self.not_audited,
            "compactions_at_provider": self.at_provider,
            "provider_compaction_tokens": self.provider_compaction.to_dict(),
            "judge": judge,
            "compactions": [compaction.to_dict() for compaction in self.compactions],
        }


def ranked(audits: list[Audit]) -> list[Audit]:
    """Those that can be ranked, best first."""
    measured = [audit for audit in audits if audit.fates.retention is not None]
    return sorted(measured, key=_standing)


def _standing(audit: Audit) -> tuple[float, ...]:
    """Keeping everything is easy for a compactor that makes no room, so those come last."""
    fates = audit.fates
    reworded = fates.decisions("reworded")
    return audit.grew, -(fates.retention or 0), fates.decisions("reversed"), -reworded, audit.tokens.total


def _mean(values: Iterable[float]) -> float | None:
    listed = list(values)
    if not listed:
        return None
    return round(fmean(listed), 4)


def _size(step: HistoryStep) -> Json:
    return {"id": step.id, "messages": step.messages, "chars": step.chars, "tokens": step.input}


def _listed(fates: list[Fate]) -> Json:
    listed: Json = {"kept": [], "lost": []}
    for item, state, _ in fates:
        entry: Json = {"text": item.text}
        if item.kind in ("facts", "artifacts"):
            entry["type"] = item.sort
        if item.context:
            entry["context"] = item.context
        if state in ("reworded", "reversed"):
            entry[state] = True
        listed["kept" if state == "kept" else "lost"].append(entry)
    return listed
