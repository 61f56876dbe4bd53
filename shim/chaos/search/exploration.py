"""Gives the search a runner to play with, reads its runs, and reports and saves its findings."""

import asyncio
import json
import shlex
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import count, groupby
from pathlib import Path
from typing import Any

from shim.chaos.forecast import Forecast
from shim.chaos.result import Result, Run
from shim.chaos.runner import Runner
from shim.chaos.search.plans import (
    KINDS,
    SPARED,
    FaultPlan,
    HealthyCall,
    PlayedCall,
    PlayedRun,
    Script,
    phases,
)
from shim.chaos.search.search import FoundBug, Search
from shim.chaos.trace import trail
from shim.chaos.trace.lineup import line_up
from shim.errors import UsageError
from shim.faults.scenario import Scenario
from shim.records.record import Record, Try
from shim.text import counted

_PIPED = "/dev/stdin"  # stands for the file in the command that repeats a finding that was not saved
_OTHERS_SHOWN = 6


class RunReader:
    """It makes forecasts, so build it outside any loop."""

    def __init__(self, healthy: list[Record]) -> None:
        self._healthy = _trail(healthy)
        self.stages = [HealthyCall(_kinds_for(record), record.traffic.name) for record in _faultable(healthy)]

    def seen(self, run: Run) -> PlayedRun:
        faulty = _trail(run.records)
        stage_of = self._stages_of(faulty)
        latest = {stage.traffic: number for number, stage in reversed(list(enumerate(self.stages)))}
        timed = []
        for call in sorted([*faulty.calls, *faulty.side], key=lambda call: call.number):
            record = call.record
            traffic = record.traffic.name
            if traffic not in latest:
                continue
            # Work that the healthy run did not do belongs to the stage that led to it.
            latest[traffic] = stage_of.get(call, latest[traffic])
            for attempt in record.attempts:
                site = f"{attempt.upstream} {attempt.model} {call.site} {record.stream}"
                timed.append((record.time + attempt.start, PlayedCall(latest[traffic], _kind(attempt), site)))
        failed = not run.passed and run.outcome != "not-exercised"
        return PlayedRun(run.outcome, failed, tuple(call for _, call in sorted(timed)))

    def _stages_of(self, faulty: trail.Trail) -> dict[trail.TracedCall, int]:
        twins = dict(zip(faulty.side, self._healthy.side, strict=False))
        for stage in line_up(self._healthy, faulty):
            if stage.usual:
                twins |= dict.fromkeys(stage.tries, stage.usual)
        return {call: usual.number - 1 for call, usual in twins.items()}


def _faultable(records: list[Record]) -> list[Record]:
    return [record for record in records if record.attempts and record.traffic.is_guarded]


def _trail(records: list[Record]) -> trail.Trail:
    return trail.Trail(_faultable(records), {}, ())


def _kinds_for(record: Record) -> tuple[str, ...]:
    forecast = Forecast([record])
    return tuple(
        name
        for name, kind in KINDS.items()
        if not forecast.obstacles(Scenario.model_validate({"faults": kind.faults[:1]}))
    )


def _kind(attempt: Try) -> str:
    """Told from what fired, since calls that overlap need not meet the faults in the planned order."""
    status = attempt.response.status
    for name, kind in KINDS.items():
        has_them_all = set(attempt.faults) <= {fault["fault"] for fault in kind.faults}
        if attempt.faults and has_them_all and kind.faults[0].get("status", status) == status:
            return name
    return SPARED


def text(name: str, about: str, script: Script) -> str:
    """In the library's style."""
    lines = [f"name: {name}", f"about: {json.dumps(about)}", "phases:"]
    for phase in phases(script):
        lines.append(f"  - calls: {phase['calls']}")
        if "only" in phase:
            lines.append(f"    only: {phase['only']}")
        if "faults" in phase:
            lines.append("    faults:")
            lines += [f"      - {_flow(fault)}" for fault in phase["faults"]]
    return "\n".join(lines) + "\n"


def one_line(name: str, script: Script) -> str:
    return _flow({"name": name, "phases": phases(script)})


def _flow(value: Mapping[str, Any]) -> str:
    """Every word in it is the search's own, and needs no quotes."""
    return json.dumps(value).replace('"', "")


def save(folder: Path, name: str, text: str) -> Path:
    """Overwrites nothing. A file that says the same already will do."""
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{name}.yaml"
    numbers = count(2)
    while path.exists() or path.is_symlink():
        if path.is_file() and path.read_bytes() == text.encode():
            return path
        path = folder / f"{name}-{next(numbers)}.yaml"
    with path.open("x", encoding="utf-8") as file:
        file.write(text)
    return path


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
        self._failures: dict[PlayedRun, Run] = {}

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
        self._result = replace(self._result, unjudged=runner.unjudged())
        return self._result

    async def _play(self, runner: Runner, scripts: list[Script]) -> list[PlayedRun]:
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
            self._progress(f"{state}: {run.outcome} on {_told(seen.plan) or 'no fault'}")
        return batch

    def result(self, folder: Path | None) -> Result:
        """What has been found so far. Each finding is saved in `folder`, if there is one."""
        runs = [self._run(finding, folder) for finding in self._search.findings]
        return replace(self._result, runs=runs, searched=self._covered())

    def _run(self, finding: FoundBug, folder: Path | None) -> Run:
        run = self._failures[finding.seen]
        script = finding.seen.script(self._reader.stages)
        faults = _told(finding.seen.plan)
        about = f"Ended in {run.outcome} on {faults}."
        notes = [f"faults: {faults}"]
        if others := [_told(plan) for plan in sorted(finding.others)]:
            if len(others) > _OTHERS_SHOWN:
                others[_OTHERS_SHOWN:] = [f"and {len(others) - _OTHERS_SHOWN} more"]
            notes.append(f"also with: {'; '.join(others)}")
        if not finding.confirmed:
            notes.append("the search ended before this was fully shrunk and run again")
        reproduce = f"echo {shlex.quote(one_line(finding.name, script))} | {run.reproduce}"
        if folder:
            try:
                path = save(folder, finding.name, text(finding.name, about, script))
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


def _told(plan: FaultPlan) -> str:
    """Such as `500 then empty at stage 2`."""
    stages = []
    for stage, chain in plan:
        steps = [_step(kind or "a sound reply", len(list(same))) for kind, same in groupby(chain)]
        stages.append(f"{' then '.join(steps)} at stage {stage + 1}")
    return ", ".join(stages)


def _step(kind: str, times: int) -> str:
    if times == 1:
        return kind
    return f"{kind} {times} times"
