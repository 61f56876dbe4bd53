"""The parts of a guard, for those who give them to an engine one at a time."""

from collections.abc import Callable

from shim.config.settings import Settings
from shim.guard.facts import CallFacts
from shim.guard.guard import Guard, own_keys
from shim.guard.parts import Listeners, Upstreams
from shim.guard.routes import Routes
from shim.guard.upstream import Upstream
from shim.records.record import Record
from shim.records.redaction import Redactor
from shim.state.baselines import Baselines
from shim.state.breaker import Breaker, HealthChange
from shim.state.memory import State


class GuardParts:
    def __init__(
        self,
        settings: Settings,
        routes: Routes,
        provider: Upstream,
        state: State,
        listeners: list[Callable[[Record], None]],
        redactor: Redactor,
        baselines: Baselines,
    ) -> None:
        self.settings = settings
        self.routes = routes
        self.primary = self.provider = provider
        self.simulator: Upstream | None = None
        self.listeners = listeners
        self.watchers: list[Callable[[CallFacts], None]] = []
        self.health: list[Callable[[HealthChange], None]] = []
        self.redactor = redactor
        self.keep_bodies = settings.record is not None
        self.breaker = Breaker(settings.breaker, state)
        self._state = state
        self._baselines = baselines
        self._built: tuple[object, Guard] | None = None
        redactor.keep(own_keys(settings, routes))

    def built(self) -> Guard:
        """A guard of these parts, which is a new one if any has been replaced."""
        parts = (self.primary, self.provider, self.simulator, self.keep_bodies)
        if not self._built or self._built[0] != parts:
            upstreams = Upstreams(self.primary, self.provider, self.simulator)
            listeners = Listeners(self.listeners, self.watchers, self.health)
            guard = Guard(
                self.settings,
                self.routes,
                upstreams,
                self._state,
                listeners,
                self.redactor,
                baselines=self._baselines,
                keep_bodies=self.keep_bodies,
            )
            self._built = (parts, guard)
        return self._built[1]
