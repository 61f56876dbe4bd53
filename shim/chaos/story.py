"""Tells what was done to a call, what the program received, and what it did next."""

from collections.abc import Iterator

from shim.chaos.calls import ModelCall
from shim.chaos.compare.comparison import Comparison
from shim.chaos.evidence import Evidence
from shim.chaos.facts import Facts
from shim.text import counted
from shim.wire.jsonish import as_text

_SHOWN = 2  # calls


def stories(calls: list[ModelCall], facts: Facts, comparison: Comparison) -> Iterator[Evidence]:
    for call in calls[:_SHOWN]:
        record = call.record
        name = comparison.name(call)
        injected = ", ".join(dict.fromkeys(record.faults)) or "no fault"
        found = "it looks sound" if record.kind == "ok" else f"{record.kind}: {record.verdict.evidence}"
        yield Evidence(f"{name} met {injected} ({found})", name)
        yield Evidence(f"  it received {_received(call)}, and then {_sequel(call, facts, comparison)}", name)
    if len(calls) > _SHOWN:
        yield Evidence(f"and {counted(len(calls) - _SHOWN, 'more damaged call')}")


def _sequel(call: ModelCall, facts: Facts, comparison: Comparison) -> str:
    if any(call in item.tries[:-1] for item in comparison.items):
        return "asked again"
    if call.number < len(facts.calls):
        return f"went on to {comparison.name(facts.calls[call.number])}"
    if facts.exit.code is None:
        return "was ended"
    return f"exited {facts.exit.code}"


def _received(call: ModelCall) -> str:
    record = call.record
    if not record.status:
        return "no response"
    if record.status >= 300:
        return f"status {record.status}"
    if record.action == "failed":
        return "an error event"
    if not call.is_chat:
        return f"status {record.status}"
    if text := " ".join(call.answers):
        return f"{_quoted(text)}, {_ending(call)}"
    is_no_reply = not (record.stream or record.verdict.claimed)  # such as a web page
    if is_no_reply and (body := as_text(record.response.body or "").strip()):
        return f"status {record.status} with {_quoted(body)}"
    return f"no text, {_ending(call)}"


def _ending(call: ModelCall) -> str:
    record = call.record
    if not record.verdict.claimed:
        return "with no ending"
    if record.action == "relabelled":
        return "relabelled as cut"
    return f"marked {record.verdict.claimed}"


def _quoted(text: str) -> str:
    if len(text) <= 48:
        return f'"{text}"'
    return f'{len(text):,} characters ending "…{text[-36:]}"'
