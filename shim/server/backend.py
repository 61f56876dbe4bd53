"""What stands behind the port. It is all that can change while a proxy runs, and it changes whole."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from shim.config.settings import Settings
from shim.guard.guard import Guard
from shim.guard.routes import Routes
from shim.state.memory import State

# Asked with its route before a request that is no LLM call is relayed. May raise Rejected or Broken.
RelayCheck = Callable[[str], None]


@dataclass(frozen=True, eq=False)
class Backend:
    settings: Settings
    routes: Routes
    state: State
    guard: Guard
    lookups: Guard  # for model lists, token counts and moderations, which it only answers and records
    relay_checks: tuple[RelayCheck, ...]


class Switch:
    """Says which backend a new request meets. A request asks once, and keeps that one to its end."""

    def __init__(self, usual: Backend) -> None:
        self._backends = [usual]

    @property
    def current(self) -> Backend:
        return self._backends[-1]

    @contextmanager
    def to(self, backend: Backend) -> Iterator[None]:
        self._backends.append(backend)
        try:
            yield
        finally:
            self._backends.remove(backend)
