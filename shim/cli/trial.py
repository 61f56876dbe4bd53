"""Puts a chaos runner together, for `shim chaos` and `shim demo`."""

import asyncio
import signal
from collections.abc import Awaitable, Callable, Iterable
from contextlib import ExitStack
from functools import partial

import click

from shim.app import Proxy, running
from shim.chaos.jobs import jobs_for
from shim.chaos.plan import Plan
from shim.chaos.preload.forks import Forks
from shim.chaos.result import Result
from shim.chaos.runner import Progress, Runner
from shim.chaos.sources import LiveSource, Recorded, Simulated, Source
from shim.cli.console import run_loop
from shim.clients.environment import environment
from shim.config.settings import Settings
from shim.guard.target import SIMULATOR_URL
from shim.mitm_addons.lazy import intercept, proxied, read_recording
from shim.offline.script import ScriptedReply
from shim.process.lifetime import Killed, is_ignored
from shim.records.exchanges import Exchange

_ENDING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)


def trial(
    settings: Settings,
    plan: Plan,
    replies: Iterable[ScriptedReply],
    progress: Progress,
    announce: Callable[[Proxy, str], None],
    drive: Callable[[Runner], Awaitable[Result]] = Runner.run,
) -> Result:
    """`announce` gets the proxy and the provider's name first. A signal ends the process, files restored."""
    caught: list[int] = []
    handlers = {number: signal.getsignal(number) for number in _ENDING if not is_ignored(number)}

    async def main() -> Result:
        task = asyncio.current_task()
        assert task

        def stop(number: int, frame: object) -> None:
            caught.append(number)
            if not task.done():
                task.get_loop().call_soon_threadsafe(task.cancel)

        for number in handlers:
            signal.signal(number, stop)
        recording = list(read_recording(settings.replay)) if settings.replay else []
        async with running(
            settings.model_copy(update={"drain": 0}),
            intercept=intercept,
            read_recording=lambda _: recording,  # it may have come down a pipe
            private=True,
            confined=True,
        ) as proxy:
            source = _source(proxy, replies, recording)
            announce(proxy, source.name)
            environment_of = partial(_environment, isolated=not plan.in_place)
            async with jobs_for(plan, proxy, environment_of) as jobs:
                with ExitStack() as stack:
                    forks = {job: stack.enter_context(Forks(job)) for job in jobs if plan.preload}
                    return await drive(Runner(jobs, plan, source, progress, forks))

    try:
        result = run_loop(main(), json_log=settings.log == "json")
    except asyncio.CancelledError:
        if not caught:
            raise
    finally:
        if not caught:  # otherwise ours stay, so that a second signal cannot cut the clean-up short
            for number, handler in handlers.items():
                signal.signal(number, handler)
    if caught:
        click.echo(
            f"\nshim: interrupted; {'watched' if plan.in_place else 'your'} files are as they were", err=True
        )
        raise Killed(caught[0])
    return result


def _source(proxy: Proxy, replies: Iterable[ScriptedReply], recording: list[Exchange]) -> Source:
    settings = proxy.engine.settings
    if settings.replay:
        return Recorded(str(settings.replay), recording)
    if settings.offline:
        return Simulated(replies)
    names = [target.name for target in proxy.routes.asked_for if target.url is not SIMULATOR_URL]
    return LiveSource(", ".join(names), proxy.parts.provider, settings.max_calls, replies)


def _environment(proxy: Proxy, isolated: bool) -> dict[str, str]:
    return environment(proxy.engine, proxy.routes, proxied, chaos=True, isolated=isolated)
