"""What a broken decoder, template or gateway leaves in a reply that is otherwise well formed."""

import re
from typing import Any

from shim.judge.finding import Finding
from shim.judge.signals.reading import Reading, given, unquoted
from shim.wire import Ask
from shim.wire.jsonish import encode, obj

_REPLACEMENT = "\N{REPLACEMENT CHARACTER}"
_SPEAKS_OF_DECODING = re.compile(r"\ufffd|fffd|replacement char|mojibake", re.IGNORECASE)

# Tabs, line ends and a terminal's escape sequences are text.
_CONTROLS = bytes(code for code in range(0x20) if code not in b"\t\n\r\x1b")
_ALL_BUT_CONTROLS = bytes(code for code in range(0x100) if code not in _CONTROLS)
_ESCAPED_CONTROL = re.compile(r"\\(?:u00(?i:(?:0[0-8bcef]|1[0-9ac-f]))|[bf])")
_SPEAKS_OF_CONTROLS = re.compile(
    r"control char|ctrl[-+]|\bnul\b|null[- ](?:byte|char|termin)|form feed|backspace|\\(?:x|u00)[01]|\\0",
    re.IGNORECASE,
)

# Byte-level vocabularies write a space and a newline as these two letters, which in Maltese only start a
# word. SentencePiece writes a space as a low block, which in a chart is not followed by a letter.
_SPACE_MARK = re.compile(r"(?<=[a-z.,:!?])[ĠĊ]|▁(?=[^\W\d_])")
_FEWEST_SPACE_MARKS = 2
_RAW_TOKEN = re.compile(
    r"<0x[0-9A-F]{2}>|<unused\d+>|<(?:start|end)_of_turn>|<｜(?:begin|end)▁of▁sentence｜>"
    r"|<\|(?:im_start|im_end|eot_id|eom_id|endoftext|end_of_text|start_header_id|reserved_special_token_\d+)\|>"
)
_SPEAKS_OF_TOKENS = re.compile(
    r"tokeni[sz]|\bbpe\b|sentencepiece|chatml|(?:chat|prompt) (?:template|format)|(?:special|stop|eos) token",
    re.IGNORECASE,
)

_REASONING_TAGS = {
    **{f"<{tag}>": f"</{tag}>" for tag in ("think", "thinking", "thought", "reasoning", "seed:think")},
    "[THINK]": "[/THINK]",
    "◁think▷": "◁/think▷",
}
_REASONING_OPENINGS = tuple(_REASONING_TAGS)
_REASONING_OPENED_BY = {closing: opening for opening, closing in _REASONING_TAGS.items()}
_REASONING_CLOSING = re.compile("|".join(map(re.escape, _REASONING_OPENED_BY)))
# gpt-oss and Gemma reason in a channel. A server that drops special tokens leaves only the channels' names.
_REASONING_CHANNEL = re.compile(
    r"<\|channel\|?>(?:analysis|thought)|analysis(?=[A-Z].*assistantfinal)", re.DOTALL
)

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
    if not count or any(map(_SPEAKS_OF_DECODING.search, given(reading.ask))):
        return None
    return Finding("the output has {size:characters} of U+FFFD, and the request has none", size=count)


def control_characters(reading: Reading) -> Finding | None:
    """The output holds control characters such as NUL, and the request does not."""
    found = _control(reading.answer)
    if not found and reading.owes_json:
        found = _escaped_control(reading.answer)
    for call in reading.calls:
        if call.freeform:
            found = found or _control(call.text)
        else:
            found = found or _escaped_control(call.text)
    if not found:
        return None
    for text in given(reading.ask):
        if _control(text) or _SPEAKS_OF_CONTROLS.search(text):
            return None
    return Finding("the output has the control character {code}, and the request has none", code=found)


def _control(text: str) -> str | None:
    """The first one, as its escape. Every answer is searched, and a regular expression is far slower."""
    controls = encode(text).translate(None, _ALL_BUT_CONTROLS)
    if not controls:
        return None
    return f"\\u{controls[0]:04x}"


def _escaped_control(json: str) -> str | None:
    if found := _ESCAPED_CONTROL.search(json.replace("\\\\", "")):
        return found[0]
    return None


def undecoded_tokens(reading: Reading) -> Finding | None:
    """The output holds a tokenizer's own marks, such as `Ġ` for a space."""
    mark = _token_mark(reading.answer)
    for _, parsed in reading.arguments:
        for value in obj(parsed.value).values():
            # An argument may be a whole file about tokens, so only one with no real space counts.
            if not mark and type(value) is str and " " not in value:
                mark = _token_mark(value)
    if (
        not mark
        or _request_holds(reading.ask, mark)
        or any(map(_SPEAKS_OF_TOKENS.search, given(reading.ask)))
    ):
        return None
    return Finding("the output has the tokenizer's mark {mark}, and the request has none", mark=mark)


def _token_mark(text: str) -> str | None:
    if "<" in text and (token := _RAW_TOKEN.search(unquoted(text))):
        return token[0]
    if "Ġ" not in text and "Ċ" not in text and "▁" not in text:
        return None
    marks: list[str] = _SPACE_MARK.findall(unquoted(text))
    if len(marks) < _FEWEST_SPACE_MARKS:
        return None
    return marks[0]


def leaked_reasoning(reading: Reading) -> Finding | None:
    """The text starts with reasoning that no tag opens, or with a reasoning channel.

    Many templates put the opening tag in the prompt, so only the closing one is in the reply.
    """
    answer = reading.answer
    if channel := _REASONING_CHANNEL.match(answer):
        return Finding("the text starts with the reasoning channel {tag}", tag=channel[0])
    if "/" not in answer or not _REASONING_CLOSING.search(answer):
        return None
    text = unquoted(answer)
    closing = _REASONING_CLOSING.search(text)
    if not closing:
        return None
    opening = _REASONING_OPENED_BY[closing[0]]
    if opening[:-1] in reading.ask.prefill + text[: closing.start()]:
        return None
    if _request_holds(reading.ask, opening) or _request_holds(reading.ask, closing[0]):
        return None
    return Finding("the text closes {tag}, which nothing opened", tag=closing[0])


def _request_holds(ask: Ask, mark: str) -> bool:
    return any(mark in text for text in given(ask))


def unclosed_reasoning(reading: Reading) -> Finding | None:
    """A tag such as `<think>` is never closed."""
    answer = reading.answer
    if not answer.startswith(_REASONING_OPENINGS) or not reading.final:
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
        if markup and not _request_holds(reading.ask, markup):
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
