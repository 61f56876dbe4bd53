"""Runs a command against a healthy provider, and then against each scenario."""

import asyncio
import os
import shlex
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from shim.chaos.baseline import require_healthy
from shim.chaos.command import execute
from shim.chaos.outcome import Facts, explain, over_budget
from shim.chaos.outputs import RUN_DIR, Output
from shim.chaos.result import Result, Run
from shim.chaos.sources import Source
from shim.chaos.workspace.workspace import Workspace
from shim.errors import UsageError
from shim.faults.install import install
from shim.faults.scenario import Scenario
from shim.records.credentials import in_process
from shim.records.journal import Journal
from shim.records.record import Record
from shim.records.redaction import Redactor
from shim.server.engine import Engine

HEALTHY_TIMEOUT = 600.0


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
    """`progress` gets each finished run, the healthy one first, and the number of scenario runs."""

    def __init__(
        self,
        engine: Engine,
        environment: Mapping[str, str],
        plan: Plan,
        source: Source,
        watched: Workspace,
        progress: Callable[[Run, int], None],
    ) -> None:
        self._engine, self._settings = engine, engine.settings
        self._environment, self._plan, self._source = environment, plan, source
        self._watched, self._progress = watched, progress
        self._records: list[Record] = []
        self._overrun = asyncio.Event()
        self._redactor = engine.guard.redactor
        self._redactor.keep(in_process(os.environ, plan.command))
        engine.guard.listeners.append(self._note)

    def _note(self, record: Record) -> None:
        self._records.append(record)
        if over_budget(record):
            self._overrun.set()

    async def run(self) -> Result:
        plan, settings = self._plan, self._settings
        budget = self._source.budget if settings.max_calls is None else settings.max_calls
        healthy = await self._once(None, False, 1, plan.timeout or HEALTHY_TIMEOUT, budget)
        require_healthy(healthy, self._source)
        self._source.learn(healthy.records)
        # A recording is for replaying, so it must not hold the damaged runs.
        listeners = self._engine.guard.listeners
        listeners[:] = [x for x in listeners if not (isinstance(x, Journal) and x.path == settings.record)]

        calls = len(healthy.records)
        timeout = plan.timeout or round(10 + 5 * healthy.exit.duration)
        budget = 20 + 10 * calls if settings.max_calls is None else settings.max_calls
        starts = range(1, calls + 1) if plan.sweep else [plan.from_call]
        cases = [
            (name, shield, start) for name in plan.scenarios for shield in plan.shields for start in starts
        ]
        result = Result(
            self._shown(*plan.command), self._source.name, _run("healthy", healthy), [], plan.sweep
        )
        self._progress(result.healthy, len(cases))
        for name, shield, start in cases:
            scenario = plan.scenarios[name]
            facts = await self._once(scenario, shield, start, timeout, budget)
            self._source.learn(facts.records)
            run = _run(scenario.name, facts)
            run.about, run.shield, run.from_call = scenario.about, shield, start
            run.reproduce = self._reproduce(name, run)
            explain(run, facts, healthy)
            run.passed = run.outcome == "survived" or (
                run.outcome == "failed-loudly" and not plan.must_survive
            )
            result.runs.append(run)
            self._progress(run, len(cases))
        _excuse_the_unexercised(result, plan.whole_library)
        return result

    async def _once(
        self, scenario: Scenario | None, shield: bool, start: int, timeout: float, budget: int
    ) -> Facts:
        engine, plan, watched = self._engine, self._plan, self._watched
        # Three stalled attempts and the waits between them still end before the timeout.
        stall = self._settings.stall or timeout / 5
        engine.reset(
            self._settings.model_copy(update={"observe": not shield, "max_calls": budget, "stall": stall})
        )
        engine.guard.keep_bodies = True
        install(engine, scenario, self._source.upstream(), start - 1)
        self._records, self._overrun = [], asyncio.Event()
        redact = self._redactor.text
        with tempfile.TemporaryDirectory(prefix="shim-run-", ignore_cleanup_errors=True) as run_dir:
            own = {"SHIM_CHAOS": "1", "SHIM_RUN_DIR": run_dir}
            command = [word.replace(RUN_DIR, run_dir) for word in plan.command]
            try:
                exit = await execute(command, {**self._environment, **own}, timeout, self._overrun, redact)
                await engine.outlast_clients()
                # A key can show in one call, or in the output, before another call makes it known.
                exit = exit._replace(output=redact(exit.output))
                self._records[:] = map(self._redactor.record, self._records)
                outputs = [Output.read(name, Path(run_dir), watched) for name in plan.outputs]
                facts = Facts(exit, self._records, outputs, watched.removed(), timeout)
                if plan.verify and exit.code == 0:
                    verify = ["sh", "-c", plan.verify.replace(RUN_DIR, run_dir)]
                    facts.verify = await execute(verify, os.environ | own, HEALTHY_TIMEOUT, redact=redact)
            except OSError as error:
                raise UsageError(f"cannot read {error.filename}: {error.strerror}") from None
            finally:
                watched.restore()
        return facts

    def _reproduce(self, name: str, run: Run) -> str:
        own = ["--shield"] * run.shield + ["--from-call", str(run.from_call)] * (run.from_call > 1)
        return self._shown("shim", "chaos", name, *own, *self._plan.flags, "--", *self._plan.command)

    def _shown(self, *words: str) -> str:
        return shlex.join(map(self._redactor.text, words))


def _run(name: str, facts: Facts) -> Run:
    exit = facts.exit
    return Run(
        scenario=name, exit_code=exit.code, duration=exit.duration, records=facts.calls, output=exit.output
    )


def _excuse_the_unexercised(result: Result, whole_library: bool) -> None:
    """Not every scenario fits every pipeline, nor every call of a sweep. But something must have fired."""
    for runs in [result.runs] if whole_library else result.scenarios.values():
        if any(run.faults_fired for run in runs) and (whole_library or result.sweep):
            for run in runs:
                run.passed = run.passed or run.outcome == "not-exercised"
