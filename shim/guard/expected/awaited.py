"""Tells whether a request brings back the result of one particular tool call."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from shim.judge.signals.reading import arguments
from shim.wire import Ask, Message, Part, PastCall

_PUNCTUATION = re.compile(r"[\W_]")
_MARK = 2000  # characters of a message that are kept to know it by


class Result(NamedTuple):
    """A tool result in a request. With a history kept at the provider, its call is not there."""

    id: str
    name: str
    call: PastCall | None


class Awaited:
    """A delivered call. `asked` is the request that it answered, whose own results cannot be its."""

    def __init__(self, call: Part, asked: Ask, is_only_tool: bool) -> None:
        self.name = call.name
        self._id = call.id
        self._arguments = _arguments(call.text)
        self._is_only_tool = is_only_tool
        said = [message.text[:_MARK] for message in asked.messages if message.role in ("user", "tool")]
        self._marks = {text for text in said[:1] + said[-1:] if text}
        # Ids can repeat, and a resumed history can hold the very same call.
        self._known = sum(map(self._fits, results_in(asked)))

    def is_answered_by(self, ask: Ask, results: list[Result]) -> bool:
        fitting = [result for result in results if self._fits(result)]
        if len(fitting) <= self._known:
            return False
        has_its_id = any(self._id and result.id for result in fitting)
        return has_its_id or self._goes_on_in(ask)

    def _fits(self, result: Result) -> bool:
        if result.name not in ("", self.name, f"{self.name}_call"):  # Responses' name for a built-in tool
            return False
        if self._id and result.id:
            return _is_same_id(result.id, self._id)
        if result.call:
            return bool(_arguments(result.call.arguments) == self._arguments)
        return bool(result.name) or self._is_only_tool

    def _goes_on_in(self, ask: Ask) -> bool:
        """With no id to go by, the result has to be in the conversation that the call was made in."""
        texts = [message.text for message in ask.messages]
        return not self._marks or any(mark in text for mark in self._marks for text in texts)


def results_in(ask: Ask) -> Iterator[Result]:
    unanswered: list[PastCall] = []
    after_result = False
    for message in ask.messages:
        if message.calls:
            if after_result:
                unanswered = []
            unanswered += message.calls
            after_result = False
        elif message.role == "tool":
            after_result = True
            if call := _call_of(message, unanswered):
                unanswered.remove(call)
                yield Result(message.call_id or call.id, call.name, call)
            else:
                yield Result(message.call_id, message.name, None)


def _call_of(result: Message, unanswered: list[PastCall]) -> PastCall | None:
    """By id, or else by name, or else in order: Ollama's results may carry neither."""
    for call in unanswered:
        if result.call_id and call.id:
            if call.id == result.call_id:
                return call
        elif result.name in ("", call.name):
            return call
    return None


def _is_same_id(returned: str, given: str) -> bool:
    """Clients strip the punctuation that some hosts refuse, and qualify the ids that others reuse."""
    return returned.endswith(f":{given}") or _PUNCTUATION.sub("", returned) == _PUNCTUATION.sub("", given)


def _arguments(text: str) -> Any:
    parsed = arguments(Part("call", [text]))
    if parsed.state == "whole":
        return parsed.value or {}
    return text
