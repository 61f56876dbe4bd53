"""The one place that puts a proxy together. What only some settings need is imported only then."""

import logging
import os
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from shim.backends import Experiment as Experiment
from shim.backends import SharedParts
from shim.clients import made_up
from shim.clients.base_urls import detours_for
from shim.config.settings import DEFAULT, Settings
from shim.errors import UsageError
from shim.guard.detours import Detours
from shim.guard.parts import Listeners
from shim.guard.routes import Routes
from shim.guard.target import is_local
from shim.guard.upstream import Upstream
from shim.records.record import Record
from shim.records.redaction import Redactor
from shim.reloading import UsualBackend
from shim.server.access import Access, token_for
from shim.server.backend import Backend, Switch
from shim.server.control import Control, OwnRoutes
from shim.server.engine import Engine, Front
from shim.server.provider import Provider
from shim.state.baselines import Baselines
from shim.state.memory import State
from shim.telemetry.alerts import Webhook, log_change
from shim.telemetry.incidents import Incidents
from shim.telemetry.metrics import Metrics
from shim.telemetry.scrape import scrape_route

if TYPE_CHECKING:
    from yarl import URL

    from shim.faults.scenario import Scenario
    from shim.records.exchanges import Exchange
    from shim.runs.log import CallLog

Intercept = Callable[[Engine], AbstractAsyncContextManager[Front]]
ReadRecording = Callable[[Path], Iterable["Exchange"]]

_NOBODY = Listeners()


@dataclass(frozen=True)
class Proxy:
    """A running proxy. `settings`, `routes` and `state` are those that it has outside an experiment."""

    engine: Engine
    state: State
    parts: SharedParts
    toxiproxy_address: str | None
    _switch: Switch
    _usual: UsualBackend

    @property
    def url(self) -> str:
        return self.engine.url

    @property
    def settings(self) -> Settings:
        return self._usual.switch.usual.settings

    @property
    def routes(self) -> Routes:
        return self._usual.switch.usual.routes

    @property
    def incidents(self) -> Incidents | None:
        """If there is a webhook to tell."""
        return self._usual.incidents if self.settings.webhook else None

    def reload(self, settings: Settings) -> list[str]:
        """New requests meet these settings. Gives the keys that changed, or raises UsageError."""
        return self._usual.reload(settings, self.engine.open_requests)

    @asynccontextmanager
    async def twin(self) -> AsyncIterator["Proxy"]:
        """The same proxy on another port, where another experiment can run at the same time."""
        switch = Switch(self._switch.current)
        async with self.engine.twin(switch) as engine:
            yield replace(self, engine=engine, _switch=switch)

    @contextmanager
    def experiment(self, experiment: Experiment) -> Iterator[None]:
        """Meanwhile, requests meet a new guard, which has used no budget and knows no conversation.

        It writes those of the proxy's journals that its settings name. No later run learns from its calls.
        """
        routes = Routes(experiment.settings, self.parts.confined)
        state = State()
        baselines = Baselines(state, lasting=False)
        with self._switch.to(self.parts.backend(experiment, routes, state, baselines, keep_bodies=True)):
            yield


@asynccontextmanager
async def running(
    settings: Settings,
    listeners: Listeners = _NOBODY,
    *,
    intercept: Intercept | None = None,
    read_recording: ReadRecording | None = None,
    state: State | None = None,
    via: "URL | None" = None,
    live_page: bool = False,
    with_runs: bool = False,
    private: bool = False,
    confined: bool = False,
    command: Sequence[str] = (),
) -> AsyncIterator[Proxy]:
    """A listening proxy, with every part that the settings ask for.

    `intercept` and `read_recording` need mitmproxy, so the caller brings them. `via` is a proxy that every
    call must go through. A `private` port takes no token: it is for one program, whose SDKs could not send
    one. For `confined`, see Routes. `with_runs` adds /_shim/runs. The calls of a `command` follow its own
    `.env` files and profiles.
    """
    # The engine joins the stack last, so that calls which end while it drains are still reported.
    async with AsyncExitStack() as stack:
        state = state or await _state(settings, stack)
        token = token_for(settings.listen, settings)
        access = Access("" if private else token)
        own_ports: set[int] = set()
        provider = Provider(settings.upstream_ca, own_ports, via, direct_loopback=confined)
        stack.push_async_callback(provider.close)
        detours = None
        if command:
            detours = Detours(detours_for(command, settings, os.environ))
            stack.callback(detours.close)
        routes = Routes(settings, confined, detours)
        redactor = Redactor([token])
        _redact_logs(redactor, stack)

        metrics = Metrics()
        listeners = await _with_telemetry(listeners, metrics, settings, stack)
        webhook = await stack.enter_async_context(Webhook(settings))
        followers = []
        page_routes: OwnRoutes = {}
        if live_page:
            from shim.pages.live import LivePage

            page = LivePage(settings, state, metrics.unjudged, has_token=bool(access.token))
            calls = [*listeners.calls, page.in_flight]
            listeners = replace(listeners, records=[*listeners.records, page], calls=calls)
            page_routes = page.routes
            followers.append(page.follow)
        toxiproxy = None
        if settings.toxiproxy_api:
            from shim.toxiproxy.proxies import Proxies

            toxiproxy = Proxies(settings, routes)

        parts = SharedParts(provider, redactor, {}, listeners, toxiproxy, confined)
        new_source = _sources(settings, read_recording)
        usual = UsualBackend(routes, parts, state, new_source(), webhook, followers, with_runs)
        stack.push_async_callback(usual.close)
        switch = usual.switch
        files = parts.journals.values()  # a view, so it follows a reload
        own_routes = {("GET", "/_shim/metrics"): scrape_route(metrics, switch, files)} | page_routes
        if private:
            own_routes["POST", made_up.GOOGLE_TOKEN_PATH] = made_up.google_token
        if with_runs:
            own_routes |= _run_routes(settings, parts, switch, new_source, stack)
        control = Control(switch, files, own_routes)
        engine = Engine(settings, switch, access, provider, redactor, control, metrics.unjudged)

        toxiproxy_address = None
        if toxiproxy:
            from shim.toxiproxy.api import serving

            toxiproxy_address, port = await stack.enter_async_context(serving(toxiproxy, engine))
            own_ports.add(port)
        front = None
        if intercept and settings.intercepting:
            front = await stack.enter_async_context(intercept(engine))
        await stack.enter_async_context(engine.listening(front))
        own_ports.add(engine.port)
        yield Proxy(engine, state, parts, toxiproxy_address, switch, usual)


@asynccontextmanager
async def running_engine(settings: Settings, listeners: Listeners) -> AsyncIterator[Engine]:
    """A proxy for shim's own calls to a model, such as those of `shim audit --judge`."""
    async with running(settings, listeners) as proxy:
        yield proxy.engine


def _sources(settings: Settings, read_recording: ReadRecording | None) -> Callable[[], Upstream | None]:
    """A replay keeps its place in the recording, so each guard needs a new one."""
    if not settings.replay:
        return lambda: None
    from shim.offline.replay import Replay

    assert read_recording
    exchanges = list(read_recording(settings.replay))
    return lambda: Replay(exchanges)


def _run_routes(
    served: Settings,
    parts: SharedParts,
    switch: Switch,
    new_source: Callable[[], Upstream | None],
    stack: AsyncExitStack,
) -> OwnRoutes:
    from shim.runs.api import Runs, settings_for_runs

    settings = settings_for_runs(served)
    routes = Routes(settings)
    if DEFAULT not in routes.named or is_local(routes.named[DEFAULT]):  # a remote one asks for live runs
        routes = Routes(settings, confined=True)

    def backend(scenario: "Scenario | None", calls: "CallLog") -> Backend:
        own = Experiment(
            settings=settings,
            scenario=scenario,
            source=new_source(),
            calls=[calls],
        )
        state = State()
        return parts.backend(own, routes, state, Baselines(state, lasting=False), keep_bodies=False)

    runs = Runs(switch, settings, backend)
    stack.callback(runs.close)
    return runs.routes


async def _state(settings: Settings, stack: AsyncExitStack) -> State:
    if not settings.state:
        return State()
    with _extra("redis", "--state"):
        from shim.state.redis import SharedState
    return await stack.enter_async_context(SharedState(settings.state, settings.budget_period))


def _redact_logs(redactor: Redactor, stack: AsyncExitStack) -> None:
    # A logger's filter sees only its own records, and a handler's sees those of every library.
    for place in (logging.getLogger("shim"), *logging.root.handlers):
        place.addFilter(redactor)
        stack.callback(place.removeFilter, redactor)


async def _with_telemetry(
    given: Listeners, metrics: Metrics, settings: Settings, stack: AsyncExitStack
) -> Listeners:
    records: list[Callable[[Record], None]] = [metrics, *given.records]
    calls = [*given.calls]
    health = [log_change, *given.health]
    if settings.otel:
        with _extra("otel", "--otel"):
            from shim.telemetry.traces import Traces
        traces = await stack.enter_async_context(Traces(propagates=not settings.observe))
        calls.append(traces)
    return Listeners(records, calls, health)


@contextmanager
def _extra(name: str, flag: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError:
        raise UsageError(f"{flag} needs the {name} extra: pip install 'provider-shim[{name}]'") from None
