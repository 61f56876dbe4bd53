"""Gives a command the shared flags."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

from shim.config.flags import OPTIONS

F = TypeVar("F", bound=Callable[..., Any])


def proxy_options(*without: str) -> Callable[[F], F]:
    def decorate(command: F) -> F:
        for flag in reversed(OPTIONS):
            if flag not in without:
                command = _option(flag)(command)
        return command

    return decorate


def _option(flag: str) -> Callable[[F], F]:
    metavar, help = OPTIONS[flag]
    if not metavar:
        return click.option(f"--{flag}", help=help, is_flag=True, default=None)
    return click.option(f"--{flag}", help=help, metavar=metavar.rstrip("…"), multiple=metavar.endswith("…"))


side_call_option = click.option(
    "--side-call", metavar="TEXT", multiple=True, help="A call whose prompt holds this cannot fail the run."
)
expect_call_option = click.option(
    "--expect-call",
    metavar="TOOL",
    multiple=True,
    help="The run fails unless this tool is called and its result is sent back. It may be a pattern.",
)
judging_options = proxy_options(
    *OPTIONS.keys() - {"config", "min-chars", "expect-json", "enforce", "must-survive"}
)
