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

    async def begin(self) -> Result:
        """Make the healthy run. The result holds no other yet."""
        plan = self._plan
        timeout = plan.timeout or HEALTHY_TIMEOUT
        healthy = await self._once(self._run_settings(timeout, self._source.budget), timeout)
        if not healthy.records and (unjudged := self._unjudged()):
            raise UsageError(f"nothing was tested: {unjudged}, and the command made no other LLM call")
        require_healthy(healthy, self._source)
        self._source.learn(healthy.records)
        self.healthy = healthy
        result = Result(
            self._shown(*plan.command), self._source.name, _run("healthy", healthy), [], plan.sweep
        )
        result.hollow = hollow(healthy)
        return result

    async def play(self, scenarios: Iterable[Scenario]) -> list[Run]:
        """After `begin`, a run of each scenario, in order. Its name is what `reproduce` gives for it."""
        plan = self._plan
        variants = [_Variant(each.name, each, plan.shields[0], plan.from_call) for each in scenarios]
        return [await self._play(variant) for variant in variants]

    async def run(self) -> Result:
        """The healthy run, and then the plan's scenarios."""
        plan = self._plan
        result = await self.begin()
        starts = range(1, len(self.healthy.records) + 1) if plan.sweep else [plan.from_call]
        variants = [
            _Variant(name, plan.scenarios[name], shield, start)
            for name, shield, start in product(plan.scenarios, plan.shields, starts)
        ]
        obstacles = await asyncio.to_thread(self._obstacles, self.healthy, starts)
        total = sum(not obstacles[variant.name, variant.from_call] for variant in variants)
        self._progress(result, result.healthy, total)
        for variant in variants:
            if reasons := obstacles[variant.name, variant.from_call]:
                result.runs.append(self._labelled(_not_run(variant.scenario.name, reasons), variant))
            else:
                result.runs.append(await self._play(variant))
                self._progress(result, result.runs[-1], total)
        result.unjudged = self._unjudged()
        _excuse_the_unexercised(result, plan.whole_library)
        return result

    async def _play(self, variant: _Variant) -> Run:
        healthy = self.healthy
        timeout = self._plan.timeout or round(10 + 5 * healthy.exit.duration)
        # A recording is for replaying, so it must not hold the damaged runs.
        settings = _unrecorded(self._run_settings(timeout, 20 + 10 * len(healthy.records)))
        facts = await self._once(settings, timeout, variant.scenario, variant.shield, variant.from_call)
        self._source.learn(facts.records)
        run = _run(variant.scenario.name, facts)
        explain(run, facts, healthy)
        return self._labelled(run, variant)

    def _labelled(self, run: Run, variant: _Variant) -> Run:
        run.about = variant.scenario.about
        run.shield = variant.shield
        run.from_call = variant.from_call
        run.reproduce = self._reproduce(variant.name, run)
        may_fail = run.outcome == "failed-loudly" and not self._plan.must_survive
        run.passed = run.outcome == "survived" or may_fail
        return run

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
