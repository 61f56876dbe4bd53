"""Turns recorded traffic into a scenario that gives the same verdicts in the same order.

Only kinds, statuses, durations and known finish reasons are carried over, never any text.
"""

from collections.abc import Iterable, Iterator
from itertools import groupby
from math import ceil
from typing import NamedTuple

from msgspec.structs import replace

from shim.errors import UsageError
from shim.faults.content import PORTABLE, Tiny
from shim.judge import Verdict, judge
from shim.records.exchanges import Exchange
from shim.records.record import Answered, Record, is_own_trouble
from shim.text import counted
from shim.wire import Ending, format_of
from shim.wire.endings import meaning

MOST_PHASES = 500  # well within the size of file that the loader takes

_MALFORMED = {
    "broken-arguments": "broken_arguments",
    "leaked-call": "leaked_call",
    "missing-call": "lost_call",
    "broken-json": "tiny, text: Here is what you asked for.",
}
_HINTS = {
    "unknown-tool": "unknown_tool",
    "schema-violation": "invalid_arguments",
    "repeated-call": "repeated_call",
    "call-labelled-stop": "finish_reason, to: stop",
    "unknown-finish-reason": "finish_reason, to: unspecified",
}


class Seen(NamedTuple):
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
        lines += [f"  - calls: {number}  # {label}", *["    faults:"] * bool(faults)]
        lines += [f"      - {{fault: {fault}}}" for fault in faults]
    return "\n".join(lines) + "\n"


def _calls(exchange: Exchange) -> Iterator[Seen]:
    if exchange.record:
        yield from _attempts(exchange.record)
    elif format_of(exchange.url) and (exchange.body is not None or not 200 <= exchange.status < 300):
        ask, reply = exchange.read()
        response = Answered(exchange.status, exchange.content_type, end=exchange.end)
        lasting = bool(reply.failure and not reply.failure.transient)
        yield Seen(judge(ask, reply), response, ask.stream, reply.chars, lasting)


def _attempts(record: Record) -> Iterator[Seen]:
    for attempt in record.attempts:
        if not (attempt.fallback or is_own_trouble(attempt.verdict)):  # a scenario never reaches a fallback
            lasting = attempt is record.attempts[-1] and record.kind == "error" and not record.failed
            response, when = (
                replace(attempt.response, body=None),
                (record.time + attempt.start, attempt.duration),
            )
            yield Seen(attempt.verdict, response, record.stream, attempt.chars, lasting, *when)


def _step(seen: Seen) -> tuple[str, tuple[str, ...]]:
    """A phase's comment, and each of its faults as the inside of a YAML mapping."""
    verdict = seen.verdict
    if verdict.has("cancelled"):
        # Long enough for the same timeout to strike again, and bounded in case a person was the cause.
        return "the client left", (f"stall, at: {_place(seen)}, lasts: {ceil(seen.duration) + 1}s",)
    usage = next((signal.detail for signal in verdict.signals if signal.name == "usage-missing"), None)
    faults = _faults(seen) + ([] if usage is None else ["zero_usage" if "counts" in usage else "drop_usage"])
    return verdict.kind + ", silent" * verdict.silent, tuple(faults)


def _faults(seen: Seen) -> list[str]:
    verdict, evidence = seen.verdict, seen.verdict.evidence
    match verdict.kind:
        case "error":
            return _error(seen)
        case "refused":
            return ["refusal"]
        case "stalled":
            return [f"stall, at: {_place(seen)}"]
        case "degenerate":
            return ["repetition" + ', text: "\\n"' * ("whitespace" in evidence), *_label(seen, Ending.LENGTH)]
        case "interrupted":
            fault = "disconnect" if seen.response.end == "aborted" else "cut_stream"
            return [f"{fault}, at: {_place(seen) if seen.stream and seen.response.status else 'middle'}"]
        case "truncated":
            at_limit = verdict.has("at-limit") or evidence.endswith("at the limit")
            return ["truncate" + ", at_limit: true" * at_limit, *_label(seen, Ending.LENGTH)]
        case "malformed":
            for signal, fault in _MALFORMED.items():
                if verdict.has(signal):
                    return [fault, *_label(seen, None if signal == "missing-call" else Ending.STOP)]
            if verdict.has("unreadable"):
                return ["corrupt_frame" if "event-stream" in seen.response.content_type else "html_page"]
        case "empty":
            return ["reasoning_only" if "reasoning" in evidence else "empty", *_label(seen, Ending.STOP)]
        case "tiny":
            return ["tiny" if seen.chars >= len(Tiny().text) else "tiny, text: K"]  # under any floor
    return [fault for signal, fault in _HINTS.items() if verdict.has(signal)]


def _error(seen: Seen) -> list[str]:
    status, claimed = seen.response.status, seen.verdict.claimed or ""
    if not status:
        return ["disconnect, at: headers"]
    if 400 <= status <= 599:
        return [
            f"http_error, status: {status}" + ", code: insufficient_quota" * (seen.lasting and status == 429)
        ]
    if not 200 <= status < 300:
        return [f"html_page, status: {min(max(status, 300), 599)}"]
    if meaning(claimed) is Ending.ERROR:
        return [*["empty"] * (not seen.chars), f"finish_reason, to: {claimed}"]
    fault = "error_event" if seen.stream and seen.chars else "error_in_200"
    return [fault + ", status: 400" * seen.lasting]


def _place(seen: Seen) -> str:
    return "headers" if not seen.response.status else "middle" if seen.chars else "first_token"


def _label(seen: Seen, usual: Ending | None) -> list[str]:
    """Gives the reply the ending that was claimed, if the fault before it would not."""
    ending = meaning(seen.verdict.claimed or "")
    ending = ending if ending in PORTABLE else Ending.STOP
    return [] if ending is usual else [f"finish_reason, to: {ending}"]
