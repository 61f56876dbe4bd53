"""The healthy run has to work, or nothing would be tested."""

from shim.chaos.outcome import Facts, verify_failure
from shim.chaos.reports.terminal import noted
from shim.chaos.result import last_lines
from shim.chaos.sources import Source
from shim.errors import UsageError
from shim.text import printable

_NO_CALL = (
    "Its SDK should read $OPENAI_BASE_URL, $ANTHROPIC_BASE_URL or $GOOGLE_GEMINI_BASE_URL. If it hard-codes"
    " a URL, name that host with --intercept-host; the program must then honour $HTTPS_PROXY."
)
_FAILED_EARLY = (
    "It may have failed before its first call: see its output. Other requests, such as embeddings, are"
    " answered only with --upstream. "
)
_PATTERN = "--output takes no pattern. For files with a date in their names, give their folder."


def require_healthy(facts: Facts, source: Source) -> None:
    if not (problem := _problem(facts, source)):
        return
    cause, fix = problem
    failed = [f"call {facts.number(r)}: {r.verdict.evidence}" for r in facts.calls if r.kind == "error"][:1]
    lines = [
        noted(f"nothing was tested: against {source.name}, with no faults, {cause}"),
        *(printable(f"  {line}") for line in failed),
        *(printable(f"  | {line}") for line in last_lines(facts.exit.output)),
        noted(fix, indent=""),
    ]
    raise UsageError("\n".join(lines))


def _problem(facts: Facts, source: Source) -> tuple[str, str] | None:
    if facts.overrun:
        return facts.overrun.verdict.evidence, f"Raise --max-calls if it needs more. {source.advice}"
    if facts.exit.code is None:
        return (
            f"the command was still running after {facts.timeout:g}s",
            "Raise --timeout if it needs longer.",
        )
    if not facts.records:
        cause = f"the command exited {facts.exit.code} and made no LLM call through the proxy"
        if facts.exit.code:
            return cause, _FAILED_EARLY + _NO_CALL
        return cause, _NO_CALL
    if facts.exit.code:
        return f"the command exited {facts.exit.code}", source.advice
    if all(record.kind == "error" for record in facts.records):
        return "every call failed", source.advice
    if absence := next(filter(None, (output.absence for output in facts.outputs)), None):
        if "*" in absence:
            return absence, _PATTERN
        return absence, f"Check the --output path. {source.advice}"
    if facts.verify and facts.verify.code != 0:
        return verify_failure(facts.verify), source.advice
    return None
