"""The search: try, shrink what fails, run it again, and merge it with others of its cause."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field

from shim.chaos.search.agenda import Agenda
from shim.chaos.search.habits import Habits
from shim.chaos.search.plot import HealthyCall, Plot, Script, Seen, title
from shim.chaos.search.shrink import simpler, size

Play = Callable[[list[Script]], Awaitable[list[Seen]]]

# Runs that are planned together. It does not follow --jobs, or that would change the search.
_BATCH = 4
_WIDTH = 6  # the most stages with faults in one run
_RUNS_TO_SHRINK = 6  # about what a failure needs, so the last runs are planned with less to shrink


@dataclass
class FoundBug:
    seen: Seen
    confirmed: bool = False  # shrunk to the end, and seen twice
    others: list[Plot] = field(default_factory=list)  # of the same cause

    @property
    def name(self) -> str:
        # A run that survives can fail only for its conduct.
        outcome = self.seen.outcome.replace("survived", "impolite")
        return f"{outcome}-on-{title(self.seen.plot)}"


class _OutOfRuns(Exception):
    pass


class Search:
    """Its findings hold at any moment, so it can be cancelled."""

    def __init__(self, stages: Sequence[HealthyCall], play: Play, runs: int, seed: int = 0) -> None:
        self._stages = stages
        self._play = play
        self._left = runs
        self._width = _WIDTH
        self._habits = Habits(stages)
        self._results: dict[Plot, Seen] = {}
        self._confirmed: dict[str, FoundBug] = {}
        self._pending: list[FoundBug] = []
        self.agenda = Agenda(stages, self._habits, seed)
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

    def _looks_known(self, seen: Seen) -> bool:
        lost = [title((part,)) for part in seen.plot if not seen.recovered(part[0])]
        known = [title(f.seen.plot) for f in self._confirmed.values() if f.seen.outcome == seen.outcome]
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
        plots = self.agenda.next(max(1, min(_BATCH, affordable)), width)
        self.exhausted = not plots
        batch = await self._runs([self._habits.script(plot) for plot in plots])
        self._pending = [FoundBug(seen) for seen in batch if seen.failed and seen.plot]
        while self._pending:
            await self._settle(self._pending[0])
            del self._pending[0]

    async def _runs(self, scripts: list[Script]) -> list[Seen]:
        if len(scripts) > self._left:
            raise _OutOfRuns
        self._left -= len(scripts)
        batch = await self._play(scripts)
        for seen in batch:
            self._results[seen.plot] = seen
            self._habits.learn(seen)
            self.agenda.learn(seen)
        return batch

    async def _settle(self, finding: FoundBug) -> None:
        self.activity = "shrinking"
        steps = [finding.seen.plot]
        while smaller := await self._smaller(finding.seen):
            finding.seen = smaller
            steps.append(smaller.plot)
        plot = finding.seen.plot
        if finding.seen.outcome == "hung" and len(plot) > 2:
            # Each stage backed off as it should, and only together did they outlast the timeout.
            self._width = len(plot) - 1
            return
        if finding.name not in self._confirmed:
            self.activity = "confirming"
            [again] = await self._runs([finding.seen.script(self._stages)])
            if not _fails_alike(again, finding.seen):
                self.unrepeated.append(finding.name)
                return
            finding.confirmed = True
            self._confirmed[finding.name] = finding
        self.agenda.blame(plot)
        known = self._confirmed[finding.name]
        for step in steps:
            if size(step)[0] == size(plot)[0] and step not in (known.seen.plot, *known.others):
                known.others.append(step)
                self.agenda.blame(step)

    async def _smaller(self, failure: Seen) -> Seen | None:
        for plot in simpler(failure, self._stages):
            seen = await self._result(plot)
            if seen and _fails_alike(seen, failure) and size(seen.plot) < size(failure.plot):
                return seen
        return None

    async def _result(self, plot: Plot) -> Seen | None:
        """None if it is known to be survived."""
        if plot not in self._results and plot not in self.agenda.harmless:
            script = self._habits.script(plot)
            [seen] = await self._runs([script])
            corrected = self._habits.script(plot)
            if seen.plot != plot and corrected != script:  # it missed, and showed where to aim
                [seen] = await self._runs([corrected])
            self._results[plot] = seen
        return self._results.get(plot)


def _fails_alike(seen: Seen, failure: Seen) -> bool:
    return seen.failed and seen.outcome == failure.outcome and bool(seen.plot)
