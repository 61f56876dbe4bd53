"""The search's terms: kinds of failure, plans by stage, and the scripts that aim a plan at calls."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Any, Literal, NamedTuple

SPARED = ""  # in place of a kind, for a call that is left healthy
LASTING = ("500", "empty", "429", "truncated")  # also tried on every retry, to reach the last resort
Chain = tuple[str, ...]  # the kinds that a stage's tries get in turn
FaultPlan = tuple[tuple[int, Chain], ...]  # by stage, in order


class PhaseLane(NamedTuple):
    """Calls that go through a scenario's phases by themselves, as a phase says it."""

    key: Literal["only", "stage"]
    name: str


Script = Mapping[PhaseLane, Chain]  # what the calls of each lane get in turn


class FailureKind(NamedTuple):
    faults: list[dict[str, Any]]
    # The search tries low sums first: errors tend to open a path, and bad replies to slip through it.
    as_first: float
    as_second: float
    plainer: str = ""  # what shrinking tries in its place


KINDS = {
    "500": FailureKind([{"fault": "http_error", "status": 500}], 0, 1),
    "empty": FailureKind([{"fault": "empty"}], 1, 0),
    "truncated": FailureKind([{"fault": "truncate"}], 1, 0),
    "429": FailureKind([{"fault": "http_error", "status": 429}], 0.5, 2, "500"),
    "disconnect": FailureKind([{"fault": "disconnect"}], 1, 2, "500"),
    "cut": FailureKind([{"fault": "cut_stream"}], 2, 1.5, "500"),
    "400": FailureKind([{"fault": "http_error", "status": 400}], 2.5, 3, "500"),
    "error-in-200": FailureKind([{"fault": "error_in_200"}], 2.5, 1.5, "500"),
    "html": FailureKind([{"fault": "html_page"}], 2.5, 2, "500"),
    "error-event": FailureKind([{"fault": "error_event"}], 2.5, 2, "500"),
    "refusal": FailureKind([{"fault": "refusal"}], 2, 1, "empty"),
    "tiny": FailureKind([{"fault": "tiny"}], 3, 1.5, "empty"),
    "masked": FailureKind(
        [{"fault": "truncate"}, {"fault": "finish_reason", "to": "stop"}], 3, 1.5, "truncated"
    ),
    "lost-call": FailureKind([{"fault": "lost_call"}], 2.5, 1.5, "empty"),
    "broken-arguments": FailureKind([{"fault": "broken_arguments"}], 1.5, 1),
    "invalid-arguments": FailureKind([{"fault": "invalid_arguments"}], 2.5, 1.5, "broken-arguments"),
    "unknown-tool": FailureKind([{"fault": "unknown_tool"}], 2.5, 2, "broken-arguments"),
    "missing-row": FailureKind([{"fault": "missing_row"}], 2, 0),
    "zero-vector": FailureKind([{"fault": "zero_vector"}], 2, 1, "missing-row"),
    "stall": FailureKind([{"fault": "stall"}], 2.5, 5, "500"),
}


def plainest(kind: str) -> str:
    if not kind:
        return kind
    return KINDS[kind].plainer or kind


class HealthyCall(NamedTuple):
    """One call of the healthy run. Its retries and fallbacks are its further tries."""

    kinds: tuple[str, ...]  # those that can apply
    lane: PhaseLane = PhaseLane("only", "chat")


class PlayedCall(NamedTuple):
    stage: int
    kind: str = SPARED  # what fired
    site: str = ""  # differs when the pipeline asks in another way, as of a fallback model


@dataclass(frozen=True)
class PlayedRun:
    """What the search learns from a run."""

    outcome: str
    failed: bool
    calls: tuple[PlayedCall, ...]

    @cached_property
    def tries(self) -> dict[int, list[PlayedCall]]:
        tries: dict[int, list[PlayedCall]] = {}
        for call in self.calls:
            tries.setdefault(call.stage, []).append(call)
        return tries

    @cached_property
    def plan(self) -> FaultPlan:
        return plan_of({stage: [call.kind for call in calls] for stage, calls in self.tries.items()})

    def recovered(self, stage: int) -> bool:
        return self.tries[stage][-1].kind == SPARED

    def script(self, stages: Sequence[HealthyCall]) -> Script:
        """The faults that fired, which are all that it takes to repeat the run."""
        return script_of(self.calls, stages)


def plan_of(chains: Mapping[int, Sequence[str]]) -> FaultPlan:
    return tuple((stage, _trimmed(chain)) for stage, chain in sorted(chains.items()) if any(chain))


def script_of(calls: Iterable[PlayedCall], stages: Sequence[HealthyCall]) -> Script:
    by_lane: dict[PhaseLane, list[str]] = {stage.lane: [] for stage in stages}
    for call in calls:
        by_lane[stages[call.stage].lane].append(call.kind)
    return {lane: _trimmed(kinds) for lane, kinds in by_lane.items()}


def _trimmed(kinds: Sequence[str]) -> Chain:
    last = max((at for at, kind in enumerate(kinds, 1) if kind), default=0)
    return tuple(kinds[:last])


def kinds_in(plan: FaultPlan) -> list[str]:
    return [kind for _, chain in plan for kind in chain if kind]


def title(plan: FaultPlan) -> str:
    """Such as `500-then-empty`. It names no stage, so it outlives a change to the pipeline."""
    return "-later-".join("-then-".join(_repeats(chain)) for _, chain in plan)


def _repeats(chain: Chain) -> Iterable[str]:
    for kind, same in groupby(filter(None, chain)):
        if len(list(same)) > 1:
            yield f"repeated-{kind}"
        else:
            yield kind


def phases(script: Script) -> list[dict[str, Any]]:
    """As in a scenario file."""
    written = []
    for lane, kinds in script.items():
        for kind, same in groupby(kinds):
            phase: dict[str, Any] = {"calls": len(list(same))}
            if len(script) > 1 or lane.key == "stage":
                phase[lane.key] = lane.name
            if kind:
                phase["faults"] = KINDS[kind].faults
            written.append(phase)
    return written


class RetryModel:
    """Learns how often and when the program retries each stage, to turn a plan into a script of calls."""

    def __init__(self, stages: Sequence[HealthyCall]) -> None:
        self._stages = stages
        self._further: dict[tuple[int, Chain], int] = {}  # the tries that followed a chain
        self._retried: dict[tuple[int, int], dict[Chain, bool]] = {}  # by stage and length of chain
        self._waits_for: dict[tuple[int, int], int] = {}  # the last stage to begin before a stage's nth try

    def learn(self, seen: PlayedRun) -> None:
        for stage, chain in seen.plan:
            tries = len(seen.tries[stage])
            self._further[stage, chain] = tries - len(chain)
            for length in range(1, len(chain) + 1):
                self._further.setdefault((stage, chain[:length]), 1)
                self._retried.setdefault((stage, length), {})[chain[:length]] = tries > length
        latest = 0
        made = [0] * len(self._stages)
        for call in seen.calls:
            latest = max(latest, call.stage)
            if made[call.stage]:
                self._waits_for[call.stage, made[call.stage]] = latest
            made[call.stage] += 1

    def recovers(self, stage: int, chain: Chain) -> bool:
        """Whether another try is likely to follow."""
        if (stage, chain) in self._further:
            return self._further[stage, chain] > 0
        if self._further.get((stage, chain[-1:])) == 0:
            return False
        alike = self._retried.get((stage, len(chain)), {})
        return 2 * sum(alike.values()) >= len(alike)

    def script(self, plan: FaultPlan) -> Script:
        chains = dict(plan)
        timed = []
        for stage in range(len(self._stages)):
            turn = stage
            for number, kind in enumerate(self._tries(stage, chains.get(stage))):
                turn = max(turn, self._waits_for.get((stage, number), turn))
                timed.append(((turn, turn != stage, stage, number), PlayedCall(stage, kind)))
        return script_of((call for _, call in sorted(timed)), self._stages)

    def _tries(self, stage: int, chain: Chain | None) -> Chain:
        if not chain:
            return (SPARED,)
        further = self._further.get((stage, chain), int(self.recovers(stage, chain)))
        return chain + (SPARED,) * further
