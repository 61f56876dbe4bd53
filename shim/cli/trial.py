"""Puts a chaos runner together, for `shim chaos` and `shim demo`."""

import asyncio
import signal
from collections.abc import Awaitable, Callable, Iterable
from contextlib import nullcontext

import click

from shim.app import Proxy, running
from shim.chaos.jobs import Job, isolated
from shim.chaos.plan import Plan
from shim.chaos.preload.forks import Forks
from shim.chaos.reports.terminal import say
from shim.chaos.result import Result
from shim.chaos.runner import Progress, Runner
from shim.chaos.sources import LiveSource, Recorded, Simulated, Source
from shim.chaos.workspace.backup import own_folders
from shim.chaos.workspace.contents import Contents
from shim.chaos.workspace.workspace import Workspace
from shim.cli.console import run_loop
from shim.cli.destinations import child_environment
from shim.config.settings import Settings
from shim.guard.target import SIMULATOR_URL
from shim.mitm_addons.lazy import intercept, read_recording
from shim.offline.script import ScriptedReply
from shim.process.lifetime import Killed, is_ignored
from shim.records.exchanges import Exchange
from shim.server import made_up

_ENDING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
# For each route: the variables that get the dummy, and others that hold a real key.
_KEYS = {
    "openai": (["OPENAI_API_KEY"], []),
    "anthropic": (["ANTHROPIC_API_KEY"], ["ANTHROPIC_AUTH_TOKEN"]),
    "gemini": (["GEMINI_API_KEY", "GOOGLE_API_KEY"], []),
}


def trial(
    settings: Settings,
    plan: Plan,
    replies: Iterable[ScriptedReply],
    workspace: Workspace,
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
            if plan.isolated is None:
                jobs = [Job(proxy, _environment(proxy), workspace)]
                return await drive(Runner(jobs, plan, source, progress))
            contents = Contents(
                plan.isolated, filter(None, (settings.journal, settings.record, *own_folders()))
            )
            if contents.notice:
                say(contents.notice)
            async with isolated(plan.jobs, proxy, _environment, contents) as jobs:
                with Forks() if plan.preload else nullcontext() as forks:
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
        click.echo("\nshim: interrupted; watched files are as they were", err=True)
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


def _environment(proxy: Proxy) -> dict[str, str]:
    environment = child_environment(proxy.engine, proxy.routes)
    for route, (names, others) in _KEYS.items():
        simulated = proxy.engine.settings.offline or proxy.routes.named[route].url is SIMULATOR_URL
        if simulated and not any(map(environment.get, names + others)):
            environment |= dict.fromkeys(names, made_up.KEY)
    return environment
