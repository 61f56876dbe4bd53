"""Tool calls: their arguments, their names, and calls that did not come as calls."""

import re
from collections import Counter

from shim.judge.finding import Finding
from shim.judge.signals.reading import Reading
from shim.wire import Ending
from shim.wire.jsonish import obj, parse

_QUOTED = re.compile(r"```.*?(?:```|\Z)|`[^`\n]*`", re.DOTALL)

_CALL_MARKUP = re.compile(
    # Models drift from their templates, so a tag may have a prefix, extra bars or spaces.
    r"<[^<>/\w]{0,4}(?:\w{1,12}[:_|｜]+ ?)?"
    r"(?i:(?:tool|function)[_▁-]?(?:calls?|use)(?:[ |｜]*>|[_▁]| name=)"
    r"|(?:invoke|function) +name ?=|function ?=)"
    r"|\[TOOL_(?:CALLS?|REQUEST)\]|<\|(?:python_tag|action_start)\|>|\bto=functions\."
)
_JSON_CALL = re.compile(r'\[?\s*\{\s*"name"')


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
    """Arguments are encoded twice."""
    for call, parsed in reading.arguments:
        if type(parsed.value) is dict and call.text.lstrip().startswith('"'):
            return Finding("arguments of {tool} are encoded twice", tool=call.name)
    return None


def missing_call(reading: Reading) -> Finding | None:
    """An announced or forced tool call does not come."""
    if reading.calls or not reading.final:
        return None
    announced = reading.reply.ending is Ending.TOOL_CALLS and not (
        "hosted" in reading.kinds and reading.answer
    )
    forced = (
        reading.ask.tool_choice in ("required", "named")
        and reading.ask.tools
        and "hosted" not in reading.kinds
    )
    if not (announced or forced) or reading.answers_otherwise:
        return None
    if announced:
        return Finding("a tool call was announced and none came")
    if reading.ask.tool_choice == "named":
        return Finding("the request forces a call to {tool} and none came", tool=reading.ask.allowed_tools[0])
    return Finding("the request forces a call to a tool and none came")


def leaked_call(reading: Reading) -> Finding | None:
    """A call to an offered tool comes as text."""
    tools = reading.ask.tools
    if not tools or reading.calls or reading.ask.tool_choice == "none" or reading.owes_json:
        return None
    if _JSON_CALL.match(reading.answer):
        value = parse(reading.answer).value
        if type(value) is list:
            value = value[0]
        call = obj(value)
        if str(call.get("name")) in tools and call.keys() - {"name"} in ({"arguments"}, {"parameters"}):
            return Finding("a call to {tool} came as {place}", tool=str(call["name"]), place="text")
    if reading.answer:
        place = "text"
        text = _QUOTED.sub("", reading.answer)
    else:
        place = "reasoning"
        text = reading.reply.reasoning
    for markup in _CALL_MARKUP.finditer(text):
        words = re.findall(r"[\w-]+", text[markup.end() : markup.end() + 120])
        if name := next((word for word in words if word in tools), None):
            return Finding(
                "a call to {tool} came as {place}: {markup}", tool=name, place=place, markup=markup[0]
            )
    return None


def unknown_tool(reading: Reading) -> Finding | None:
    """The model calls a tool that was not offered."""
    if not reading.ask.tools or reading.ask.remote_history or reading.ask.unlisted_tools:
        return None  # the provider knows tools that the request does not list
    unknown = next((call.name for call in reading.calls if call.name not in reading.ask.tools), None)
    if not unknown:
        return None
    return Finding("the request offers no tool named {tool}", tool=unknown[:80])


def repeated_call(reading: Reading) -> Finding | None:
    """A reply holds the same tool call twice."""
    if len(reading.calls) < 2:
        return None
    (name, _), times = Counter((call.name, call.text) for call in reading.calls).most_common(1)[0]
    if times == 1:
        return None
    return Finding("the same call to {tool} came {times} times", tool=name, times=times)
