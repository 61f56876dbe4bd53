"""Counts the calls of one run, for scripted replies that depend on their order."""

from typing import NamedTuple

from shim.guard.upstream import Injected, Request

_REMEMBERED = 256  # calls that can still be retried


class _Call(NamedTuple):
    number: int
    instructions: str
    question: str
    injected: Injected


class Numbering:
    """A retry keeps the number of the call that a fault damaged, so no fault uses up a scripted reply."""

    def __init__(self) -> None:
        self._count = 0
        self._recent: list[_Call] = []

    def number(self, request: Request) -> int:
        ask = request.ask
        if retried := next((call for call in self._recent if _retries(request, call)), None):
            self._recent.remove(retried)
            self._recent.append(retried._replace(injected=request.injected))
            return retried.number
        self._count += 1
        question = ""
        if ask.last:
            question = ask.last.text
        self._recent.append(_Call(self._count, ask.instructions, question, request.injected))
        del self._recent[:-_REMEMBERED]
        return self._count


def _retries(request: Request, call: _Call) -> bool:
    """Whether it asks the same again, perhaps with a nudge added."""
    ask = request.ask
    if not call.injected.damaged or call.instructions not in ask.instructions:
        return False
    return any(call.question in message.text for message in ask.messages[-3:])
