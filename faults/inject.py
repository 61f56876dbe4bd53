"""Puts faults around an upstream, and plays a scenario's phases."""

import logging
from asyncio import CancelledError
from collections.abc import Callable, Sequence
from functools import partial
from random import Random
from time import monotonic
from typing import get_args

from shim.faults.base import Call, Fault, Layer, Memory, Skip
from shim.faults.scenario import Phase, Scenario
from shim.guard.upstream import Broken, Request, Response, Upstream
from shim.wire.traffic import CHAT, GUARDED, Traffic

log = logging.getLogger("shim")


async def inject(
    faults: Sequence[Fault],
    request: Request,
    upstream: Upstream,
    random: Random,
    memory: Memory | None = None,
) -> Response:
    """One call, with each fault whose `when` and `chance` pick it. The calls of a run share a `memory`."""
    if memory is None:
        memory = {}
    # Every fault draws, matched or not, so that one fault's `when` does not change another's luck.
    dice = [(fault, Random(random.getrandbits(64))) for fault in faults]
    suited = [(fault, own) for fault, own in dice if fault.suits(request.ask)]
    chosen = [(f, own) for f, own in suited if own.random() < f.chance and f.when.fits(request)]
    chosen.sort(key=lambda pair: get_args(Layer).index(pair[0].layer))
    return await _through(chosen, upstream, memory, request)


async def _through(
    chosen: list[tuple[Fault, Random]], upstream: Upstream, memory: Memory, request: Request
) -> Response:
    if not chosen:
        return await upstream(request)
    *earlier, (fault, random) = chosen
    call = Call(fault, request, partial(_through, earlier, upstream, memory), random, memory)
    try:
        response = await fault.apply(call)
    except Skip as skip:
        call.skip(str(skip))
    except (Broken, CancelledError):
        _close(call)
        raise
    except Exception as error:
        log.exception("the fault %s failed, so it is left out", fault.fault)
        call.skip(f"it raised {type(error).__name__}")
    else:
        if call.response is None:
            request.injected.skipped += [f"{f.fault}: {fault.fault} answered first" for f, _ in earlier]
        elif response.close is not call.response.close:
            _close(call)
        return response
    return call.response or await call.forward()


def _close(call: Call) -> None:
    if call.response:
        call.response.close()


class Player:
    """An upstream that degrades as a scenario says, once its first `start` calls have gone by.

    Each kind of traffic goes through the phases by itself, so that none uses up another's.
    """

    def __init__(
        self, scenario: Scenario, upstream: Upstream, start: int = 0, clock: Callable[[], float] = monotonic
    ) -> None:
        self._upstream = upstream
        self._spared = start
        memory: Memory = {}
        self._progress = {
            traffic: _Progress(phases_for(scenario, traffic), scenario.seed, upstream, clock, memory)
            for traffic in GUARDED
        }

    async def __call__(self, request: Request) -> Response:
        if self._spared > 0:
            self._spared -= 1
            return await self._upstream(request)
        return await self._progress.get(request.ask.traffic, self._upstream)(request)


def phases_for(scenario: Scenario, traffic: Traffic) -> list[Phase]:
    """Chat skips a phase whose faults are all for other traffic, which would use up its calls."""
    phases = []
    for phase in scenario.timeline:
        is_for_others = bool(phase.faults) and not any(fault.on_chat for fault in phase.faults)
        if phase.only == traffic.name or not (phase.only or (traffic is CHAT and is_for_others)):
            phases.append(phase)
    return phases


class _Progress:
    def __init__(
        self,
        phases: Sequence[Phase],
        seed: int,
        upstream: Upstream,
        clock: Callable[[], float],
        memory: Memory,
    ) -> None:
        self._seed = seed
        self._memory = memory
        self._upstream = upstream
        self._clock = clock
        self._phases = list(phases)
        self._number = 0
        self._used = 0  # calls in this phase
        self._began: float | None = None

    async def __call__(self, request: Request) -> Response:
        self._number += 1
        if not (faults := self._next()):
            return await self._upstream(request)
        random = Random(f"{self._seed}/{self._number}")
        return await inject(faults, request, self._upstream, random, self._memory)

    def _next(self) -> tuple[Fault, ...]:
        """A phase's time starts with its first call, or when the timed phase before it ran out."""
        now = self._clock()
        if self._began is None:
            began = now
        else:
            began = self._began
        while self._phases:
            phase = self._phases[0]
            if phase.lasts and now >= began + phase.lasts:
                began += phase.lasts
            elif phase.calls and self._used >= phase.calls:
                began = now
            else:
                self._began = began
                self._used += 1
                return phase.faults
            del self._phases[0]
            self._used = 0
        return ()
