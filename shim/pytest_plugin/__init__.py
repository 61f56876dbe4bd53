"""The `shim` fixture and the `chaos` marker.

Every pytest run in the environment loads this module, so it imports nothing of ours until it is used.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, TypeVar

import pytest

if TYPE_CHECKING:
    from shim.pytest_plugin.proxy import Server, Shim

__all__ = ["each_scenario"]

F = TypeVar("F", bound=Callable[..., Any])


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "chaos(scenario, faults=..., shield=False): run the test against a degraded LLM provider;"
        " the scenario is a library name or a path",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    """Put `shim` after the autouse and wider fixtures, and before those that may make a client."""
    if not isinstance(item, pytest.Function):
        return
    known = item._fixtureinfo.name2fixturedefs
    used = "shim" in known and known["shim"][-1].func.__module__ == __name__
    # Many suites have a bare `chaos` marker of their own.
    if used or any(marker.args or marker.kwargs for marker in item.iter_markers("chaos")):
        asked = [n for n in item._fixtureinfo.argnames if n in known and known[n][-1].scope == "function"]
        names = item.fixturenames
        at = min(map(names.index, asked), default=len(names))
        item.fixturenames = list(dict.fromkeys([*names[:at], "shim", *names[at:]]))


@pytest.fixture(scope="session")
def _shim_server(pytestconfig: pytest.Config) -> Iterator[Server]:
    from shim.pytest_plugin import hooks, proxy

    if not pytestconfig.pluginmanager.is_registered(hooks):
        pytestconfig.pluginmanager.register(hooks)
    server = proxy.Server()
    yield server
    server.close()


@pytest.fixture(scope="session")
def shim_url(_shim_server: Server) -> str:
    """The proxy's URL, for a client that outlives one test."""
    return _shim_server.engine.url


@pytest.fixture
def shim(request: pytest.FixtureRequest, _shim_server: Server) -> Iterator[Shim]:
    """Points the LLM SDKs at a simulated provider, and gives the `calls`, `verdicts` and `faults`."""
    from shim.pytest_plugin.hooks import attached

    yield from attached(request.node, _shim_server)


def each_scenario(*scenarios: Any, without: str | Iterable[str] = (), **options: Any) -> Callable[[F], F]:
    """Run a test once for each scenario, or for the whole library. `options` are the marker's."""
    from shim.faults import library

    left_out = {without} if isinstance(without, str) else set(without)
    if unknown := left_out - set(library.names()):
        raise ValueError(f"no scenario is named {min(unknown)!r}; `shim scenario list` shows the library")
    # Some of the library cannot touch a given program, such as one that uses no tools.
    options = {"must_fire": bool(scenarios)} | options
    parameters = [
        pytest.param(name, id=str(name), marks=pytest.mark.chaos(name, **options))
        for name in scenarios or library.names()
        if name not in left_out
    ]
    return lambda test: pytest.mark.usefixtures("shim")(
        pytest.mark.parametrize("shim", parameters, indirect=True)(test)
    )
