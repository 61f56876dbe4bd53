"""`shim run`."""

import os
import signal
import sys
from collections.abc import Callable
from typing import Any

import click

from shim.app import running
from shim.cli import codex
from shim.cli.console import announce, call_log, run_loop
from shim.cli.destinations import child_environment, destinations
from shim.cli.options import proxy_options, side_call_option
from shim.config.flags import load_settings
from shim.config.settings import Settings
from shim.guard.facts import CallFacts
from shim.guard.parts import Listeners
from shim.mitm_addons.lazy import intercept, read_recording
from shim.process import stderr
from shim.process.child import Child
from shim.process.lifetime import Killed, is_ignored
from shim.records.ledger import Ledger
from shim.records.record import Record
from shim.server.environment import adopt_base_urls
from shim.server.unjudged import described
from shim.text import counted, printable
from shim.wire import Ask

HID_A_FAILURE = 3


@click.command(context_settings={"allow_interspersed_args": False})
@side_call_option
@proxy_options("listen")
@click.argument("command", nargs=-1, required=True, metavar="-- CMD...")
def run(command: tuple[str, ...], **flags: Any) -> None:
    """Run CMD behind the guard, with the SDKs' base URLs pointed at it.

    The exit status is CMD's, or 3 if CMD gave 0 though a failed call was never made good.
    """
    if not is_ignored(signal.SIGINT):
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # asyncio would put it off, and start CMD meanwhile
    settings = load_settings(flags | {"listen": "127.0.0.1:0"})
    if codex.is_codex(command):
        settings = settings.model_copy(update={"intercept": True})
    calls = _Calls(settings)
    child, status = run_loop(_run(settings, command, calls), settings.log == "json")
    hidden = calls.ledger.never_made_good
    for line in _summary(calls.records, calls.unjudged, hidden, status):
        announce(settings, "summary", f"shim: {printable(line)}")
    if status < 0:
        raise Killed(-status)
    if child.interrupted_late:
        raise Killed(signal.SIGINT)
    if hidden and not status:
        sys.exit(HID_A_FAILURE)
    sys.exit(status)


class _Calls:
    """Keeps each call's record without its bodies, and its request only while it is open."""

    def __init__(self, settings: Settings) -> None:
        self.records: list[Record] = []
        self.ledger = Ledger(settings.side_call)
        self.unjudged = ""  # says what LLM traffic has no record
        self._asks: dict[str, Ask] = {}

    def began(self, call: CallFacts) -> None:
        self._asks[call.id] = call.asked.ask

    def ended(self, record: Record) -> None:
        record = record.without_bodies()
        self.records.append(record)
        self.ledger.note(record, self._asks.pop(record.id, None), record.failed)


async def _run(settings: Settings, command: tuple[str, ...], calls: _Calls) -> tuple[Child, int]:
    listeners: list[Callable[[Record], None]] = [calls.ended]
    if "log" in settings.model_fields_set:  # otherwise stderr is CMD's, but for the summary
        listeners.append(call_log(settings))
    async with running(
        adopt_base_urls(settings, os.environ),
        Listeners(listeners, [calls.began]),
        intercept=intercept,
        read_recording=read_recording,
        private=True,
    ) as proxy:
        engine = proxy.engine
        for line in destinations(proxy.url, engine.settings, proxy.routes):
            announce(settings, "route", f"shim: {line}")
        environment = child_environment(engine, proxy.routes)
        if codex.is_codex(command) and codex.needs_base_url(settings):
            command = codex.with_base_url(command, environment)
            announce(settings, "route", f"shim: {codex.NOTICE}")
        stderr.flush()  # our lines come before CMD's
        child = Child(command, environment)
        status = await child.wait()
        await engine.outlast_clients()
    calls.unjudged = described(engine.unjudged, settings.offline)
    return child, status


def _summary(records: list[Record], unjudged: str, hidden: list[Record], status: int) -> list[str]:
    if unjudged and not records:
        return [f"warning: no call was guarded: {unjudged}"]
    if not records:
        return ["warning: no LLM call came through. If the command hard-codes its URL, add --intercept"]
    counts = {
        "recovered": sum(record.recovered for record in records),
        "repaired": sum(record.action == "repaired" for record in records),
        "failed": sum(record.failed for record in records),
        "never made good": len(hidden),
        "with warnings": sum(any(s.level == "warning" for s in r.verdict.signals) for r in records),
    }
    lines = [
        ", ".join([counted(len(records), "call"), *(f"{n:,} {what}" for what, n in counts.items() if n)])
    ]
    if unjudged:
        lines.append(f"warning: {unjudged}")
    numbers = {record.id: number for number, record in enumerate(records, 1)}
    lines += [f"call {numbers[r.id]} to {r.model}: {r.kind}: {r.verdict.evidence}" for r in hidden[:5]]
    if hidden and not status:
        lines.append(f"the command exited 0 with that work undone, so the exit status is {HID_A_FAILURE}")
    return lines
