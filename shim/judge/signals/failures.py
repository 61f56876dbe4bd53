"""Signals that decide a kind. Each returns its evidence, or None.

FAULTS is the verdict order: the first signal that fires gives the kind.
"""

import re
from collections.abc import Callable

from shim.judge.signals.explained import FEW_TOKENS, explains_silence, stop_sequence_cut
from shim.judge.signals.reading import Reading
from shim.judge.signals.runaway import repetition
from shim.judge.verdict import Kind
from shim.wire import Ending
from shim.wire.jsonish import obj, parse

Check = Callable[[Reading], str | None]

_QUOTED = re.compile(r"```.*?(?:```|\Z)|`[^`\n]*`", re.DOTALL)
_CALL_MARKUP = re.compile(
    r"<tool_call>|<function_calls?>|<function=|<[^<>\s]{0,20}invoke name=|\[TOOL_CALLS\]|<\|python_tag\|>"
    r"|<[|｜]tool[_▁]calls?[_▁]|\bto=functions\."
)


def provider_error(case: Reading) -> str | None:
    if not (failure := case.reply.failure):
        return None
    status = case.reply.status
    where = f"an error inside a {status}" if 200 <= status < 300 else f"status {status}"
    return f"{where}: {failure.message[:200]}" if failure.message else where


def refusal(case: Reading) -> str | None:
    if "refusal" in case.kinds:
        return f"the model refused: {case.reply.of('refusal')[0].text[:120]}"
    return "a content filter ended the reply" if case.reply.ending is Ending.CONTENT_FILTER else None


def stall(case: Reading) -> str | None:
    reply = case.reply
    if reply.end != "stalled" or reply.ending or reply.terminated:
        return None
    return f"no progress after {_characters(reply.size)}" if reply.size else "no output came in time"


def no_ending(case: Reading) -> str | None:
    reply = case.reply
    if reply.ending or reply.terminated or (reply.flaws and reply.end == "complete"):
        return None
    if reply.end == "complete" and not reply.parts and not reply.envelope.get("id") and case.unread:
        return None  # a stream in a shape that we don't know has its own way to end
    how = "the connection broke" if reply.end == "aborted" else "the body ended"
    return f"{how} after {_characters(reply.size)} of output, with no ending"


def cut_arguments(case: Reading) -> str | None:
    if case.reply.flaws or (case.reply.ending is Ending.PAUSE):
        return None
    for call, parsed in case.arguments:
        if parsed.state == "cut":
            return f"arguments of {call.name} stop {parsed.problem} after {_characters(len(call.text))}"
        if parsed.state == "whole" and (missing := case.missing(call, parsed)):
            if not call.text.strip() and not case.unread:
                return f"arguments of {call.name} never began, and it requires {', '.join(missing)}"
            if case.at_limit and call is case.calls[-1]:
                return f"the call to {call.name} lacks {', '.join(missing)} at the limit"
    return None


def cut_json(case: Reading) -> str | None:
    if not case.owes_json or case.reply.flaws or case.json.state != "cut":
        return None
    if stop_sequence_cut(case.ask, case.reply, case.answer):
        return None
    return f"the demanded JSON stops {case.json.problem} after {_characters(len(case.answer))}"


def at_limit(case: Reading) -> str | None:
    if not case.at_limit or not case.final or "opaque" in case.kinds:
        return None
    if case.calls and all(parsed.state == "whole" for _, parsed in case.arguments):
        last = case.calls[-1]
        if not last.freeform and last is case.reply.parts[-1]:
            return None
    elif (case.owes_json or case.answer.startswith(("{", "[", "```"))) and case.json.state == "whole":
        return None
    return f"output reached the limit of {case.ask.limit:,} tokens after {_characters(case.reply.chars)}"


def said_truncated(case: Reading) -> str | None:
    if case.reply.ending is not Ending.LENGTH:
        return None
    return f"the output was cut short after {_characters(case.reply.chars)}"


def unreadable(case: Reading) -> str | None:
    return next(iter(case.reply.flaws.values()), None)


def broken_arguments(case: Reading) -> str | None:
    for call, parsed in case.arguments:
        if parsed.state == "broken":
            return f"arguments of {call.name} are not JSON: {parsed.problem}"
        if not call.name:
            return "a call has no name"
    return None


def broken_json(case: Reading) -> str | None:
    if not case.owes_json or case.json.state != "broken" or case.answers_otherwise:
        return None
    return f"JSON was demanded, and the answer that starts {case.answer[:40]!r} is not JSON"


def missing_call(case: Reading) -> str | None:
    if case.calls or not case.final:
        return None
    announced = case.reply.ending is Ending.TOOL_CALLS and not ("hosted" in case.kinds and case.answer)
    forced = case.ask.tool_choice in ("required", "named") and case.ask.tools and "hosted" not in case.kinds
    if not (announced or forced) or case.answers_otherwise:
        return None
    if announced:
        return "a tool call was announced and none came"
    wanted = case.ask.allowed_tools[0] if case.ask.tool_choice == "named" else "a tool"
    return f"the request forces a call to {wanted} and none came"


def leaked_call(case: Reading) -> str | None:
    tools = case.ask.tools
    if not tools or case.calls or case.ask.tool_choice == "none" or case.owes_json:
        return None
    if case.answer.startswith('{"name"'):
        call = obj(parse(case.answer).value)
        if str(call.get("name")) in tools and call.keys() - {"name"} in ({"arguments"}, {"parameters"}):
            return f"a call to {call['name']} came as text"
    text = _QUOTED.sub("", case.answer) if case.answer else case.reply.reasoning
    for markup in _CALL_MARKUP.finditer(text):
        words = re.findall(r"[\w-]+", text[markup.end() : markup.end() + 120])
        if name := next((word for word in words if word in tools), None):
            return f"a call to {name} came as {'text' if case.answer else 'reasoning'}: {markup[0]}"
    return None


def no_output(case: Reading) -> str | None:
    if case.answer or case.calls or not case.final or case.answers_otherwise:
        return None
    if chose_silence(case) or explains_silence(case.ask, case.reply):
        return None
    if "hosted" in case.kinds and "text" not in case.kinds:
        return None  # a provider-run call is a call
    if thought := len(case.reply.reasoning.strip() or case.reply.text.strip()):
        return f"no text and no call, only {_characters(thought)} of reasoning"
    return "no text and no call, only whitespace" if case.reply.text else "no text and no call"


def chose_silence(case: Reading) -> bool:
    """Whether an empty reply is a model's way of saying that the tool result needs no comment."""
    usage = case.reply.usage
    if not usage or not usage.input or not 0 < (usage.output or 0) - usage.reasoning <= FEW_TOKENS:
        return False
    last = case.ask.last
    return case.reply.ending is Ending.STOP and last is not None and last.role == "tool"


def under_floor(case: Reading) -> str | None:
    floor, size = case.contract.min_chars, len(case.answer)
    if not 0 < size < floor or case.calls or not case.final or case.answers_otherwise:
        return None
    return f"the text has {_characters(size)}, under the floor of {floor:,}"


def _characters(count: int) -> str:
    return "1 character" if count == 1 else f"{count:,} characters"


FAULTS: list[tuple[Kind, str, Check]] = [
    ("error", "provider-error", provider_error),
    ("refused", "refusal", refusal),
    ("stalled", "stall", stall),
    ("degenerate", "repetition", repetition),
    ("interrupted", "no-ending", no_ending),
    ("truncated", "cut-arguments", cut_arguments),
    ("truncated", "cut-json", cut_json),
    ("truncated", "at-limit", at_limit),
    ("truncated", "said-truncated", said_truncated),
    ("malformed", "unreadable", unreadable),
    ("malformed", "broken-arguments", broken_arguments),
    ("malformed", "leaked-call", leaked_call),
    ("malformed", "missing-call", missing_call),
    ("malformed", "broken-json", broken_json),
    ("empty", "no-output", no_output),
    ("tiny", "under-floor", under_floor),
]
