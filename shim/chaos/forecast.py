"""Tells from the healthy run's calls that a scenario cannot fire, with no process and in no time.

Until a fault fires, a run is the healthy run again. So it is enough to try each fault alone, on each
healthy call that its phase could reach. Whatever that cannot settle is left for a real run.
"""

import asyncio
from collections.abc import Iterator, Sequence
from itertools import pairwise

from multidict import CIMultiDict
from yarl import URL

from shim.chaos.calls import request_of
from shim.faults.authoring.preview import Timeless, play
from shim.faults.base import Fault
from shim.faults.inject import phases_for
from shim.faults.registry import MODULES
from shim.faults.scenario import Phase, Scenario
from shim.guard.upstream import Injected, Request, Response
from shim.records.record import Record
from shim.wire.jsonish import dumps
from shim.wire.traffic import GUARDED

_RECORDED = {"model", "path", "tool", "stream", "prompt", "last"}  # the conditions that a record can answer
# Another package's fault may keep state, or read what a record does not hold.
_BUILT_IN = {module.__name__ for module in MODULES.values()}


class Forecast:
    """It runs an event loop of its own, so it cannot be used inside another."""

    def __init__(self, calls: list[Record]) -> None:
        self._calls = calls
        self._is_plain = all(map(_is_plain, calls))
        self._in_turn = all(one.time + one.duration <= later.time for one, later in pairwise(calls))
        self._tried: dict[tuple[str, int], Injected] = {}

    def obstacles(self, scenario: Scenario, from_call: int = 1) -> list[str]:
        """Why no fault can fire. Empty if one may."""
        if not self._is_plain:
            return []
        reasons = set()
        with asyncio.Runner(loop_factory=Timeless) as runner:
            for fault, index in self._meetings(scenario, from_call):
                if not _is_predictable(fault):
                    return []
                key = (repr(fault), index)
                if key not in self._tried:
                    self._tried[key] = runner.run(_try(fault, self._calls[index]))
                injected = self._tried[key]
                if injected.fired:
                    return []
                reasons.update(injected.skipped or [f"{fault.fault}: it is for other requests"])
        return sorted(reasons) or ["no call reaches a phase with faults"]

    def _meetings(self, scenario: Scenario, from_call: int) -> Iterator[tuple[Fault, int]]:
        """Each fault, with the index of each call that it could be given."""
        left = range(from_call - 1, len(self._calls))
        if left and not self._in_turn:
            left = range(len(self._calls))
        for traffic in GUARDED:  # as in the player, each goes through the phases by itself
            calls = [index for index in left if self._calls[index].traffic is traffic]
            yield from self._along(phases_for(scenario, traffic), calls)

    def _along(self, phases: Sequence[Phase], calls: list[int]) -> Iterator[tuple[Fault, int]]:
        first = last = 0  # the earliest and the latest call at which the phase can start
        for phase in phases:
            last += phase.calls or len(calls)
            reached = calls[first:last]
            if reached and not self._in_turn:
                reached = calls
            yield from ((fault, index) for index in reached for fault in phase.faults)
            first += phase.calls or 0


def _is_plain(record: Record) -> bool:
    """Whether a call was sound and is recorded whole. The guard might retry any other, unforeseen."""
    is_whole = record.request.body is not None and record.response.has_body
    return record.kind == "ok" and is_whole and request_of(record) is not None


def _is_predictable(fault: Fault) -> bool:
    return type(fault).__module__ in _BUILT_IN and fault.when.model_fields_set <= _RECORDED


async def _try(fault: Fault, record: Record) -> Injected:
    async def recorded(_: Request) -> Response:
        answered = record.response
        return Response.of(answered.status, answered.content_type, answered.data or b"")

    ask = request_of(record)
    assert ask
    request = Request(URL(record.request.url), CIMultiDict(), dumps(record.request.body), ask)
    sample = await play([fault.model_copy(update={"chance": 1})], request, recorded)
    return sample.injected
