"""The `shim` command. Each subcommand lives in its own module, and loads only when it is run."""

import os
import signal
import sys
from importlib import import_module
from typing import Any

import click

from shim.errors import UsageError
from shim.process.lifetime import Killed, whole_life

# Name: (module, one line of help). The help is here so that `shim --help` imports nothing.
COMMANDS = {
    "demo": ("demo", "See a sample pipeline fail silently, and the guard save it."),
    "serve": ("serve", "Run the guard as a proxy server."),
    "run": ("run", "Run a command, and guard its LLM calls."),
    "check": ("check", "Find failed replies in recorded traffic."),
    "chaos": ("chaos", "Test whether a command hides a provider's failures."),
    "scenario": ("scenario", "List, show, write and validate scenarios."),
    "audit": ("audit", "Show what each context compaction lost."),
    "stats": ("stats", "Show a journal's failures, times and cost, and suggest limits."),
    "report": ("report", "Make an HTML page of a journal, or a support ticket of one call."),
    "pause": ("pause", "Make a running proxy refuse one conversation's calls, or all."),
    "resume": ("pause", "Lift a pause."),
}
_PROXIES = {"demo", "serve", "run", "chaos"}


class Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:  # click would exit with 1, and a shell's loop would go on
            raise Killed(signal.SIGINT) from None

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            ctx.fail(f"No such command {cmd_name!r}. The commands are {', '.join(COMMANDS)}.")
        command: click.Command = getattr(import_module(f"shim.cli.{COMMANDS[cmd_name][0]}"), cmd_name)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, help) for name, (_, help) in COMMANDS.items()])


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="provider-shim", prog_name="shim")
@click.pass_context
def shim(ctx: click.Context) -> None:
    """Catch LLM providers failing quietly, and test pipelines against them."""
    if os.environ.get("NO_COLOR"):
        ctx.color = False
    if ctx.invoked_subcommand in _PROXIES:
        from shim.process import stderr

        stderr.install()


def main() -> None:
    if sys.argv[1:2] == ["serve"]:
        # A reload that is asked for during the start must not kill. It waits until `serve` can take it.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])
    with whole_life():
        try:
            shim(prog_name="shim")
        except UsageError as error:
            click.echo(f"shim: {error}", err=True)
            sys.exit(2)
