"""Counts the calls of one run, for scripted replies that depend on their order."""

from typing import NamedTuple

from shim.guard.upstream import Injected, Request
from shim.wire import Ask

_REMEMBERED = 256  # calls that can still be retried


class _Call(NamedTuple):
    number: int
    instructions: str
    question: str
    injected: Injected


class Numbering:
    """A retry keeps the number of the call that a fault damaged, so no fault uses up a scripted reply.

    So does a call that the guard makes again with a higher limit.
    """

    def __init__(self) -> None:
        self._count = 0
        self._recent: list[_Call] = []

    def number(self, request: Request) -> int:
        ask = request.ask
        if retried := self._retried(request):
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

    def _retried(self, request: Request) -> _Call | None:
        if request.raised_from:
            return next((call for call in reversed(self._recent) if _asks_again(request.ask, call)), None)
        damaged = (call for call in self._recent if call.injected.damaged)
        return next((call for call in damaged if _asks_again(request.ask, call)), None)


def _asks_again(ask: Ask, call: _Call) -> bool:
    """Whether it asks the same again, perhaps with a nudge added."""
    if call.instructions not in ask.instructions:
        return False
    return any(call.question in message.text for message in ask.messages[-3:])
