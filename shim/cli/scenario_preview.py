"""Prints `shim scenario show --preview`."""

import io
import sys

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from shim.config.values import spell_duration
from shim.faults.authoring.preview import Sample, preview
from shim.faults.scenario import Phase, Scenario
from shim.offline.when import When
from shim.text import counted, printable
from shim.wire.jsonish import decode

_LONGEST = 400


def print_preview(scenario: Scenario) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # unlike click, rich fails in an ASCII locale
    console = Console(highlight=False, markup=False, emoji=False)
    console.print(printable(f"{scenario.name}: {scenario.about}".removesuffix(": ")))
    for number, (phase, healthy, degraded) in enumerate(preview(scenario), 1):
        names = ", ".join(fault.fault for fault in phase.faults) or "healthy"
        console.print(f"\nPhase {number}, {_span(phase)}: {names}", style="bold")
        if not phase.faults:
            continue
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, width=min(console.width, 120))
        table.add_column(style="dim", no_wrap=True)
        heading = "Healthy, streamed" if healthy.stream else "Healthy"
        table.add_column(heading, ratio=1, overflow="fold")
        table.add_column("Degraded", ratio=1, overflow="fold")
        before = _cells(healthy)
        for name, cell in _cells(degraded).items():
            if cell != before[name]:
                table.add_row(name, Text(before[name]), Text(cell, "yellow"))
            elif name not in ("status", "time"):
                table.add_row(name, Text(cell), Text(cell))
        console.print(table)
        for skipped in degraded.injected.skipped:
            console.print(printable(f"Does not apply to this sample: {skipped}."), style="dim")
        if any(fault.chance < 1 or fault.when != When() for fault in phase.faults):
            console.print("Shown as if every chance and when had picked this call.", style="dim")
    if scenario.timeline[-1].calls or scenario.timeline[-1].lasts:
        console.print("\nAfter that the provider is healthy again.")


def _span(phase: Phase) -> str:
    if phase.calls:
        return counted(phase.calls, "call")
    if phase.lasts:
        return f"for {spell_duration(phase.lasts)}"
    return "to the end"


def _cells(sample: Sample) -> dict[str, str]:
    reply = sample.reply
    verdict = sample.verdict
    usage = reply.usage
    label: str = verdict.kind
    if verdict.kind == "ok" and verdict.evidence:
        label += ", warning"
    if verdict.silent:
        label += ", silent"
    ends = {"complete": "none", "aborted": "the connection broke", "stalled": "never comes"}
    return {
        "status": str(reply.status or "no headers"),
        "reply": _clipped(_said(sample)) or "(nothing)",
        "ending": printable(reply.claimed or ends[reply.end]),
        "usage": f"{usage.input} in, {usage.output} out" if usage else "none",
        "time": "never ends" if reply.end == "stalled" else spell_duration(round(sample.seconds, 3)),
        "verdict": printable(f"{label}: {verdict.evidence}".removesuffix(": ")),
    }


def _said(sample: Sample) -> str:
    shapes = {"text": "{text}", "call": "{name}({text})"}
    parts = [
        shapes.get(part.kind, "[{kind}] {text}").format(kind=part.kind, name=part.name, text=part.text)
        for part in sample.reply.parts
    ]
    unread = sample.reply.failure or sample.reply.flaws or not (sample.stream or sample.reply.ending)
    said = " ".join(parts)
    if unread and not said:
        return decode(sample.body).strip()
    return said


def _clipped(text: str) -> str:
    if len(text) <= _LONGEST:
        return printable(text)
    return printable(f"{text[: _LONGEST // 2]} … {text[-40:]} ({len(text):,} characters)")
