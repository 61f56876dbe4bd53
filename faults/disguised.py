"""Faults that leave a well-formed reply with a normal ending, of which the judge can only warn."""

import re
from dataclasses import replace
from typing import Any, Literal

from shim.faults.base import (
    Ask,
    Ending,
    Part,
    Reply,
    ReplyFault,
    Skip,
    as_text,
    obj,
    parse,
    recount,
    rewrite,
)
from shim.faults.calls import CallFault, last_call
from shim.faults.content import Text

_LONG_ANSWER = 2000  # tokens


class LostOutput(ReplyFault):
    """A long answer is billed, and only the line that announces it arrives."""

    damages = True

    fault: Literal["lost_output"] = "lost_output"

    def edit(self, ask: Ask, reply: Reply) -> None:
        if not reply.usage or not reply.chars:
            raise Skip("the reply has no usage or no answer")
        usage = reply.usage
        billed = max(usage.output or 0, _LONG_ANSWER)
        if ask.limit:
            billed = min(billed, ask.limit * 9 // 10)  # at the limit, it would be a plain cut
        rewrite(ask, reply, [Part("text", ["I'll write that out next."])], Ending.STOP)
        reply.usage = replace(usage, output=billed, reasoning=0, native=None)


class ReplacementCharacters(ReplyFault):
    """Letters of the text, or of a call's longest argument, arrive as U+FFFD.

    They are those outside ASCII, or else every `e`. In JSON, only the longest text is touched.
    """

    damages = True

    fault: Literal["replacement_characters"] = "replacement_characters"

    def edit(self, ask: Ask, reply: Reply) -> None:
        value = _Value(reply)
        lost = {letter for letter in value.text if not letter.isascii()} or {"e"}
        garbled = value.text.translate(dict.fromkeys(map(ord, lost), "\N{REPLACEMENT CHARACTER}"))
        if garbled == value.text:
            raise Skip("the reply has no such letter")
        value.write(garbled)


class TruncationMarker(ReplyFault):
    """The text, or the longest text in a call or in JSON, stops halfway and ends in a marker."""

    damages = True

    fault: Literal["truncation_marker"] = "truncation_marker"
    marker: Text = "...[truncated]"
    """What stands for the rest."""

    def edit(self, ask: Ask, reply: Reply) -> None:
        value = _Value(reply)
        value.write(value.text[: len(value.text) // 2] + self.marker)
        recount(reply)


class MarkupInArguments(CallFault):
    """The host parses a call badly, and leaves the model's own delimiters in its longest argument."""

    damages = True

    fault: Literal["markup_in_arguments"] = "markup_in_arguments"
    markup: Text = "</arg_value><arg_key>"
    """What is added to the argument."""

    def edit(self, ask: Ask, reply: Reply) -> None:
        last_call(reply)
        value = _Value(reply)
        value.write(value.text + self.markup)


class UnclosedReasoning(ReplyFault):
    """The text opens a think tag, never closes it, and gives no answer."""

    damages = True

    fault: Literal["unclosed_reasoning"] = "unclosed_reasoning"

    def edit(self, ask: Ask, reply: Reply) -> None:
        thought = reply.reasoning or "Let me work out what is being asked, and then answer step by step."
        rewrite(ask, reply, [Part("text", [f"<think>\n{thought}"])], Ending.STOP)


class ErrorAsText(ReplyFault):
    """A gateway's error comes as the model's answer. Follow it with `zero_usage`, as many gateways do."""

    damages = True

    fault: Literal["error_as_text"] = "error_as_text"
    text: Text = "Error: the upstream service is overloaded. Please try again later."
    """What the gateway says."""

    def edit(self, ask: Ask, reply: Reply) -> None:
        rewrite(ask, reply, [Part("text", [self.text])], Ending.STOP)


class SwapModel(ReplyFault):
    """The response names another model than the one asked for. Converse names none."""

    fault: Literal["swap_model"] = "swap_model"
    to: Text | None = None
    """The model's name. By default, a far smaller one of the same family."""

    def edit(self, ask: Ask, reply: Reply) -> None:
        key = ask.format.model_key
        if key not in reply.envelope:
            raise Skip("the response names no model")
        reply.envelope = reply.envelope | {key: self.to or _lesser(ask.model)}


def _lesser(model: str) -> str:
    first_word = re.split(r"[^a-zA-Z.]", model.rpartition("/")[2])[0]
    return f"{first_word}-0.5-tiny"


class _Value:
    """The longest text in the last call or in a JSON answer, or else the answer itself."""

    def __init__(self, reply: Reply) -> None:
        parts = reply.calls or reply.of("text")
        if not parts or not parts[-1].text:
            raise Skip("the reply has no answer")
        self._part = parts[-1]
        self._fields: dict[str, Any] = obj(parse(self._part.text).value)
        texts = {key: value for key, value in self._fields.items() if type(value) is str}
        self._key = max(texts, key=lambda key: len(texts[key]), default=None)
        is_json = self._fields or (self._part.kind == "call" and not self._part.freeform)
        if self._key is not None:
            self.text = texts[self._key]
        elif is_json:
            raise Skip("the JSON has no text at its top level")
        else:
            self.text = self._part.text

    def write(self, text: str) -> None:
        if self._key is not None:
            text = as_text(self._fields | {self._key: text})
        self._part.text = text
