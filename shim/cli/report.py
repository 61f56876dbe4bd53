"""`shim report`."""

import os
import shutil
import stat
import sys
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import urlsplit

import click

from shim.cli.check import asks_anew, is_judged, judged, record_of
from shim.cli.options import GroupedCommand, judging_options
from shim.cli.progress import ProgressLine
from shim.config.flags import load_settings
from shim.config.settings import Settings
from shim.errors import UsageError
from shim.guard.saved import Past
from shim.judge import Verdict
from shim.mitm_addons.flows import read_flows
from shim.pages.report import Report
from shim.records import inputs
from shim.records.exchanges import Exchange, Problem, warn
from shim.records.input_file import opened
from shim.records.record import LONGEST_MODEL, VERSION, Answered, Asked, Record, Try
from shim.state.bounds import tokens_of
from shim.stats.ticket import is_named, ticket
from shim.stats.traffic import OUT_OF_RANGE, can_be_counted
from shim.text import counted, printable
from shim.wire import Ask, Reply

_TICKET_WIDTH = 80


@click.command(cls=GroupedCommand)
@click.argument("journal")
@click.option("-o", "--output", metavar="FILE", help="Write it here, and not to standard output.")
@click.option(
    "--call",
    metavar="ID",
    help="Write a support ticket for this call, in place of the page. ID is shim's id or the provider's.",
)
@judging_options
def report(journal: str, output: str | None, call: str | None, **flags: Any) -> None:
    """Turn a journal into one HTML page that needs no network.

    JOURNAL may be any file that `shim check` reads, or - for standard input. It is judged and counted
    as `shim check` does.

    With --call, it writes text for the provider's support: the call's times and request ids, and what was
    wrong. From a recording, it adds a curl command that repeats the call, with no key in it.
    """
    path = None
    if output is not None and output != "-":
        path = Path(output)
    if path and path.exists() and Path(journal).exists() and path.samefile(journal):
        raise UsageError(f"-o {output} would overwrite the journal")
    if call is not None:
        if any(flags.values()):
            raise UsageError(
                "--call gives the verdicts that were recorded, and takes no option on how to judge"
            )
        record = _find(journal, call.strip())
        text = ticket(record, min(shutil.get_terminal_size().columns, _TICKET_WIDTH))
        _deliver(path, text.encode(), record.has_bodies)
        return
    made = _read(journal, load_settings(flags), asks_anew(flags))
    html = made.html("standard input" if journal == "-" else Path(journal).name).encode()
    _deliver(path, html, made.holds_bodies)
    if made.left_out:
        click.echo(f"shim: left out the bodies of {counted(made.left_out, 'call')}, for size", err=True)
    if path:
        found = f"{counted(made.calls, 'call')}, {counted(made.summary.silent, 'silent failure')}"
        if made.holds_bodies:
            found += "; it holds prompts and replies"
        click.echo(printable(f"shim: wrote {path}: {found}"), err=True)


def _find(journal: str, id: str) -> Record:
    if not id:
        raise UsageError("--call needs the id of a call")
    with opened(journal) as source:
        for exchange in inputs.read(source, warn, read_flows):
            record = exchange.record
            if record and is_named(record, id):
                if not can_be_counted(record):
                    raise UsageError(printable(f"call {id}: {OUT_OF_RANGE}"))
                return record
    raise UsageError(printable(f"{source.name} has no journal line for the call {id}"))


def _read(journal: str, settings: Settings, anew: bool) -> Report:
    made = Report()
    past = Past()
    progress = ProgressLine()
    try:
        with opened(journal) as source:
            for exchange in inputs.read(source, progress.warn, read_flows):
                if not is_judged(exchange):
                    continue
                try:
                    if exchange.record:
                        made.add(_countable(record_of(exchange, settings, past, anew)))
                    else:
                        made.add(_observed(exchange, *judged(exchange, settings, past)))
                except UsageError:
                    raise  # it would be the same for every line
                except (ValueError, RecursionError) as error:
                    progress.warn(Problem(exchange.id, f"left out: {error}"))
                progress.show(source, made.calls)
    finally:
        progress.clear()
    if not made.calls:
        raise UsageError(f"{source.name} holds no usable chat call in a format that shim reads")
    return made


def _countable(record: Record) -> Record:
    if not can_be_counted(record):
        raise ValueError(OUT_OF_RANGE)
    return record


def _observed(exchange: Exchange, ask: Ask, reply: Reply, verdict: Verdict) -> Record:
    """The record that an observing proxy would have written, but for the times, which are unknown."""
    host = urlsplit(exchange.url).hostname or "unknown"
    model = ask.model[:LONGEST_MODEL]
    status = exchange.status
    content_type = exchange.content_type
    answered = Answered(status, content_type, None, exchange.end)
    return Record(
        id=exchange.id,
        version=VERSION,
        time=0,
        request=Asked(exchange.url, exchange.request),
        response=answered.with_data(exchange.body or b""),
        verdict=verdict,
        action="observed",
        status=status,
        format=ask.format.name,
        model=model,
        upstream=host,
        duration=0,
        attempts=[Try(host, model, verdict, answered, tokens_of(ask, reply), 0, 0, chars=reply.chars)],
        stream=ask.stream,
        chars=reply.chars,
        prompt_chars=ask.chars,
    )


def _deliver(path: Path | None, data: bytes, private: bool) -> None:
    try:
        if path:
            _save(path, data, private)
        else:
            _write(sys.stdout.buffer, data, private)
    except BrokenPipeError:
        raise  # click ends quietly
    except OSError as error:
        raise UsageError(f"cannot write to {path or 'standard output'}: {error.strerror}") from None


def _save(path: Path, data: bytes, private: bool) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    mode = 0o600 if private else 0o666
    with open(path, "wb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        _write(file, data, private)


def _write(file: BinaryIO, data: bytes, private: bool) -> None:
    """The file may be older than this run, or the shell's: `shim report calls.jsonl > page.html`."""
    if private and _is_regular(file):
        os.fchmod(file.fileno(), 0o600)
    file.write(data)
    file.flush()


def _is_regular(file: BinaryIO) -> bool:
    try:
        return stat.S_ISREG(os.fstat(file.fileno()).st_mode)
    except OSError:
        return False
