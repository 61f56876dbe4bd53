"""`shim check`."""

import shutil
import sys
from collections import Counter
from typing import Any
from urllib.parse import urlsplit

import click
from msgspec.structs import replace

from shim.cli.options import GroupedCommand, judging_options
from shim.cli.progress import ProgressLine
from shim.config.flags import load_settings
from shim.config.settings import Settings
from shim.errors import UsageError
from shim.guard.saved import Past, read_judged, read_saved
from shim.judge import KINDS, Contract, Verdict
from shim.judge.decide import contract_in, enforced
from shim.mitm_addons.flows import read_flows
from shim.records import inputs
from shim.records.exchanges import Exchange, Problem
from shim.records.input_file import opened
from shim.records.record import NO_VERDICT, Record, is_own_trouble
from shim.text import counted, printable, printable_json
from shim.wire import Ask, Reply, format_of
from shim.wire.jsonish import decode, dumps

_ID_WIDTH = 28


@click.command(cls=GroupedCommand)
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON line for each exchange.")
@click.option("--all", "everything", is_flag=True, help="List the healthy exchanges too.")
@judging_options
def check(files: tuple[str, ...], as_json: bool, everything: bool, **flags: Any) -> None:
    """Find failed replies in recorded traffic.

    A FILE is a journal, a recording, an exchange file, a HAR file, mitmproxy's flows or a VCR cassette,
    or - for standard input. A call that the proxy recorded as failed keeps that verdict, unless you give
    --config or --min-chars, which may be laxer than the proxy's were.

    The exit status is 1 if there was a silent failure, even one that a retry recovered. Otherwise it is 2
    if some input could not be read, or else 0.
    """
    run = CheckPrinter(load_settings(flags), as_json, everything, asks_anew(flags))
    try:
        for file in files:
            run.read(file)
    finally:
        run.progress.clear()
    if run.kinds:
        if run.rows:
            click.echo(err=as_json)
        click.echo(run.totals(), err=as_json)
    if run.silent:
        sys.exit(1)
    if run.unusable:
        sys.exit(2)


def asks_anew(flags: dict[str, Any]) -> bool:
    """Whether a failure that the proxy found may be none now. The other options only add failures."""
    return flags["config"] is not None or flags["min_chars"] is not None


def is_judged(exchange: Exchange) -> bool:
    """Whether it is a call for chat or embeddings."""
    if record := exchange.record:
        return record.traffic.is_guarded
    return bool(format_of(exchange.url) or read_judged(exchange.url, exchange.request or {}))


def record_of(exchange: Exchange, settings: Settings, past: Past, anew: bool) -> Record:
    """A journal's record, as `check` and `report` both count it."""
    record = exchange.record
    assert record
    verdict = verdict_of(exchange, settings, past)
    if not anew and record.verdict.kind != "ok":
        return record  # the proxy may have had settings that we were not given
    given = record.given
    attempts = [replace(each, verdict=verdict) if each is given else each for each in record.attempts]
    return replace(record, verdict=verdict, attempts=attempts)


def verdict_of(exchange: Exchange, settings: Settings, past: Past) -> Verdict:
    """`past` follows a run of exchanges. Raises ValueError if there is nothing to judge by."""
    record = exchange.record
    if not record:
        return judged(exchange, settings, past)[2]
    if is_own_trouble(record.verdict) or not exchange.status or record.kind in NO_VERDICT:
        return record.verdict
    if exchange.body is not None:
        return judged(exchange, settings, past)[2]
    if record.baseline:
        past.learn(*record.baseline)
    contract = _contract(settings, record.model, exchange.url)
    if record.traffic.is_in_words:
        _refuse_what_needs_bodies(contract)
    return enforced(record.verdict, contract_in(record.traffic, contract))


def _refuse_what_needs_bodies(contract: Contract) -> None:
    given = {
        "--min-chars": contract.min_chars,
        "--expect-json": contract.expect_json,
        "--must-survive": contract.must_survive,
    }
    if flags := " and ".join(flag for flag in given if given[flag]):
        raise UsageError(
            f"{flags} cannot be applied to a journal that keeps no bodies; use --record, not --journal"
        )


def _contract(settings: Settings, model: str, url: str) -> Contract:
    return settings.contract_for(settings.policy_for(model, urlsplit(url).hostname or ""))


def judged(exchange: Exchange, settings: Settings, past: Past) -> tuple[Ask, Reply, Verdict]:
    if exchange.original:  # no verdict may depend on redaction
        original, redacted = exchange.original
        unredacted, reply, verdict = judged(original, settings, past)
        shown = read_judged(exchange.url, exchange.request or {})
        unredacted.model = shown.model if shown else ""
        return unredacted, reply, redacted(verdict)
    if exchange.body is None and 200 <= exchange.status < 300:
        raise ValueError("the response's body was not saved")
    ask = read_judged(exchange.url, exchange.request or {})
    if not ask:
        raise ValueError("the request's body was not saved")
    ask.limit = exchange.raised_limit or ask.limit
    reply = read_saved(ask, exchange.body or b"", exchange.status, exchange.end)
    contract = _contract(settings, ask.model, exchange.url)
    return ask, reply, past.judge(ask, reply, contract, exchange.record, exchange.conversation)


class CheckPrinter:
    """Prints each row as it is judged and keeps only counts, so a file may be of any length."""

    def __init__(self, settings: Settings, as_json: bool, everything: bool, anew: bool = False) -> None:
        self.kinds: Counter[str] = Counter()
        self.silent = 0
        self.recovered = 0
        self.warned = 0
        self.skipped = 0
        self.unusable = 0
        self.rows = 0
        self.progress = ProgressLine()
        self._settings = settings
        self._anew = anew
        self._past = Past()
        self._as_json = as_json
        self._everything = everything

    def read(self, file: str) -> None:
        calls = 0
        try:
            with opened(file) as source:
                for exchange in inputs.read(source, self._problem, read_flows):
                    if is_judged(exchange):
                        calls += 1
                        self._take(exchange)
                    else:
                        self.skipped += 1
                    self.progress.show(source, calls)
            if not calls:
                raise UsageError(f"{source.name} holds no chat call in a format that shim reads")
        except UsageError as error:
            self.unusable += 1
            self._say(str(error))

    def _take(self, exchange: Exchange) -> None:
        kind: str
        try:
            if exchange.record:
                record = record_of(exchange, self._settings, self._past, self._anew)
                kind, verdict = record.kind, record.verdict
                tried = [attempt.verdict for attempt in record.attempts]
            else:
                verdict = verdict_of(exchange, self._settings, self._past)
                kind = verdict.kind
                tried = [verdict]
        except UsageError:
            raise  # it would be the same for every line
        except (ValueError, RecursionError) as error:
            return self._problem(Problem(exchange.id, f"not judged: {error}"))
        silent = [each for each in tried if each.silent]
        warned = bool(verdict.warnings)
        self.kinds[kind] += 1
        self.silent += bool(silent)
        self.recovered += bool(silent) and kind == "ok"
        self.warned += warned
        if self._as_json:
            line = {"id": exchange.id} | verdict.to_dict() | {"kind": kind}
            if len(tried) > 1:
                line["attempts"] = [each.to_dict() for each in tried]
            self._print(printable_json(decode(dumps(line))))
        elif silent and not verdict.silent:
            evidence = f"an attempt was silently {silent[0].kind}: {silent[0].evidence}"
            self._row(exchange.id, f"{kind}, retried", "yellow", evidence)
        elif self._everything or warned or kind != "ok":
            self._row(exchange.id, *_label(kind, verdict), verdict.evidence)
        return None

    def _row(self, id: str, label: str, colour: str, evidence: str) -> None:
        if not self.rows:
            self._print(click.style(f"{'ID':<{_ID_WIDTH}}  {'VERDICT':<20}  EVIDENCE", bold=True))
        self.rows += 1
        cells = click.style(f"{label:<20}", fg=colour)
        id = printable(id)
        if len(id) > _ID_WIDTH and sys.stdout.isatty():
            self._print(id)  # whole, so that it can be searched for
            id = ""
        self._print(f"{id:<{_ID_WIDTH}}  {cells}  {_wrapped(printable(evidence))}".rstrip())

    def totals(self) -> str:
        kinds = [f"{self.kinds[k]:,} {k}" for k in ("ok", *KINDS[:-1], *NO_VERDICT) if self.kinds[k]]
        notes = {
            "of them recovered": self.recovered,
            "with warnings": self.warned,
            "skipped (not LLM calls)": self.skipped,
            "unusable (see above)": self.unusable,
        }
        rest = [counted(self.silent, "silent failure"), *(f"{n:,} {what}" for what, n in notes.items() if n)]
        return f"{counted(self.kinds.total(), 'exchange')}: {', '.join(kinds)}\n{', '.join(rest)}"

    def _problem(self, problem: Problem) -> None:
        if problem.torn:
            self._say(f"warning: {problem}")
        else:
            self.unusable += 1
            self._say(str(problem))

    def _say(self, message: str) -> None:
        self.progress.clear()
        click.echo(f"shim: {printable(message)}", err=True)

    def _print(self, line: str) -> None:
        if self.progress.shown and sys.stdout.isatty():
            self.progress.clear()
        click.echo(line)


def _label(kind: str, verdict: Verdict) -> tuple[str, str]:
    """What the verdict's column says, and in which colour."""
    if verdict.silent:
        return f"{kind}, silent", "red"
    if kind != "ok":
        return kind, "yellow"
    if verdict.evidence:
        return "ok, warning", "yellow"
    return "ok", "green"


def _wrapped(evidence: str) -> str:
    indent = _ID_WIDTH + 24
    room = shutil.get_terminal_size().columns - indent
    if room < 20 or not sys.stdout.isatty():
        return evidence
    return click.wrap_text(evidence, room).replace("\n", "\n" + " " * indent)
