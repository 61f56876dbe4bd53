"""Which scripted reply a request gets, in one run."""

from collections.abc import Sequence
from typing import NamedTuple

from shim.conversation.identity import Fingerprint
from shim.guard.upstream import Injected, Request
from shim.offline.choosing import called, offered
from shim.offline.script import ScriptedReply, SequenceStep

_REMEMBERED = 256  # calls that can still be retried


class _Call(NamedTuple):
    number: int
    fingerprint: Fingerprint
    injected: Injected


class Numbering:
    """A retry keeps the number of the call that a fault damaged, so no fault uses up a scripted reply.

    So does a call that the guard makes again with a higher limit.
    """

    def __init__(self) -> None:
        self._count = 0
        self._recent: list[_Call] = []

    def number(self, request: Request) -> int:
        fingerprint = Fingerprint.of(request.ask)
        if retried := self._retried(request, fingerprint):
            self._recent.remove(retried)
            self._recent.append(retried._replace(injected=request.injected))
            return retried.number
        self._count += 1
        self._recent.append(_Call(self._count, fingerprint, request.injected))
        del self._recent[:-_REMEMBERED]
        return self._count

    def _retried(self, request: Request, fingerprint: Fingerprint) -> _Call | None:
        if request.raised_from:
            candidates = self._recent[::-1]
        else:
            candidates = [call for call in self._recent if call.injected.damaged]
        return next((call for call in candidates if fingerprint.retries(call.fingerprint)), None)


class Playing:
    def __init__(self, replies: Sequence[ScriptedReply]) -> None:
        self._replies = replies
        self._numbering = Numbering()
        self._places: list[dict[int, int]] = [{} for _ in replies]  # in each sequence, by a call's number

    def step(self, request: Request) -> SequenceStep | None:
        if not self._replies:
            return None
        number = self._numbering.number(request)
        for reply, places in zip(self._replies, self._places, strict=True):
            if reply.when.call not in (None, number) or not reply.when.fits(request):
                continue
            if not reply.sequence:
                if _can_say(reply, request) and not _would_loop(reply, request):
                    return reply
                continue
            place = places.get(number, len(places))
            step = reply.sequence[min(place, len(reply.sequence) - 1)]
            is_spent = step.call is not None and place >= len(reply.sequence)
            if _can_say(step, request) and not is_spent:
                places[number] = place
                return step
        return None


def _can_say(step: SequenceStep, request: Request) -> bool:
    return step.call is None or step.call.name in offered(request.ask)


def _would_loop(reply: ScriptedReply, request: Request) -> bool:
    if reply.call is None or reply.when.call:
        return False
    return bool({reply.call.name, ""} & {*called(request.ask)})
