"""A verdict, its signals, and the user's own contract for answers."""

import re
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

# In order: the first kind that fits wins.
Kind = Literal[
    "error",
    "refused",
    "stalled",
    "degenerate",
    "interrupted",
    "truncated",
    "malformed",
    "empty",
    "tiny",
    "ok",
]
KINDS: tuple[Kind, ...] = get_args(Kind)
MEANINGS: dict[Kind, str] = {
    "error": "The call failed.",
    "refused": "The answer was withheld.",
    "stalled": "Time ran out.",
    "degenerate": "The output repeats itself without end.",
    "interrupted": "The reply broke off.",
    "truncated": "The reply ended early.",
    "malformed": "The reply is unusable.",
    "empty": "Nothing was said.",
    "tiny": "Too little was said.",
    "ok": "The reply is usable, or the provider has paused or queued it.",
}
Level = Literal["fault", "warning", "note"]
Fact = str | int | bool


@dataclass(frozen=True, slots=True)
class Signal:
    """One observation. It is decisive and gives the kind, or a suspicious warning, or a harmless note.

    `facts` are the sizes, places and names behind `detail`. Code reads those, and never the sentence.
    """

    name: str
    level: Level
    detail: str
    facts: dict[str, Fact] = field(default_factory=dict, compare=False, repr=False)

    @property
    def is_decisive(self) -> bool:
        """Files and the manual call this level `fault`. In the source, a fault is one that chaos injects."""
        return self.level == "fault"

    def to_dict(self) -> dict[str, str]:
        return {"name": self.name, "level": self.level, "detail": self.detail}


@dataclass(frozen=True, slots=True)
class Verdict:
    """What a response is. `silent`: it is a 2xx that is not ok, and nothing in it admits that."""

    kind: Kind
    claimed: str | None = None
    silent: bool = False
    signals: tuple[Signal, ...] = ()

    @property
    def evidence(self) -> str:
        """The sentence behind the kind; for an ok response, its warnings."""
        for signal in self.signals:
            if signal.is_decisive:
                return signal.detail
        return "; ".join(signal.detail for signal in self.warnings)

    @property
    def warnings(self) -> list[Signal]:
        return [signal for signal in self.signals if signal.level == "warning"]

    def has(self, name: str) -> bool:
        return any(signal.name == name for signal in self.signals)

    def fact(self, signal_name: str, fact_name: str) -> Fact | None:
        for signal in self.signals:
            if signal.name == signal_name:
                return signal.facts.get(fact_name)
        return None

    def to_dict(self) -> dict[str, Any]:
        signals = [signal.to_dict() for signal in self.signals]
        return {"kind": self.kind, "silent": self.silent, "claimed": self.claimed, "signals": signals}


@dataclass(frozen=True, slots=True)
class Contract:
    min_chars: int = 0
    expect_json: bool = False
    enforce: frozenset[str] = frozenset()  # warnings that are made decisive
    must_survive: tuple[str, ...] = ()
    always_expected: bool = False  # a rule picked this request for them
    markers: tuple[re.Pattern[str], ...] = ()  # these two add to the built-in patterns
    retrieval_tools: tuple[str, ...] = ()
