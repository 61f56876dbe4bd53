"""Tells that a stall will outlast a run, so that the run need not sit it out.

A declared timeout is not enough: the program may have a deadline of its own around the SDK's call.
So its processes must also be seen asleep, with no timer that could wake them in time.
"""

import asyncio
from dataclasses import dataclass, replace
from math import inf

from shim.chaos.processes import Family
from shim.faults.network import Stall
from shim.faults.scenario import Scenario
from shim.guard.call import caller
from shim.guard.upstream import Request, Response, Upstream

_LOOK_EVERY = 0.1


@dataclass(eq=False)
class _Open:
    request: Request
    since: float


def has_stall(scenario: Scenario) -> bool:
    return any(isinstance(fault, Stall) for phase in scenario.timeline for fault in phase.faults)


class Stalls:
    """Of one run without the guard. A stall counts once it has lasted for `patience`."""

    def __init__(self, timeout: float, patience: float) -> None:
        self._timeout = timeout
        self._patience = patience
        self._open: set[_Open] = set()
        self.finding = ""

    def applies_to(self, scenario: Scenario) -> bool:
        """Whether it has stalls, and neither time nor another fault can end one of them."""
        phases = [p.faults for p in scenario.timeline if any(isinstance(f, Stall) for f in p.faults)]
        faults = [fault for phase in phases for fault in phase]
        return bool(faults) and all(
            isinstance(fault, Stall) and (fault.lasts is None or fault.lasts > self._timeout)
            for fault in faults
        )

    def around(self, upstream: Upstream) -> Upstream:
        async def answer(request: Request) -> Response:
            call = _Open(request, asyncio.get_running_loop().time())
            self._open.add(call)
            try:
                response = await upstream(request)
            except BaseException:
                self._open.discard(call)
                raise

            def close() -> None:
                self._open.discard(call)
                response.close()

            return replace(response, close=close)

        return answer

    async def watch(self, family: Family, stop: asyncio.Event) -> None:
        while not (self._all_are_held() and family.sleeps_past(self._timeout)):
            await asyncio.sleep(_LOOK_EVERY)
        declared = min(_declared(call.request) for call in self._open)
        limit = f"declares a timeout of {declared:g}s"
        if declared == inf:
            limit = "has its SDK's timeout switched off"
        self.finding = (
            f"a stalled call {limit}, and no other deadline is set;"
            f" ended early, as it would outlast the run's {self._timeout:g}s"
        )
        stop.set()

    def _all_are_held(self) -> bool:
        now = asyncio.get_running_loop().time()
        return bool(self._open) and all(
            "stall" in call.request.injected.fired
            and _declared(call.request) > self._timeout
            and now - call.since >= self._patience
            for call in self._open
        )


def _declared(request: Request) -> float:
    """Zero if it does not say. An SDK that always says has none if it is silent, as under LangChain."""
    seconds = caller.timeout(request.headers)
    if seconds == inf and "x-stainless-lang" not in request.headers:
        return 0
    return seconds
