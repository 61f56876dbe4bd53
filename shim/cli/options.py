"""Gives a command the shared flags, and a help screen that lists its options by job."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import click

from shim.config.flags import GROUPS, OPTIONS

F = TypeVar("F", bound=Callable[..., Any])
_FLAG_WIDTH = 24


class GroupedCommand(click.Command):
    """`groups` puts flags under headings. A shared flag that it does not name keeps its usual heading."""

    def __init__(self, *args: Any, groups: Mapping[str, Sequence[str]] | None = None, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._groups = groups or {}

    def sections(self, ctx: click.Context) -> dict[str, list[click.Option]]:
        """The visible options, by heading. Those that have no heading come first, as "Options"."""
        left = {
            max(option.opts, key=len).removeprefix("--"): option
            for option in self.get_params(ctx)
            if isinstance(option, click.Option) and not option.hidden
        }
        sections: dict[str, list[click.Option]] = {}
        for heading, flags in [*self._groups.items(), *GROUPS.items()]:
            if options := [left.pop(flag) for flag in flags if flag in left]:
                sections.setdefault(heading, []).extend(options)
        return {"Options": list(left.values())} | sections

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for heading, options in self.sections(ctx).items():
            with formatter.section(heading):
                formatter.write_dl([_row(option, ctx) for option in options], _FLAG_WIDTH)


def _row(option: click.Option, ctx: click.Context) -> tuple[str, str]:
    record = option.get_help_record(ctx)
    assert record
    help = option.help or ""  # the record's own has ranges in click's notation, such as [x>=1]
    if option.multiple:
        help += " Repeatable."
    # click fits the first column to each section, so the sections would not line up.
    return record[0].ljust(_FLAG_WIDTH), help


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
    "--side-call",
    metavar="TEXT",
    multiple=True,
    help="Let a call whose prompt contains TEXT fail without failing the run.",
)
expect_call_option = click.option(
    "--expect-call",
    metavar="TOOL",
    multiple=True,
    help="Fail the run unless the model calls this tool and CMD sends its result back. TOOL may be a"
    " glob pattern.",
)
judging_options = proxy_options(
    *OPTIONS.keys() - {"config", "min-chars", "expect-json", "enforce", "must-survive"}
)
