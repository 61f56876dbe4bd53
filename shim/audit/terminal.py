"""The audit as lines for a terminal. Everything that came from a recording goes through `printable`."""

import textwrap
from collections import Counter
from collections.abc import Iterator
from math import floor, inf

from click import style

from shim.audit.items import KINDS, ItemKind
from shim.audit.result import DIMENSIONS, Audit, Compaction, Fate, Rework, Spend, Tally, ranked
from shim.audit.steps import HistoryStep
from shim.text import counted, printable, table

_MOST_COMPACTIONS = 5
_MOST_LINES = 10
_MORE = "--all lists them"


def report(audits: list[Audit], everything: bool, width: int) -> Iterator[str]:
    for number, audit in enumerate(audits):
        if number:
            yield ""
        yield from _recording(audit, everything, width)
    if len(audits) > 1:
        yield ""
        yield from _scorecard(audits)
    if any(audit.graded for audit in audits):
        yield ""
        yield from _grades(audits)


def percent(share: float | None) -> str:
    """Rounded down, so that 100% means that nothing was lost."""
    if share is None:
        return "-"
    return f"{floor(round(share * 100, 6))}%"


def times(growth: float | None) -> str:
    if growth is None:
        return "-"
    return f"{growth:.2f}x"


def _found(audit: Audit) -> str:
    calls = counted(audit.calls, "call")
    if audit.compactions:
        return f"{counted(len(audit.compactions), 'compaction')} in {calls}"
    if audit.remote == audit.calls:
        return f"not audited, {calls}"
    if audit.remote or audit.encrypted or audit.at_provider:
        return f"partly audited, {calls}"
    return f"no compaction found in {calls}"


def _recording(audit: Audit, everything: bool, width: int) -> Iterator[str]:
    compactions = audit.compactions
    name = style(printable(audit.name), bold=True)
    yield f"{name}: {_found(audit)}, {_tokens(audit.tokens)} tokens"
    for count, noun, why in (
        (audit.without_bodies, "call", "recorded without bodies"),
        (audit.remote, "call", "whose history is kept at the provider"),
        (audit.encrypted, "compaction", "that the provider encrypted"),
        (audit.at_provider, "compaction", "that the provider did out of sight"),
    ):
        if count:
            yield f"  Not audited: {counted(count, noun)} {why}."
    if audit.provider_compaction.calls:
        yield f"  The provider's compactions took {_tokens(audit.provider_compaction)} of those tokens."
    if audit.grew:
        growth = f"The context grew to {times(audit.growth)} its size before the first compaction."
        yield f"  {style(growth, fg='red')}"
    shown = set(compactions)
    if not everything:
        shown = set(sorted(compactions, key=_worst_first)[:_MOST_COMPACTIONS])
    for number, compaction in enumerate(compactions, 1):
        if compaction in shown:
            yield ""
            yield from _compaction(number, compaction, everything, width)
    if len(compactions) > 1:
        yield ""
        if len(shown) < len(compactions):
            yield f"  Those are the {len(shown)} worst of {len(compactions):,}; {_MORE}."
        kinds = ", ".join(f"{_name(k)} {_kept(audit.fates, k)}" for k in KINDS if audit.fates.of(k))
        total = f"  Through all compactions: {_retention(audit.fates)}"
        if kinds:
            total += f" ({kinds})"
        yield total
    if audit.judge_tokens and not audit.probes:
        yield "  The judge was not called: nothing was dropped that a probe could ask about."
    failures = Counter(probe.failure for probe in audit.probes if probe.failure)
    if failures:
        yield ""
        yield style(
            f"  {failures.total()} of {len(audit.probes)} probes failed, and are not scored:", fg="yellow"
        )
        for failure, count in failures.items():
            yield from _wrapped(f"    {count} x ", failure, width)


def _worst_first(compaction: Compaction) -> tuple[float, ...]:
    fates = compaction.fates
    declared_lost = any(fate.item.sort == "declared" and fate.state != "kept" for fate in fates)
    retention = fates.retention
    if retention is None:
        retention = inf  # there was nothing to lose
    return -declared_lost, -fates.decisions("reversed"), retention, -compaction.growth


def _compaction(number: int, compaction: Compaction, everything: bool, width: int) -> Iterator[str]:
    before = compaction.before
    after = compaction.after
    fates = compaction.fates
    yield f"  {style(f'Compaction {number}', bold=True)} at {printable(after.id)}: {_retention(fates)}"
    change = ""
    if before.chars:
        change = f" ({after.chars / before.chars - 1:+.0%})"
    yield f"    before      {_size(before)}"
    yield f"    after       {_size(after)}{change}"
    if compaction.grew:
        yield f"    {style('grew', fg='red')}        to {times(compaction.growth)}, new turns aside"
    for kind in KINDS:
        reversed_first = sorted(fates.of(kind), key=lambda fate: fate.state != "reversed")
        lost = [_lost(fate) for fate in reversed_first if fate.state != "kept"]
        head = f"{_kept(fates, kind)} kept" if fates.of(kind) else "none found"
        yield f"    {_name(kind):<10}  {head}"
        yield from _listed(lost, everything, width, "red")
    again = [("again", _repeated(rework)) for rework in compaction.rework]
    yield f"    rework      {counted(len(again), 'call')} repeated"
    yield from _listed(again, everything, width, "yellow")
    task = f"    whole task  {_tokens(compaction.task)} tokens in {counted(compaction.task.calls, 'call')}"
    if after.summariser:
        task += ", with the summarising call"
    yield task


def _repeated(rework: Rework) -> str:
    call = f"{rework.tool} {rework.arguments[:200]}"
    if rework.result_changed:
        return f"{call} (the result had changed)"
    return call


def _lost(fate: Fate) -> tuple[str, str]:
    item = fate.item
    note = ""
    if item.kind == "artifacts" or item.sort == "declared":
        note = item.sort
    elif item.context:
        note = f'in "{item.context}"'
    if note and item.context != item.text:
        return fate.state, f"{item.text} ({note})"
    return fate.state, item.text


def _listed(entries: list[tuple[str, str]], everything: bool, width: int, colour: str) -> Iterator[str]:
    shown = entries if everything else entries[:_MOST_LINES]
    for label, text in shown:
        first, *rest = _wrapped(f"      {label:<8}  ", text, width)
        yield first.replace(label, style(label, fg=colour), 1)
        yield from rest
    if len(shown) < len(entries):
        yield f"      and {len(entries) - len(shown):,} more; {_MORE}"


def _wrapped(head: str, text: str, width: int) -> list[str]:
    return textwrap.wrap(
        printable(text),
        max(width, 40),
        initial_indent=head,
        subsequent_indent=" " * len(head),
        break_long_words=False,
        break_on_hyphens=False,
    ) or [head]


def _scorecard(audits: list[Audit]) -> Iterator[str]:
    best = ranked(audits)
    rows = [["RECORDING", "RETENTION", "FACTS", "FILES", "DECISIONS", "NEXT", "REWORK", "TOKENS"]]
    for audit in _in_order(audits):
        rank = f"{best.index(audit) + 1}." if audit in best else "- "
        kinds = [_kept(audit.fates, kind, out_of="/") for kind in KINDS]
        totals = [f"{audit.rework:,}", _tokens(audit.tokens, roughly="~")]
        rows.append([f"{rank} {printable(audit.name)}", percent(audit.fates.retention), *kinds, *totals])
    for title, cells in _notable(_in_order(audits)).items():
        for row, cell in zip(rows, [title, *cells], strict=True):
            row.insert(-2, cell)
    yield from table(rows, numbers=True)


def _notable(audits: list[Audit]) -> dict[str, list[str]]:
    """The columns that are shown only if some recording has something in them."""
    columns = {}
    for state in ("reworded", "reversed"):
        counts = [audit.fates.decisions(state) for audit in audits]
        if any(counts):
            columns[state.upper()] = [f"{count:,}" for count in counts]
    if any(audit.grew for audit in audits):
        columns["GROWTH"] = list(map(_growth, audits))
    return columns


def _growth(audit: Audit) -> str:
    if audit.grew:
        return f"grew {times(audit.growth)}"
    return times(audit.growth)


def _grades(audits: list[Audit]) -> Iterator[str]:
    audits = _in_order(audits)
    rows = [["JUDGE, 0 TO 5", *(printable(audit.name) for audit in audits)]]
    for label, names in (*((name.replace("_", " "), (name,)) for name in DIMENSIONS), ("overall", ())):
        grades = [audit.grade(*names) for audit in audits]
        rows.append([label, *map(_grade, grades)])
    rows.append(["probes scored", *(f"{len(audit.graded)} of {len(audit.probes)}" for audit in audits)])
    rows.append(["judge's tokens", *(_tokens(audit.judge_tokens or Spend()) for audit in audits)])
    yield from table(rows, numbers=True)


def _grade(grade: float | None) -> str:
    if grade is None:
        return "-"
    return f"{grade:.1f}"


def _in_order(audits: list[Audit]) -> list[Audit]:
    return list(dict.fromkeys(ranked(audits) + audits))


def _retention(fates: Tally) -> str:
    if fates.retention is None:
        return "nothing found to keep"
    return f"{percent(fates.retention)} retention"


def _kept(fates: Tally, kind: ItemKind, out_of: str = " of ") -> str:
    if not fates.of(kind):
        return "-"
    return f"{fates.kept(kind):,}{out_of}{len(fates.of(kind)):,}"


def _name(kind: ItemKind) -> str:
    if kind == "artifacts":
        return "files"  # as in the scorecard
    return kind.replace("_", " ")


def _size(step: HistoryStep) -> str:
    tokens = f"{step.input:,} tokens" if step.input else "no usage reported"
    return f"{counted(step.messages, 'message')}, {tokens}, {counted(step.chars, 'character')}"


def _tokens(spend: Spend, roughly: str = "about ") -> str:
    if spend.estimated:
        return f"{roughly}{spend.total:,}"
    return f"{spend.total:,}"
