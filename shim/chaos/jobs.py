"""Where runs take place. Each job has a port and a folder, so it meets no other's calls or files."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from typing import TypeVar

from shim.app import Proxy
from shim.chaos.workspace.contents import Contents
from shim.chaos.workspace.copy import Copy
from shim.chaos.workspace.workspace import Workspace

Item = TypeVar("Item")


@dataclass(frozen=True)
class Job:
    proxy: Proxy
    environment: Mapping[str, str]
    workspace: Workspace
    copier: ThreadPoolExecutor = field(default_factory=lambda: ThreadPoolExecutor(1))

    async def prepare(self) -> None:
        """In a thread, so that a large folder does not hold up the calls of other jobs."""
        if isinstance(self.workspace, Copy):
            await asyncio.wrap_future(self.copier.submit(self.workspace.prepare))


@asynccontextmanager
async def isolated(
    count: int, proxy: Proxy, environment: Callable[[Proxy], Mapping[str, str]], contents: Contents
) -> AsyncIterator[list[Job]]:
    async with AsyncExitStack() as stack:
        proxies = [proxy] + [await stack.enter_async_context(proxy.twin()) for _ in range(count - 1)]
        jobs = [Job(each, environment(each), stack.enter_context(Copy(contents))) for each in proxies]
        for job in jobs:
            stack.enter_context(job.copier)  # it has to stop before its folder is deleted
        yield jobs


async def share(jobs: list[Job], items: Iterable[Item], do: Callable[[Job, Item], Awaitable[None]]) -> None:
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
