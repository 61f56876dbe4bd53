"""A chaos result on a terminal."""

import re
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import get_args

import click

from shim.chaos.conduct import Conduct
from shim.chaos.findings import ChaosFinding
from shim.chaos.result import Result
from shim.chaos.run import Run, last_lines
from shim.process.stderr import rewrite_line
from shim.text import counted, printable, table, wrapped

_SHORT = {"silent-failure": "silent", "failed-loudly": "loud", "not-exercised": "-", "survived": "ok"}
_WHOLE = re.compile(r"\| |again: |  [a-z ]{7} \| ")  # output, commands and records are not wrapped
_BAR = 20  # characters
_UNDER_PREFIX = "      "  # as wide as "shim: "


def report(result: Result, every_run: bool = False) -> Iterator[str]:
    """A sweep and a comparison are made for their tables, so those always have one."""
    for finding, *alike in _gathered(result.findings):
        title = click.style(printable(finding.title), bold=True)
        yield f"{title}  {_painted(finding.run, f'({finding.run.label})')}"
        also = [f"also at {', '.join(other.place for other in alike)}"] if alike else []
        for line in map(printable, [*finding.details, *also]):
            yield f"  {line}" if _WHOLE.match(line) or line.strip() == _source(finding) else _wrapped(line)
        yield ""
    if conduct := result.conduct_lines:
        yield click.style("Conduct", bold=True)
        yield from (_wrapped(printable(line)) for line in conduct)
        yield ""
    if result.sweep:
        yield from (*_matrix(result), "")
    elif every_run or len(result.modes) > 1:
        yield from (*_table(result), "")
    if coverage := result.coverage_lines:
        yield click.style("Coverage", bold=True)
        yield from (_wrapped(printable(line)) for line in coverage)
        yield ""
    yield from (wrapped(line, _width(), "  ") for line in result.searched)
    yield from (printable(line) for line in result.withheld_lines)
    for warning in result.warnings:
        yield click.style(wrapped(printable(f"warning: {warning}"), _width(), "  "), fg="yellow")
    if result.now_passing_line:
        yield click.style(wrapped(printable(result.now_passing_line), _width(), "  "), fg="green")
    yield click.style(result.totals, fg="red" if result.failures else "green", bold=True)


def _gathered(findings: list[ChaosFinding]) -> Iterable[list[ChaosFinding]]:
    """A missing deadline, or bad conduct, is mostly a client's setting, and so shows at each of its calls."""
    gathered: dict[object, list[ChaosFinding]] = {}
    for finding in findings:
        is_of_the_client = finding.cause.rule in ("hung", *get_args(Conduct)) and not finding.run.notes
        key = (finding.cause.rule, finding.run.shield) if is_of_the_client else id(finding)
        gathered.setdefault(key, []).append(finding)
    return gathered.values()


def _source(finding: ChaosFinding) -> str:
    return printable(finding.line.source) if finding.line else ""


def _table(result: Result) -> Iterator[str]:
    modes = result.modes
    by_stage = ["STAGE"] if len(result.stages) > 1 else []
    if len(modes) > 1:
        rows = [["SCENARIO", *by_stage, *map(str.upper, modes), "CALLS", "TOKENS", "WHY, SHIELDED"]]
    else:
        rows = [["SCENARIO", *by_stage, "OUTCOME", "CALLS", "TOKENS", "WHY"]]
    for (name, stage), by_mode in result.rows.items():
        runs = list(by_mode.values())
        outcomes = [_painted(by_mode[m], by_mode[m].label) if m in by_mode else "-" for m in modes]
        costs = " / ".join(run.cost for run in runs)
        names = map(printable, [name, stage][: 1 + len(by_stage)])
        rows.append([*names, *outcomes, str(len(runs[-1].records)), costs, printable(runs[-1].why)])
    if len(rows) > 1:
        yield from _aligned(rows)
    yield from _not_run(result)


def _not_run(result: Result) -> Iterator[str]:
    if not result.not_run:
        return
    line = printable(f"not-exercised (cannot fire, so not run): {', '.join(result.not_run)}")
    if sys.stdout.isatty():
        line = wrapped(line, _width(), "  ")
    yield _painted(result.scenarios[result.not_run[0]][0], line)


def _matrix(result: Result) -> Iterator[str]:
    for mode in result.modes:
        yield from _grid(result, mode, f"{mode.upper()} TOKENS, FROM CALL", lambda run: run.cost)
    for mode in result.modes:
        yield from _grid(result, mode, f"{mode.upper()}, FROM CALL", _cell)
    yield from _not_run(result)
    yield "ok: survived   loud: failed-loudly   silent: silent-failure   -: not-exercised"
    if any(run.known or run.misconduct for run in result.runs):
        yield "*: known   !: impolite"
    for number, prompt in enumerate(result.prompts, 1):
        yield _fitted(f"call {number}: {printable(prompt)}", 0)


def _grid(result: Result, mode: str, title: str, cell: Callable[[Run], str]) -> Iterator[str]:
    """Scenarios by calls, in as many parts as the terminal's width needs."""
    calls = range(1, len(result.healthy.records) + 1)
    widest = 2 + max(len(cell(run)) for run in result.runs)
    abreast = max(1, (_width() - max(map(len, [title, *result.scenarios]))) // widest)
    not_run = result.not_run
    for part in (calls[first : first + abreast] for first in range(0, len(calls), abreast)):
        rows = [[title, *map(str, part)]]
        for name, runs in result.scenarios.items():
            if name in not_run:
                continue
            shown = [run for run in runs if run.mode == mode and run.from_call in part]
            rows.append([printable(name), *(_painted(run, cell(run)) for run in shown)])
        yield from _aligned(rows)
        yield ""


def _cell(run: Run) -> str:
    text = _SHORT.get(run.outcome, run.outcome)
    if run.known:
        return f"{text}*"
    if run.misconduct:
        return f"{text}!"
    return text


def _aligned(rows: list[list[str]]) -> list[str]:
    """The last column is cut to the terminal's width."""
    *columns, _ = zip(*rows, strict=True)
    used = sum(max(len(click.unstyle(cell)) for cell in column) + 2 for column in columns)
    return table([[*row[:-1], _fitted(row[-1], used)] for row in rows])


def _fitted(text: str, used: int) -> str:
    room = max(16, shutil.get_terminal_size().columns - used)
    if sys.stdout.isatty() and len(click.unstyle(text)) > room:
        return text[: room - 1] + "…"
    return text


def _wrapped(line: str) -> str:
    indent = "  " + line[: len(line) - len(line.lstrip())]
    return wrapped(f"  {line}", _width(), indent + "  ")


def _width() -> int:
    return min(shutil.get_terminal_size((100, 24)).columns, 120)


def noted(message: str, indent: str = _UNDER_PREFIX) -> str:
    """A message for stderr, wrapped only on a terminal. Its first line leaves room for the indent too."""
    line = printable(message)
    if not sys.stderr.isatty():
        return line
    return wrapped(indent + line, _width(), indent).lstrip()


def say(message: str) -> None:
    click.echo(f"shim: {noted(message)}", err=True)


def _painted(run: Run, text: str) -> str:
    if not run.passed:
        return click.style(text, fg="red")
    if not run.faults_fired:
        return click.style(text, dim=True)
    if run.outcome == "survived" and not run.known:
        return click.style(text, fg="green")
    return click.style(text, fg="yellow")


def _introduce(result: Result, total: int) -> None:
    healthy = result.healthy
    calls = f"{counted(len(healthy.records), 'call')} at {counted(len(result.stages), 'stage')}"
    made = f"{calls} in {healthy.duration:.1f}s"
    say(f"the healthy run made {made}; up to {counted(total, 'run')} to go")
    for line in last_lines(healthy.output)[0 if result.warnings else -1 :]:
        click.secho(
            f"{_UNDER_PREFIX}| {_fitted(printable(line), len(_UNDER_PREFIX) + 2)}", dim=True, err=True
        )
    for warning in result.warnings:
        say(f"warning: {warning}")


class RunCounter:
    """On a terminal, a progress bar; elsewhere, a line for each run."""

    def __init__(self) -> None:
        self._seen: set[tuple[str, bool, int]] = set()
        self._live = sys.stderr.isatty()

    def __call__(self, result: Result, run: Run, left: int) -> None:
        if run is result.healthy:
            _introduce(result, left)
            return
        self._seen.add((run.scenario, run.shield, run.from_call))  # a run may be made again
        done = len(self._seen)
        line = printable(f"[{done}/{done + left}] {result.title(run)}: {run.outcome}")
        if not self._live:
            click.echo(line, err=True)
        elif left:
            filled = _BAR * done // (done + left)
            rewrite_line(f"{'█' * filled}{'░' * (_BAR - filled)} {line}")
        else:
            click.echo("\r\x1b[K", err=True)
