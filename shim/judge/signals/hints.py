"""Signals that decide nothing: warnings are suspicious, notes are harmless quirks."""

from collections import Counter
from typing import Any

from shim.judge.conversation import warnings as conversation
from shim.judge.signals.failures import Check, chose_silence
from shim.judge.signals.reading import Reading
from shim.judge.verdict import Level
from shim.wire import Ending, Json
from shim.wire.jsonish import obj, parse, string

_TYPES: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "integer": (int, float),
    "number": (int, float),
    "boolean": (bool,),
    "array": (list,),
    "object": (dict,),
}


def usage_missing(case: Reading) -> str | None:
    reply = case.reply
    if not case.ask.wants_usage or not case.final or not (reply.ending or reply.terminated) or reply.failure:
        return None
    if not reply.usage or reply.usage.output is None:
        return "usage was due and did not come"
    return (
        "usage counts no output tokens, yet there is output"
        if reply.size and not reply.usage.output
        else None
    )


def deliberate_silence(case: Reading) -> str | None:
    if case.answer or case.calls or not chose_silence(case) or case.answers_otherwise:
        return None
    return "the model ended its turn after a tool result without a word"


def unread_content(case: Reading) -> str | None:
    """Beside an answer that we did read, an unknown field is nothing to warn of."""
    if case.reply.failure or case.reply.flaws or not _lacks_an_answer(case) or not case.unread:
        return None
    return f"the answer may be in {case.unread}, which shim cannot read"


def _lacks_an_answer(case: Reading) -> bool:
    if case.calls:
        return any(not call.text.strip() and case.missing(call, parsed) for call, parsed in case.arguments)
    owes_call = case.reply.ending is Ending.TOOL_CALLS or case.ask.tool_choice in ("required", "named")
    if owes_call or len(case.answer) < max(1, case.contract.min_chars):
        return True
    return case.owes_json and case.json.state == "broken"


def unknown_tool(case: Reading) -> str | None:
    if not case.ask.tools or case.ask.remote_history or case.ask.unlisted_tools:
        return None  # the provider knows tools that the request does not list
    unknown = next((call.name for call in case.calls if call.name not in case.ask.tools), None)
    return unknown and f"the request offers no tool named {unknown[:80]}"


def schema_violation(case: Reading) -> str | None:
    for call, parsed in case.arguments:
        tool = case.ask.tools.get(call.name)
        if (
            tool
            and tool.schema
            and parsed.value is not None
            and (why := _violation(parsed.value, tool.schema))
        ):
            return f"arguments of {call.name} break its schema: {why}"
    if case.ask.schema and case.owes_json and case.json.state == "whole":
        why = _violation(case.json.value, case.ask.schema)
        return why and f"the answer breaks the demanded schema: {why}"
    return None


def _violation(value: Any, schema: Json, name: str = "the value", depth: int = 0) -> str | None:
    """Types, enums and required keys only: full validation would cost more than the rest of a call."""
    expected = string(schema.get("type")).lower()
    if value is not None and type(value) not in _TYPES.get(expected, (type(value),)):
        return f"{name} is not of type {expected}"
    if type(value) is str and type(schema.get("enum")) is list and value not in schema["enum"]:
        return f"{name} is none of the allowed values"
    if type(value) is not dict or depth > 4:
        return None
    required = schema.get("required")
    for key in required if type(required) is list else []:
        if type(key) is str and key not in value:
            return f"{key} is missing"
    for key, inner in obj(schema.get("properties")).items():
        if key in value and (why := _violation(value[key], obj(inner), key, depth + 1)):
            return why
    return None


def repeated_call(case: Reading) -> str | None:
    if len(case.calls) < 2:
        return None
    (name, _), times = Counter((call.name, call.text) for call in case.calls).most_common(1)[0]
    return f"the same call to {name} came {times} times" if times > 1 else None


def unfinished_json(case: Reading) -> str | None:
    if case.owes_json or not case.answer.startswith(('{"', "{\n", "[{", "[\n")) or case.json.state != "cut":
        return None
    return f"the text looks like JSON and stops {case.json.problem}"


def unknown_finish_reason(case: Reading) -> str | None:
    if case.reply.ending is not Ending.UNKNOWN:
        return None
    return f"the finish reason {string(case.reply.claimed)[:40]} is not a known one"


def no_finish_reason(case: Reading) -> str | None:
    reply = case.reply
    return (
        "no finish reason came"
        if reply.terminated and not (reply.ending or reply.failure or reply.flaws)
        else None
    )


def call_labelled_stop(case: Reading) -> str | None:
    spelling = case.ask.format.spelling
    if not case.calls or case.reply.ending is not Ending.STOP or case.ask.tool_choice == "named":
        return None
    if spelling[Ending.STOP] == spelling[Ending.TOOL_CALLS]:
        return None
    return f"a tool call is labelled {case.reply.claimed}"


def double_encoded_arguments(case: Reading) -> str | None:
    for call, parsed in case.arguments:
        if type(parsed.value) is dict and call.text.lstrip().startswith('"'):
            return f"arguments of {call.name} are encoded twice"
    return None


def fenced_json(case: Reading) -> str | None:
    if case.answer.startswith("```") and case.owes_json and case.json.state == "whole":
        return "the demanded JSON is inside a code fence" if parse(case.answer).state != "whole" else None
    return None


HINTS: list[tuple[Level, str, Check]] = [
    ("warning", "usage-missing", usage_missing),
    ("warning", "deliberate-silence", deliberate_silence),
    ("warning", "unread-content", unread_content),
    ("warning", "unknown-tool", unknown_tool),
    ("warning", "schema-violation", schema_violation),
    ("warning", "repeated-call", repeated_call),
    ("warning", "unfinished-json", unfinished_json),
    ("warning", "unknown-finish-reason", unknown_finish_reason),
    ("note", "no-finish-reason", no_finish_reason),
    ("note", "call-labelled-stop", call_labelled_stop),
    ("note", "double-encoded-arguments", double_encoded_arguments),
    ("note", "fenced-json", fenced_json),
]
WARNINGS = [name for level, name, _ in HINTS if level == "warning"] + [*conversation.NAMES]
