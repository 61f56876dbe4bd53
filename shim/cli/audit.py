"""`shim audit`."""

import os
import re
import shutil
import sys

import click
from pydantic import TypeAdapter

from shim.audit.gates import Gates
from shim.audit.measure import measure
from shim.audit.result import Audit, ranked
from shim.audit.terminal import report
from shim.cli.options import GroupedCommand
from shim.config.values import Share
from shim.errors import UsageError
from shim.mitm_addons.flows import read_flows
from shim.process.stderr import rewrite_line
from shim.records.exchanges import Problem, warn
from shim.records.inputs import exchanges
from shim.text import printable, printable_json
from shim.wire.jsonish import decode, dumps

_KEY_ENV = "SHIM_JUDGE_KEY"
_PROBES = 24
_GROUPS = {
    "What fails the audit": ["min-retention", "max-growth", "must-survive"],
    "Asking a model what was lost": ["judge", "judge-model", "judge-key-env", "judge-probes"],
}


@click.command(cls=GroupedCommand, groups=_GROUPS)
@click.argument("recordings", nargs=-1, required=True, metavar="RECORDING...")
@click.option("--json", "as_json", is_flag=True, help="Print the result as one JSON object.")
@click.option("--all", "everything", is_flag=True, help="List every compaction and every loss.")
@click.option(
    "--min-retention",
    metavar="SHARE",
    help="Exit 1 if compactions kept less than this share, such as 0.8 or 80%.",
)
@click.option("--max-growth", metavar="FACTOR", help="Exit 1 if the context grew by more: 1.5, 1.5x or 50%.")
@click.option(
    "--must-survive",
    metavar="TEXT",
    multiple=True,
    help="Exit 1 if this field or phrase was lost.",
)
@click.option(
    "--judge",
    metavar="URL",
    help="Also quiz a model on what each compaction kept. URL is its Chat Completions base URL.",
)
@click.option(
    "--judge-model", metavar="MODEL", help="The model that answers the questions, and grades the answers."
)
@click.option("--judge-key-env", metavar="NAME", help=f"The variable with its API key. Default {_KEY_ENV}.")
@click.option(
    "--judge-probes",
    metavar="N",
    type=click.IntRange(min=1),
    help=f"Ask up to N questions for each recording, at two calls each. Default {_PROBES}.",
)
def audit(
    recordings: tuple[str, ...],
    as_json: bool,
    everything: bool,
    min_retention: str | None,
    max_growth: str | None,
    must_survive: tuple[str, ...],
    judge: str | None,
    judge_model: str | None,
    judge_key_env: str | None,
    judge_probes: int | None,
) -> None:
    """Find each context compaction in recorded traffic, and show what it kept and lost.

    Make a RECORDING with `shim run --record FILE -- CMD`. If you give several, they are ranked.
    """
    gates = Gates(_share(min_retention), _factor(max_growth), _phrases(must_survive))
    if judge is None and (judge_model or judge_key_env or judge_probes):
        raise UsageError("the other --judge options need --judge URL")
    if judge is not None and not judge_model:
        raise UsageError("--judge needs --judge-model")
    problems: list[Problem] = []

    def on_problem(problem: Problem) -> None:
        problems.append(problem)
        warn(problem)

    audits = [
        measure(printable(name), exchanges(name, on_problem, read_flows=read_flows), gates.must_survive)
        for name in dict.fromkeys(recordings)
    ]
    if judge is not None and judge_model:
        _judge(audits, judge, judge_model, _key(judge_key_env), judge_probes or _PROBES)
    if as_json:
        result = {"recordings": [a.to_dict() for a in audits], "ranking": [a.name for a in ranked(audits)]}
        click.echo(printable_json(decode(dumps(result))))
    else:
        width = shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize
        click.echo("\n".join(report(audits, everything, width)))
    failed = [f"{audit.name}: {message}" for audit in audits for message in gates.failed(audit)]
    unknown = [*gates.unchecked(audits), *_unscored(audits)]
    for message in failed + unknown:
        click.echo(f"shim: {message}", err=True)
    if failed:
        sys.exit(1)
    if unknown or not all(problem.torn for problem in problems):
        sys.exit(2)


def _factor(text: str | None) -> float | None:
    if text is None:
        return None
    found = re.fullmatch(r"\+?(\d*\.?\d+) ?([x%]?)", text.strip().lower())
    if found and found[2] == "%":
        return round(1 + float(found[1]) / 100, 6)
    if found and float(found[1]):
        return float(found[1])
    raise UsageError(f"--max-growth {printable(text)}: expected a factor above 0, such as 1.5, 1.5x or 50%")


def _phrases(given: tuple[str, ...]) -> tuple[str, ...]:
    phrases = [phrase.strip() for phrase in given]
    if not all(phrases):
        raise UsageError("--must-survive cannot be blank")
    return tuple(dict.fromkeys(phrases))


def _share(text: str | None) -> float | None:
    if text is None:
        return None
    try:
        return round(TypeAdapter(Share).validate_python(text), 6)
    except ValueError:
        expected = "expected a share up to 1, such as 0.8 or 80%"
        raise UsageError(f"--min-retention {printable(text)}: {expected}") from None


def _key(variable: str | None) -> str:
    key = os.environ.get(variable or _KEY_ENV, "").strip()
    # The name is not echoed, since people pass the key itself by mistake.
    if variable and not key:
        raise UsageError("--judge-key-env names a variable that is not set")
    if not (key.isascii() and key.isprintable()):
        raise UsageError("the judge's key holds characters that cannot go in a header")
    return key


def _judge(audits: list[Audit], url: str, model: str, key: str, most: int) -> None:
    from shim.app import running_engine
    from shim.audit.grading import base_url, grade
    from shim.cli.console import run_loop

    def progress(done: int, of: int) -> None:
        rewrite_line(f"Probe {done + 1} of {of}")

    base = base_url(url)
    try:
        run_loop(grade(audits, base, model, key, most, progress, running_engine))
    finally:
        rewrite_line("")


def _unscored(audits: list[Audit]) -> list[str]:
    if any(audit.probes for audit in audits) and not any(audit.graded for audit in audits):
        first = next(probe.failure for audit in audits for probe in audit.probes)
        return [f"the judge scored no probe; {printable(first or '')}"]
    return []
