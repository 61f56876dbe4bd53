"""A chaos result on a terminal."""

import shutil
import sys
from collections.abc import Iterator

import click

from shim.chaos.result import Result, Run
from shim.text import counted, printable, wrapped

_SHORT = {"silent-failure": "silent", "failed-loudly": "loud", "not-exercised": "-", "survived": "ok"}


def report(result: Result) -> Iterator[str]:
    """The failures first, so that the table is what stays on the screen."""
    for run in result.first_failures:
        yield f"{click.style(printable(result.title(run)), bold=True)}  {_painted(run, run.outcome)}"
        for line in map(printable, run.details):
            yield f"  {line}" if line.startswith(("| ", "again: ")) else _wrapped(line)
        yield ""
    yield from _matrix(result) if result.sweep else _table(result)
    yield ""
    yield click.style(result.totals, fg="red" if result.failures else "green", bold=True)


def _table(result: Result) -> Iterator[str]:
    compared = len(result.modes) > 1
    head = ["SCENARIO", *(mode.upper() for mode in result.modes)] if compared else ["SCENARIO", "OUTCOME"]
    rows = [[*head, "CALLS", "WHY, SHIELDED" if compared else "WHY"]]
    for name, runs in result.scenarios.items():
        outcomes = [_painted(run, run.outcome) for run in runs]
        rows.append([printable(name), *outcomes, str(len(runs[-1].records)), printable(runs[-1].summary)])
    return _aligned(rows)


def _matrix(result: Result) -> Iterator[str]:
    calls = range(1, len(result.healthy.records) + 1)
    cell = 2 + max(len(_SHORT.get(run.outcome, run.outcome)) for run in result.runs)
    abreast = max(1, (_width() - max(map(len, ["SHIELDED, FROM CALL", *result.scenarios]))) // cell)
    for mode in result.modes:
        for part in (calls[first : first + abreast] for first in range(0, len(calls), abreast)):
            rows = [[f"{mode.upper()}, FROM CALL", *map(str, part)]]
            for name, runs in result.scenarios.items():
                shown = [run for run in runs if run.mode == mode and run.from_call in part]
                rows.append(
                    [printable(name), *(_painted(r, _SHORT.get(r.outcome, r.outcome)) for r in shown)]
                )
            yield from _aligned(rows)
            yield ""
    yield "ok: survived   loud: failed-loudly   silent: silent-failure   -: not-exercised"
    for number, prompt in enumerate(result.prompts, 1):
        yield _fitted(f"call {number}: {printable(prompt)}", 0)


def _aligned(rows: list[list[str]]) -> Iterator[str]:
    widths = [max(len(click.unstyle(cell)) for cell in column) + 2 for column in zip(*rows, strict=True)][:-1]
    for row in rows:
        cells = [
            cell + " " * (width - len(click.unstyle(cell))) for cell, width in zip(row, widths, strict=False)
        ]
        line = "".join(cells) + _fitted(row[-1], sum(widths))
        yield click.style(line, bold=True) if row is rows[0] else line


def _fitted(text: str, used: int) -> str:
    room = max(16, shutil.get_terminal_size().columns - used) if sys.stdout.isatty() else len(text)
    return text if len(click.unstyle(text)) <= room else text[: room - 1] + "…"


def _wrapped(line: str) -> str:
    indent = "  " + line[: len(line) - len(line.lstrip())]
    return wrapped(f"  {line}", _width(), indent + "  ")


def _width() -> int:
    return min(shutil.get_terminal_size((100, 24)).columns, 120)


def noted(message: str, indent: str = " " * len("shim: ")) -> str:
    """A message for stderr, wrapped only on a terminal. Its first line leaves room for the indent too."""
    line = printable(message)
    return wrapped(indent + line, _width(), indent).lstrip() if sys.stderr.isatty() else line


def say(message: str) -> None:
    click.echo(f"shim: {noted(message)}", err=True)


def _painted(run: Run, text: str) -> str:
    colour = "red" if not run.passed else "green" if run.outcome == "survived" else "yellow"
    return (
        click.style(text, dim=True) if run.passed and not run.faults_fired else click.style(text, fg=colour)
    )


class RunCounter:
    """On a terminal, one line that is rewritten; elsewhere, a line for each run."""

    def __init__(self) -> None:
        self._done = -1
        self._live = sys.stderr.isatty()

    def __call__(self, run: Run, total: int) -> None:
        self._done += 1
        if not self._done:
            made = f"{counted(len(run.records), 'call')} in {run.duration:.1f}s"
            return say(f"the healthy run made {made}; {counted(total, 'run')} to go")
        line = printable(f"[{self._done}/{total}] {run.scenario}, {run.mode}: {run.outcome}")
        if self._live:
            line = f"\r{line[: shutil.get_terminal_size().columns - 1] if self._done < total else ''}\x1b[K"
        return click.echo(line, nl=not self._live or self._done == total, err=True)
