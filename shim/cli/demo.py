"""`shim demo`."""

import sys
from pathlib import Path

import click

from shim.chaos.plan import Plan
from shim.chaos.result import Result
from shim.chaos.run import Run
from shim.cli.trial import trial
from shim.config.settings import SIMULATOR, Settings
from shim.faults import library
from shim.judge import Verdict
from shim.offline.script import ScriptedCall, ScriptedReply
from shim.records.record import Record
from shim.text import printable, wrapped

_TITLES = ["Night ferry returns in May", "Library opens on Sundays", "Orchard has a record year"]
_SUMMARY = (
    "The night ferry sails again from May, and fares stay as they were. The library adds Sunday hours after"
    " a busy winter, and the orchard will give its surplus to the schools."
)
_REPLIES = [
    ScriptedReply(call=ScriptedCall(name="pick_stories", arguments={"titles": [*_TITLES]})),
    ScriptedReply(text=_SUMMARY),
]
_FLOOR = 50


@click.command()
def demo() -> None:
    """See a sample pipeline fail silently, and the guard save it. It needs no key and no network."""
    settings = Settings(
        listen="127.0.0.1:0", upstream=SIMULATOR, intercept_host=("api.provider.invalid",), min_chars=_FLOOR
    )
    plan = Plan(
        command=(sys.executable, "-I", str(Path(__file__).with_name("demo_pipeline.py"))),
        scenarios={"bad-morning": library.load("bad-morning")},
        shields=(False, True),
        outputs=("{run_dir}/newsletter.md",),
        timeout=30,
        in_place=True,  # it is ours, and writes only in its run's folder
    )
    trial(settings, plan, _REPLIES, _show, lambda *_: None)
    click.echo("Try your own:  shim chaos -- python pipeline.py")


def _show(result: Result, run: Run, total: int) -> None:
    if not run.about:
        return
    if run.shield:
        click.secho(f"The same morning behind the guard (--min-chars {_FLOOR})", bold=True)
    else:
        click.secho("A newsletter pipeline, on its provider's bad morning", bold=True)
    for number, record in enumerate(run.records, 1):
        _call(number, record)
    for line in run.output.splitlines():
        click.secho(
            "\n".join(f"  | {part}" for part in click.wrap_text(printable(line), 76).splitlines()), dim=True
        )
    verdict = click.style(run.outcome, fg="green" if run.outcome == "survived" else "red", bold=True)
    why = printable(run.summary.replace("{run_dir}/", "")).replace("; ", ";\n    ")
    click.echo(f"  {verdict}: {why}\n")


def _call(number: int, record: Record) -> None:
    label = f"call {number}"
    for attempt in record.attempts:
        click.echo(f"  {label}  {_judged(attempt.verdict)}")
        label = " retry"


def _judged(verdict: Verdict) -> str:
    if verdict.kind == "ok":
        return click.style("ok", fg="green")
    evidence = wrapped(printable(verdict.evidence), 58, "").replace("\n", "\n" + " " * 21)
    return click.style(f"{verdict.kind:<11}", fg="red") + evidence
