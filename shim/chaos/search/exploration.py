"""Gives the search a runner to play with, and makes an ordinary result of its findings."""

import asyncio
import shlex
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from itertools import groupby
from pathlib import Path

from shim.chaos.result import Result, Run
from shim.chaos.runner import Runner
from shim.chaos.search import saving
from shim.chaos.search.plot import Plot, Script, Seen, phases
from shim.chaos.search.reading import RunReader
from shim.chaos.search.search import FoundBug, Search
from shim.errors import UsageError
from shim.faults.scenario import Scenario
from shim.text import counted

_PIPED = "/dev/stdin"  # stands for the file in the command that repeats a finding that was not saved
_OTHERS_SHOWN = 6


class Exploration:
    """`begun` gets the result of the healthy run, and `progress` a line after each later one."""

    _search: Search
    _reader: RunReader
    _result: Result

    def __init__(
        self, runs: int, seed: int, begun: Callable[[Result], None], progress: Callable[[str], None]
    ) -> None:
        self._runs = runs
        self._seed = seed
        self._begun = begun
        self._progress = progress
        self._outcomes: Counter[str] = Counter()
        self._failures: dict[Seen, Run] = {}

    @property
    def has_played(self) -> bool:
        return bool(self._outcomes)

    async def drive(self, runner: Runner) -> Result:
        self._result = await runner.begin()
        self._reader = await asyncio.to_thread(RunReader, self._result.healthy.records)
        self._search = Search(self._reader.stages, lambda s: self._play(runner, s), self._runs, self._seed)
        self._begun(self._result)
        await self._search.run()
        if self._outcomes.keys() <= {"not-exercised"}:
            raise UsageError("nothing was tested: no fault fired. If a cache answered, switch it off")
        self._result.unjudged = runner.unjudged()
        return self._result

    async def _play(self, runner: Runner, scripts: list[Script]) -> list[Seen]:
        scenarios = [Scenario.model_validate({"name": _PIPED, "phases": phases(each)}) for each in scripts]
        batch = []
        for run in await runner.play(scenarios):
            seen = self._reader.seen(run)
            batch.append(seen)
            if seen.failed:
                self._failures[seen] = run
            self._outcomes[run.outcome] += 1
            found = sum(finding.confirmed for finding in self._search.findings)
            state = f"[{self._outcomes.total()}/{self._runs}] {found} found, {self._search.activity}"
            self._progress(f"{state}: {run.outcome} on {_told(seen.plot) or 'no fault'}")
        return batch

    def result(self, folder: Path | None) -> Result:
        """What has been found so far. Each finding is saved in `folder`, if there is one."""
        runs = [self._run(finding, folder) for finding in self._search.findings]
        return replace(self._result, runs=runs, searched=self._covered())

    def _run(self, finding: FoundBug, folder: Path | None) -> Run:
        run = self._failures[finding.seen]
        script = finding.seen.script(self._reader.stages)
        faults = _told(finding.seen.plot)
        about = f"Ended in {run.outcome} on {faults}."
        notes = [f"faults: {faults}"]
        if others := [_told(plot) for plot in sorted(finding.others)]:
            if len(others) > _OTHERS_SHOWN:
                others[_OTHERS_SHOWN:] = [f"and {len(others) - _OTHERS_SHOWN} more"]
            notes.append(f"also with: {'; '.join(others)}")
        if not finding.confirmed:
            notes.append("the search ended before this was fully shrunk and run again")
        reproduce = f"echo {shlex.quote(saving.one_line(finding.name, script))} | {run.reproduce}"
        if folder:
            try:
                path = saving.save(folder, finding.name, saving.text(finding.name, about, script))
            except OSError as error:
                notes.append(f"not saved: cannot write to {folder}: {error.strerror}")
            else:
                reproduce = run.reproduce.replace(_PIPED, shlex.quote(str(path)), 1)
        evidence = run.evidence + notes
        return replace(run, scenario=finding.name, about=about, evidence=evidence, reproduce=reproduce)

    def _covered(self) -> list[str]:
        search = self._search
        covered = search.agenda.coverage
        outcomes = ", ".join(f"{n:,} {outcome}" for outcome, n in self._outcomes.most_common())
        lines = [
            f"searched with seed {self._seed} in {counted(self._outcomes.total(), 'run')} ({outcomes})",
            f"covered {covered.singles:,} of {counted(covered.all_singles, 'single fault')}"
            f" on {counted(len(self._reader.stages), 'call')},"
            f" {covered.pairs:,} of {counted(covered.all_pairs, 'ordered pair')}"
            f" and {counted(covered.longer, 'longer sequence')}",
        ]
        if search.exhausted:
            lines.append("nothing was left to try")
        if unrepeated := sorted({*search.unrepeated} - {finding.name for finding in search.findings}):
            lines.append(f"left out, as a second run ended otherwise: {', '.join(unrepeated)}")
        return lines


def _told(plot: Plot) -> str:
    """Such as `500 then empty at stage 2`."""
    stages = []
    for stage, chain in plot:
        steps = [_step(kind or "a sound reply", len(list(same))) for kind, same in groupby(chain)]
        stages.append(f"{' then '.join(steps)} at stage {stage + 1}")
    return ", ".join(stages)


def _step(kind: str, times: int) -> str:
    if times == 1:
        return kind
    return f"{kind} {times} times"
