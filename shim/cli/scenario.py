"""`shim scenario`. Each command imports what it needs, so that help is quick."""

import os
import shlex
import shutil
import sys
from difflib import get_close_matches
from pathlib import Path

import click

from shim.errors import UsageError
from shim.text import counted, printable, wrapped

_COMMON_FIELDS = "Every fault also takes chance and when."


@click.group()
def scenario() -> None:
    """List, show, write and validate scenarios. A SCENARIO is a name in the library, or a file."""


@scenario.command("list")
def list_() -> None:
    """List the library of built-in scenarios."""
    from shim.faults import library

    names = library.names()
    for name in names:
        _row(name, max(map(len, names)), library.load(name).about)


@scenario.command()
@click.argument("name", metavar="SCENARIO")
@click.option("--preview", is_flag=True, help="Print a healthy reply beside what each phase makes of it.")
def show(name: str, preview: bool) -> None:
    """Print a scenario, or preview what it does."""
    from shim.config.yaml import text_of
    from shim.faults import library

    loaded = library.load(name)
    if preview:
        from shim.cli.scenario_preview import print_preview

        return print_preview(loaded)
    for line in text_of(library.find(name)).splitlines():
        click.echo("\t".join(map(printable, line.split("\t"))))
    return None


@scenario.command()
@click.argument("name", default="my-scenario")
def new(name: str) -> None:
    """Write a commented NAME.yaml to start from.

    The schema goes beside it, so that editors complete and check the file. Nothing is overwritten.
    """
    from shim.faults.authoring.starter import start

    written = start(name)
    path = shlex.quote(str(written[0]))
    click.echo(f"Wrote {' and '.join(map(str, written))}. Next:", err=True)
    click.echo(f"  shim scenario show --preview {path}\n  shim chaos {path} -- python pipeline.py", err=True)


@scenario.command()
@click.argument("names", nargs=-1, required=True, metavar="SCENARIO...")
def validate(names: tuple[str, ...]) -> None:
    """Check scenarios, and report every mistake.

    A folder stands for its YAML files. The exit status is 1 if any is invalid, and 2 if one cannot be found.
    """
    from shim.faults import library

    status = 0
    for name in [file for given in names for file in _files(given)]:
        found = False
        try:
            found = library.find(name).exists()
            phases = library.load(name).timeline
        except UsageError as error:
            if found:
                click.echo(str(error), err=True)
                status = max(status, 1)
            else:
                click.echo(f"shim: {error}", err=True)
                status = 2
        except OSError as error:
            raise UsageError(f"cannot read {name}: {error.strerror}") from None
        else:
            faults = counted(sum(len(phase.faults) for phase in phases), "fault")
            click.echo(f"{printable(name)}: valid, {counted(len(phases), 'phase')}, {faults}")
    sys.exit(status)


def _files(name: str) -> list[str]:
    from shim.faults import library

    if name in library.names() or not os.path.isdir(name):  # noqa: PTH112 - it never raises
        return [name]
    files = sorted(str(path) for path in Path(name).glob("*") if path.suffix.lower() in (".yaml", ".yml"))
    if not files:
        raise UsageError(f"{name} holds no .yaml or .yml file")
    return files


@scenario.command()
def schema() -> None:
    """Print the JSON Schema of scenario files."""
    from shim.faults.authoring.reference import schema_text

    click.echo(schema_text(), nl=False)


@scenario.command("from")
@click.argument("journal")
def from_(journal: str) -> None:
    """Print a scenario that reproduces a journal's verdicts.

    It holds no prompt text. JOURNAL can be any file that `shim check` reads, and - is standard input.
    """
    from shim.faults.authoring.incident import scenario_text
    from shim.mitm_addons.flows import read_flows
    from shim.records.inputs import exchanges

    click.echo(
        scenario_text(exchanges(journal, read_flows=read_flows), "the input" if journal == "-" else journal),
        nl=False,
    )


@scenario.command()
@click.argument("names", nargs=-1, metavar="[FAULT]...")
@click.option("--markdown", is_flag=True, help="Print the whole reference as a page.")
def faults(names: tuple[str, ...], markdown: bool) -> None:
    """List the faults with their fields. Name a FAULT to see it in full."""
    from shim.faults.authoring import reference
    from shim.faults.registry import folded

    if markdown:
        return click.echo(reference.markdown(), nl=False)
    groups = reference.entries()
    known = {entry.name: entry for group in groups.values() for entry in group}
    if unknown := [name for name in names if folded(name) not in known]:
        hint = "".join(f"did you mean {near}? " for near in get_close_matches(folded(unknown[0]), known, 1))
        raise UsageError(f"no fault is named {unknown[0]!r}; {hint}`shim scenario faults` lists them")
    for entry in (known[folded(name)] for name in names):
        _row(entry.name, len(entry.name), " ".join([*entry.paragraphs, entry.effect]))
        for option in entry.options:
            default = f"; default {option.default}" if option.default.startswith("`") else ""
            width = max(len(option.name) for option in entry.options) + 2
            _row(
                f"  {option.name}", width, f"{option.about} " + f"({option.values}{default})".replace("`", "")
            )
        click.echo()
    if names:
        return click.echo(_COMMON_FIELDS)
    width = max(map(len, known)) + 2
    for title, group in groups.items():
        click.echo(title)
        for entry in group:
            _row(f"  {entry.name}", width, entry.paragraphs[0])
            if fields := ", ".join(f"{o.name}: {o.default or 'null'}" for o in entry.options):
                _row("", width, f"{{{fields}}}".replace("`", ""), dim=True)
        click.echo()
    return click.echo(f"{_COMMON_FIELDS} For detail, name one.")


def _row(name: str, width: int, text: str, dim: bool = False) -> None:
    """Wrapped only on a terminal, so that grep and cut see whole lines."""
    room = shutil.get_terminal_size().columns - width - 2
    if sys.stdout.isatty() and room >= 20:
        text = wrapped(text, room, "").replace("\n", "\n" + " " * (width + 2))
    line = f"{click.style(name.ljust(width), bold=True)}  {click.style(text, dim=dim)}"
    click.echo(line)
