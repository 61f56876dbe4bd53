"""Turns recorded traffic into a scenario that gives the same verdicts in the same order.

Only kinds, statuses, durations and known finish reasons are carried over, never any text.
"""

from collections.abc import Iterable, Iterator
from itertools import groupby
from math import ceil
from typing import NamedTuple

from shim.errors import UsageError
from shim.faults.content import PORTABLE, Tiny
from shim.judge import Verdict, judge
from shim.records.exchanges import Exchange
from shim.records.migrate_signals import with_facts
from shim.records.record import Answered, Record, is_own_trouble
from shim.text import counted
from shim.wire import Ending, format_of
from shim.wire.endings import meaning

MOST_PHASES = 500  # well within the size of file that the loader takes

# The fault that gives each signal, and the ending that it leaves on a reply.
_MALFORMED = {
    "broken-arguments": ("broken_arguments", Ending.STOP),
    "leaked-call": ("leaked_call", Ending.STOP),
    "missing-call": ("lost_call", None),
    "broken-json": ("tiny, text: Here is what you asked for.", Ending.STOP),
}
_HINTS = {
    "empty-summary": "empty_summary",
    "output-missing": "lost_output",
    "error-as-text": "error_as_text",
    "unclosed-reasoning": "unclosed_reasoning",
    "truncation-marker": "truncation_marker",
    "replacement-characters": "replacement_characters",
    "markup-in-arguments": "markup_in_arguments",
    "model-changed": "swap_model",
    "unknown-tool": "unknown_tool",
    "schema-violation": "invalid_arguments",
    "repeated-call": "repeated_call",
    "call-labelled-stop": "finish_reason, to: stop",
    "unknown-finish-reason": "finish_reason, to: unspecified",
}


class IncidentCall(NamedTuple):
    """One call to the upstream."""

    verdict: Verdict
    response: Answered
    stream: bool
    chars: int
    lasting: bool  # an error that no retry would get past
    time: float = 0
    duration: float = 0


def scenario_text(exchanges: Iterable[Exchange], source: str) -> str:
    # A journal is in the order that calls ended, and phases count them as they start.
    calls = sorted((seen for exchange in exchanges for seen in _calls(exchange)), key=lambda seen: seen.time)
    runs = [(step, len(list(same))) for step, same in groupby(map(_step, calls))]
    if not any(faults for (_, faults), _ in runs):
        raise UsageError(f"{source} holds no degraded call to reproduce, among {counted(len(calls), 'call')}")
    if len(runs) > MOST_PHASES:
        raise UsageError(
            f"{source} needs {len(runs):,} phases, and the most is {MOST_PHASES}; "
            "pass only the incident's lines, as in `tail -n 200 FILE | shim scenario from -`"
        )
    lines = [f"about: The verdicts of {counted(len(calls), 'recorded call')}, in order.", "phases:"]
    for (label, faults), number in runs:
        lines.append(f"  - calls: {number}  # {label}")
        if faults:
            lines.append("    faults:")
        lines += [f"      - {{fault: {fault}}}" for fault in faults]
    return "\n".join(lines) + "\n"


def _calls(exchange: Exchange) -> Iterator[IncidentCall]:
    if exchange.record and exchange.record.traffic.is_in_words:
        yield from _attempts(exchange.record)
    elif format_of(exchange.url) and (exchange.body is not None or not 200 <= exchange.status < 300):
        ask, reply = exchange.read()
        response = Answered(exchange.status, exchange.content_type, end=exchange.end)
        lasting = bool(reply.failure and not reply.failure.transient)
        yield IncidentCall(judge(ask, reply), response, ask.stream, reply.chars, lasting)


def _attempts(record: Record) -> Iterator[IncidentCall]:
    for attempt in record.attempts:
        if not (attempt.fallback or is_own_trouble(attempt.verdict)):  # a scenario never reaches a fallback
            lasting = attempt is record.attempts[-1] and record.kind == "error" and not record.failed
            response = attempt.response.with_data(None)
            verdict = with_facts(attempt.verdict)
            started = record.time + attempt.start
            yield IncidentCall(
                verdict, response, record.stream, attempt.chars, lasting, started, attempt.duration
            )


def _step(seen: IncidentCall) -> tuple[str, tuple[str, ...]]:
    """A phase's comment, and each of its faults as the inside of a YAML mapping."""
    verdict = seen.verdict
    if verdict.has("cancelled"):
        # Long enough for the same timeout to strike again, and bounded in case a person was the cause.
        return "the client left", (f"stall, at: {_place(seen)}, lasts: {ceil(seen.duration) + 1}s",)
    faults = _faults(seen)
    if verdict.fact("usage-missing", "counted_zero"):
        faults.append("zero_usage")
    elif verdict.has("usage-missing"):
        faults.append("drop_usage")
    if verdict.silent:
        return f"{verdict.kind}, silent", tuple(faults)
    return verdict.kind, tuple(faults)


def _faults(seen: IncidentCall) -> list[str]:
    verdict = seen.verdict
    match verdict.kind:
        case "error":
            return _error(seen)
        case "refused":
            return ["refusal"]
        case "stalled":
            return [f"stall, at: {_place(seen)}"]
        case "degenerate" if verdict.fact("repetition", "whitespace"):
            return ['repetition, text: "\\n"', *_label(seen, Ending.LENGTH)]
        case "degenerate":
            return ["repetition", *_label(seen, Ending.LENGTH)]
        case "interrupted":
            return [_interruption(seen)]
        case "truncated" if verdict.has("at-limit") or verdict.fact("cut-arguments", "at_limit"):
            return ["truncate, at_limit: true", *_label(seen, Ending.LENGTH)]
        case "truncated":
            return ["truncate", *_label(seen, Ending.LENGTH)]
        case "malformed" if faults := _malformed(seen):
            return faults
        case "empty" if verdict.fact("no-output", "only_reasoning"):
            return ["reasoning_only", *_label(seen, Ending.STOP)]
        case "empty":
            return ["empty", *_label(seen, Ending.STOP)]
        case "tiny" if seen.chars >= len(Tiny().text):
            return ["tiny"]
        case "tiny":
            return ["tiny, text: K"]  # under any floor
        case "ok" if verdict.has("ends-midway"):
            return ["truncate", *_label(seen, Ending.LENGTH)]
    return [fault for signal, fault in _HINTS.items() if verdict.has(signal)]


def _interruption(seen: IncidentCall) -> str:
    place = "middle"
    if seen.stream and seen.response.status:
        place = _place(seen)
    if seen.response.end == "aborted":
        return f"disconnect, at: {place}"
    return f"cut_stream, at: {place}"


def _malformed(seen: IncidentCall) -> list[str]:
    for signal, (fault, usual_ending) in _MALFORMED.items():
        if seen.verdict.has(signal):
            return [fault, *_label(seen, usual_ending)]
    if not seen.verdict.has("unreadable"):
        return []
    if "event-stream" in seen.response.content_type:
        return ["corrupt_frame"]
    return ["html_page"]


def _error(seen: IncidentCall) -> list[str]:
    status = seen.response.status
    claimed = seen.verdict.claimed or ""
    if not status:
        return ["disconnect, at: headers"]
    if status == 429 and seen.lasting:
        return ["http_error, status: 429, code: insufficient_quota"]
    if 400 <= status <= 599:
        return [f"http_error, status: {status}"]
    if not 200 <= status < 300:
        return [f"html_page, status: {min(max(status, 300), 599)}"]
    if meaning(claimed) is Ending.ERROR:
        relabel = f"finish_reason, to: {claimed}"
        if seen.chars:
            return [relabel]
        return ["empty", relabel]
    fault = "error_in_200"
    if seen.stream and seen.chars:
        fault = "error_event"
    if seen.lasting:
        fault += ", status: 400"
    return [fault]


def _place(seen: IncidentCall) -> str:
    if not seen.response.status:
        return "headers"
    if seen.chars:
        return "middle"
    return "first_token"


def _label(seen: IncidentCall, usual: Ending | None) -> list[str]:
    """Gives the reply the ending that was claimed, if the fault before it would not."""
    ending = meaning(seen.verdict.claimed or "")
    if ending not in PORTABLE:
        ending = Ending.STOP
    if ending is usual:
        return []
    return [f"finish_reason, to: {ending}"]
