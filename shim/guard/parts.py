"""What a guard is given, and what its calls share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from shim.config.settings import Settings
from shim.guard.alarms import Alarms
from shim.guard.facts import CallFacts
from shim.guard.routes import Routes
from shim.guard.target import SIMULATOR_URL, Target
from shim.guard.upstream import Upstream
from shim.judge.conversation.warnings import Conversations
from shim.judge.recognition.recogniser import Recogniser
from shim.records.record import Record
from shim.state.baselines import Baselines
from shim.state.bounds import Bounds
from shim.state.breaker import Breaker, HealthChange


@dataclass(frozen=True)
class Upstreams:
    primary: Upstream  # a call's own target: faults, a replay or the simulator go here
    provider: Upstream  # fallbacks, which never get faults
    simulator: Upstream | None = None  # a fallback named `simulator`

    def for_fallback(self, target: Target) -> Upstream:
        if target.url is SIMULATOR_URL and self.simulator:
            return self.simulator
        return self.provider


@dataclass(frozen=True)
class Listeners:
    records: Sequence[Callable[[Record], None]] = ()
    starts: Sequence[Callable[[CallFacts], None]] = ()  # told as a call begins, and as each attempt does
    health: Sequence[Callable[[HealthChange], None]] = ()


@dataclass(frozen=True)
class SharedByCalls:
    settings: Settings
    routes: Routes
    upstreams: Upstreams
    listeners: Listeners
    bounds: Bounds
    breaker: Breaker
    baselines: Baselines
    conversations: Conversations
    recogniser: Recogniser
    hold_alarms: Alarms
    keep_bodies: bool
