"""`shim chaos --explore`: its options, and its progress on a terminal."""

import os
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from shim.chaos.reports import terminal
from shim.chaos.result import Result
from shim.chaos.search.exploration import Exploration
from shim.errors import UsageError
from shim.process.lifetime import Killed
from shim.process.stderr import rewrite_line

FLAGS = ("explore", "seed", "save")
_CHOOSE_RUNS = ("compare", "stage", "sweep", "from_call", "shard")


def explore_options(command: Callable[..., Any]) -> Callable[..., Any]:
    options = [
        click.option(
            "--explore",
            metavar="N",
            type=click.IntRange(1),
            help="Generate scenarios in search of failures, for up to N runs.",
        ),
        click.option("--seed", metavar="S", type=int, help="The seed of the search. Default 0."),
        click.option("--save", metavar="DIR", help="Save a scenario file in DIR for each failure found."),
    ]
    for option in reversed(options):
        command = option(command)
    return command


class Explorer:
    killed: Killed | None = None  # to be raised once the findings have been reported

    def __init__(self, runs: int, seed: int, folder: Path | None) -> None:
        self._runs = runs
        self._folder = folder
        self._exploration = Exploration(runs, seed, self._begun, self._progress)

    def search(self, trial: Callable[..., Result]) -> Result:
        """`trial` lacks only its `drive`."""
        try:
            trial(drive=self._exploration.drive)
        except Killed as killed:
            if not self._exploration.has_played:
                raise
            self.killed = killed
        finally:
            rewrite_line("")
        result = self._exploration.result(self._folder)
        if self.killed:
            return replace(result, searched=[*result.searched, "the search was interrupted"])
        return result

    def _begun(self, result: Result) -> None:
        terminal.RunCounter()(result, result.healthy, self._runs)

    def _progress(self, line: str) -> None:
        if sys.stderr.isatty():
            rewrite_line(line)
        else:
            click.echo(line, err=True)


def explorer_for(flags: dict[str, Any]) -> Explorer | None:
    if not flags["explore"]:
        if given := [name for name in FLAGS if flags[name] is not None]:
            raise UsageError(f"--{given[0]} is for a search, so it needs --explore N")
        return None
    if flags["names"]:
        raise UsageError(f"--explore makes its own scenarios, so it cannot go with {flags['names'][0]}")
    if given := [name.replace("_", "-") for name in _CHOOSE_RUNS if flags.get(name)]:
        raise UsageError(f"--explore chooses its own runs, so it cannot go with --{given[0]}")
    return Explorer(flags["explore"], flags["seed"] or 0, _folder(flags["save"]))


def _folder(given: str | None) -> Path | None:
    """Checked before the runs, which can take minutes."""
    if given is None:
        return None
    folder = Path(given).expanduser()
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise UsageError(f"--save {given}: {nearest} is not a folder that can be written to")
    return folder
