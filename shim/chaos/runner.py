"""Runs a command against a healthy provider, and then against each scenario."""

import asyncio
import os
import shlex
import tempfile
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from shim.app import Experiment, Proxy
from shim.chaos import clients
from shim.chaos.baseline import require_healthy
from shim.chaos.command import execute
from shim.chaos.forecast import Forecast
from shim.chaos.outcome import Facts, explain, hollow, over_budget
from shim.chaos.outputs import RUN_DIR, Output
from shim.chaos.result import Result, Run
from shim.chaos.sources import Source
from shim.chaos.trace.folder import Folder
from shim.chaos.workspace.workspace import Workspace
from shim.config.settings import Settings
from shim.errors import UsageError
from shim.faults.scenario import Scenario
from shim.records.credentials import in_process
from shim.records.record import Record
from shim.records.redaction import Redactor
from shim.server.unjudged import described

HEALTHY_TIMEOUT = 600.0
Progress = Callable[[Result, Run, int], None]


@dataclass(frozen=True, kw_only=True)
class Plan:
    command: tuple[str, ...]
    scenarios: dict[str, Scenario]  # by the argument that names each
    whole_library: bool = False
    shields: tuple[bool, ...] = (False,)
    sweep: bool = False
    from_call: int = 1
    outputs: tuple[str, ...] = ()
    verify: str | None = None
    timeout: float | None = None
    must_survive: bool = False
    flags: tuple[str, ...] = ()  # what a command that reproduces a run has to repeat

    @property
    def shown(self) -> str:
        return shlex.join(map(Redactor(in_process(os.environ, self.command)).text, self.command))


class Runner:
    """`progress` gets the result so far, each finished run, the healthy one first, and the number to run."""

    def __init__(
        self,
        proxy: Proxy,
        environment: Mapping[str, str],
        plan: Plan,
        source: Source,
        workspace: Workspace,
        progress: Progress,
    ) -> None:
        self._proxy = proxy
        self._settings = proxy.engine.settings
        self._environment = environment
        self._plan = plan
        self._source = source
        self._workspace = workspace
        self._progress = progress
        ours = [self._settings.journal, self._settings.record, *map(Path, plan.outputs)]
        self._folder = Folder(Path.cwd(), filter(None, ours))
        self._redactor = proxy.parts.redactor
        self._redactor.keep(in_process(os.environ, plan.command))

    async def run(self) -> Result:
        plan = self._plan
        timeout = plan.timeout or HEALTHY_TIMEOUT
        healthy = await self._once(self._run_settings(timeout, self._source.budget), timeout)
        if not healthy.records and (unjudged := self._unjudged()):
            raise UsageError(f"nothing was tested: {unjudged}, and the command made no other LLM call")
        require_healthy(healthy, self._source)
        self._source.learn(healthy.records)

        calls = len(healthy.records)
        timeout = plan.timeout or round(10 + 5 * healthy.exit.duration)
        # A recording is for replaying, so it must not hold the damaged runs.
        settings = _unrecorded(self._run_settings(timeout, 20 + 10 * calls))
        starts = range(1, calls + 1) if plan.sweep else [plan.from_call]
        variants = list(product(plan.scenarios, plan.shields, starts))
        result = Result(
            self._shown(*plan.command), self._source.name, _run("healthy", healthy), [], plan.sweep
        )
        obstacles = await asyncio.to_thread(self._obstacles, healthy, starts)
        total = sum(not obstacles[name, start] for name, _, start in variants)
        result.hollow = hollow(healthy)
        self._progress(result, result.healthy, total)
        for name, shield, start in variants:
            scenario = plan.scenarios[name]
            if reasons := obstacles[name, start]:
                run = _not_run(scenario.name, reasons)
            else:
                facts = await self._once(settings, timeout, scenario, shield, start)
                self._source.learn(facts.records)
                run = _run(scenario.name, facts)
                explain(run, facts, healthy)
            run.about = scenario.about
            run.shield = shield
            run.from_call = start
            run.reproduce = self._reproduce(name, run)
            may_fail = run.outcome == "failed-loudly" and not plan.must_survive
            run.passed = run.outcome == "survived" or may_fail
            result.runs.append(run)
            if run.ran:
                self._progress(result, run, total)
        result.unjudged = self._unjudged()
        _excuse_the_unexercised(result, plan.whole_library)
        return result

    def _unjudged(self) -> str:
        return described(self._proxy.engine.unjudged, self._settings.offline)

    def _obstacles(self, healthy: Facts, starts: Iterable[int]) -> dict[tuple[str, int], list[str]]:
        forecast = Forecast(healthy.calls)
        scenarios = self._plan.scenarios
        return {
            (name, start): forecast.obstacles(scenarios[name], start)
            for name, start in product(scenarios, starts)
        }

    def _run_settings(self, timeout: float, budget: int) -> Settings:
        """The user's own stall and budget win."""
        settings = self._settings
        if settings.max_calls is not None:
            budget = settings.max_calls
        # Three stalled attempts and the waits between them still end before the timeout.
        stall = settings.stall or timeout / 5
        return settings.model_copy(update={"max_calls": budget, "stall": stall})

    async def _once(
        self,
        settings: Settings,
        timeout: float,
        scenario: Scenario | None = None,
        shield: bool = False,
        from_call: int = 1,
    ) -> Facts:
        records: list[Record] = []
        overrun = asyncio.Event()

        def note(record: Record) -> None:
            records.append(record)
            if over_budget(record):
                overrun.set()

        experiment = Experiment(
            settings=settings.model_copy(update={"observe": not shield}),
            scenario=scenario,
            healthy_calls=from_call - 1,
            source=self._source.upstream(),
            listeners=[note],
            relay_checks=[self._source.charge],
        )
        with self._proxy.experiment(experiment):
            return await self._execute(timeout, records, overrun)

    async def _execute(self, timeout: float, records: list[Record], overrun: asyncio.Event) -> Facts:
        plan = self._plan
        workspace = self._workspace
        redact = self._redactor.text
        with (
            tempfile.TemporaryDirectory(prefix="shim-run-", ignore_cleanup_errors=True) as run_dir,
            clients.set_up(self._environment) as environment,
        ):
            own = {"SHIM_CHAOS": "1", "SHIM_RUN_DIR": run_dir}
            command = [word.replace(RUN_DIR, run_dir) for word in plan.command]
            try:
                own_folder = Folder(Path(run_dir))
                self._folder.begin()
                exit = await execute(command, environment | own, timeout, overrun, redact)
                await self._proxy.engine.outlast_clients()
                # A key can show in one call, or in the output, before another call makes it known.
                exit = exit._replace(output=redact(exit.output))
                records[:] = map(self._redactor.record, records)
                outputs = [Output.read(name, Path(run_dir), workspace) for name in plan.outputs]
                facts = Facts(exit, records, outputs, workspace.removed(), timeout)
                facts.side_calls = self._settings.side_call
                facts.written = self._folder.written()
                facts.written |= {f"{RUN_DIR}/{name}": text for name, text in own_folder.written().items()}
                if plan.verify and exit.code == 0:
                    verify = ["sh", "-c", plan.verify.replace(RUN_DIR, run_dir)]
                    facts.verify = await execute(verify, os.environ | own, HEALTHY_TIMEOUT, redact=redact)
            except OSError as error:
                raise UsageError(f"cannot read {error.filename}: {error.strerror}") from None
            finally:
                workspace.restore()
        return facts

    def _reproduce(self, name: str, run: Run) -> str:
        own = []
        if run.shield:
            own.append("--shield")
        if run.from_call > 1:
            own += ["--from-call", str(run.from_call)]
        return self._shown("shim", "chaos", name, *own, *self._plan.flags, "--", *self._plan.command)

    def _shown(self, *words: str) -> str:
        return shlex.join(map(self._redactor.text, words))


def _unrecorded(settings: Settings) -> Settings:
    if settings.journal == settings.record:
        return settings.model_copy(update={"record": None, "journal": None})
    return settings.model_copy(update={"record": None})


def _run(name: str, facts: Facts) -> Run:
    exit = facts.exit
    return Run(
        scenario=name, exit_code=exit.code, duration=exit.duration, records=facts.calls, output=exit.output
    )


def _not_run(name: str, obstacles: list[str]) -> Run:
    summary = "not run: no fault can fire on the healthy run's calls"
    return Run(
        scenario=name,
        outcome="not-exercised",
        ran=False,
        exit_code=0,
        duration=0,
        records=[],
        output="",
        summary=summary,
        evidence=[summary, *obstacles],
        fix="Use a scenario whose faults fit these calls, or one that starts earlier.",
    )


def _excuse_the_unexercised(result: Result, whole_library: bool) -> None:
    """Not every scenario fits every pipeline, nor every call of a sweep. But something must have fired."""
    if whole_library:
        groups = [result.runs]
    elif result.sweep:
        groups = list(result.scenarios.values())
    else:
        return
    for runs in groups:
        if any(run.faults_fired for run in runs):
            for run in runs:
                run.passed = run.passed or run.outcome == "not-exercised"
