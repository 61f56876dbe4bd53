"""Puts faults around an upstream, and plays a scenario's phases."""

import logging
from asyncio import CancelledError
from collections.abc import Callable, Sequence
from functools import partial
from random import Random
from time import monotonic
from typing import NamedTuple, get_args

from shim.faults.base import Call, Fault, FaultMemory, Layer, Skip
from shim.faults.scenario import Phase, Scenario
from shim.guard.upstream import Broken, Request, Response, Upstream
from shim.wire.traffic import CHAT, GUARDED, Traffic

log = logging.getLogger("shim")


async def inject(
    faults: Sequence[Fault],
    request: Request,
    upstream: Upstream,
    random: Random,
    memory: FaultMemory | None = None,
) -> Response:
    """One call, with each fault whose `when` and `chance` pick it. The calls of a run share a `memory`."""
    if memory is None:
        memory = {}
    # Every fault draws, matched or not, so that one fault's `when` does not change another's luck.
    dice = [(fault, Random(random.getrandbits(64))) for fault in faults]
    chosen = []
    for fault, own in dice:
        if fault.suits(request.ask) and own.random() < fault.chance and fault.when.fits(request):
            chosen.append((fault, own))
    chosen.sort(key=lambda pair: get_args(Layer).index(pair[0].layer))
    return await _through(chosen, upstream, memory, request)


async def _through(
    chosen: list[tuple[Fault, Random]], upstream: Upstream, memory: FaultMemory, request: Request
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


class Turn(NamedTuple):
    """What a scenario has in store for one call."""

    faults: tuple[Fault, ...] = ()
    luck: str = ""  # seeds each fault's chance


class Player:
    """An upstream that degrades as a scenario says, once its first `start` calls have gone by.

    Each kind of traffic goes through the phases by itself, so that none uses up another's. So does each
    stage that a phase names. As an upstream, it gives calls their turns in the order of their arrival.
    Chaos aims at particular calls, so it calls `turn` and `play` itself.
    """

    def __init__(
        self, scenario: Scenario, upstream: Upstream, start: int = 0, clock: Callable[[], float] = monotonic
    ) -> None:
        self._upstream = upstream
        self._seed = scenario.seed
        self._spared = start
        self._memory: FaultMemory = {}
        self._progress: dict[Traffic | str, _Progress] = {}
        for traffic in GUARDED:
            self._progress[traffic] = _Progress(phases_for(scenario, traffic), clock)
        for stage in scenario.stages:
            self._progress[stage] = _Progress([p for p in scenario.timeline if p.stage == stage], clock)

    async def __call__(self, request: Request) -> Response:
        return await self.play(request, self.turn(request.ask.traffic))

    def turn(self, lane: Traffic | str) -> Turn:
        """The next one, of a kind of traffic or of a stage."""
        if self._spared > 0:
            self._spared -= 1
            return Turn()
        if lane not in self._progress:
            return Turn()
        return self._progress[lane].turn()

    def is_counting(self, traffic: Traffic) -> bool:
        """Whether the next turn depends on how many calls have come."""
        return self._spared > 0 or (traffic in self._progress and self._progress[traffic].is_counting)

    async def play(self, request: Request, turn: Turn) -> Response:
        if not turn.faults:
            return await self._upstream(request)
        random = Random(f"{self._seed}/{turn.luck}")
        return await inject(turn.faults, request, self._upstream, random, self._memory)


def phases_for(scenario: Scenario, traffic: Traffic) -> list[Phase]:
    """Chat skips a phase whose faults are all for other traffic, which would use up its calls."""
    phases = []
    for phase in scenario.timeline:
        if phase.stage:
            continue
        is_for_others = bool(phase.faults) and not any(fault.on_chat for fault in phase.faults)
        if phase.only == traffic.name or not (phase.only or (traffic is CHAT and is_for_others)):
            phases.append(phase)
    return phases


class _Progress:
    def __init__(self, phases: Sequence[Phase], clock: Callable[[], float]) -> None:
        self._clock = clock
        self._phases = list(phases)
        self._number = 0
        self._used = 0  # calls in this phase
        self._began: float | None = None

    @property
    def is_counting(self) -> bool:
        """Whether the phase that the next call meets ends after a number of calls."""
        phases = self._phases
        if phases and phases[0].calls and self._used >= phases[0].calls:
            phases = phases[1:]
        return bool(phases and phases[0].calls)

    def turn(self) -> Turn:
        self._number += 1
        return Turn(self._next(), str(self._number))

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
