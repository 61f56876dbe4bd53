"""Tool calls: their arguments, their names, and calls that did not come."""

from collections import Counter

from shim.judge.finding import Finding
from shim.judge.signals.reading import Reading, follows_a_result
from shim.wire import Ending


def cut_arguments(reading: Reading) -> Finding | None:
    """A tool call's arguments stop midway.

    So do arguments that lack a required one, if they are blank or end at the token limit.
    """
    if reading.reply.flaws or (reading.reply.ending is Ending.PAUSE):
        return None
    for call, parsed in reading.arguments:
        if parsed.state == "cut":
            return Finding(
                "arguments of {tool} stop {place} after {size:characters}",
                tool=call.name,
                place=parsed.problem,
                size=len(call.text),
            )
        if parsed.state == "whole" and (missing := ", ".join(reading.missing(call, parsed))):
            if not call.text.strip() and not reading.unread:
                return Finding(
                    "arguments of {tool} never began, and it requires {missing}",
                    tool=call.name,
                    missing=missing,
                )
            if reading.at_limit and call is reading.calls[-1]:
                return Finding(
                    "the call to {tool} lacks {missing} at the limit",
                    tool=call.name,
                    missing=missing,
                    at_limit=True,
                )
    return None


def broken_arguments(reading: Reading) -> Finding | None:
    """A tool call has invalid JSON or no name."""
    for call, parsed in reading.arguments:
        if parsed.state == "broken":
            return Finding(
                "arguments of {tool} are not JSON: {problem}", tool=call.name, problem=parsed.problem
            )
        if not call.name:
            return Finding("a call has no name")
    return None


def double_encoded_arguments(reading: Reading) -> Finding | None:
    """A tool call's arguments are JSON-encoded twice."""
    for call, parsed in reading.arguments:
        if type(parsed.value) is dict and call.text.lstrip().startswith('"'):
            return Finding("arguments of {tool} are encoded twice", tool=call.name)
    return None


def missing_call(reading: Reading) -> Finding | None:
    """No tool call comes, though the finish reason announces one or the request forces one."""
    if not reading.final:
        return None
    announced = reading.reply.ending is Ending.TOOL_CALLS and not (
        "hosted" in reading.kinds and reading.answer
    )
    forced = _is_forced(reading) and not _answers_a_result(reading)
    if not (announced or forced) or reading.answers_otherwise:
        return None
    if announced:
        return Finding("a tool call was announced and none came")
    if reading.ask.tool_choice == "named":
        return Finding("the request forces a call to {tool} and none came", tool=reading.ask.allowed_tools[0])
    return Finding("the request forces a call to a tool and none came")


def forced_call_ignored(reading: Reading) -> Finding | None:
    """After a tool's result the model answers in text, though `tool_choice` still forces a call.

    Apps leave `tool_choice` as it was, and rely on servers that ignore it to end their loop.
    """
    if not _is_forced(reading) or not _answers_a_result(reading):
        return None
    return Finding("the request still forces a call after a tool's result, and text came")


def _is_forced(reading: Reading) -> bool:
    ask = reading.ask
    return ask.tool_choice in ("required", "named") and bool(ask.tools) and "hosted" not in reading.kinds


def _answers_a_result(reading: Reading) -> bool:
    if not reading.answer or reading.reply.ending is Ending.TOOL_CALLS:
        return False
    return follows_a_result(reading.ask)


def unknown_tool(reading: Reading) -> Finding | None:
    """The model calls a tool that was not offered."""
    if not reading.ask.tools or reading.ask.remote_history or reading.ask.unlisted_tools:
        return None  # the provider knows tools that the request does not list
    for call in reading.calls:
        if call.name and call.name not in reading.ask.tools:
            return Finding("the request offers no tool named {tool}", tool=call.name[:80])
    return None


def repeated_call(reading: Reading) -> Finding | None:
    """A reply holds the same tool call twice."""
    if len(reading.calls) < 2:
        return None
    (name, _), times = Counter((call.name, call.text) for call in reading.calls).most_common(1)[0]
    if times == 1:
        return None
    return Finding("the same call to {tool} came {times} times", tool=name, times=times)
