"""Runs a command against a healthy provider, and then against each scenario."""

import asyncio
import os
import shlex
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

from shim.app import Experiment
from shim.chaos.baseline import difference, require_healthy
from shim.chaos.changes import Folder
from shim.chaos.command import Start
from shim.chaos.conduct import conduct
from shim.chaos.execution import HEALTHY_TIMEOUT, Execution
from shim.chaos.forecast import Forecast
from shim.chaos.jobs import Job, share
from shim.chaos.outcome import FIXES, Facts, conduct_fixes, explain, hollow
from shim.chaos.plan import Plan
from shim.chaos.preload.forks import CannotPreload, Forks
from shim.chaos.reports.terminal import say
from shim.chaos.result import Result, Run, tokens_in
from shim.chaos.sources import Source
from shim.config.settings import Settings
from shim.errors import UsageError
from shim.faults.network import Stall
from shim.faults.scenario import Scenario
from shim.records.credentials import in_process
from shim.server.unjudged import described

Progress = Callable[[Result, Run, int], None]

_MOST_REPEATS = 12  # of one run, each after room was made for a write that was refused


@dataclass(frozen=True)
class _Variant:
    name: str  # the argument that names the scenario
    scenario: Scenario
    shield: bool
    from_call: int


class Runner:
    """`progress` gets the result so far, each finished run, the healthy one first, and the number to run."""

    healthy: Facts  # once `begin` has returned

    def __init__(
        self, jobs: list[Job], plan: Plan, source: Source, progress: Progress, forks: Mapping[Job, Forks]
    ) -> None:
        proxy = jobs[0].proxy
        self._jobs = [*jobs]
        self._proxy = proxy
        self._settings = proxy.engine.settings
        self._plan = plan
        self._source = source
        self._progress = progress
        self._forks = forks
        self._is_preloaded = False
        self._doors = jobs[0].world.doors
        ours = [self._settings.journal, self._settings.record, *map(Path, plan.outputs)]
        self._folder = Folder(Path.cwd(), filter(None, ours))
        self._redactor = proxy.parts.redactor
        self._redactor.keep(in_process(os.environ, plan.command))

    async def begin(self) -> Result:
        """Make the healthy run. The result holds no other yet."""
        plan = self._plan
        timeout = plan.timeout or HEALTHY_TIMEOUT
        healthy = await self._healthy_run(timeout)
        if not healthy.records and (unjudged := self.unjudged()):
            raise UsageError(f"nothing was tested: {unjudged}, and the command made no other LLM call")
        require_healthy(healthy, self._source)
        self.healthy = healthy
        if self._forks:
            await self._preload()
        run = Run(
            scenario="healthy",
            exit_code=healthy.exit.code,
            duration=healthy.exit.duration,
            records=healthy.calls,
            output=healthy.exit.output,
            withheld=healthy.withheld,
        )
        return Result(self._shown(*plan.command), self._source.name, run, [], plan.sweep, hollow(healthy))

    async def _healthy_run(self, timeout: float) -> Facts:
        job = self._jobs[0]
        recording = self._proxy.parts.journals.get(self._settings.record or Path())
        for _ in range(_MOST_REPEATS):
            with ExitStack() as stack:
                recorded = stack.enter_context(recording.draft()) if recording else []
                facts = await self._once(job, self._experiment(timeout, self._source.budget), timeout)
                may_be_the_copy = bool(facts.exit.code) and not facts.withheld.refused_lines
                if not (job.world.make_room() or (may_be_the_copy and job.world.copy_more())):
                    return facts
                recorded.clear()
        return await self._once(job, self._experiment(timeout, self._source.budget), timeout)

    async def _preload(self) -> None:
        """Forks are used only if one, in another job's world, does what the healthy run did."""
        timeout = self._timeout()
        experiment = self._experiment(timeout, self._source.budget)
        experiment = replace(experiment, settings=_unrecorded(experiment.settings))
        watcher = self._forks[self._jobs[0]]
        self._is_preloaded = True

        async def preload(_: Job, job: Job) -> None:
            await job.prepare()
            with job.world.in_use():
                await asyncio.to_thread(self._forks[job].preload, watcher)

        try:
            await share(self._jobs, self._jobs, preload)
            forked = await self._once(self._jobs[-1], experiment, timeout)
            if found := difference(forked, self.healthy, self._source):
                raise CannotPreload(f"in a fork, {found}")
        except CannotPreload as why:
            self._stop_preloading(str(why))

    def _stop_preloading(self, why: str) -> None:
        self._forks = {}
        say(f"--preload is off, and each run starts anew: {self._redactor.text(why)}")

    def _start(self, job: Job) -> Start:
        if not self._forks:
            return job.world.spawn
        if self._is_preloaded:
            return self._forks[job].fork
        return self._forks[job].watch

    def _timeout(self) -> float:
        return self._plan.timeout or round(10 + 5 * self.healthy.exit.duration)

    async def play(self, scenarios: Iterable[Scenario]) -> list[Run]:
        """After `begin`, a run of each scenario, in order. Its name is what `reproduce` gives for it."""
        plan = self._plan
        variants = [_Variant(each.name, each, plan.shields[0], plan.from_call) for each in scenarios]
        return await self._play_all(variants, lambda _: None)

    async def run(self) -> Result:
        """The healthy run, and then the plan's scenarios."""
        plan = self._plan
        result = await self.begin()
        starts = range(1, len(self.healthy.records) + 1) if plan.sweep else [plan.from_call]
        variants = [
            _Variant(name, plan.scenarios[name], shield, start)
            for name, shield, start in product(plan.share, plan.shields, starts)
        ]
        obstacles = await asyncio.to_thread(self._obstacles, self.healthy, starts)
        playable = [variant for variant in variants if not obstacles[variant.name, variant.from_call]]
        self._progress(result, result.healthy, len(playable))
        played = iter(await self._play_all(playable, lambda run: self._progress(result, run, len(playable))))
        runs = []
        for variant in variants:
            reasons = obstacles[variant.name, variant.from_call]
            runs.append(self._not_run(variant, reasons) if reasons else next(played))
        elsewhere = [reasons for (name, _), reasons in obstacles.items() if name not in plan.share]
        runs = _excusing_the_unexercised(runs, plan, fires_elsewhere=not all(elsewhere))
        return replace(result, runs=runs, unjudged=self.unjudged())

    async def _play_all(self, variants: list[_Variant], finished: Callable[[Run], None]) -> list[Run]:
        runs: dict[int, Run] = {}

        async def play_beside_others(job: Job, index: int) -> None:
            """A run that timed out may only have been short of CPU, and room is made only between runs."""
            if self._doors.were_written:
                return
            run, timed_out = await self._play(job, variants[index])
            if not (timed_out or run.withheld.beyond(self.healthy.withheld).writes):
                runs[index] = run
                finished(run)

        indexes = range(len(variants))
        if len(self._jobs) > 1 and len(variants) > 1:
            # A stall takes long and needs no CPU, so it goes beside the others and not after them.
            stalls_first = sorted(indexes, key=lambda index: not _has_stall(variants[index].scenario))
            await share(self._jobs, stalls_first, play_beside_others)
            if self._doors.were_written:
                say("runs go one at a time, since they write to a watched path that they share")
                del self._jobs[1:]
                runs.clear()  # each may have met another's files
        for index in indexes:
            if index not in runs:
                runs[index] = await self._play_alone(variants[index])
                finished(runs[index])
        return [runs[index] for index in indexes]

    async def _play_alone(self, variant: _Variant) -> Run:
        job = self._jobs[0]
        run, _ = await self._play(job, variant)
        for _ in range(_MOST_REPEATS):
            doors = self._doors.workspace
            if not job.world.make_room():
                break
            if self._forks and self._doors.workspace is not doors:
                self._stop_preloading("a run writes to a watched path, which was closed to the first fork")
            run, _ = await self._play(job, variant)
        return run

    async def _play(self, job: Job, variant: _Variant) -> tuple[Run, bool]:
        """The run, and whether the timeout ended it."""
        timeout = self._timeout()
        experiment = self._experiment(timeout, 20 + 10 * len(self.healthy.records), variant)
        try:
            facts = await self._once(job, experiment, timeout)
        except CannotPreload as why:
            raise UsageError(f"run this without --preload: {why}") from None
        return self._run(variant, facts), facts.exit.code is None and not facts.overrun

    def _run(self, variant: _Variant, facts: Facts) -> Run:
        plan = self._plan
        found = explain(facts, self.healthy)
        lapses = conduct(facts.calls, self.healthy.calls)
        passed = found.outcome == "survived" or (found.outcome == "failed-loudly" and not plan.must_survive)
        fix = found.fix
        if plan.must_be_polite and lapses:
            fix = " ".join([*([] if passed else [fix]), *conduct_fixes(lapses)])
            passed = False
        usual_tokens = tokens_in(self.healthy.records)
        return Run(
            scenario=variant.scenario.name,
            about=variant.scenario.about,
            shield=variant.shield,
            from_call=variant.from_call,
            outcome=found.outcome,
            basis=found.basis,
            passed=passed,
            exit_code=facts.exit.code,
            duration=facts.exit.duration,
            records=facts.calls,
            output=facts.exit.output,
            summary=found.summary,
            evidence=found.evidence,
            fix=fix,
            reproduce=self._reproduce(variant),
            conduct=lapses,
            must_be_polite=plan.must_be_polite,
            token_multiple=round(tokens_in(facts.records) / usual_tokens, 2) if usual_tokens else None,
            withheld=facts.withheld,
        )

    def _not_run(self, variant: _Variant, obstacles: list[str]) -> Run:
        summary = "not run: no fault can fire on the healthy run's calls"
        return Run(
            scenario=variant.scenario.name,
            about=variant.scenario.about,
            shield=variant.shield,
            from_call=variant.from_call,
            outcome="not-exercised",
            passed=False,
            ran=False,
            exit_code=0,
            duration=0,
            records=[],
            output="",
            summary=summary,
            evidence=[summary, *obstacles],
            fix=FIXES["not-exercised"],
            reproduce=self._reproduce(variant),
        )

    def unjudged(self) -> str:
        return described(self._proxy.engine.unjudged, self._settings.offline)

    def _obstacles(self, healthy: Facts, starts: Iterable[int]) -> dict[tuple[str, int], list[str]]:
        forecast = Forecast(healthy.calls)
        scenarios = self._plan.scenarios
        return {
            (name, start): forecast.obstacles(scenarios[name], start)
            for name, start in product(scenarios, starts)
        }

    def _experiment(self, timeout: float, budget: int, variant: _Variant | None = None) -> Experiment:
        """The user's own stall and budget win."""
        settings = self._settings
        if settings.max_calls is not None:
            budget = settings.max_calls
        # Three stalled attempts and the waits between them still end before the timeout.
        stall = settings.stall or timeout / 5
        observe = not (variant and variant.shield)
        settings = settings.model_copy(update={"max_calls": budget, "stall": stall, "observe": observe})
        healthy = Experiment(
            settings=settings, source=self._source.upstream(), relay_checks=[self._source.charge]
        )
        if not variant:
            return healthy
        return replace(
            healthy,
            settings=_unrecorded(settings),
            scenario=variant.scenario,
            healthy_calls=variant.from_call - 1,
        )

    async def _once(self, job: Job, experiment: Experiment, timeout: float) -> Facts:
        folder = self._folder
        if job.world.is_fresh:
            outputs = [job.world.copy_of(Path(name).expanduser()) for name in self._plan.outputs]
            folder = Folder(job.world.folder, outputs)
        facts = await Execution(self._plan, job, folder, timeout, self._start(job)).run(experiment)
        assert experiment.source
        self._source.learn(facts.records, experiment.source)
        return facts

    def _reproduce(self, variant: _Variant) -> str:
        own = []
        if variant.shield:
            own.append("--shield")
        if variant.from_call > 1:
            own += ["--from-call", str(variant.from_call)]
        return self._shown("shim", "chaos", variant.name, *own, *self._plan.flags, "--", *self._plan.command)

    def _shown(self, *words: str) -> str:
        return shlex.join(map(self._redactor.text, words))


def _has_stall(scenario: Scenario) -> bool:
    return any(isinstance(fault, Stall) for phase in scenario.timeline for fault in phase.faults)


def _unrecorded(settings: Settings) -> Settings:
    """A recording is for replaying, so it must not hold the damaged runs."""
    if settings.journal == settings.record:
        return settings.model_copy(update={"record": None, "journal": None})
    return settings.model_copy(update={"record": None})


def _excusing_the_unexercised(runs: list[Run], plan: Plan, fires_elsewhere: bool) -> list[Run]:
    """Not every scenario fits every pipeline, nor every call of a sweep. But something must have fired."""
    fired = {run.scenario for run in runs if run.faults_fired}

    def is_excused(run: Run) -> bool:
        if plan.whole_library:
            return bool(fired) or fires_elsewhere
        return plan.sweep and run.scenario in fired

    return [
        replace(run, passed=True) if run.outcome == "not-exercised" and is_excused(run) else run
        for run in runs
    ]
