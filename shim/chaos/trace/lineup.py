"""Lines up a faulty run's calls with the healthy run's."""

from dataclasses import dataclass, field
from itertools import product

from shim.chaos.trace.text import Mark, unstamped
from shim.chaos.trace.trail import TracedCall, Trail


@dataclass(eq=False)
class Stage:
    """One piece of work: the healthy run's call, and the faulty run's tries. Either can be missing."""

    usual: TracedCall | None
    tries: list[TracedCall] = field(default_factory=list)

    @property
    def answers(self) -> list[TracedCall]:
        return [call for call in self.tries if call.sound]

    @property
    def spoiled(self) -> list[TracedCall]:
        return [call for call in self.tries if not call.sound]

    @property
    def faulted(self) -> bool:
        return any(call.record.faults or not call.sound for call in self.tries)

    @property
    def lost(self) -> bool:
        """Whether it went wrong where the healthy run did not, and was never recovered."""
        if self.answers or not self.tries:
            return False
        if self.usual:
            return self.usual.sound
        return any(call.record.damaged for call in self.tries)


def line_up(healthy: Trail, faulty: Trail) -> list[Stage]:
    """A call that lines up with a healthy one is that stage. An extra call after a fault is a retry."""
    likeness = _Likeness(healthy, faulty)
    twins = _same_requests(healthy.calls, faulty.calls)
    twins |= _like_requests(healthy.calls, faulty.calls, twins, likeness)
    stages = {call: Stage(call) for call in healthy.calls}
    extras: list[Stage] = []
    faulted: list[Stage] = []
    for call in faulty.calls:
        if call in twins:
            stage = stages[twins[call]]
        elif retried := _retried(call, faulted, likeness, healthy, faulty):
            stage = retried
        else:
            stage = Stage(None)
            extras.append(stage)
        stage.tries.append(call)
        if stage.faulted and stage not in faulted:
            faulted.append(stage)
    return [*stages.values(), *extras]


class _Likeness:
    """Compares two requests by their templates, since a fault changes the replies that they quote."""

    def __init__(self, *trails: Trail) -> None:
        self._quoted: set[Mark] = {mark for trail in trails for call in trail.calls for mark in call.marks}
        self._templates: dict[TracedCall, set[str]] = {}

    def __call__(self, one: TracedCall, other: TracedCall) -> float:
        ours = self._template(one)
        theirs = self._template(other)
        same = [
            one.site == other.site,
            one.prompt.media == other.prompt.media,
            one.prompt.last.role == other.prompt.last.role,
        ]
        return sum(same) + len(ours & theirs) / max(1, len(ours | theirs))

    def _template(self, call: TracedCall) -> set[str]:
        if call not in self._templates:
            self._templates[call] = {*unstamped(call.question).without(self._quoted)}
        return self._templates[call]


def _same_requests(usual: list[TracedCall], calls: list[TracedCall]) -> dict[TracedCall, TracedCall]:
    free: dict[object, list[TracedCall]] = {}
    for call in reversed(usual):
        free.setdefault((call.site, call.prompt), []).append(call)
    return {call: same.pop() for call in calls if (same := free.get((call.site, call.prompt)))}


def _like_requests(
    usual: list[TracedCall], calls: list[TracedCall], twins: dict[TracedCall, TracedCall], likeness: _Likeness
) -> dict[TracedCall, TracedCall]:
    """The likest first, however unlike: taking the next stage for a retry would excuse a lost reply."""
    taken = set(twins.values())
    free = [call for call in usual if call not in taken]
    unplaced = [call for call in calls if call not in twins]
    spoiled = [call for call in calls if not call.sound]
    # A call that is more like a failed one that it repeats than like a stage is not that stage.
    floors = {
        call: max((likeness(call, failed) for failed in spoiled if _repeats(call, failed)), default=0)
        for call in unplaced
    }
    pairs = [(call, twin) for call, twin in product(unplaced, free) if _same_sort(call, twin)]
    scores = {pair: likeness(*pair) for pair in pairs}
    found: dict[TracedCall, TracedCall] = {}
    for call, twin in sorted(scores, key=scores.__getitem__, reverse=True):
        if call not in found and twin not in taken and scores[call, twin] >= floors[call]:
            found[call] = twin
            taken.add(twin)
    return found


def _same_sort(one: TracedCall, other: TracedCall) -> bool:
    """A vector is no answer to a chat request, nor the reverse."""
    return one.record.traffic is other.record.traffic


def _repeats(call: TracedCall, failed: TracedCall) -> bool:
    return call.number > failed.number and call.prompt.retries(failed.prompt)


def _retried(
    call: TracedCall, faulted: list[Stage], likeness: _Likeness, healthy: Trail, faulty: Trail
) -> Stage | None:
    def repeats(stage: Stage) -> bool:
        return any(_repeats(call, earlier) for earlier in stage.tries)

    def is_other_work(stage: Stage) -> bool:
        """Such as the answer that a guardrail would have stopped."""
        was_unseen = stage.usual and not healthy.left_trace(stage.usual)
        return bool(was_unseen and faulty.left_trace(call) and not repeats(stage))

    def rank(stage: Stage) -> tuple[bool, bool, float, int]:
        last = stage.tries[-1]
        return repeats(stage), not stage.answers, likeness(call, last), last.number

    alike = [stage for stage in faulted if _same_sort(call, stage.tries[0])]
    return max((stage for stage in alike if not is_other_work(stage)), key=rank, default=None)
