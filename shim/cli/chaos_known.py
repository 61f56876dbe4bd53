"""`shim chaos --known` and `--update-known`."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import click

from shim.chaos import known, known_file
from shim.chaos.reports.terminal import say
from shim.chaos.result import Result
from shim.errors import UsageError


def known_options(command: Callable[..., None]) -> Callable[..., None]:
    file = click.option("--known", metavar="FILE", help="Accepted failures. Only new or changed ones fail.")
    update = click.option("--update-known", is_flag=True, help="Write this run's failures to --known.")
    return file(update(command))


class Known:
    """Made before the runs, so that a mistake in the file does not cost minutes."""

    def __init__(self, flags: dict[str, Any], written: Iterable[str | Path | None]) -> None:
        self._path = None
        self._updates = flags["update_known"]
        self._entries = []
        if flags["known"] is None:
            if self._updates:
                raise UsageError("--update-known needs the file's name, as in: --known known.yaml")
            return
        self._path = Path(flags["known"]).expanduser()
        if any(file and Path(file).resolve() == self._path.resolve() for file in written):
            raise UsageError(f"another option would overwrite the known failures in {self._path}")
        if self._path.exists():
            self._entries = known_file.read(self._path)
        elif not self._updates:
            raise UsageError(f"cannot read {self._path}: there is no such file; --update-known writes it")

    def apply(self, result: Result) -> None:
        if not self._path:
            return
        known.name_those_now_passing(result, self._entries)
        if self._updates:
            changes = known_file.update(self._path, result)
            self._entries = known_file.read(self._path)
            added = len(changes.added)
            say(
                f"{self._path}: {added} added, {len(changes.changed)} changed, {len(changes.removed)} removed"
            )
        known.accept(result, self._entries)
