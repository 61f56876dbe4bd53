"""The healthy run has to work, or nothing would be tested."""

import json
from collections.abc import Sequence

from shim.chaos.calls import ModelCall, opening_of
from shim.chaos.command import MOST_STDOUT
from shim.chaos.doubts import Doubt
from shim.chaos.facts import Facts
from shim.chaos.outcome import last_words, verify_failure
from shim.chaos.reports.terminal import noted
from shim.chaos.run import last_lines
from shim.chaos.sources import Source
from shim.chaos.stages import Naming
from shim.chaos.starter import saved, starter
from shim.chaos.usual import Usual
from shim.errors import UsageError
from shim.runs.expectations import Unmet
from shim.text import counted, printable

_QUOTE = 30  # characters that tell one reply from another
_NO_CALL = (
    "Its SDK should read $OPENAI_BASE_URL, $ANTHROPIC_BASE_URL or $GOOGLE_GEMINI_BASE_URL. If it hard-codes"
    " a URL, name that host with --intercept-host; the program must then honour $HTTPS_PROXY."
    " If it answers from a cache, switch that off."
)
_FAILED_EARLY = "It may have failed before its first call: see its output. "
_NOT_OFFERED = (
    "Check the name given to --expect-call. The simulator runs none of a provider's own tools: for one of"
    " those, record a run with `shim run --record calls.jsonl -- CMD` and add `--replay calls.jsonl`."
)
_PATTERN = "--output takes no pattern. For files with a date in their names, give their folder."


def choked_on(calls: list[ModelCall], error: str) -> ModelCall:
    """The reply that the error quotes, or else the one that came last."""
    for call in reversed(calls):
        start = call.reply.text[:_QUOTE]
        if len(start) == _QUOTE and start in error:
            return call
    return max(reversed(calls), key=lambda call: call.record.time + call.record.duration)


def way_out(doubts: Sequence[Doubt], usual: Usual, source: Source) -> str:
    """How to give those stages real answers. It writes the starter file."""
    record = "record real ones with `shim run --record calls.jsonl -- CMD` and add `--replay calls.jsonl`"
    if not source.is_scriptable:
        return ""
    file = saved(starter(doubts, usual.stages)) if doubts else ""
    if not file:
        return f"Script the answers that it needs with `--replies FILE`, or {record}."
    return f"Put the answers that it needs in the starter file and add `--replies {file}`, or {record}."


def require_healthy(facts: Facts, source: Source) -> None:
    if not (problem := _problem(facts, source)):
        return
    cause, fix = problem
    name = Naming(facts.calls).name
    errors = [call for call in facts.calls if call.record.kind == "error"]
    failed = [f"{name(call)}: {call.record.verdict.evidence}" for call in errors[:1]]
    lines = [
        noted(f"nothing was tested: against {source.name}, with no faults, {cause}"),
        *(printable(f"  {line}") for line in failed),
        *(printable(f"  | {line}") for line in last_lines(facts.exit.output)),
    ]
    withheld = facts.withheld
    lines += [printable(f"  {line}") for line in (*withheld.lines, *withheld.unreachable)]
    if withheld.refused_lines:
        fix = ""  # a refusal is the likelier cause, and other advice would hide it
    elif not failed and _may_have_choked(facts):
        lines += filter(None, _choking(facts, source))
        if source.is_scriptable:
            fix = ""  # it has just been given, with its file
    lines += map(printable, withheld.advice.splitlines())
    if fix:
        lines.append(noted(fix, indent=""))
    raise UsageError("\n".join(lines))


def require_comparable(healthy: Facts) -> None:
    """Damage in the part of a result that is not read would pass for intact work."""
    unread = list(healthy.changes.too_large)
    if healthy.exit.is_stdout_cut:
        unread.append(f"what it printed (it is over {MOST_STDOUT >> 20} MiB)")
    if unread and not healthy.verify:
        raise UsageError(
            printable(f"nothing was tested: the healthy run's result is too large to compare: {unread[0]}.")
            + "\nRun the command on less data, or have `--verify COMMAND` judge its work."
        )


def difference(again: Facts, healthy: Facts, source: Source) -> str:
    """How a second run with no faults departs from the first. Prompts and names may hold the time."""
    if problem := _problem(again, source):
        return problem[0]
    chats = [sum(call.is_chat for call in run.calls) for run in (again, healthy)]
    if chats[0] != chats[1]:
        return f"the command made {counted(chats[0], 'call')}, not {chats[1]}"
    if unwritten := healthy.changes.patterns - again.changes.patterns:
        return f"the command did not write {min(unwritten)}"
    usual = Usual(Naming(healthy.calls), healthy, None, None)
    flaws = usual.compared_with(usual.work_of(again)).flaws
    return next((flaw.evidence.text for flaw in flaws if flaw.kind == "missing"), "")


def _may_have_choked(facts: Facts) -> bool:
    """Whether a reply may be why it failed, and not a timeout or a wrong --output."""
    is_rejected = bool(facts.exit.code or (facts.verify and facts.verify.code))
    return bool(facts.records) and is_rejected


def _choking(facts: Facts, source: Source) -> list[str]:
    call = choked_on(facts.calls, last_words(facts.exit))
    answer = " ".join(" ".join(call.answers).split())
    usual = Usual(Naming(facts.calls), facts, None, None)
    stage = next(stage for stage in usual.stages if call in stage.items)
    stopped = f"It stopped after the reply at {stage.name}, call {call.number} of {len(facts.records)}"
    if not answer:
        return [printable(f"{stopped}, from {call.record.model}.")]
    lines = [
        f"{stopped}:",
        printable(f"  asked:    {opening_of(call.ask)}"),
        printable(f"  answered: {answer[:100]}"),
    ]
    # The reply that it choked on may only fail to fit an earlier one.
    earlier = [doubt for doubt in usual.doubts if doubt.stage is not stage]
    lines += [printable(f"Also {doubt}.") for doubt in earlier]
    doubts = [Doubt(stage, "the command failed after this reply"), *earlier]
    lines.append(printable(way_out(doubts, usual, source)))
    return lines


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
    if facts.unmet:
        return f"{facts.unmet[0].sentence}; {facts.tools_called}", _way_to_meet(facts.unmet[0], source)
    if absence := next(filter(None, (output.absence for output in facts.changes.outputs)), None):
        if "*" in absence:
            return absence, _PATTERN
        return absence, f"Check the --output path. {source.advice}"
    if facts.verify and facts.verify.code != 0:
        return verify_failure(facts.verify), source.advice
    return None


def _way_to_meet(unmet: Unmet, source: Source) -> str:
    if unmet.reached == "not offered":
        return _NOT_OFFERED
    if unmet.reached == "delivered":
        return "--expect-call needs the command to run the tool and send its result to the model."
    if unmet.reached == "offered" and source.is_scriptable:
        script = f"replies: [{{call: {{name: {json.dumps(unmet.tool)}}}}}]"
        return f"To have the simulator call it, add --replies FILE, with this in the file: {script}"
    return source.advice
