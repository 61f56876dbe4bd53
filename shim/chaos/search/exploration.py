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

from shim.chaos.calls import ModelCall, calls_of
from shim.chaos.compare.lineup import line_up
from shim.chaos.forecast import Forecast
from shim.chaos.result import Result
from shim.chaos.run import Run
from shim.chaos.runner import Runner
from shim.chaos.search.plans import (
    KINDS,
    SPARED,
    FaultPlan,
    HealthyCall,
    PhaseLane,
    PlayedCall,
    PlayedRun,
    Script,
    phases,
)
from shim.chaos.search.search import FoundBug, Search
from shim.chaos.usual import Usual
from shim.conversation.identity import site_of
from shim.errors import UsageError
from shim.faults.scenario import Scenario
from shim.records.record import Record, Try
from shim.text import counted

_PIPED = "/dev/stdin"  # stands for the file in the command that repeats a finding that was not saved
_OTHERS_SHOWN = 6


class RunReader:
    """Puts runs in the search's terms. Build it in a thread, since a `Forecast` runs its own event loop."""

    def __init__(self, usual: Usual) -> None:
        self._usual = usual
        # Calls that overlap cannot be counted, so there the search strikes each stage's first item.
        is_concurrent = any(stage.is_concurrent for stage in usual.stages)
        calls = [stage.items[0] for stage in usual.stages] if is_concurrent else usual.calls
        self._numbers = {call: number for number, call in enumerate(_faultable(calls))}
        self.names = [usual.naming.name(call) for call in self._numbers]
        self.stages = []
        for call, name in zip(self._numbers, self.names, strict=True):
            lane = PhaseLane("only", call.record.traffic.name)
            if is_concurrent:
                lane = PhaseLane("stage", name.stage)
            self.stages.append(HealthyCall(_kinds_for(call.record), lane))

    def seen(self, run: Run) -> PlayedRun:
        calls = _faultable(calls_of(run.records))
        numbers = self._numbers_of(calls)
        latest = {stage.lane: number for number, stage in reversed(list(enumerate(self.stages)))}
        timed = []
        for call in calls:
            record = call.record
            lane = PhaseLane("only", record.traffic.name)
            if call in numbers:
                number = latest[self.stages[numbers[call]].lane] = numbers[call]
            elif lane in latest:  # work that the healthy run did not do belongs to the stage that led to it
                number = latest[lane]
            else:
                continue
            for attempt in record.attempts:
                site = f"{attempt.upstream} {attempt.model} {call.ask and site_of(call.ask)} {record.stream}"
                timed.append((record.time + attempt.start, PlayedCall(number, _kind(attempt), site)))
        failed = not run.passed and run.outcome != "not-exercised"
        return PlayedRun(run.outcome, failed, tuple(call for _, call in sorted(timed)))

    def _numbers_of(self, calls: list[ModelCall]) -> dict[ModelCall, int]:
        naming = self._usual.naming
        by_name = {stage.lane.name: n for n, stage in enumerate(self.stages) if stage.lane.key == "stage"}
        unsteady = {stage.name for stage in self._usual.stages if not stage.is_steady}
        numbers: dict[ModelCall, int] = {}
        for item in line_up(naming, _faultable(self._usual.healthy.calls), calls):
            stage = naming.of(item.call.wording)
            if stage in by_name and stage in unsteady:  # whichever item came first was struck
                number = by_name[stage] if item.met_a_fault else None
            else:
                number = self._numbers.get(item.call)
            if number is not None:
                numbers |= dict.fromkeys(item.tries, number)
        return numbers


def _faultable(calls: list[ModelCall]) -> list[ModelCall]:
    return [call for call in calls if call.record.attempts and call.record.traffic.is_guarded]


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
    """A scenario file, laid out like those of the library."""
    lines = [f"name: {name}", f"about: {json.dumps(about)}", "phases:"]
    for phase in phases(script):
        lines.append(f"  - calls: {phase['calls']}")
        lines += [f"    {key}: {phase[key]}" for key in ("only", "stage") if key in phase]
        if "faults" in phase:
            lines.append("    faults:")
            lines += [f"      - {_flow(fault)}" for fault in phase["faults"]]
    return "\n".join(lines) + "\n"


def one_line(name: str, script: Script) -> str:
    return _flow({"name": name, "phases": phases(script)})


def _flow(value: Mapping[str, Any]) -> str:
    """Every word in it is the search's own, and needs no quotes."""
    return json.dumps(value, ensure_ascii=False).replace('"', "")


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
        self._reader = await asyncio.to_thread(RunReader, runner.usual)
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
            self._progress(f"{state}: {run.outcome} on {self._told(seen.plan) or 'no fault'}")
        return batch

    def result(self, folder: Path | None) -> Result:
        """What has been found so far. Each finding is saved in `folder`, if there is one."""
        runs = [self._run(finding, folder) for finding in self._search.findings]
        return replace(self._result, runs=runs, searched=self._covered())

    def _run(self, finding: FoundBug, folder: Path | None) -> Run:
        run = self._failures[finding.seen]
        script = finding.seen.script(self._reader.stages)
        faults = self._told(finding.seen.plan)
        about = f"Ended in {run.outcome} on {faults}."
        notes = [f"faults: {faults}"]
        if others := [self._told(plan) for plan in sorted(finding.others)]:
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
        stage = self._reader.names[finding.seen.plan[-1][0]].stage
        return replace(
            run.noting(*notes), scenario=finding.name, about=about, stage=stage, reproduce=reproduce
        )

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

    def _told(self, plan: FaultPlan) -> str:
        """Such as `500 then empty at write-digest`."""
        stages = []
        for stage, chain in plan:
            steps = [_step(kind or "a sound reply", len(list(same))) for kind, same in groupby(chain)]
            name = self._reader.names[stage]
            is_one_of_many = sum(other.stage == name.stage for other in self._reader.names) > 1
            stages.append(f"{' then '.join(steps)} at {name if is_one_of_many else name.stage}")
        return ", ".join(stages)


def _step(kind: str, times: int) -> str:
    if times == 1:
        return kind
    return f"{kind} {times} times"
