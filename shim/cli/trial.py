"""Puts a chaos runner together, for `shim chaos` and `shim demo`."""

import asyncio
import signal
from collections.abc import Callable, Iterable

import click

from shim.app import child_environment, run_loop, running
from shim.chaos.result import Result, Run
from shim.chaos.runner import Plan, Runner
from shim.chaos.sources import LiveSource, Recorded, Simulated, Source
from shim.chaos.workspace.workspace import Workspace
from shim.config.settings import Settings
from shim.guard.routes import SIMULATOR_URL
from shim.mitm_addons.flows import read_flows
from shim.offline.script import ScriptedReply
from shim.process.lifetime import Killed, is_ignored
from shim.records.exchanges import Exchange
from shim.records.inputs import exchanges
from shim.server.engine import Engine

_ENDING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
_DUMMY_KEY = "shim-offline-key"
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
    watched: Workspace,
    progress: Callable[[Run, int], None],
    announce: Callable[[Engine, str], None],
) -> Result:
    """`announce` gets the engine and the provider's name first. A signal ends the process, files restored."""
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
        recording = list(exchanges(settings.replay, read_flows=read_flows)) if settings.replay else []
        async with running(settings.model_copy(update={"drain": 0}), recording, confined=True) as engine:
            engine.access.token = ""  # the port is private to CMD, whose SDKs could not send a token
            source = _source(engine, replies, recording)
            announce(engine, source.name)
            return await Runner(engine, _environment(engine), plan, source, watched, progress).run()

    try:
        result = run_loop(main())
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


def _source(engine: Engine, replies: Iterable[ScriptedReply], recording: list[Exchange]) -> Source:
    settings = engine.settings
    if settings.replay:
        return Recorded(str(settings.replay), recording)
    if settings.offline:
        return Simulated(replies)
    names = [target.name for target in engine.guard.routes.asked_for if target.url is not SIMULATOR_URL]
    live = LiveSource(", ".join(names), engine.guard.primary, settings.max_calls, replies)
    engine.before_relay = live.charge
    return live


def _environment(engine: Engine) -> dict[str, str]:
    environment = child_environment(engine)
    for route, (names, others) in _KEYS.items():
        simulated = engine.settings.offline or engine.guard.routes.named[route].url is SIMULATOR_URL
        if simulated and not any(map(environment.get, names + others)):
            environment |= dict.fromkeys(names, _DUMMY_KEY)
    return environment
