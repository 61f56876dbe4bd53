"""`shim serve`."""

import asyncio
import logging
import signal
from pathlib import Path
from typing import Any

import click

from shim.app import Proxy, running
from shim.cli.console import announce, call_logs, run_loop
from shim.cli.options import GroupedCommand, proxy_options
from shim.config.flags import load_settings
from shim.config.settings import DEFAULT, Settings
from shim.errors import UsageError
from shim.guard.headers import shown
from shim.guard.parts import Listeners
from shim.guard.target import Target
from shim.mitm_addons.lazy import intercept, read_recording
from shim.process import lifetime

log = logging.getLogger("shim")


@click.command(cls=GroupedCommand, groups={"Injecting faults": ["control"]})
@proxy_options()
@click.option(
    "--control",
    is_flag=True,
    help="Serve /_shim/runs, where each test can get base URLs with a scenario of its own.",
)
def serve(control: bool, **flags: Any) -> None:
    """Run the guard as a proxy server.

    Set your SDK's base URL to one of its routes, such as http://127.0.0.1:8787/openai/v1.
    SIGHUP reloads --config, and SIGTERM stops the server.
    """
    settings = load_settings(flags)
    run_loop(_serve(settings, flags, control), json_log=settings.log == "json")


async def _serve(settings: Settings, flags: dict[str, Any], control: bool) -> None:
    loop = asyncio.get_running_loop()
    stop = asyncio.Event()
    hangup = asyncio.Event()
    # Also under nohup, which ignores the signal only so that it does not kill.
    loop.add_signal_handler(signal.SIGHUP, hangup.set)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGHUP])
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
        reloads = asyncio.create_task(_reload_on(hangup, proxy, flags))
        await stop.wait()
        reloads.cancel()
        if not await engine.settle(0):
            drain = proxy.settings.drain
            text = f"shim: letting open calls finish for {drain:g}s; signal again to end them"
            announce(settings, "draining", text)


async def _reload_on(hangup: asyncio.Event, proxy: Proxy, flags: dict[str, Any]) -> None:
    """One at a time. Signals that come during a reload lead to one more."""
    failed = {"event": "reload-failed"}
    while True:
        await hangup.wait()
        hangup.clear()
        try:
            for journal in proxy.parts.journals.values():
                journal.reopen()
            changed = proxy.reload(await asyncio.to_thread(_read_again, flags))
        except UsageError as error:
            log.error("not reloaded, so the settings stay as they were: %s", error, extra=failed)
        except Exception:
            log.exception("the reload failed", extra=failed)
        else:
            text = f"shim: reloaded; changed: {', '.join(changed) or 'nothing'}"
            announce(proxy.settings, "reloaded", text, changed=changed)


def _read_again(flags: dict[str, Any]) -> Settings:
    config = flags["config"]
    # A pipe, as in --config <(...), would now seem empty, and every setting would go back to its default.
    if config and Path(config).exists() and not Path(config).is_file():
        raise UsageError(f"{config} is not a regular file, so it cannot be read again")
    return load_settings(flags)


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
