"""One run of the command, and all that is seen of it."""

import asyncio
import tempfile
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from shim.app import Experiment
from shim.chaos import clients
from shim.chaos.command import Launch, Process, Start, execute
from shim.chaos.jobs import Job
from shim.chaos.outcome import Facts, over_budget
from shim.chaos.outputs import Output
from shim.chaos.plan import RUN_DIR, Plan
from shim.chaos.processes import Family
from shim.chaos.stalls import Stalls
from shim.chaos.trace.folder import Folder
from shim.errors import UsageError
from shim.guard.expected.expectations import Expectations
from shim.records.record import Record

HEALTHY_TIMEOUT = 600.0


class Once:
    """`folder` traces the job's working folder."""

    def __init__(self, plan: Plan, job: Job, folder: Folder, timeout: float, start: Start) -> None:
        self._plan = plan
        self._job = job
        self._folder = folder
        self._timeout = timeout
        self._start = start
        self._redactor = job.proxy.parts.redactor
        self._records: list[Record] = []
        self._expectations = Expectations(job.proxy.engine.settings.expect_call)
        self._stop = asyncio.Event()
        self._kept = ExitStack()

    async def run(self, experiment: Experiment, stalls: Stalls | None) -> Facts:
        await self._job.prepare()
        world = self._job.world
        with (
            world.in_use() as outside,
            tempfile.TemporaryDirectory(prefix="run-", dir=world.root, ignore_cleanup_errors=True) as run_dir,
        ):
            experiment = replace(
                experiment,
                listeners=[self._note, self._expectations.ended],
                starts=[self._expectations.began],
                around=stalls.around if stalls else None,
                outside=outside,
            )
            family = Family(f"SHIM_RUN_DIR={run_dir}")
            watching = stalls and asyncio.create_task(stalls.watch(family, self._stop))
            try:
                with self._job.proxy.experiment(experiment), self._kept:
                    return await self._execute(run_dir, family)
            except OSError as error:
                raise UsageError(f"cannot read {error.filename}: {error.strerror}") from None
            finally:
                if watching:
                    watching.cancel()

    def _note(self, record: Record) -> None:
        self._records.append(record)
        if over_budget(record):
            self._stop.set()

    def _keeping(self, start: Start) -> Start:
        def start_and_keep(launch: Launch) -> Process:
            process = start(launch)
            self._kept.enter_context(self._job.keeper.keeping(process.pid))
            return process

        return start_and_keep

    def _shown(self, text: str) -> str:
        return self._redactor.text(self._job.world.unmoved(text))

    async def _execute(self, run_dir: str, family: Family) -> Facts:
        plan = self._plan
        world = self._job.world
        engine = self._job.proxy.engine
        redact = self._shown
        own = {"SHIM_CHAOS": "1", "SHIM_RUN_DIR": run_dir}
        command = [world.moved(word).replace(RUN_DIR, run_dir) for word in plan.command]
        own_folder = Folder(Path(run_dir))
        self._folder.begin()
        with clients.set_up(self._job.variables(), world.root) as environment:
            start = self._keeping(self._start)
            exit = await execute(
                command, environment | own, self._timeout, world.folder, family, self._stop, redact, start
            )
        await engine.outlast_clients()
        # A key can show in one call, or in the output, before another call makes it known.
        exit = exit._replace(output=redact(exit.output))
        self._records[:] = map(self._redactor.record, self._records)
        outputs = [Output.read(name, Path(run_dir), world) for name in plan.outputs]
        facts = Facts(exit, self._records, outputs, world.removed(), self._timeout)
        facts.side_calls = engine.settings.side_call
        facts.unmet = self._expectations.unmet
        facts.tools_called = redact(self._expectations.called)
        facts.written = self._folder.written()
        facts.written |= {f"{RUN_DIR}/{name}": text for name, text in own_folder.written().items()}
        if plan.verify and exit.code == 0:
            verify = ["sh", "-c", world.moved(plan.verify).replace(RUN_DIR, run_dir)]
            start = self._keeping(world.spawn)
            facts.verify = await execute(
                verify, world.variables() | own, HEALTHY_TIMEOUT, world.folder, family, None, redact, start
            )
        facts.withheld = world.withheld()
        return facts
