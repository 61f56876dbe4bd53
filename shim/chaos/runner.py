"""Runs a command against a healthy provider, and then against each scenario."""

import asyncio
import os
import re
import shlex
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractAsyncContextManager, ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

from shim.app import Experiment
from shim.chaos import advice
from shim.chaos.aim import Aim, Delays, Onset
from shim.chaos.baseline import difference, require_comparable, require_healthy, way_out
from shim.chaos.calls import SharedHistory, opening_of
from shim.chaos.command import Start
from shim.chaos.conduct import conduct
from shim.chaos.cores import Cores, core_count, jobs_that_fit
from shim.chaos.evidence import Evidence
from shim.chaos.execution import HEALTHY_TIMEOUT, Execution, fresh_world
from shim.chaos.facts import Facts
from shim.chaos.fence.fence import this_kernel
from shim.chaos.jobs import Job, share
from shim.chaos.outcome import Explanation, explain, explain_the_next_run
from shim.chaos.plan import Plan, default_budget
from shim.chaos.preload.forks import CannotPreload, Forks
from shim.chaos.reports.terminal import say
from shim.chaos.result import Result, StageSummary
from shim.chaos.run import RootCause, Run, tokens_in
from shim.chaos.schedule import RunSeries, Variant, chosen_stages, has_stall, schedule
from shim.chaos.sites import CallSite
from shim.chaos.sources import Source
from shim.chaos.stages import HOLD, Naming
from shim.chaos.usual import Usual
from shim.config.settings import Settings
from shim.errors import UsageError
from shim.faults.scenario import Scenario
from shim.records.credentials import in_process
from shim.server.unjudged import described

Progress = Callable[[Result, Run, int], None]

_MOST_REPEATS = 12  # of one run, each after room was made for a write that was refused
_IN_USE = re.compile(r"(?i)address already in use|EADDRINUSE")
_RUNS_TO_A_JOB = 4
_MOSTLY = 0.6
_WORTH_PRELOADING = 0.3  # seconds of a healthy run


class Runner:
    """`progress` gets the result so far, each finished run, the healthy one first, and how many are left."""

    usual: Usual  # once `begin` has returned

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
        self._watcher = forks.get(jobs[0])  # it starts the healthy run, and so learns its imports
        self._doors = jobs[0].world.doors
        self._history = SharedHistory()
        self._healthy: Facts | None = None
        self._timeout = plan.timeout or HEALTHY_TIMEOUT
        self._import_time = 0.0  # that a fork is spared
        self._budget = source.budget
        self._redactor = proxy.parts.redactor
        self._redactor.keep(in_process(os.environ, plan.command))

    # Healthy runs.

    async def begin(self) -> Result:
        """Make the healthy runs. The result holds no other yet."""
        plan = self._plan
        healthy, after = await self._first_runs()
        if not healthy.records and (unjudged := self.unjudged()):
            raise UsageError(f"nothing was tested: {unjudged}, and the command made no other LLM call")
        require_healthy(healthy, self._source)
        require_comparable(healthy)
        self._healthy = healthy
        self._timeout = self._timeout_after(healthy)
        self._budget = default_budget(len(healthy.records))
        naming = Naming(healthy.calls)
        again = await self._second_run(healthy, naming)
        self._fit_jobs(healthy, again)
        usual = self.usual = await asyncio.to_thread(Usual, naming, healthy, again, after)
        doubts = await asyncio.to_thread(lambda: usual.doubts)
        run = Run(
            scenario="healthy",
            exit_code=healthy.exit.code,
            duration=healthy.exit.duration,
            records=[call.record for call in healthy.calls],
            output=healthy.exit.output,
            withheld=healthy.withheld,
        )
        return Result(
            self._shown(*plan.command),
            self._source.name,
            run,
            [],
            sweep=plan.sweep,
            script=plan.script,
            checked_next_runs=plan.checks_the_next_run,
            hollow=usual.is_hollow,
            doubts=[self._redactor.text(str(doubt)) for doubt in doubts],
            way_out=way_out(doubts, usual, self._source) if doubts or usual.is_hollow else "",
            stages=[StageSummary(stage.name, len(stage.items), stage.prompt) for stage in usual.stages],
            prompts=[f"{opening_of(call.ask)} ({naming.of(call.wording)})" for call in usual.calls],
        )

    def _fit_jobs(self, healthy: Facts, again: Facts | None) -> None:
        """Runs that share a port, or a host that they may change, would decide each other's outcomes."""
        shared = sorted(healthy.ports & again.ports) if again else []
        if shared and len(self._jobs) > 1:
            say(f"runs go one at a time, since each listens on port {shared[0]}")
            del self._jobs[1:]
        elif self._plan.fits_jobs:
            is_sharing = self._settings.allow_host or not (again and this_kernel().filter)
            del self._jobs[1 if is_sharing else jobs_that_fit() :]

    def _timeout_after(self, healthy: Facts) -> float:
        return self._plan.timeout or round(10 + 5 * healthy.exit.duration)

    async def _first_runs(self) -> tuple[Facts, Facts | None]:
        """The healthy run, and if it changed a file, another in the same world, to see if that is state."""
        job = self._jobs[0]
        recording = self._proxy.parts.journals.get(self._settings.record or Path())
        start = self._watcher.watch if self._watcher else job.world.spawn
        for tries_left in reversed(range(_MOST_REPEATS + 1)):
            with ExitStack() as stack:
                recorded = stack.enter_context(recording.draft()) if recording else []
                async with self._world(job) as execution:
                    facts = await self._once(execution, self._experiment(self._settings), start)
                    after = None
                    # To remove a file is to keep state too, as a queue in a folder does.
                    may_keep_state = facts.changes.patterns or job.world.has_lost_files()
                    if _if_whole(facts) and may_keep_state and self._plan.checks_the_next_run:
                        after = await self._once(execution, self._aside(), job.world.spawn, facts)
                may_be_the_copy = bool(facts.exit.code) and not facts.withheld.refused_lines
                if not tries_left:
                    break
                is_copy_better = job.world.make_room() or (may_be_the_copy and job.world.copy_more())
                if not is_copy_better:
                    break
                recorded.clear()
        return facts, after

    async def _second_run(self, healthy: Facts, naming: Naming) -> Facts | None:
        """A second healthy run, which shows the noise and which calls overlap. None if it failed.

        It is tried as a fork first. Later runs are forks only if that one does what the first run did.
        """
        hold = HOLD if len(healthy.records) > 1 else 0
        if healthy.exit.duration < _WORTH_PRELOADING and not self._plan.preload_asked:
            self._forks = {}
        if self._forks:
            # With many runs to come, more jobs import meanwhile, so that the long stalls start at once.
            warm = self._jobs[-min(core_count() + 1, 1 + len(self._plan.share) // _RUNS_TO_A_JOB) :]
            try:
                await share(warm, warm, self._warm_up)
                forked = await self._delayed(self._jobs[-1], naming, hold, {})
                if found := difference(forked, healthy, self._source):
                    raise CannotPreload(f"in a fork, {found}")
            except CannotPreload as why:
                self._stop_preloading(str(why))
            else:
                self._import_time = max(0, healthy.exit.duration - forked.exit.duration)
                self._jobs.sort(key=lambda job: job not in warm)
                return forked
        # In another job's world if there is one, so that a path in a prompt is seen to vary.
        return _if_whole(await self._delayed(self._jobs[-1], naming, hold, {}))

    async def _delayed(self, job: Job, naming: Naming, first: float, items: Mapping[int, float]) -> Facts:
        experiment = replace(self._aside(), around=partial(Delays, naming, first, items))
        async with self._world(job) as execution:
            return await self._once(execution, experiment, await self._start(job))

    async def _warm_up(self, _: Job, job: Job) -> None:
        async with self._world(job):
            await self._start(job)

    def _stop_preloading(self, why: str) -> None:
        if self._forks and self._plan.preload_asked:
            say(f"--preload is off, and each run starts anew: {self._redactor.text(why)}")
        self._forks = {}

    async def _start(self, job: Job) -> Start:
        """How to start a run, once the job's world is fresh. The job's first run pays for the imports."""
        forks = self._forks.get(job)
        if forks and self._watcher and not forks.is_ready:
            await forks.preload(self._watcher)
        return forks.fork if forks else job.world.spawn

    # Faulty runs.

    async def play(self, scenarios: Iterable[Scenario]) -> list[Run]:
        """After `begin`, a run of each scenario, in order. Its name is what `reproduce` gives for it."""
        first = self.usual.stages[0].name
        shield = self._plan.shields[0]
        variants = [Variant(each.name, each, shield, Onset(), first, 1) for each in scenarios]
        every_series = [RunSeries([variant]) for variant in variants]
        await self._play_all(every_series, lambda _: None)
        return [series.runs[0] for series in every_series]

    async def run(self) -> Result:
        """The healthy runs, and then the plan's scenarios."""
        plan = self._plan
        result = await self.begin()
        planned = await asyncio.to_thread(schedule, plan, self.usual, list(plan.scenarios))
        own = [series for series in planned if series.variants[0].name in plan.share]

        def finished(run: Run) -> None:
            self._progress(result, run, sum(len(series.left) for series in own))

        finished(result.healthy)
        await self._play_all(own, finished)
        runs = [run for series in own for run in series.runs or [self._not_run(series)]]
        fires_elsewhere = any(not series.obstacles for series in planned if series not in own)
        left_out = []
        if any(map(plan.goes_by_stage, plan.share)) and not plan.stages:
            left_out = [stage.name for stage in self.usual.stages[len(chosen_stages(plan, self.usual)) :]]
        runs = _excusing_the_unexercised(runs, plan, fires_elsewhere)
        return replace(result, runs=runs, unjudged=self.unjudged(), left_out=left_out)

    async def _play_all(self, every_series: list[RunSeries], finished: Callable[[Run], None]) -> None:
        async def play_beside_others(job: Job, series: RunSeries) -> None:
            while series.left and not self._doors.were_written:
                async with cores.taken():
                    run = await self._play(job, series.left[0])
                if _may_be_for_the_others(run, self.usual.healthy):
                    return
                series.runs.append(run)
                finished(run)

        cores = Cores(is_rationed=self._plan.fits_jobs)
        playable = [series for series in every_series if series.left]
        if len(self._jobs) > 1 and len(playable) > 1:
            # A stall takes long and needs no CPU, so it goes beside the others and not after them.
            stalls_first = sorted(playable, key=lambda series: not has_stall(series.variants[0].scenario))
            await share(self._jobs, stalls_first, play_beside_others)
            if self._doors.were_written:
                say("runs go one at a time, since they write to a watched path that they share")
                del self._jobs[1:]
                for series in playable:
                    series.runs.clear()  # each may have met another's files
        for series in playable:
            while series.left:
                series.runs.append(await self._play_alone(series.left[0]))
                finished(series.runs[-1])

    async def _play_alone(self, variant: Variant) -> Run:
        job = self._jobs[0]
        run = await self._play(job, variant)
        for _ in range(_MOST_REPEATS):
            doors = self._doors.workspace
            if not job.world.make_room():
                break
            if self._forks and self._doors.workspace is not doors:
                self._stop_preloading("a run writes to a watched path, which was closed to the first fork")
            run = await self._play(job, variant)
        return run

    async def _play(self, job: Job, variant: Variant) -> Run:
        try:
            return await self._judged(job, variant)
        except CannotPreload as why:
            self._stop_preloading(str(why))
            return await self._judged(job, variant)

    async def _judged(self, job: Job, variant: Variant) -> Run:
        """The faulty run, the next one if it may be poisoned, and a control if a delay may explain it."""
        usual = self.usual
        settings = _unrecorded(self._settings)
        experiment = replace(
            self._experiment(settings, variant.shield),
            scenario=variant.scenario,
            aim=partial(Aim, usual.naming, usual.stages, variant.onset),
        )
        after = None
        async with self._world(job) as execution:
            facts = await self._once(execution, experiment, await self._start(job))
            found = await asyncio.to_thread(explain, facts, usual)
            may_be_honest = found.looks_honest or found.delays is not None
            left_more = facts.changes.patterns - usual.healthy.changes.patterns
            if may_be_honest and self._plan.checks_the_next_run and (usual.keeps_state or left_more):
                after = await self._once(execution, self._aside(), await self._start(job))
        if found.delays is not None:
            control = _if_whole(await self._delayed(job, usual.naming, 0, found.delays))
            if control:
                found = await asyncio.to_thread(explain, facts, usual, [control])
        if after and found.looks_honest:
            poisoned = await asyncio.to_thread(explain_the_next_run, facts, after, usual)
            found = poisoned or found
        onset = variant.onset
        if found.outcome == "failed-loudly" and onset.stage in found.went_on_from and not onset.is_confined:
            # A later stage's check has hidden what this one lets through.
            alone = await self._judged(job, replace(variant, onset=replace(onset, is_confined=True)))
            if alone.outcome == "silent-failure":
                return alone.noting(
                    "the faults were kept to this stage, since a later one fails loudly on them"
                )
        return await asyncio.to_thread(self._run, variant, facts, found, execution.shown)

    def _run(self, variant: Variant, facts: Facts, found: Explanation, shown: Callable[[str], str]) -> Run:
        plan = self._plan
        healthy = self.usual.healthy
        naming = self.usual.naming
        lapses = conduct(facts.calls, healthy.calls, naming)
        passed = found.outcome == "survived" or (found.outcome == "failed-loudly" and not plan.must_survive)
        causes = [] if passed else found.causes
        if plan.must_be_polite and lapses:
            impolite = [_for_conduct(found.causes[0], name, said) for name, said in lapses.items()]
            causes = [*causes, *impolite]
            passed = False
        usual_tokens = tokens_in(healthy.records)
        return replace(
            self._unplayed(variant),
            outcome=found.outcome,
            basis=found.basis,
            passed=passed,
            ran=True,
            exit_code=facts.exit.code,
            duration=facts.exit.duration,
            records=[call.record for call in facts.calls],
            call_stages=[naming.of(call.wording) for call in facts.calls],
            output=facts.exit.output,
            time_in_trouble=facts.time_in_trouble,
            summary=shown(found.summary),
            stray=shown(found.stray),
            evidence=[each.shown(shown) for each in found.evidence],
            causes=[cause.shown(shown) for cause in causes],
            fix=" ".join(dict.fromkeys(cause.fix for cause in causes)) or found.fix,
            conduct=lapses,
            must_be_polite=plan.must_be_polite,
            token_multiple=round(tokens_in(facts.records) / usual_tokens, 2) if usual_tokens else None,
            withheld=facts.withheld,
        )

    def _not_run(self, series: RunSeries) -> Run:
        summary = "not run: no fault can fire on the healthy run's calls"
        evidence = [Evidence(text) for text in (summary, *series.obstacles)]
        run = self._unplayed(series.variants[0])
        why = Evidence(f"{run.scenario} was {summary}: {'; '.join(series.obstacles)}")
        cause = RootCause("not-exercised", run.fix, "", CallSite(), "", why)
        return replace(run, summary=summary, evidence=evidence, causes=[cause])

    def _unplayed(self, variant: Variant) -> Run:
        return Run(
            scenario=variant.scenario.name,
            about=variant.scenario.about,
            shield=variant.shield,
            stage=variant.stage,
            from_call=variant.from_call,
            is_by_stage=bool(variant.onset.stage),
            is_first=variant.is_first,
            outcome="not-exercised",
            passed=False,
            ran=False,
            exit_code=0,
            duration=0,
            records=[],
            output="",
            fix=advice.RULES["not-exercised"].fix,
            reproduce=self._reproduce(variant),
        )

    def unjudged(self) -> str:
        return described(self._proxy.engine.unjudged, self._settings.offline)

    def _experiment(self, settings: Settings, shield: bool = False) -> Experiment:
        """The user's own stall and budget win."""
        budget = self._budget if settings.max_calls is None else settings.max_calls
        # Three stalled attempts and the waits between them still end before the timeout.
        stall = settings.stall or self._timeout / 5
        limits = {"stall": stall, "first_token": settings.first_token or stall}
        budgets = {"max_calls": budget, "budget_period": None}
        settings = settings.model_copy(update={**limits, **budgets, "observe": not shield})
        return Experiment(
            settings=settings, source=self._source.upstream(), relay_checks=[self._source.charge]
        )

    def _aside(self) -> Experiment:
        """For a healthy run that only helps to judge the others, and so is in no journal."""
        return self._experiment(self._settings.model_copy(update={"record": None, "journal": None}))

    def _world(self, job: Job) -> AbstractAsyncContextManager[Execution]:
        return fresh_world(self._plan, job, self._history)

    async def _once(
        self, execution: Execution, experiment: Experiment, start: Start, healthy: Facts | None = None
    ) -> Facts:
        """One run. Until `begin` has set the timeout, it is worked out from `healthy`."""
        timeout = self._timeout_after(healthy) if healthy else self._timeout
        # A fork has as long for its work as a new process would, once that had made its imports.
        spared = self._import_time if self._forks and not self._plan.timeout else 0
        facts = await execution.run(experiment, timeout - round(spared), start, healthy or self._healthy)
        assert experiment.source
        self._source.learn(facts.records, experiment.source)
        return facts

    def _reproduce(self, variant: Variant) -> str:
        own = []
        if variant.shield:
            own.append("--shield")
        if variant.onset.stage and len(self.usual.stages) > 1:
            own += ["--stage", variant.stage]
        if variant.onset.call > 1:
            own += ["--from-call", str(variant.onset.call)]
        return self._shown("shim", "chaos", variant.name, *own, *self._plan.flags, "--", *self._plan.command)

    def _shown(self, *words: str) -> str:
        return shlex.join(map(self._redactor.text, words))


def _for_conduct(cause: RootCause, name: str, said: str) -> RootCause:
    return cause._replace(rule=name, fix=advice.RULES[name].fix, evidence=Evidence(said))


def _if_whole(run: Facts) -> Facts | None:
    """None for a healthy run that failed or made no call: it would make every flaw look like noise."""
    return run if run.exit.code == 0 and run.records else None


def _may_be_for_the_others(run: Run, healthy: Facts) -> bool:
    """Whether runs beside it may have decided its outcome, by taking its time, a lock or a port."""
    if run.withheld.beyond(healthy.withheld).writes:  # room for those is made only between runs
        return True
    if run.outcome == "hung":
        return run.time_in_trouble < _MOSTLY * run.duration
    return bool(run.exit_code and (not run.faults_fired or _IN_USE.search(run.output)))


def _unrecorded(settings: Settings) -> Settings:
    """A recording is for replaying, so it must not hold the damaged runs."""
    if settings.journal == settings.record:
        return settings.model_copy(update={"record": None, "journal": None})
    return settings.model_copy(update={"record": None})


def _excusing_the_unexercised(runs: list[Run], plan: Plan, fires_elsewhere: bool) -> list[Run]:
    """Not every scenario fits every pipeline, nor every stage or call. But something must have fired."""
    fired = {run.scenario for run in runs if run.faults_fired}

    def is_excused(run: Run) -> bool:
        if plan.whole_library:
            return bool(fired) or fires_elsewhere
        return run.scenario in fired and (plan.sweep or run.is_by_stage)

    return [
        replace(run, passed=True) if run.outcome == "not-exercised" and is_excused(run) else run
        for run in runs
    ]
