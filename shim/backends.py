"""Builds a backend: a guard with its upstreams, for a proxy or for one experiment on it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from shim.config.settings import Settings
from shim.errors import UsageError
from shim.guard.addressing import sealing
from shim.guard.guard import Guard
from shim.guard.parts import CallListener, Listeners, Upstreams
from shim.guard.routes import Routes
from shim.guard.target import SIMULATOR_URL
from shim.guard.upstream import Request, Response, Upstream
from shim.records.journal import Journal
from shim.records.record import Record
from shim.records.redaction import Redactor
from shim.server.backend import Backend, RelayCheck
from shim.server.outside import Outside
from shim.server.provider import Provider
from shim.state.baselines import Baselines
from shim.state.memory import State
from shim.wire.formats.side.stored import Store

if TYPE_CHECKING:
    from shim.faults.scenario import Scenario
    from shim.toxiproxy.proxies import Proxies


@dataclass(frozen=True, kw_only=True)
class Experiment:
    """A chaos run or a test: all that its guard has of its own. Its records keep their bodies."""

    settings: Settings
    scenario: "Scenario | None" = None
    aim: Callable[["Scenario", Upstream], Upstream] | None = None  # plays the scenario in place of a Player
    source: Upstream | None = None  # answers in the provider's place
    around: Callable[[Upstream], Upstream] | None = None  # wraps the faults
    listeners: Sequence[Callable[[Record], None]] = ()
    calls: Sequence[CallListener] = ()
    relay_checks: Sequence[RelayCheck] = ()
    outside: Outside | None = None  # takes the traffic that is for no provider


@dataclass(frozen=True)
class SharedParts:
    """What all the guards of one proxy share."""

    provider: Provider
    redactor: Redactor
    journals: dict[Path, Journal]
    listeners: Listeners
    toxiproxy: "Proxies | None"
    confined: bool

    def backend(
        self,
        own: Experiment,
        routes: Routes,
        state: State,
        baselines: Baselines,
        keep_bodies: bool,
        previous: Guard | None = None,
    ) -> Backend:
        settings = own.settings
        store = Store()  # a lookup reads what the simulator kept of a call
        upstreams = _upstreams(own, routes, self.provider, store)
        checks = list(own.relay_checks)
        if self.toxiproxy:
            upstreams = self.toxiproxy.around(upstreams)
            checks.append(self.toxiproxy.require_enabled)
        journals = [self.journals[path] for path in journal_paths(settings)]
        records: list[Callable[[Record], None]] = [*journals, *self.listeners.records, *own.listeners]
        listeners = replace(self.listeners, records=records, calls=[*self.listeners.calls, *own.calls])
        guard = Guard(
            settings,
            routes,
            upstreams,
            state,
            listeners,
            self.redactor,
            baselines=baselines,
            previous=previous,
            keep_bodies=keep_bodies,
        )
        lookups = self._lookups(own, routes, store)
        return Backend(settings, routes, state, guard, lookups, tuple(checks), own.outside)

    def _lookups(self, own: Experiment, routes: Routes, store: Store) -> Guard:
        """The guard of side requests, such as token counts and lists of models.

        It shares no faults, policy or state with the calls, and only a recording is told of them.
        """
        settings = own.settings.model_copy(update={"observe": True, "rules": ()})
        upstreams = _upstreams(Experiment(settings=settings, source=own.source), routes, self.provider, store)
        if self.toxiproxy:
            upstreams = self.toxiproxy.around(upstreams)  # a route that is down is down for these too
        listeners = Listeners()
        if settings.record:
            listeners = Listeners([self.journals[settings.record]])
        return Guard(settings, routes, upstreams, State(), listeners, self.redactor, keep_bodies=True)


def journal_paths(settings: Settings) -> list[Path]:
    return [path for path in dict.fromkeys([settings.journal, settings.record]) if path]


def _upstreams(own: Experiment, routes: Routes, provider: Upstream, store: Store) -> Upstreams:
    if not (own.scenario or own.source or own.around or routes.simulates):
        return Upstreams(provider, provider)
    from shim.faults.inject import Player
    from shim.offline.simulator import Simulator

    replies = own.scenario.replies if own.scenario else ()
    if isinstance(own.source, Simulator):
        replies += own.source.replies
    simulator = Simulator(replies, store)

    async def by_route(request: Request) -> Response:
        if own.settings.offline or request.url.host == SIMULATOR_URL.host:
            return await simulator(request)
        return await provider(request)

    primary = own.source or by_route
    if isinstance(primary, Simulator):
        primary = simulator
    if own.scenario:
        if own.scenario.stages and not own.aim:
            raise UsageError(f"{own.scenario.name} names a stage, so only `shim chaos` can play it")
        primary = (own.aim or Player)(own.scenario, primary)
        if not (own.source or own.settings.offline):
            primary = sealing(primary)
    if own.around:
        primary = own.around(primary)
    return Upstreams(primary, provider, simulator)
