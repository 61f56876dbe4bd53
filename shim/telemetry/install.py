"""Gives an engine its shared state, metrics, alerts and traces. Extras are imported only when asked for."""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import AsyncExitStack, contextmanager
from importlib import import_module

from aiohttp import web

from shim.config.settings import Settings
from shim.errors import UsageError
from shim.server.engine import Engine
from shim.state.memory import State
from shim.telemetry.alerts import Webhook, log_change
from shim.telemetry.metrics import Metrics


async def state_for(settings: Settings, stack: AsyncExitStack) -> State:
    if not settings.state:
        return State()
    with _extra("redis", "--state"):
        from shim.state.redis import SharedState
    return await stack.enter_async_context(SharedState(settings.state))


async def watch(engine: Engine, stack: AsyncExitStack) -> None:
    """Call this before the engine joins the stack, so that calls which end while it drains are reported."""
    guard, settings, metrics = engine.guard, engine.settings, Metrics()

    async def scrape(request: web.BaseRequest) -> web.Response:
        await asyncio.to_thread(import_module, "shim.telemetry.metrics_page")
        from shim.telemetry.metrics_page import page

        return await page(engine, metrics)

    # A logger's filter sees only its own records, and a handler's sees those of every library.
    for place in (logging.getLogger("shim"), *logging.root.handlers):
        place.addFilter(guard.redactor)
        stack.callback(place.removeFilter, guard.redactor)
    guard.listeners.append(metrics)
    engine.control.routes["GET", "/_shim/metrics"] = scrape
    guard.health.append(log_change)
    if settings.webhook:
        guard.health.append(await stack.enter_async_context(Webhook(settings.webhook, settings)))
    if settings.otel:
        with _extra("otel", "--otel"):
            from shim.telemetry.traces import Traces
        traces = await stack.enter_async_context(Traces(propagates=not settings.observe))
        guard.watchers.append(traces.begin)
        guard.listeners.append(traces.end)


@contextmanager
def _extra(name: str, flag: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError:
        raise UsageError(f"{flag} needs the {name} extra: pip install 'provider-shim[{name}]'") from None
