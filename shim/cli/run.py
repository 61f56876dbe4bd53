"""`shim run`."""

import asyncio
import os
import signal
import subprocess
import sys
from typing import Any

import click

from shim.cli.destinations import destinations
from shim.cli.options import load_settings, proxy_options
from shim.cli.wiring import announce, call_log, child_environment, run_loop, running
from shim.errors import UsageError
from shim.files.record import Record, never_made_good
from shim.files.text import counted, printable
from shim.proxy.environment import adopt_base_urls
from shim.proxy.settings import Settings

HID_A_FAILURE = 3
_PASSED_ON = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2)


@click.command(context_settings={"allow_interspersed_args": False})
@proxy_options("listen")
@click.argument("command", nargs=-1, required=True, metavar="-- CMD...")
def run(command: tuple[str, ...], **flags: Any) -> None:
    """Run CMD behind the guard, with the SDKs' base URLs pointed at it.

    The exit status is CMD's, or 3 if CMD gave 0 though a failed call was never made good.
    """
    settings = load_settings(flags | {"listen": "127.0.0.1:0"})
    records: list[Record] = []
    status = run_loop(_run(adopt_base_urls(settings, os.environ), command, records))
    hidden = never_made_good(records)
    for line in _summary(records, hidden, status):
        announce(settings, "summary", f"shim: {printable(line)}")
    sys.exit(status or (HID_A_FAILURE if hidden else 0))


async def _run(settings: Settings, command: tuple[str, ...], records: list[Record]) -> int:
    async with running(settings) as engine:
        engine.access.token = ""  # the port is private to CMD, whose SDKs could not send a token
        engine.guard.listeners.append(lambda record: records.append(record.without_bodies()))
        if "log" in settings.model_fields_set:  # otherwise stderr is CMD's, but for the summary
            engine.guard.listeners.append(call_log(settings))
        for line in destinations(engine):
            announce(settings, "route", f"shim: {line}")
        try:
            child = subprocess.Popen(command, env=child_environment(engine), close_fds=False)
        except OSError as error:
            raise UsageError(f"cannot run {command[0]}: {error.strerror}") from None
        for number in _PASSED_ON:
            asyncio.get_running_loop().add_signal_handler(number, _pass_on, child, number)
        status = await asyncio.to_thread(child.wait)
        await engine.outlast_clients()
    return 128 - status if status < 0 else status


def _pass_on(child: "subprocess.Popen[bytes]", number: int) -> None:
    if not (number in (signal.SIGINT, signal.SIGQUIT) and _in_foreground()):
        child.send_signal(number)


def _in_foreground() -> bool:
    """A terminal sends Ctrl-C to its whole foreground group, and CMD should get it once."""
    try:
        return os.tcgetpgrp(sys.stdin.fileno()) == os.getpgrp()
    except (OSError, ValueError, AttributeError):
        return False


def _summary(records: list[Record], hidden: list[Record], status: int) -> list[str]:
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
    numbers = {record.id: number for number, record in enumerate(records, 1)}
    lines += [f"call {numbers[r.id]} to {r.model}: {r.kind}: {r.verdict.evidence}" for r in hidden[:5]]
    if hidden and not status:
        lines.append(f"the command exited 0 with that work undone, so the exit status is {HID_A_FAILURE}")
    return lines
