"""`shim stats`."""

import json
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import click

from shim.cli.options import GroupedCommand
from shim.cli.progress import ProgressLine
from shim.config import yaml
from shim.config.flags import load_settings
from shim.errors import UsageError
from shim.records.exchanges import Problem, read_lines
from shim.records.input_file import opened
from shim.records.record import Record
from shim.stats.changes import changes
from shim.stats.money import Money
from shim.stats.periods import compared_periods, period_of
from shim.stats.prices import PriceFile, Prices
from shim.stats.result import Statistics
from shim.stats.scratch import SeenCalls
from shim.stats.terminal import screen
from shim.stats.thresholds import Fitting, Trial
from shim.stats.traffic import OUT_OF_RANGE, TrafficCounts, can_be_counted
from shim.text import counted

_GROUPS = {
    "Which calls": ["since", "until", "against"],
    "Money": ["prices", "top"],
    "Try a setting before you use it": [
        "min-chars",
        "first-token",
        "deadline",
        "enforce",
    ],
}
_MOST_CONVERSATIONS = 10**9


@click.command(cls=GroupedCommand, groups=_GROUPS)
@click.argument("journals", nargs=-1, required=True, metavar="JOURNAL...")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@click.option(
    "--since",
    metavar="TIME",
    help="Count calls from this time on: 2026-03-01 or 2026-03-01T14:30 in UTC, or 7d for seven days ago.",
)
@click.option("--until", metavar="TIME", help="Count calls before this time.")
@click.option(
    "--against",
    metavar="FILE|PERIOD",
    help="Compare with another journal, with the period FROM..TO, or with the same period some time"
    " earlier, such as 7d.",
)
@click.option("--prices", metavar="FILE", help="A YAML file of prices that override the built-in ones.")
@click.option(
    "--top",
    metavar="N",
    type=click.IntRange(0, _MOST_CONVERSATIONS),
    default=5,
    help="List the N most expensive conversations. Default 5.",
)
@click.option("--min-chars", metavar="N", help="Count the ok calls with under N characters of text.")
@click.option("--first-token", metavar="DURATION", help="Count the ok calls whose first output took longer.")
@click.option("--deadline", metavar="DURATION", help="Count the ok calls that took longer.")
@click.option("--enforce", metavar="WARNING", multiple=True, help="Count the ok calls that had this warning.")
def stats(
    journals: tuple[str, ...],
    as_json: bool,
    since: str | None,
    until: str | None,
    against: str | None,
    prices: str | None,
    top: int,
    **thresholds: Any,
) -> None:
    """Show failures, times and cost for each upstream and model, and suggest limits that fit.

    A JOURNAL is a file that --journal or --record wrote, gzipped or not, or - for standard input. Its
    calls are not judged again.
    """
    now = time.time()
    period = period_of(since, until, now)
    other_journal = against if against and (against == "-" or Path(against).exists()) else None
    earlier_period = None
    if against and not other_journal:
        period, earlier_period = compared_periods(against, period, now)
    if [*journals, other_journal].count("-") > 1:
        raise UsageError("standard input can be read only once")
    trial = Trial(load_settings(thresholds))
    own_prices = yaml.load(Path(prices), PriceFile).prices if prices else ()

    traffic = TrafficCounts()
    earlier = TrafficCounts()
    fitting = Fitting()
    with closing(Money(Prices(own_prices))) as money:
        for record in _records(journals):
            if period.holds(record.time):
                for part in traffic, money, fitting, trial:
                    part.add(record)
            elif earlier_period and earlier_period.holds(record.time):
                earlier.add(record)
        conversations = money.dearest(top)
    if not traffic.pairs:
        raise UsageError(f"no call began {period}")
    if other_journal:
        for record in _records([other_journal]):
            earlier.add(record)
    if earlier_period and not earlier.pairs:
        raise UsageError(f"--against {against}: no call began {earlier_period}")

    found = changes(earlier, traffic)
    result = Statistics(
        traffic, money, conversations, fitting.fitted(), trial, earlier if against else None, found
    )
    if as_json:
        click.echo(json.dumps(result.to_json(), indent=2))
    else:
        click.echo(screen(result, shutil.get_terminal_size().columns))


def _records(journals: Sequence[str]) -> Iterator[Record]:
    """An empty journal is no mistake beside others, since rotation leaves one."""
    progress = ProgressLine()
    seen = SeenCalls()
    calls = 0
    repeated = 0
    try:
        for number, journal in enumerate(journals):
            with opened(journal) as source:
                for exchange in read_lines(source, progress.warn):
                    record = exchange.record
                    if not record:
                        raise UsageError(
                            f"{source.name} is not a journal: it has an exchange with no times or verdict; "
                            "`shim check` reads such files"
                        )
                    if not record.traffic.is_guarded:
                        continue  # a recording also holds token counts and the like, and its journal does not
                    if not can_be_counted(record):
                        progress.warn(Problem(record.id, f"left out: {OUT_OF_RANGE}"))
                    elif len(journals) > 1 and seen.was_in_another_file(record, number):
                        repeated += 1
                    else:
                        calls += 1
                        yield record
                    progress.show(source, calls)
    finally:
        progress.clear()
        seen.close()
    if repeated:
        click.echo(f"shim: left out {counted(repeated, 'call')} that an earlier file has too", err=True)
    if not calls:
        raise UsageError(f"there is no call in {', '.join(journals)}")
