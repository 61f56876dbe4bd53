"""What stands behind the port. It is all that can change while a proxy runs, and it changes whole."""

import asyncio
import re
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from shim.config.settings import Settings
from shim.guard.guard import Guard
from shim.guard.routes import Routes
from shim.server.asks import Rejected
from shim.server.outside import Outside
from shim.state.memory import State

# Asked with its route before a request that is no LLM call is relayed. May raise Rejected or Broken.
RelayCheck = Callable[[str], None]

RUNS = "/_shim/runs"
_IN_A_RUN = re.compile(rf"{RUNS}/([^/?]+)(/.*)")


@dataclass(frozen=True, eq=False)
class Backend:
    settings: Settings
    routes: Routes
    state: State
    guard: Guard
    lookups: Guard  # for model lists, token counts and moderations, which it only answers and records
    relay_checks: tuple[RelayCheck, ...]
    outside: Outside | None  # only an isolated chaos run sends us its other traffic


class Lane:
    """A backend beside the usual one, for the requests whose paths begin with its `path`.

    Its `id` cannot be guessed. `admit` is asked with each request's declared size, and may raise Rejected.
    """

    def __init__(self, backend: Backend, admit: Callable[[int], None] | None = None) -> None:
        self.backend = backend
        self.id = secrets.token_hex(16)
        self.path = f"{RUNS}/{self.id}"
        self._admit = admit
        self._requests: set[asyncio.Task[None]] = set()

    def enter(self, size: int) -> None:
        """Make the current task's request one of this lane's."""
        if self._admit:
            self._admit(size)
        task = asyncio.current_task()
        assert task
        self._requests.add(task)
        task.add_done_callback(self._requests.discard)

    async def settle(self, timeout: float) -> None:
        """Wait for the requests that are open to end, and so for their records."""
        if self._requests:
            await asyncio.wait(self._requests, timeout=timeout)

    def cancel_calls(self) -> None:
        for task in self._requests:
            task.cancel()


def no_such_run() -> Rejected:
    return Rejected(404, "no_run", "no such run: it was deleted, it expired, or this server never began it")


class Switch:
    """Says which backend a new request meets. A request asks once, and keeps that one to its end."""

    def __init__(self, usual: Backend) -> None:
        self.usual = usual  # a reload replaces it
        self._backends: list[Backend] = []  # of experiments
        self._lanes: dict[str, Lane] = {}

    @property
    def current(self) -> Backend:
        return self._backends[-1] if self._backends else self.usual

    @contextmanager
    def to(self, backend: Backend) -> Iterator[None]:
        self._backends.append(backend)
        try:
            yield
        finally:
            self._backends.remove(backend)

    @contextmanager
    def beside(self, lane: Lane) -> Iterator[None]:
        """Any number of lanes can be open at once. A lane's calls end with it."""
        self._lanes[lane.id] = lane
        try:
            yield
        finally:
            del self._lanes[lane.id]
            lane.cancel_calls()

    def lane_of(self, path: str) -> tuple[Lane | None, str]:
        """The lane that a path names, if any, and the rest of the path. Raises Rejected if it is not open."""
        found = _IN_A_RUN.match(path)
        if not found:
            return None, path
        if found[1] not in self._lanes:
            raise no_such_run()
        return self._lanes[found[1]], found[2]
