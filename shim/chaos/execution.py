"""Runs the command in a job's world, and gathers all that is seen of it."""

import asyncio
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, ExitStack, asynccontextmanager, nullcontext
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from time import monotonic

from shim.app import Experiment
from shim.chaos import service
from shim.chaos.calls import SharedHistory
from shim.chaos.changes import Changes, Folder
from shim.chaos.command import Exit, Family, Launch, Process, Start, execute
from shim.chaos.facts import Facts, over_budget
from shim.chaos.jobs import Job
from shim.chaos.plan import RUN_DIR, Plan
from shim.clients import known
from shim.errors import UsageError
from shim.records.record import Record
from shim.runs.log import CallLog
from shim.server.outside import Outside
from shim.text import decoded

HEALTHY_TIMEOUT = 600.0
_BACK_OFF = 8  # times its longest pause so far, which leaves room for two more that double
_MOST_EXTENSION = 90  # seconds
_STALLED = 1  # seconds for which a call has been open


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
    """Runs in one world, so each finds what the one before has left. `folder` is for --in-place."""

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

    async def run(self, experiment: Experiment, timeout: float, start: Start, healthy: Facts | None) -> Facts:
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
                    return await self._execute(Family(run_dir), timeout, start, stop, log, healthy)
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
        self,
        family: Family,
        timeout: float,
        start: Start,
        stop: asyncio.Event,
        log: CallLog,
        healthy: Facts | None,
    ) -> Facts:
        plan = self._plan
        world = self._job.world
        engine = self._job.proxy.engine
        redact = self.shown
        run_dir = family.run_dir
        port = service.free_port() if plan.service else 0
        assertions = world.root / "assertions"
        assertions.unlink(missing_ok=True)
        own = {"SHIM_CHAOS": "1", "SHIM_RUN_DIR": run_dir, "SHIM_ASSERTIONS": str(assertions)}
        if port:
            own["PORT"] = str(port)

        def filled(text: str) -> str:
            text = world.moved(text).replace(RUN_DIR, run_dir)
            return text.replace(service.PORT, str(port)) if port else text

        granted = 0.0

        def extension() -> float:
            nonlocal granted
            if not plan.timeout:
                granted = max(granted, _time_to_back_off(log))
            return granted

        sent_before = len(world.withheld().kept_back)
        answers = self._outside.own_answers if self._outside else []
        answers.clear()
        with known.set_up(self._job.variables(), world.root) as environment:
            async with self._service(filled, environment | own, port) as ports:
                command = list(map(filled, plan.command))
                start = self._keeping(start)
                exit = await execute(
                    command,
                    environment | own,
                    timeout,
                    world.folder,
                    family,
                    stop,
                    redact,
                    start,
                    extension=extension,
                )
        await engine.outlast_clients()
        changes = await asyncio.to_thread(Changes.read, plan.outputs, world, self._folder, Path(run_dir))
        verified = None
        if plan.verify and exit.code == 0:
            verify = ["sh", "-c", filled(plan.verify)]
            start = self._keeping(world.spawn)
            verified = await execute(
                verify, world.variables() | own, HEALTHY_TIMEOUT, world.folder, family, None, redact, start
            )
        withheld = world.withheld()
        # A key can show in one call, or in the output, before another call makes it known.
        return Facts(
            exit=exit._replace(output=redact(exit.output)),
            records=await asyncio.to_thread(self._redacted, log.records),
            timeout=timeout + granted,
            changes=changes,
            withheld=replace(withheld, kept_back=withheld.kept_back[sent_before:]),
            verify=verified,
            side_calls=engine.settings.side_call,
            unmet=log.expectations.unmet,
            tools_called=redact(log.expectations.called),
            is_a_suite=assertions.exists(),
            failed_tests=_failed_tests(assertions),
            service_errors=[each for each in answers if each.port in ports and each.status >= 400],
            ports=ports | world.own_ports(),
            healthy=healthy,
        )

    def _service(
        self, filled: Callable[[str], str], environment: dict[str, str], port: int
    ) -> AbstractAsyncContextManager[set[int]]:
        text = self._plan.service
        if not text:
            return nullcontext(set())
        world = self._job.world
        # The same folder by another name, or the command's end would end the service with no time to save.
        family = Family(f"{environment['SHIM_RUN_DIR']}/.")
        environment = environment | {"SHIM_RUN_DIR": family.run_dir}
        command = ["sh", "-c", filled(text)]
        start = self._keeping(world.spawn)

        def run(stop: asyncio.Event) -> Awaitable[Exit]:
            return execute(
                command, environment, None, world.folder, family, stop, self.shown, start, service.GRACE
            )

        return service.serving(run, family, port, is_told=service.PORT in text or "$PORT" in text)

    def _redacted(self, records: list[Record]) -> list[Record]:
        return [self._history.share(self._redactor.record(record)) for record in records]


def _time_to_back_off(log: CallLog) -> float:
    """A program that waits ever longer between its tries is not hung, and what it does in the end counts."""
    if any(monotonic() - call.start > _STALLED for call in log.open.values()):
        return 0  # it waits for the provider, and not of its own accord
    longest = 0.0
    for before, record in pairwise(log.records):
        if before.damaged:
            longest = max(longest, record.time - before.time - before.duration)
    return min(_MOST_EXTENSION, round(_BACK_OFF * longest))


def _failed_tests(notes: Path) -> dict[str, str]:
    """What each failed assertion said, by test. startup/shim_suites.py writes the notes."""
    lines = decoded(notes.read_bytes()).split("\n") if notes.exists() else []
    return {test: said for test, _, said in (line.partition("\t") for line in lines) if test}
