"""Aims a scenario at a program's calls, so that the same command strikes the same item every time.

A phase of `calls: 2` means the next two calls. Where calls overlap, which ones those are is chance. So when
such a stage begins, its items take their turns at once, in the stage's own order, and each finds its turn
waiting when it arrives.
"""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from shim.chaos.stages import Naming, Stage
from shim.chaos.wording import Wording
from shim.conversation.identity import Fingerprint
from shim.faults.inject import Player, Turn
from shim.faults.scenario import Scenario
from shim.guard.upstream import Injected, Request, Response, Upstream


@dataclass(frozen=True)
class Onset:
    """Where a scenario begins: at a stage, or else at a call."""

    stage: str = ""
    call: int = 1
    is_confined: bool = False  # other stages stay healthy


@dataclass
class _Followed:
    """The item of a stage that a phase names."""

    fingerprint: Fingerprint
    latest: Injected  # what became of its latest try


class Aim:
    """The upstream of one faulty run. It decides which of the scenario's turns each call gets."""

    def __init__(
        self, naming: Naming, stages: Sequence[Stage], onset: Onset, scenario: Scenario, upstream: Upstream
    ) -> None:
        self._naming = naming
        self._stages = {stage.name: stage for stage in stages}
        self._target = onset.stage
        self._has_begun = not onset.stage
        self._is_confined = onset.is_confined
        self._player = Player(scenario, upstream, onset.call - 1)
        self._named = scenario.stages
        self._waiting: dict[str, dict[int, list[Turn | str]]] = {}  # by stage and by fingerprint
        self._followed: dict[str, _Followed] = {}

    async def __call__(self, request: Request) -> Response:
        return await self._player.play(request, self._turn(request))

    def _turn(self, request: Request) -> Turn:
        traffic = request.ask.traffic
        if not traffic.is_guarded:
            return Turn()
        name = self._naming.known(Wording.of(request.ask, request.site))
        self._has_begun |= name == self._target
        if not self._has_begun or (self._is_confined and name not in ("", self._target)):
            return Turn()
        if lane := self._lane(name, request):
            return self._player.turn(lane)
        stage = self._stages.get(name)
        if not (stage and stage.is_concurrent):
            return self._player.turn(traffic)
        if self._target not in ("", name) and self._player.is_counting(traffic):
            return Turn()  # it would take a counted turn by chance, and gets a run of its own
        waiting = self._dealt(stage).get(Fingerprint.of(request.ask).key)
        if not waiting:
            return self._player.turn(traffic)
        turn = waiting.pop(0)
        if isinstance(turn, str):
            return self._player.turn(traffic)._replace(luck=turn)
        return turn

    def _dealt(self, stage: Stage) -> dict[int, list[Turn | str]]:
        """The turns of a concurrent stage's items by fingerprint, dealt when its first call comes.

        A phase without `calls` depends on the time of arrival. There an item gets only the seed for its
        `chance`, as a string.
        """
        if stage.name not in self._waiting:
            dealt = self._waiting[stage.name] = {}
            for rank, call in enumerate(stage.items if stage.is_steady else []):
                turn: Turn | str = f"{stage.name}/{rank}"
                if self._player.is_counting(call.record.traffic):
                    turn = self._player.turn(call.record.traffic)
                dealt.setdefault(call.fingerprint.key, []).append(turn)
        return self._waiting[stage.name]

    def _lane(self, name: str, request: Request) -> str:
        """The stage that a phase names, if this is a try of its item."""
        if not self._named:
            return ""
        fingerprint = Fingerprint.of(request.ask)
        if name in self._named and name not in self._followed:
            stage = self._stages[name]
            if not stage.is_steady or fingerprint.key == stage.items[0].fingerprint.key:
                self._followed[name] = _Followed(fingerprint, request.injected)
                return name
        for lane, item in reversed(self._followed.items()):
            # A request that belongs to no stage is taken for a retry in other words.
            is_retry = not name or (name == lane and fingerprint.retries(item.fingerprint))
            if item.latest.damaged and is_retry:
                item.latest = request.injected
                return lane
        return ""


class Delays:
    """An upstream that is healthy, but holds some calls.

    `first` holds each stage's first call, and `items` the first call with each of those fingerprints.
    """

    def __init__(self, naming: Naming, first: float, items: Mapping[int, float], upstream: Upstream) -> None:
        self._naming = naming
        self._first = first
        self._items = dict(items)
        self._upstream = upstream
        self._begun: set[str] = set()

    async def __call__(self, request: Request) -> Response:
        delay = 0.0
        if self._items:
            delay = self._items.pop(Fingerprint.of(request.ask).key, 0)
        name = self._naming.known(Wording.of(request.ask, request.site))
        if name not in self._begun:
            self._begun.add(name)
            delay = max(delay, self._first)
        await asyncio.sleep(delay)
        return await self._upstream(request)
