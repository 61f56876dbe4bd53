"""The search's terms: faults by stage, as it thinks of them, and by call, as a scenario gives them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Any, Literal, NamedTuple

from shim.chaos.search.kinds import KINDS, SPARED

Lane = Literal["chat", "embeddings"]  # each counts its calls by itself
Chain = tuple[str, ...]  # the kinds that a stage's tries get in turn
Plot = tuple[tuple[int, Chain], ...]  # by stage, in order
Script = Mapping[Lane, Chain]  # the kinds that a lane's calls get in turn


class HealthyCall(NamedTuple):
    """One call of the healthy run. Its retries and fallbacks are its further tries."""

    kinds: tuple[str, ...]  # those that can apply
    lane: Lane = "chat"


class PlayedCall(NamedTuple):
    stage: int
    kind: str = SPARED  # what fired
    site: str = ""  # differs when the pipeline asks in another way, as of a fallback model


@dataclass(frozen=True)
class Seen:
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
    def plot(self) -> Plot:
        return plot_of({stage: [call.kind for call in calls] for stage, calls in self.tries.items()})

    def recovered(self, stage: int) -> bool:
        return self.tries[stage][-1].kind == SPARED

    def script(self, stages: Sequence[HealthyCall]) -> Script:
        """The faults that fired, which are all that it takes to repeat the run."""
        return script_of(self.calls, stages)


def plot_of(chains: Mapping[int, Sequence[str]]) -> Plot:
    return tuple((stage, _trimmed(chain)) for stage, chain in sorted(chains.items()) if any(chain))


def script_of(calls: Iterable[PlayedCall], stages: Sequence[HealthyCall]) -> Script:
    lanes: dict[Lane, list[str]] = {stage.lane: [] for stage in stages}
    for call in calls:
        lanes[stages[call.stage].lane].append(call.kind)
    return {lane: _trimmed(kinds) for lane, kinds in lanes.items()}


def _trimmed(kinds: Sequence[str]) -> Chain:
    last = max((at for at, kind in enumerate(kinds, 1) if kind), default=0)
    return tuple(kinds[:last])


def kinds_in(plot: Plot) -> list[str]:
    return [kind for _, chain in plot for kind in chain if kind]


def title(plot: Plot) -> str:
    """Such as `500-then-empty`. It names no stage, so it outlives a change to the pipeline."""
    return "-later-".join("-then-".join(_repeats(chain)) for _, chain in plot)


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
            if len(script) > 1:
                phase["only"] = lane
            if kind:
                phase["faults"] = KINDS[kind].faults
            written.append(phase)
    return written
