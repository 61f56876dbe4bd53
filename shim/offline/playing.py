"""Which scripted reply a request gets, in one run."""

from collections.abc import Sequence

from shim.guard.upstream import Request
from shim.offline.choosing import called, offered
from shim.offline.numbering import Numbering
from shim.offline.script import ScriptedReply, SequenceStep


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
