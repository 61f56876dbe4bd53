"""One run of the command, and all that is seen of it."""

import asyncio
import tempfile
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from shim.app import Experiment
from shim.chaos.changes import Changes, Folder
from shim.chaos.command import Family, Launch, Process, Start, execute
from shim.chaos.jobs import Job
from shim.chaos.outcome import Facts, over_budget
from shim.chaos.plan import RUN_DIR, Plan
from shim.clients import known
from shim.errors import UsageError
from shim.records.record import Record
from shim.runs.log import CallLog

HEALTHY_TIMEOUT = 600.0


class Execution:
    """`folder` traces the job's working folder."""

    def __init__(self, plan: Plan, job: Job, folder: Folder, timeout: float, start: Start) -> None:
        self._plan = plan
        self._job = job
        self._folder = folder
        self._timeout = timeout
        self._start = start
        self._redactor = job.proxy.parts.redactor
        self._log = CallLog(job.proxy.engine.settings)
        self._stop = asyncio.Event()
        self._kept = ExitStack()

    async def run(self, experiment: Experiment) -> Facts:
        await self._job.prepare()
        world = self._job.world
        with (
            world.in_use() as outside,
            tempfile.TemporaryDirectory(prefix="run-", dir=world.root, ignore_cleanup_errors=True) as run_dir,
        ):
            experiment = replace(
                experiment, listeners=[self._end_if_over_budget], calls=[self._log], outside=outside
            )
            family = Family(run_dir)
            try:
                with self._job.proxy.experiment(experiment), self._kept:
                    return await self._execute(run_dir, family)
            except OSError as error:
                raise UsageError(f"cannot read {error.filename}: {error.strerror}") from None

    def _end_if_over_budget(self, record: Record) -> None:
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
        self._folder.begin()
        with known.set_up(self._job.variables(), world.root) as environment:
            start = self._keeping(self._start)
            exit = await execute(
                command, environment | own, self._timeout, world.folder, family, self._stop, redact, start
            )
        await engine.outlast_clients()
        changes = Changes.read(plan.outputs, world, self._folder, Path(run_dir))
        verified = None
        if plan.verify and exit.code == 0:
            verify = ["sh", "-c", world.moved(plan.verify).replace(RUN_DIR, run_dir)]
            start = self._keeping(world.spawn)
            verified = await execute(
                verify, world.variables() | own, HEALTHY_TIMEOUT, world.folder, family, None, redact, start
            )
        # A key can show in one call, or in the output, before another call makes it known.
        return Facts(
            exit=exit._replace(output=redact(exit.output)),
            records=[self._redactor.record(record) for record in self._log.records],
            timeout=self._timeout,
            changes=changes,
            withheld=world.withheld(),
            verify=verified,
            side_calls=engine.settings.side_call,
            unmet=self._log.expectations.unmet,
            tools_called=redact(self._log.expectations.called),
        )
