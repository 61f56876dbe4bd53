"""Marks that a broken decoder, template or gateway leaves in a reply that is otherwise well formed."""

import re
from typing import Any

from shim.judge.finding import Finding
from shim.judge.signals.reading import Reading
from shim.wire import Ask

_REPLACEMENT = "\N{REPLACEMENT CHARACTER}"
_SPEAKS_OF_DECODING = re.compile(r"\ufffd|fffd|replacement char|mojibake", re.IGNORECASE)

_REASONING_TAGS = {
    **{f"<{tag}>": f"</{tag}>" for tag in ("think", "thinking", "thought", "reasoning", "seed:think")},
    "[THINK]": "[/THINK]",
    "◁think▷": "◁/think▷",
}
_REASONING_OPENINGS = tuple(_REASONING_TAGS)

_MARKER = re.compile(
    r"[\[(<][ .…]*(?:(?:\d[\d,]*|more|rest|of|the|output|content|text|response|message|remaining"
    r"|chars|characters|lines|tokens|bytes) ){0,4}(?:truncated|omitted|elided|snipped)"
    r"(?:[ :,]+(?:\d[\d,]*|more|for|to|due|brevity|length|chars|characters|lines|tokens|bytes)){0,4}"
    r"[ .…]*[\])>]+$",
    re.IGNORECASE,
)
_MARKER_TAIL = 100
_MEMBERS = 16  # of each object or list in the arguments, counted from its end

_DELIMITER = re.compile(
    r"</?arg_(?:key|value)\b|<(?:parameter|function)=|</?[|｜]+ ?DSML|<\|\"\|>"
    r"|<[|｜](?:tool[_▁]|channel\||call\||constrain\|)"
)
# A document may have such elements too, so only one that closes without having opened counts.
_CLOSING_TAG = re.compile(r"</((?:\w{1,12}:)?(?:parameter|invoke|function|function_calls|tool_call))>")
_EDGE = 1024  # characters at each end of the arguments


def replacement_characters(reading: Reading) -> Finding | None:
    """The reply holds U+FFFD, and the request does not."""
    count = 0
    if _REPLACEMENT in reading.answer:
        count = reading.answer.count(_REPLACEMENT)
    for call in reading.calls:
        text = call.text
        if _REPLACEMENT in text or "\\u" in text:
            count += text.count(_REPLACEMENT) + text.replace("\\\\", "").lower().count("\\ufffd")
    if not count or any(map(_SPEAKS_OF_DECODING.search, _given(reading.ask))):
        return None
    return Finding("the output has {size:characters} of U+FFFD, and the request has none", size=count)


def unclosed_reasoning(reading: Reading) -> Finding | None:
    """A tag such as `<think>` is never closed."""
    answer = reading.answer
    if not answer.startswith(_REASONING_OPENINGS) or reading.calls or not reading.final:
        return None
    opening = next(tag for tag in _REASONING_TAGS if answer.startswith(tag))
    closing = _REASONING_TAGS[opening]
    if closing in answer or any(closing in stop for stop in reading.ask.stops):
        return None
    return Finding("the text opens {tag} and never closes it", tag=opening)


def truncation_marker(reading: Reading) -> Finding | None:
    """The output ends in a marker such as `[truncated]`.

    A model that sees shortened turns in its history learns to write the marker itself.
    """
    marker = _marker(reading.answer)
    if marker and not _was_asked_for(reading.ask, marker):
        return Finding("the text ends in a truncation marker")
    for call, parsed in reading.arguments:
        marker = _marker(parsed.value)
        if marker and not _was_asked_for(reading.ask, marker):
            return Finding("an argument of {tool} ends in a truncation marker", tool=call.name)
    return None


def _marker(value: Any, depth: int = 0) -> str | None:
    if type(value) is str:
        tail = value[-_MARKER_TAIL:].rstrip(". …\n")
        if tail.endswith(("]", ")", ">")) and (found := _MARKER.search(tail)):
            return found[0]
        return None
    if type(value) is dict:
        value = list(value.values())
    if type(value) is list and depth < 3:
        for member in value[-_MEMBERS:]:
            if marker := _marker(member, depth + 1):
                return marker
    return None


def _was_asked_for(ask: Ask, marker: str) -> bool:
    if ask.last and ask.last.role == "user" and marker in ask.last.text:
        return True
    return marker in ask.instructions


def markup_in_arguments(reading: Reading) -> Finding | None:
    """Arguments hold delimiters such as `<arg_value>`."""
    for call, _ in reading.arguments:
        text = call.text
        if len(text) > 2 * _EDGE:
            text = f"{text[:_EDGE]} {text[-_EDGE:]}"
        if "<" not in text and "\\u003" not in text:
            continue
        markup = _stray_markup(_unescaped(text), call.text)
        if markup and not any(markup in given for given in _given(reading.ask)):
            return Finding("arguments of {tool} hold call markup: {markup}", tool=call.name, markup=markup)
    return None


def _stray_markup(edges: str, whole: str) -> str | None:
    if delimiter := _DELIMITER.search(edges):
        return delimiter[0]
    for closing in _CLOSING_TAG.finditer(edges):
        before = _unescaped(whole).partition(closing[0])[0]
        if f"<{closing[1]}" not in before:
            return closing[0]
    return None


def _unescaped(arguments: str) -> str:
    """Hosts written in Go escape angle brackets."""
    return arguments.replace("\\u003c", "<").replace("\\u003e", ">").replace('\\"', '"')


def _given(ask: Ask) -> list[str]:
    """A model's own earlier damage excuses nothing."""
    return [message.text for message in ask.messages if message.role != "assistant"]
