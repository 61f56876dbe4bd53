"""The statistics as tables."""

from collections.abc import Callable

import click

from shim.records.record import stamp
from shim.stats.changes import Change, Unit, unit_of
from shim.stats.money import Spent, Sum
from shim.stats.result import PERCENTILES, Statistics
from shim.stats.thresholds import LEAST_CALLS, Fitted, Trial, as_yaml
from shim.stats.traffic import TOKENS, Counts, TrafficCounts
from shim.text import counted, printable, table, wrapped

_ALL = "all"
_INDENT = "  "
_GLUE = "\0"  # a space at which no line breaks
_LEAST_NAME = 16  # columns


def screen(result: Statistics, width: int) -> str:
    traffic = result.traffic
    sections = [
        [f"{counted(traffic.total.calls.total(), 'call')}, {_span(traffic)}"],
        _calls(traffic, width),
        _listed("Failed attempts", traffic, lambda counts: counts.failed_attempts, width),
        _listed("Warnings", traffic, lambda counts: counts.warnings.most_common(), width),
        _percentiles(traffic, width),
        _tokens(traffic, width),
        _money(result, width),
        _conversations(result, width),
        _changes(result, width),
        _fitted(result.fitted, width),
        _trial(result.trial, width),
    ]
    return "\n\n".join("\n".join(lines) for lines in sections if lines)


def _span(traffic: TrafficCounts) -> str:
    return f"{stamp(traffic.first)} to {stamp(traffic.last)}"


def _table(rows: list[list[str]], width: int) -> list[str]:
    """Names and numbers. A name that leaves its numbers no room stands on a line of its own."""
    numbers = sum(max(map(len, column)) + 2 for column in list(zip(*rows, strict=True))[1:])
    room = max(width - numbers, _LEAST_NAME, len(rows[0][0]))
    names = [printable(row[0]) for row in rows]
    cells = []
    for name, row in zip(names, rows, strict=True):
        cells.append([name if len(name) <= room and any(row[1:]) else "", *row[1:]])
    lines = []
    for name, row, line in zip(names, cells, table(cells, numbers=True), strict=True):
        if not row[0]:
            lines.append(name)
        if line:
            lines.append(line)
    return lines


def _named(traffic: TrafficCounts) -> list[tuple[str, Counts]]:
    named = [(str(pair), counts) for pair, counts in traffic.busiest_first()]
    if len(named) > 1:
        named.append((_ALL, traffic.total))
    return named


def _calls(traffic: TrafficCounts, width: int) -> list[str]:
    rows = [["Upstream and model", "calls", "failed", "recovered", "silent", "got through"]]
    for name, counts in _named(traffic):
        figures = [counts.calls.total(), counts.failed, counts.recovered, counts.silent, counts.got_through]
        rows.append([name, *(f"{figure:,}" for figure in figures)])
    lines = _table(rows, width)
    if rejected := traffic.total.rejected:
        note = f"shim itself refused {rejected:,} of these, for a budget, a pause or an enforced warning."
        lines.append(wrapped(note, width, ""))
    return lines


def _listed(
    title: str, traffic: TrafficCounts, ranked: Callable[[Counts], list[tuple[str, int]]], width: int
) -> list[str]:
    lines = []
    for pair, counts in traffic.busiest_first():
        if found := ranked(counts):
            text = ", ".join(f"{count:,}{_GLUE}{printable(name)}" for name, count in found)
            text = f"{printable(str(pair))}: {text} (of{_GLUE}{counts.attempts.total():,})"
            lines.append(wrapped(text, width, _INDENT).replace(_GLUE, " "))
    if not lines:
        return []
    return [click.style(title, bold=True), *lines]


def _percentiles(traffic: TrafficCounts, width: int) -> list[str]:
    heads = [*(f"p{percent}" for percent in PERCENTILES), "max"]
    rows = [["Percentiles", *heads]]
    for pair, counts in traffic.busiest_first():
        measured = {name: spread for name, spread in counts.spreads.items() if spread.count}
        if measured:
            rows.append([str(pair), *[""] * len(heads)])
        for name, spread in measured.items():
            unit = unit_of(name)
            values = [*map(spread.percentile, PERCENTILES), spread.greatest]
            rows.append([_INDENT + name.replace("_", " "), *(_figure(value, unit) for value in values)])
    return _table(rows, width) if len(rows) > 1 else []


def _figure(value: float, unit: Unit) -> str:
    if unit == "share":
        return f"{value:.2%}" if 0 < value < 0.01 else f"{value:.1%}"
    if unit == "chars":
        return f"{value:,.0f}"
    if value < 1:
        return f"{value * 1000:.0f}ms"
    return f"{value:,.1f}s"


def _tokens(traffic: TrafficCounts, width: int) -> list[str]:
    shown = [name for name in TOKENS if traffic.total.tokens[name]]
    if not shown:
        return []
    rows = [["Tokens", *(name.replace("_", " ") for name in shown)]]
    for name, counts in _named(traffic):
        rows.append([name, *(f"{counts.tokens[each]:,}" for each in shown)])
    return _table(rows, width)


def _money(result: Statistics, width: int) -> list[str]:
    money = result.money
    if not money.pairs:
        return []
    ranked = sorted(money.pairs.items(), key=lambda item: (-item[1].in_all.known, item[0]))
    named: list[tuple[str, Spent]] = [(str(pair), spent) for pair, spent in ranked]
    if len(named) > 1:
        named.append((_ALL, money.total))
    rows = [["Cost", "in all", "on failed attempts"]]
    rows += [[name, _dollars(spent.in_all), _dollars(spent.on_failures)] for name, spent in named]
    notes = []
    if unpriced := money.total.in_all.unpriced:
        notes.append(f"No price is known for {counted(unpriced, 'attempt')}. Give one with --prices FILE.")
    if money.estimated:
        notes.append(f"Usage was missing from {counted(money.estimated, 'attempt')}, and is estimated.")
    if money.cache_unknown:
        notes.append(
            f"An older shim wrote {counted(money.cache_unknown, 'attempt')}, "
            "where any cached tokens are priced as fresh."
        )
    return _table(rows, width) + [wrapped(note, width, "") for note in notes]


def _dollars(cost: Sum) -> str:
    dollars = cost.dollars
    if dollars is None:
        return "unknown"
    if 0 < dollars < 0.0001:
        text = "<$0.0001"
    elif 0 < dollars < 1:
        text = f"${dollars:.4f}"
    else:
        text = f"${dollars:,.2f}"
    return f"{text} + unknown" if cost.unpriced else text


def _conversations(result: Statistics, width: int) -> list[str]:
    if not result.conversations:
        return []
    rows = [["Dearest conversations", "tokens", "cost"]]
    rows += [[name, f"{tokens:,}", _dollars(cost)] for name, tokens, cost in result.conversations]
    return _table(rows, width)


def _changes(result: Statistics, width: int) -> list[str]:
    earlier = result.earlier
    if not earlier:
        return []
    lines = [f"Against {counted(earlier.total.calls.total(), 'call')}, {_span(earlier)}"]
    if result.changes:
        lines += _table(_rows_of(result.changes), width)
    elif result.traffic.pairs.keys() & earlier.pairs.keys():
        lines.append("Nothing changed by more than chance.")
    alone = {
        "Only before": earlier.pairs.keys() - result.traffic.pairs.keys(),
        "Only now": result.traffic.pairs.keys() - earlier.pairs.keys(),
    }
    for when, pairs in alone.items():
        if pairs:
            names = printable(", ".join(map(str, sorted(pairs))))
            lines.append(wrapped(f"{when}, so not compared: {names}", width, _INDENT))
    return lines


def _rows_of(changes: list[Change]) -> list[list[str]]:
    rows = [["Changes beyond chance", "before", "now"]]
    pair = None
    for change in changes:
        if change.pair != pair:
            pair = change.pair
            rows.append([str(pair), "", ""])
        figures = [_figure(change.before, change.unit), _figure(change.after, change.unit)]
        rows.append([_INDENT + change.measure, *figures])
    return rows


def _fitted(fitted: list[Fitted], width: int) -> list[str]:
    if not fitted:
        return [wrapped(f"No thresholds are fitted: no model has {LEAST_CALLS} sound calls.", width, "")]
    return [click.style("# Thresholds that fit this traffic, for shim.yaml", bold=True), *as_yaml(fitted)]


def _trial(trial: Trial, width: int) -> list[str]:
    if not trial.flags:
        return []
    rows = [[f"Of {counted(trial.calls, 'sound call')}", "would have failed", "such as"]]
    for flag in trial.flags:
        rows.append([flag, f"{trial.failed[flag]:,}", printable(trial.examples.get(flag, ""))])
    if len(trial.flags) > 1:
        rows.append(["any of these", f"{trial.failed_by_any:,}", ""])
    return _table(rows, width)
