"""Puts a scenario, a replay or the simulator behind an engine's guard."""

from shim.faults import library
from shim.faults.inject import Player
from shim.faults.scenario import Scenario
from shim.guard.routes import SIMULATOR_URL
from shim.guard.upstream import Request, Response, Upstream
from shim.offline.simulator import Simulator
from shim.server.engine import Engine


def install(
    engine: Engine, scenario: Scenario | None = None, source: Upstream | None = None, start: int = 0
) -> None:
    """`source` answers in the provider's place. The scenario begins after `start` healthy calls."""
    settings = engine.settings
    if scenario is None and settings.scenario:
        scenario = library.load(settings.scenario)
    replies = scenario.replies if scenario else ()
    simulator = Simulator(replies + (source.replies if isinstance(source, Simulator) else ()))

    async def usual(request: Request) -> Response:
        simulated = settings.offline or request.url.host == SIMULATOR_URL.host
        return await (simulator if simulated else engine.provider)(request)

    source = simulator if isinstance(source, Simulator) else source or usual
    engine.guard.primary = Player(scenario, source, start) if scenario else source
    engine.guard.simulator = simulator
