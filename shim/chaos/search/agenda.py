"""What is still to be tried, and what to try next.

A goal is a small plan. Goals that the pipeline is likely to recover from share a run, each on a stage of
its own, since a few calls already give more pairs than anyone has runs.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import combinations
from random import Random
from typing import NamedTuple

from shim.chaos.plan import default_budget
from shim.chaos.search.plans import (
    KINDS,
    LASTING,
    SPARED,
    Chain,
    FaultPlan,
    HealthyCall,
    PlayedRun,
    RetryModel,
    kinds_in,
    plainest,
    plan_of,
)

_NEAR = 3  # a pair across stages spans at most this many
_SHARED_MISSES = 2  # then a goal gets one run to itself

# Goals are taken by cost, the lowest first. A pair costs what the table of kinds says, plus these.
_SINGLE = -100
_LASTING = -1
_NEW_BEHAVIOUR = -1.5
_ACROSS_STAGES = 2
_UNSHARED = 1
_TRIED_ELSEWHERE = 0.5  # as stages tend to share their code
_EXPLAINED = 1000  # it would most likely repeat a finding


class Coverage(NamedTuple):
    singles: int
    all_singles: int
    pairs: int
    all_pairs: int
    longer: int


class Agenda:
    def __init__(self, stages: Sequence[HealthyCall], retries: RetryModel, seed: int) -> None:
        self._stages = stages
        self._retries = retries
        self._seed = seed
        self._goals: set[FaultPlan] = set()
        self._open: dict[FaultPlan, float] = {}
        self._covered: set[FaultPlan] = set()
        self._misses: Counter[FaultPlan] = Counter()
        self._planned: set[tuple[Chain, ...]] = set()
        self._behaviours: set[tuple[int, tuple[str, ...]]] = set()
        self._failing: set[FaultPlan] = set()
        self._causes: set[tuple[Chain, ...]] = set()
        self._outage = default_budget(len(stages)) + 1  # tries, so that endless retries run out of calls
        self.harmless: set[FaultPlan] = set()
        for number, stage in enumerate(stages):
            for kind in stage.kinds:
                self._add(((number, (kind,)),), _SINGLE + KINDS[kind].as_second)

    @property
    def coverage(self) -> Coverage:
        sizes = Counter(len(kinds_in(goal)) for goal in self._goals)
        done = Counter(len(kinds_in(goal)) for goal in self._goals & self._covered)
        return Coverage(done[1], sizes[1], done[2], sizes[2], done.total() - done[1] - done[2])

    def next(self, runs: int, width: int) -> list[FaultPlan]:
        """Up to `runs` plans, each with faults on up to `width` stages."""
        plans: list[FaultPlan] = []
        waiting = sorted(self._open, key=self._cost)
        while waiting and len(plans) < runs:
            goals = self._shared(waiting, width)
            plans.append(plan_of({stage: chain for goal in goals for stage, chain in goal}))
            for goal in goals:
                waiting.remove(goal)
                self._planned.add(_chains(goal))
                self._misses[goal] += 1  # until a run covers it
                if self._misses[goal] > _SHARED_MISSES:
                    del self._open[goal]
        return plans

    def _shared(self, waiting: list[FaultPlan], width: int) -> list[FaultPlan]:
        first, *others = waiting
        goals = [first]
        if self._misses[first] >= _SHARED_MISSES or self._is_explained(first):
            return goals
        room = set(range(len(self._stages)))
        if not self._is_safe(first):
            room = set(range(first[-1][0]))  # the run may end there
        taken = dict(first)
        for goal in others:
            if len(taken) >= width or room <= taken.keys():
                break
            fits = all(stage in room and stage not in taken for stage, _ in goal)
            if fits and self._is_safe(goal) and not self._is_explained(goal):
                goals.append(goal)
                taken |= dict(goal)
        return goals

    def _is_safe(self, goal: FaultPlan) -> bool:
        if self._misses[goal] >= _SHARED_MISSES or len(goal[0][1]) == self._outage:
            return False
        if "stall" in kinds_in(goal):  # waits add up, and could pass for a hang
            return False
        return all(self._retries.recovers(stage, chain) for stage, chain in goal)

    def _is_explained(self, goal: FaultPlan) -> bool:
        kinds = kinds_in(goal)
        if len(kinds) == 1:
            return kinds == ["stall"] and _chains(goal) in self._causes  # each costs a whole timeout
        if any(((stage, (kind,)),) in self._failing for stage, chain in goal for kind in {*chain}):
            return True
        plain = tuple(tuple(map(plainest, chain)) for _, chain in goal)
        return plain in self._causes or _chains(goal) in self._causes

    def _cost(self, goal: FaultPlan) -> float:
        cost = self._open[goal]
        if _chains(goal) in self._planned:
            cost += _TRIED_ELSEWHERE
        if self._is_explained(goal):
            cost += _EXPLAINED
        if not self._is_safe(goal):
            cost += _UNSHARED
        return cost

    def blame(self, plan: FaultPlan) -> None:
        """This plan fails, with nothing to spare."""
        self._failing.add(plan)
        self._causes.add(_chains(plan))

    def learn(self, seen: PlayedRun) -> None:
        for goal in self._met(seen):
            self._covered.add(goal)
            self._open.pop(goal, None)
        for stage, chain in seen.plan:
            if seen.outcome == "survived" and not seen.failed:
                self.harmless.add(((stage, chain),))
            self._follow(seen, stage, chain)
            if len(chain) == 1 and seen.recovered(stage):
                self._pair_with_later_stages(stage, chain[0])

    def _met(self, seen: PlayedRun) -> Iterator[FaultPlan]:
        """A run has one outcome, so a stage that went on with its damage can hide behind another."""
        told = seen.plan
        if seen.outcome != "survived" and len(told) > 1:
            told = tuple(part for part in told if seen.recovered(part[0]) or _ended_loudly(seen, part[0]))
        for stage, chain in told:
            yield from (((stage, chain[:length]),) for length in range(1, len(chain) + 1))
        for (early, before), (late, after) in combinations(told, 2):
            yield from (((early, (kind,)), (late, after[:1])) for kind in before)
        for stage, chain in seen.plan:
            if len(set(chain)) == 1 and not seen.recovered(stage) and len(chain) > 1:
                yield ((stage, chain[:1] * self._outage),)

    def _follow(self, seen: PlayedRun, stage: int, chain: Chain) -> None:
        """Aim at the tries that the faults uncovered: the first retries, and any that asks in a new way."""
        tries = seen.tries[stage]
        sites = tuple(call.site for call in tries)
        kinds = tuple(call.kind for call in tries)
        if chain[0] == SPARED:
            return
        for number in range(1, min(len(tries), len(chain) + 2)):
            behaviour = (stage, tuple(dict.fromkeys(sites[: number + 1])))
            is_new = behaviour not in self._behaviours and sites[number] not in sites[:number]
            self._behaviours.add(behaviour)
            cost = KINDS[chain[0]].as_first
            if is_new and (number > 1 or (stage, sites[:1]) in self._behaviours):
                cost += _NEW_BEHAVIOUR
            if is_new or len(chain) == 1 or number == 1:
                for kind in self._stages[stage].kinds:
                    self._add(((stage, (*kinds[:number], kind)),), cost + KINDS[kind].as_second)
        if len(tries) > 1 and chain[0] in LASTING:
            self._add(((stage, chain[:1] * self._outage),), _LASTING + 2 * KINDS[chain[0]].as_first)

    def _pair_with_later_stages(self, stage: int, first: str) -> None:
        for later in range(stage + 1, min(stage + 1 + _NEAR, len(self._stages))):
            for second in self._stages[later].kinds:
                cost = _ACROSS_STAGES + KINDS[first].as_first + KINDS[second].as_second
                self._add(((stage, (first,)), (later, (second,))), cost)

    def _add(self, goal: FaultPlan, cost: float) -> None:
        if goal not in self._goals and goal not in self._covered:
            self._open[goal] = cost + Random(f"{self._seed}/{goal}").random()
        self._goals.add(goal)


def _chains(plan: FaultPlan) -> tuple[Chain, ...]:
    return tuple(chain for _, chain in plan)


def _ended_loudly(seen: PlayedRun, stage: int) -> bool:
    return seen.outcome == "failed-loudly" and seen.calls[-1].stage == stage
