"""Puts a proxy together from its settings."""

import logging
import os
import sys
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import TYPE_CHECKING, Any, TypeVar

import uvloop

from shim.config.settings import Settings
from shim.process import stderr, tuning
from shim.records.record import Record
from shim.server.engine import Engine
from shim.server.environment import base_urls
from shim.telemetry.install import state_for, watch
from shim.telemetry.log import CallLog, JsonFormatter, json_entry

if TYPE_CHECKING:
    from shim.records.exchanges import Exchange

T = TypeVar("T")

_HANDLER = "shim"  # the name of the one that run_loop installs


@asynccontextmanager
async def running(
    settings: Settings, recording: "Iterable[Exchange] | None" = None, confined: bool = False
) -> AsyncIterator[Engine]:
    """A listening proxy, with every part that the settings ask for. Each is imported only then.

    `recording` is `settings.replay`, if the caller has read it. For `confined`, see Routes.
    """
    async with AsyncExitStack() as stack:
        if settings.log == "json":
            _log_as_json()
        engine = Engine(settings, await state_for(settings, stack), confined)
        await watch(engine, stack)
        if settings.scenario or settings.replay or engine.guard.routes.simulates:
            from shim.faults.install import install
            from shim.mitm_addons.flows import read_flows
            from shim.offline.replay import Replay
            from shim.records.inputs import exchanges

            source = (
                Replay(recording or exchanges(settings.replay, read_flows=read_flows))
                if settings.replay
                else None
            )
            install(engine, source=source)
        if settings.toxiproxy_api:
            from shim.toxiproxy.api import toxiproxy_api

            await stack.enter_async_context(toxiproxy_api(engine))
        if settings.intercepting:
            from shim.mitm_addons.embedded.port import intercepting

            await stack.enter_async_context(intercepting(engine))
        yield await stack.enter_async_context(engine)


def child_environment(engine: Engine) -> dict[str, str]:
    """This process's environment, with the SDKs pointed at the engine."""
    environment = os.environ | base_urls(engine.url, engine.settings, os.environ)
    if engine.settings.intercepting:
        from shim.mitm_addons.embedded.port import proxy_variables

        environment |= proxy_variables(engine, environment)
    return environment


def call_log(settings: Settings) -> Callable[[Record], None]:
    """Logs each call to stderr. Whoever wants those lines also gets the breakers' turns."""
    if settings.log == "none":
        return lambda record: None
    logging.getLogger("shim").setLevel(logging.INFO)
    colour = sys.stderr.isatty() and not os.environ.get("NO_COLOR")
    return CallLog(sys.stderr, colour, as_json=settings.log == "json")


def announce(settings: Settings, event: str, text: str, **fields: object) -> None:
    """Says something of our own on stderr, in the log's format."""
    if settings.log == "json":
        text = json_entry(time.time(), "info", event, text.removeprefix("shim: "), fields)
    with suppress(OSError):
        print(text, file=sys.stderr, flush=True)


def run_loop(main: Coroutine[Any, Any, T]) -> T:
    handler = logging.StreamHandler()
    handler.name = _HANDLER
    logging.basicConfig(format="shim: %(message)s", handlers=[handler])
    logging.getLogger("aiohttp.server").addFilter(_without_request_text)
    tuning.allow_many_sockets()
    with stderr.never_waiting():
        return uvloop.run(main)


def _log_as_json() -> None:
    """Only where the process is ours: under mitmproxy or pytest, their logging stays as it is."""
    for handler in logging.root.handlers:
        if handler.name == _HANDLER:
            handler.setFormatter(JsonFormatter())
            logging.captureWarnings(True)


def _without_request_text(record: logging.LogRecord) -> bool:
    """aiohttp logs a request that it cannot parse with the offending line, which may hold a key."""
    return not (record.exc_info and type(record.exc_info[1]).__module__ == "aiohttp.http_exceptions")
