"""`shim serve`."""

import asyncio
import signal
from typing import Any

import click

from shim.app import announce, call_log, run_loop, running
from shim.cli.options import proxy_options
from shim.config.flags import load_settings
from shim.config.settings import DEFAULT, Settings
from shim.guard.headers import shown
from shim.pages.live import LivePage
from shim.process import tuning
from shim.server.engine import Engine


@click.command()
@proxy_options()
def serve(**flags: Any) -> None:
    """Run the proxy. Point an SDK's base URL at one of its routes."""
    run_loop(_serve(load_settings(flags)))


async def _serve(settings: Settings) -> None:
    loop, stop = asyncio.get_running_loop(), asyncio.Event()
    async with running(settings) as engine:
        engine.guard.listeners.append(call_log(settings))
        LivePage(engine).install()
        hurry: list[asyncio.Task[None]] = []

        def on_signal() -> None:
            if stop.is_set():
                hurry.append(loop.create_task(engine.cancel_calls()))
            stop.set()

        for number in (signal.SIGINT, signal.SIGTERM):
            loop.add_signal_handler(number, on_signal)
        tuning.for_traffic()
        announce(settings, "listening", _banner(engine), url=engine.url)
        await stop.wait()
        if not await engine.settle(0):
            text = f"shim: letting open calls finish for {settings.drain:g}s; signal again to end them"
            announce(settings, "draining", text)


def _banner(engine: Engine) -> str:
    settings = engine.settings
    lines = [f"shim is {'observing' if settings.observe else 'guarding'} on {engine.url}"]
    for name, target in sorted(engine.guard.routes.named.items(), key=lambda route: route[0] != DEFAULT):
        behind = (
            f"replay of {settings.replay}"
            if settings.replay
            else "simulator"
            if settings.offline
            else shown(target.url)
        )
        lines.append(f"  {'/' if name == DEFAULT else f'/{name}':<12} {behind}")
    if settings.intercepting:
        from shim.mitm_addons.embedded.port import instructions

        lines += [f"  {line}" for line in instructions(engine)]
    if settings.toxiproxy_api:
        lines.append(f"  Toxiproxy API on http://{settings.toxiproxy_api}")
    if settings.scenario:
        lines.append(f"  injecting the faults of {settings.scenario}")
    lines.append(f"  watch it at {engine.url}/_shim/")
    return "\n".join(lines)
