"""Each job has a port and a world of its own, so its runs meet no other's calls or files."""

import asyncio
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager, closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from shim.app import Experiment, Proxy
from shim.chaos.fence.fence import this_kernel
from shim.chaos.keeper import Keeper
from shim.chaos.plan import Plan
from shim.chaos.reports.terminal import say
from shim.chaos.workspace.backup import own_folders
from shim.chaos.workspace.doors import Doors
from shim.chaos.workspace.layout import Layout
from shim.chaos.workspace.scratch import scratch_folder
from shim.chaos.world import Isolation, Throwaway, World
from shim.config.hosts import AllowedHosts
from shim.config.settings import Settings
from shim.server.outside import Outside

_Task = TypeVar("_Task")


@dataclass(frozen=True, eq=False)
class Job:
    proxy: Proxy
    environment: Mapping[str, str]  # the user's, with what brings the command's calls to `proxy`
    world: World
    keeper: Keeper
    copier: ThreadPoolExecutor = field(default_factory=lambda: ThreadPoolExecutor(1))

    async def prepare(self) -> None:
        """In a thread, so that a large folder does not hold up the calls of other jobs."""
        await asyncio.wrap_future(self.copier.submit(self.world.prepare))

    def variables(self) -> dict[str, str]:
        """The command's environment. A value that is still the user's has its paths moved into the world."""
        inherited = self.world.variables()
        variables = {name: value for name, value in inherited.items() if name not in os.environ}
        for name, value in self.environment.items():
            variables[name] = inherited[name] if os.environ.get(name) == value else value
        return variables


@asynccontextmanager
async def jobs_for(
    plan: Plan, proxy: Proxy, environment: Callable[[Proxy], Mapping[str, str]]
) -> AsyncIterator[list[Job]]:
    settings = proxy.engine.settings
    async with AsyncExitStack() as stack:
        scratch = stack.enter_context(scratch_folder())
        keeper = stack.enter_context(closing(Keeper(scratch)))
        spared = [*filter(None, (settings.journal, settings.record)), *own_folders(), scratch]
        isolation = None if plan.in_place else _isolation(plan, settings, scratch, spared)
        doors = stack.enter_context(Doors(isolation.first_doors if isolation else plan.watched, spared, say))
        proxies = [proxy] + [await stack.enter_async_context(proxy.twin()) for _ in range(plan.jobs - 1)]
        jobs = []
        for number, each in enumerate(proxies, 1):
            # Prompts can hold this path. It is named like a random id, which fingerprints ignore.
            root = scratch / f"a{number:07}"
            root.mkdir()
            world = Throwaway(root, doors, isolation, each.engine.port) if isolation else World(root, doors)
            if isolation:
                # For what comes between runs, as from the imports of --preload.
                between = Outside(isolation.reads, isolation.allowed, lambda *_: False)
                unheard = settings.model_copy(update={"journal": None, "record": None})
                stack.enter_context(each.experiment(Experiment(settings=unheard, outside=between)))
            job = Job(each, environment(each), world, keeper)
            stack.enter_context(job.copier)  # it has to stop before its folder is deleted
            jobs.append(job)
        yield jobs


def _isolation(plan: Plan, settings: Settings, scratch: Path, spared: list[Path]) -> Isolation:
    kernel = this_kernel()
    if kernel.unprotected:
        say(f"warning: {kernel.unprotected}")
    layout = Layout(plan.watched, spared, kernel.refuses_writes)
    if layout.notice:
        say(layout.notice)
    return Isolation(scratch, kernel, layout, plan, AllowedHosts(settings.allow_host))


async def share(jobs: list[Job], items: Iterable[_Task], do: Callable[[Job, _Task], Awaitable[None]]) -> None:
    """Each job takes the next item when it is free. On an error or Ctrl-C, all have cleaned up first."""
    waiting = iter(items)

    async def work(job: Job) -> None:
        for item in waiting:
            await do(job, item)

    try:
        async with asyncio.TaskGroup() as group:
            for job in jobs:
                group.create_task(work(job))
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
