"""`shim serve`."""

import asyncio
import signal
from typing import Any

import click

from shim.app import Proxy, running
from shim.cli.console import announce, call_logs, run_loop
from shim.cli.options import GroupedCommand, proxy_options
from shim.config.flags import load_settings
from shim.config.settings import DEFAULT, Settings
from shim.guard.headers import shown
from shim.guard.parts import Listeners
from shim.guard.target import Target
from shim.mitm_addons.lazy import intercept, read_recording
from shim.process import lifetime


@click.command(cls=GroupedCommand, groups={"Injecting faults": ["control"]})
@proxy_options()
@click.option("--control", is_flag=True, help="Let tests begin chaos runs of their own, at /_shim/runs.")
def serve(control: bool, **flags: Any) -> None:
    """Run the proxy. Point an SDK's base URL at one of its routes."""
    settings = load_settings(flags)
    run_loop(_serve(settings, control), json_log=settings.log == "json")


async def _serve(settings: Settings, control: bool) -> None:
    loop = asyncio.get_running_loop()
    stop = asyncio.Event()
    listeners = Listeners([*call_logs(settings)])
    async with running(
        settings,
        listeners,
        intercept=intercept,
        read_recording=read_recording,
        live_page=True,
        with_runs=control,
    ) as proxy:
        engine = proxy.engine
        hurry: list[asyncio.Task[None]] = []

        def on_signal() -> None:
            if stop.is_set():
                hurry.append(loop.create_task(engine.cancel_calls()))
            stop.set()

        for number in (signal.SIGINT, signal.SIGTERM):
            loop.add_signal_handler(number, on_signal)
        lifetime.for_traffic()
        announce(settings, "listening", _banner(proxy, control), url=engine.url)
        await stop.wait()
        if not await engine.settle(0):
            text = f"shim: letting open calls finish for {settings.drain:g}s; signal again to end them"
            announce(settings, "draining", text)


def _behind(target: Target, settings: Settings) -> str:
    if settings.replay:
        return f"replay of {settings.replay}"
    if settings.offline:
        return "simulator"
    return shown(target.url)


def _banner(proxy: Proxy, control: bool) -> str:
    engine = proxy.engine
    settings = engine.settings
    doing = "observing" if settings.observe else "guarding"
    lines = [f"shim is {doing} on {engine.url}"]
    named = dict(proxy.routes.named)
    if default := named.pop(DEFAULT, None):
        lines.append(f"  {'/':<12} {_behind(default, settings)}")
    lines += [f"  /{name:<11} {_behind(target, settings)}" for name, target in named.items()]
    if settings.intercepting:
        from shim.mitm_addons.embedded.port import instructions

        lines += [f"  {line}" for line in instructions(engine)]
    if proxy.toxiproxy_address:
        lines.append(f"  Toxiproxy API on http://{proxy.toxiproxy_address}")
    if settings.scenario:
        lines.append(f"  injecting the faults of {settings.scenario}")
    if control:
        lines.append(f"  tests begin their runs at {engine.url}/_shim/runs")
    lines.append(f"  watch it at {engine.url}/_shim/")
    return "\n".join(lines)
