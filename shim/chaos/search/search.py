"""The search for the smallest sets of faults that a program does not survive.

Each call of the healthy run is a *stage* here; where calls overlap, only each stage's first item is. A
`FaultPlan` says which kinds of failure a stage's tries get in turn. A scenario can only count calls, so a
`RetryModel`, which learns from every run how the program retries, turns a plan into a script of calls. What
really fired is read back from the run, and only that is believed.

The `Agenda` chooses the plans: single faults, then pairs and chains. A run that fails is shrunk, by trying
simpler plans until none fails alike. It is then run once more to confirm it, and merged with other failures
of its cause, which the agenda avoids from then on. The same seed gives the same search.
"""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass, field

from shim.chaos.search.agenda import Agenda
from shim.chaos.search.plans import (
    KINDS,
    Chain,
    FaultPlan,
    HealthyCall,
    PlayedRun,
    RetryModel,
    Script,
    kinds_in,
    plan_of,
    title,
)

_ORDER = list(KINDS)
Play = Callable[[list[Script]], Awaitable[list[PlayedRun]]]
# Runs that are planned together. It does not follow --jobs, or that would change the search.
_BATCH = 4
_WIDTH = 6  # the most stages with faults in one run
_RUNS_TO_SHRINK = 6  # about what a failure needs, so the last runs are planned with less to shrink


def size(plan: FaultPlan) -> tuple[int, int]:
    """Fewer faults first, and then plainer ones."""
    kinds = kinds_in(plan)
    return len(kinds), sum(map(_ORDER.index, kinds))


def simpler(seen: PlayedRun, stages: Sequence[HealthyCall]) -> Iterator[FaultPlan]:
    """The boldest step first. A stage that never got a sound reply is the likeliest cause."""
    chains = dict(seen.plan)
    suspects = [stage for stage in chains if not seen.recovered(stage)]
    if len(chains) > 1:
        for stage in suspects or chains:
            yield plan_of({stage: chains[stage]})
        innocent = [stage for stage in chains if stage not in suspects[:1]]
        if suspects and len(innocent) > 1:
            yield from (plan_of({each: chains[each] for each in (other, suspects[0])}) for other in innocent)
        for stage in chains:
            yield plan_of(chains | {stage: ()})
    for stage, chain in chains.items():
        for shorter in _shorter(chain):
            yield plan_of(chains | {stage: shorter})
    for stage, chain in chains.items():
        for kind in dict.fromkeys(filter(None, chain)):
            if KINDS[kind].plainer in stages[stage].kinds:
                swap = {kind: KINDS[kind].plainer}
                yield plan_of(chains | {stage: [swap.get(each, each) for each in chain]})


def _shorter(chain: Chain) -> Iterator[Chain]:
    if len(chain) > 1:
        yield chain[-1:]
        yield chain[: len(chain) // 2]
        yield from (chain[:at] + chain[at + 1 :] for at in range(len(chain)))


@dataclass
class FoundBug:
    seen: PlayedRun
    confirmed: bool = False  # shrunk to the end, and seen twice
    others: list[FaultPlan] = field(default_factory=list)  # of the same cause

    @property
    def name(self) -> str:
        # A run that survives can fail only for its conduct.
        outcome = self.seen.outcome.replace("survived", "impolite")
        return f"{outcome}-on-{title(self.seen.plan)}"


class _OutOfRuns(Exception):
    pass


class Search:
    """Its findings hold at any moment, so it can be cancelled."""

    def __init__(self, stages: Sequence[HealthyCall], play: Play, runs: int, seed: int = 0) -> None:
        self._stages = stages
        self._play = play
        self._left = runs
        self._width = _WIDTH
        self._retries = RetryModel(stages)
        self._results: dict[FaultPlan, PlayedRun] = {}
        self._confirmed: dict[str, FoundBug] = {}
        self._pending: list[FoundBug] = []
        self.agenda = Agenda(stages, self._retries, seed)
        self.activity = "searching"
        self.unrepeated: list[str] = []  # failures that a second run did not show
        self.exhausted = False  # nothing was left to try

    @property
    def findings(self) -> list[FoundBug]:
        found = dict(self._confirmed)
        for finding in self._pending:
            if not self._looks_known(finding.seen):
                found.setdefault(finding.name, finding)
        return [found[name] for name in sorted(found)]

    def _looks_known(self, seen: PlayedRun) -> bool:
        lost = [title((part,)) for part in seen.plan if not seen.recovered(part[0])]
        known = [title(f.seen.plan) for f in self._confirmed.values() if f.seen.outcome == seen.outcome]
        return bool(lost) and set(lost) <= set(known)

    async def run(self) -> None:
        try:
            while self._left and not self.exhausted:
                await self._round()
        except _OutOfRuns:
            return

    async def _round(self) -> None:
        self.activity = "searching"
        affordable = self._left // _RUNS_TO_SHRINK
        width = self._width
        if not affordable:
            width = 1
        plans = self.agenda.next(max(1, min(_BATCH, affordable)), width)
        self.exhausted = not plans
        batch = await self._runs([self._retries.script(plan) for plan in plans])
        self._pending = [FoundBug(seen) for seen in batch if seen.failed and seen.plan]
        while self._pending:
            await self._settle(self._pending[0])
            del self._pending[0]

    async def _runs(self, scripts: list[Script]) -> list[PlayedRun]:
        if len(scripts) > self._left:
            raise _OutOfRuns
        self._left -= len(scripts)
        batch = await self._play(scripts)
        for seen in batch:
            self._results[seen.plan] = seen
            self._retries.learn(seen)
            self.agenda.learn(seen)
        return batch

    async def _settle(self, finding: FoundBug) -> None:
        self.activity = "shrinking"
        steps = [finding.seen.plan]
        while smaller := await self._smaller(finding.seen):
            finding.seen = smaller
            steps.append(smaller.plan)
        plan = finding.seen.plan
        if finding.seen.outcome == "hung" and len(plan) > 2:
            # Each stage backed off as it should, and only together did they outlast the timeout.
            self._width = len(plan) - 1
            return
        if finding.name not in self._confirmed:
            self.activity = "confirming"
            [again] = await self._runs([finding.seen.script(self._stages)])
            if not _fails_alike(again, finding.seen):
                self.unrepeated.append(finding.name)
                return
            finding.confirmed = True
            self._confirmed[finding.name] = finding
        self.agenda.blame(plan)
        known = self._confirmed[finding.name]
        for step in steps:
            if size(step)[0] == size(plan)[0] and step not in (known.seen.plan, *known.others):
                known.others.append(step)
                self.agenda.blame(step)

    async def _smaller(self, failure: PlayedRun) -> PlayedRun | None:
        for plan in simpler(failure, self._stages):
            seen = await self._result(plan)
            if seen and _fails_alike(seen, failure) and size(seen.plan) < size(failure.plan):
                return seen
        return None

    async def _result(self, plan: FaultPlan) -> PlayedRun | None:
        """None if it is known to be survived."""
        if plan not in self._results and plan not in self.agenda.harmless:
            script = self._retries.script(plan)
            [seen] = await self._runs([script])
            corrected = self._retries.script(plan)
            if seen.plan != plan and corrected != script:  # it missed, and showed where to aim
                [seen] = await self._runs([corrected])
            self._results[plan] = seen
        return self._results.get(plan)


def _fails_alike(seen: PlayedRun, failure: PlayedRun) -> bool:
    return seen.failed and seen.outcome == failure.outcome and bool(seen.plan)
