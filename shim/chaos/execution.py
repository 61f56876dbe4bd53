"""Runs the command in a job's world, and gathers all that is seen of it."""

import asyncio
import tempfile
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from dataclasses import replace
from pathlib import Path

from shim.app import Experiment
from shim.chaos.calls import SharedHistory
from shim.chaos.changes import Changes, Folder
from shim.chaos.command import Family, Launch, Process, Start, execute
from shim.chaos.facts import Facts, over_budget
from shim.chaos.jobs import Job
from shim.chaos.plan import RUN_DIR, Plan
from shim.clients import known
from shim.errors import UsageError
from shim.records.record import Record
from shim.runs.log import CallLog
from shim.server.outside import Outside

HEALTHY_TIMEOUT = 600.0


@asynccontextmanager
async def fresh_world(plan: Plan, job: Job, history: SharedHistory) -> AsyncIterator["Execution"]:
    await job.prepare()
    with job.world.in_use() as outside:
        folder = None
        if plan.in_place:
            settings = job.proxy.engine.settings
            folder = Folder(filter(None, [settings.journal, settings.record]))
        yield Execution(plan, job, history, outside, folder)


class Execution:
    """Each of its runs finds what the one before has left. `folder` is given for runs in place."""

    def __init__(
        self, plan: Plan, job: Job, history: SharedHistory, outside: Outside | None, folder: Folder | None
    ) -> None:
        self._plan = plan
        self._job = job
        self._history = history
        self._outside = outside
        self._folder = folder
        self._redactor = job.proxy.parts.redactor
        self._kept = ExitStack()

    async def run(self, experiment: Experiment, timeout: float, start: Start) -> Facts:
        log = CallLog(self._job.proxy.engine.settings)
        stop = asyncio.Event()

        def end_if_over_budget(record: Record) -> None:
            if over_budget(record):
                stop.set()

        experiment = replace(experiment, listeners=[end_if_over_budget], calls=[log], outside=self._outside)
        root = self._job.world.root
        with tempfile.TemporaryDirectory(prefix="run-", dir=root, ignore_cleanup_errors=True) as run_dir:
            try:
                with self._job.proxy.experiment(experiment), self._kept:
                    return await self._execute(Family(run_dir), timeout, start, stop, log)
            except OSError as error:
                raise UsageError(f"cannot read {error.filename}: {error.strerror}") from None

    def _keeping(self, start: Start) -> Start:
        def start_and_keep(launch: Launch) -> Process:
            process = start(launch)
            self._kept.enter_context(self._job.keeper.keeping(process.pid))
            return process

        return start_and_keep

    def shown(self, text: str) -> str:
        return self._redactor.text(self._job.world.unmoved(text))

    async def _execute(
        self, family: Family, timeout: float, start: Start, stop: asyncio.Event, log: CallLog
    ) -> Facts:
        plan = self._plan
        world = self._job.world
        engine = self._job.proxy.engine
        redact = self.shown
        run_dir = family.run_dir
        own = {"SHIM_CHAOS": "1", "SHIM_RUN_DIR": run_dir}
        command = [world.moved(word).replace(RUN_DIR, run_dir) for word in plan.command]
        sent_before = len(world.withheld().kept_back)
        with known.set_up(self._job.variables(), world.root) as environment:
            start = self._keeping(start)
            exit = await execute(
                command, environment | own, timeout, world.folder, family, stop, redact, start
            )
        await engine.outlast_clients()
        changes = await asyncio.to_thread(Changes.read, plan.outputs, world, self._folder, Path(run_dir))
        verified = None
        if plan.verify and exit.code == 0:
            verify = ["sh", "-c", world.moved(plan.verify).replace(RUN_DIR, run_dir)]
            start = self._keeping(world.spawn)
            verified = await execute(
                verify, world.variables() | own, HEALTHY_TIMEOUT, world.folder, family, None, redact, start
            )
        withheld = world.withheld()
        # A key can show in one call, or in the output, before another call makes it known.
        return Facts(
            exit=exit._replace(output=redact(exit.output)),
            records=await asyncio.to_thread(self._redacted, log.records),
            timeout=timeout,
            changes=changes,
            withheld=replace(withheld, kept_back=withheld.kept_back[sent_before:]),
            verify=verified,
            side_calls=engine.settings.side_call,
            unmet=log.expectations.unmet,
            tools_called=redact(log.expectations.called),
        )

    def _redacted(self, records: list[Record]) -> list[Record]:
        return [self._history.share(self._redactor.record(record)) for record in records]
