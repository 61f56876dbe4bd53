"""The event loop and the stderr of a command that runs a proxy."""

import logging
import os
import sys
import time
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any, TypeVar

import uvloop

from shim.config.settings import Settings
from shim.process import lifetime, stderr
from shim.server.aiohttp_internals import quotes_no_request
from shim.telemetry.log import CallLines, JsonFormatter, json_entry

T = TypeVar("T")


def run_loop(main: Coroutine[Any, Any, T], json_log: bool = False) -> T:
    handler = logging.StreamHandler()
    if json_log:
        handler.setFormatter(JsonFormatter())
        logging.captureWarnings(True)
    logging.basicConfig(format="shim: %(message)s", handlers=[handler])
    logging.getLogger("aiohttp.server").addFilter(quotes_no_request)
    # It warns of each binary file or row that a chaos run wrote, and names none.
    logging.getLogger("bs4.dammit").setLevel(logging.ERROR)
    lifetime.allow_many_sockets()
    with stderr.never_waiting():
        return uvloop.run(main)


def call_logs(settings: Settings) -> list[CallLines]:
    """The log of calls on stderr, if any. Whoever wants it is also told when an upstream's health changes."""
    if settings.log == "none":
        return []
    logging.getLogger("shim").setLevel(logging.INFO)
    colour = sys.stderr.isatty() and not os.environ.get("NO_COLOR")
    return [CallLines(sys.stderr, colour, as_json=settings.log == "json")]


def announce(settings: Settings, event: str, text: str, **fields: object) -> None:
    """Says something of our own on stderr, in the log's format."""
    if settings.log == "json":
        text = json_entry(time.time(), "info", event, text.removeprefix("shim: "), fields)
    with suppress(OSError):
        print(text, file=sys.stderr, flush=True)
