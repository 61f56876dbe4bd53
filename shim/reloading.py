"""The backend that serves requests outside any chaos run or test, and its replacement on a reload.

A reload first builds all that the new settings need, and may fail at any step of that. Only then does it
swap, with no await in between, so a request meets either all of the old settings or all of the new.

What has been learnt passes from one backend to the next: the state, the sizes of replies, the conversations
and the alerts already sent. A journal that the new settings drop stays open for the calls that began with it.
"""

import asyncio
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from shim.backends import Experiment, SharedParts, journal_paths
from shim.config.settings import Settings
from shim.errors import UsageError
from shim.guard.guard import Guard
from shim.guard.routes import Routes
from shim.guard.upstream import Upstream
from shim.records.journal import Journal
from shim.server.backend import Backend, Switch
from shim.state.baselines import Baselines
from shim.state.memory import State
from shim.telemetry.alerts import Webhook, receiver_of
from shim.telemetry.incidents import Incidents

if TYPE_CHECKING:
    from shim.faults.scenario import Scenario

# These shape the process: its ports, its connections and its log.
NEED_A_RESTART = (
    "listen",
    "token_env",
    "intercept",
    "intercept_host",
    "toxiproxy_api",
    "upstream_ca",
    "state",
    "replay",
    "log",
    "otel",
)
# The Toxiproxy API builds its proxies from these at the start. New proxies would lose the toxics on them.
_FIXED_BY_TOXIPROXY = ("upstream", "upstreams", "observe")
_AT_EXIT = 5  # seconds to wait for dropped journals to close


def _open_journals(settings: Settings, already: dict[Path, Journal], stack: ExitStack) -> dict[Path, Journal]:
    """Those that the settings name. `stack` closes the ones that were not open `already`."""
    journals = {}
    for path in journal_paths(settings):
        bodies = path == settings.record
        if path in already and already[path].bodies == bodies:
            journals[path] = already[path]
        else:
            journals[path] = Journal(path, bodies)
            stack.callback(journals[path].close)
    return journals


class UsualBackend:
    """It owns the `journals` of its `parts`, and keeps them current. `followers` are told of new settings."""

    def __init__(
        self,
        routes: Routes,
        parts: SharedParts,
        state: State,
        source: Upstream | None,
        webhook: Webhook,
        followers: Sequence[Callable[[Settings], None]],
        has_runs: bool,
    ) -> None:
        settings = routes.settings
        self.incidents = Incidents(settings, webhook.send)
        self._parts = parts
        self._state = state
        self._source = source
        self._webhook = webhook
        self._followers = [self.incidents.follow, *followers]
        self._has_runs = has_runs
        self._retiring: set[asyncio.Task[None]] = set()
        with ExitStack() as undo:
            journals = _open_journals(settings, {}, undo)
            self._baselines = Baselines(state, journals)
            self.switch = Switch(self._backend(routes, journals, None))
            undo.pop_all()
        parts.journals.update(journals)

    def _backend(self, routes: Routes, journals: dict[Path, Journal], previous: Guard | None) -> Backend:
        settings = routes.settings
        listeners = self._parts.listeners
        if settings.webhook:
            calls = [*listeners.calls, self.incidents]
            listeners = replace(listeners, calls=calls, health=[*listeners.health, self._webhook])
        parts = replace(self._parts, journals=journals, listeners=listeners)
        own = Experiment(settings=settings, source=self._source, scenario=_scenario(settings))
        keep_bodies = settings.record is not None
        return parts.backend(own, routes, self._state, self._baselines, keep_bodies, previous)

    def reload(self, settings: Settings, open_requests: Collection[asyncio.Task[None]]) -> list[str]:
        """Gives the keys that changed. If it raises UsageError, nothing has."""
        old = self.switch.usual
        changed = [key for key, value in settings if value != getattr(old.settings, key)]
        self._refuse_restarts(changed)
        routes = Routes(settings, old.routes.confined, old.routes.detours)
        receiver = receiver_of(settings)
        in_use = self._parts.journals
        with ExitStack() as undo:
            journals = _open_journals(settings, in_use, undo)
            backend = self._backend(routes, journals, old.guard)
            undo.pop_all()

        self.switch.usual = backend
        self._webhook.receiver = receiver
        self._state.budget_period = settings.budget_period
        for follow in self._followers:
            follow(settings)
        for journal in in_use.values():
            if journal not in journals.values():
                task = asyncio.create_task(_close_after(open_requests, journal))
                self._retiring.add(task)
                task.add_done_callback(self._retiring.discard)
        in_use.clear()
        in_use.update(journals)
        return changed

    def _refuse_restarts(self, changed: list[str]) -> None:
        if keys := [key for key in changed if key in NEED_A_RESTART]:
            raise UsageError(f"a change to {', '.join(keys)} needs a restart")
        if self._parts.toxiproxy and (keys := [key for key in changed if key in _FIXED_BY_TOXIPROXY]):
            raise UsageError(f"with toxiproxy_api, a change to {', '.join(keys)} needs a restart")
        if self._has_runs and changed:
            raise UsageError(f"with --control, a change to {', '.join(changed)} needs a restart")

    async def close(self) -> None:
        """Call once no request is open."""
        self.incidents.flush()
        if self._retiring:
            await asyncio.wait(self._retiring, timeout=_AT_EXIT)
        for journal in self._parts.journals.values():
            journal.close()


async def _close_after(requests: Collection[asyncio.Task[None]], journal: Journal) -> None:
    if requests:
        await asyncio.wait(requests)
    await asyncio.to_thread(journal.close)  # it may wait for the reader of a pipe


def _scenario(settings: Settings) -> "Scenario | None":
    if not settings.scenario:
        return None
    from shim.faults import library

    return library.load(settings.scenario)
