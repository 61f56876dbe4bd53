"""`shim run`."""

import os
import signal
import sys
from typing import Any

import click

from shim.app import running
from shim.cli.console import announce, call_logs, run_loop
from shim.cli.destinations import destinations, routes_taken
from shim.cli.options import GroupedCommand, expect_call_option, proxy_options, side_call_option
from shim.cli.run_summary import RunCalls, RunSummary
from shim.clients import known
from shim.clients.base_urls import adopt_base_urls
from shim.clients.environment import environment
from shim.config.flags import load_settings
from shim.config.settings import Settings
from shim.guard.parts import Listeners
from shim.mitm_addons.lazy import intercept, proxied, read_recording
from shim.process import stderr
from shim.process.child import Child
from shim.process.lifetime import Killed, is_ignored
from shim.server.unjudged import described
from shim.text import printable


@click.command(
    cls=GroupedCommand,
    groups={"How the run is judged": ["side-call", "expect-call", "min-calls"]},
    context_settings={"allow_interspersed_args": False},
)
@side_call_option
@expect_call_option
@click.option("--min-calls", metavar="N", help="Fail the run if fewer than N calls reach shim.")
@proxy_options("listen")
@click.argument("command", nargs=-1, required=True, metavar="-- CMD...")
def run(command: tuple[str, ...], **flags: Any) -> None:
    """Run CMD, and guard its LLM calls. shim points variables such as OPENAI_BASE_URL at itself.

    The exit status is CMD's. But if CMD exits 0 though a failed call was never recovered, or
    --expect-call or --min-calls was not met, it is 3. With --observe it is always CMD's.
    """
    if not is_ignored(signal.SIGINT):
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # asyncio would put it off, and start CMD meanwhile
    settings = load_settings(flags | {"listen": "127.0.0.1:0"})
    if known.is_codex(command):
        settings = settings.model_copy(update={"intercept": True})
    calls = RunCalls(settings)
    child, status, summary = run_loop(_run(settings, command, calls), settings.log == "json")
    for line in summary:
        announce(settings, "summary", f"shim: {printable(line)}")
    if status < 0:
        raise Killed(-status)
    if child.interrupted_late:
        raise Killed(signal.SIGINT)
    sys.exit(calls.exit_status(status))


async def _run(settings: Settings, command: tuple[str, ...], calls: RunCalls) -> tuple[Child, int, list[str]]:
    """The command, its exit status, and the summary."""
    logs = []
    if "log" in settings.model_fields_set:  # otherwise stderr is CMD's, but for the summary
        logs = call_logs(settings)
    async with running(
        adopt_base_urls(settings, os.environ),
        Listeners(logs, [calls]),
        intercept=intercept,
        read_recording=read_recording,
        private=True,
        command=command,
    ) as proxy:
        engine = proxy.engine
        for line in destinations(proxy.url, engine.settings, proxy.routes):
            announce(settings, "route", f"shim: {line}")
        variables = environment(engine, proxy.routes, proxied)
        if known.is_codex(command) and known.codex_needs_base_url(settings):
            command = known.codex_with_base_url(command, variables)
            announce(settings, "route", f"shim: {known.CODEX_NOTICE}")
        stderr.flush()  # our lines come before CMD's
        child = Child(command, variables)
        status = await child.wait()
        await engine.outlast_clients()
        if proxy.incidents and calls.left_work_undone and not status:
            unmet = calls.expectations.unmet
            undone = calls.never_recovered
            proxy.incidents.run_failed(calls.exit_status(status), unmet, undone, calls.too_few)
    for log in logs:
        log.flush()  # the summary comes last
    summary = RunSummary(calls, described(engine.unjudged, settings.offline), status)
    lines = [*routes_taken(proxy.routes), *summary.lines()]
    # A key can show in one call before another makes it known.
    return child, status, list(map(proxy.parts.redactor.text, lines))
