"""The proxy behind the `shim` fixture. It has a thread to itself, so a test may block or run its own loop."""

import asyncio
import os
from collections.abc import Coroutine, Iterator
from contextlib import AsyncExitStack, contextmanager
from threading import Thread
from typing import Any, TypeVar

from shim.app import running
from shim.backends import Experiment
from shim.catalogue.providers import PROVIDERS
from shim.clients import made_up
from shim.clients.base_urls import base_urls
from shim.guard.upstream import Request, Response, Upstream
from shim.judge import Verdict
from shim.pytest_plugin.marker import IDLE, MarkedPlan
from shim.records.record import Record, in_words
from shim.runs.log import SETTLE, CallLog, is_damaged
from shim.text import printable
from shim.wire.traffic import CHAT, EMBEDDINGS

T = TypeVar("T")


class Server:
    """One port for the whole session, so that a client made in an earlier test still reaches it."""

    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._stack = AsyncExitStack()
        self._thread = Thread(target=self._loop.run_forever, name="shim", daemon=True)
        self._thread.start()
        self.proxy = self.run(self._stack.enter_async_context(running(IDLE, private=True)))
        self.engine = self.proxy.engine

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    def close(self) -> None:
        self.run(self._stack.aclose())
        self.run(self._loop.shutdown_asyncgens())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()


class Shim:
    """What the `shim` fixture gives: where the proxy is, and what it has seen in this test."""

    def __init__(self, server: Server, plan: MarkedPlan) -> None:
        self.url = server.engine.url
        self.env = base_urls(self.url, plan.settings, os.environ) | dict.fromkeys(_key_variables(), "shim")
        self.env |= made_up.for_aws(os.environ) | made_up.for_google(self.url, os.environ)
        self._server = server
        self._plan = plan
        self._log = CallLog(plan.settings, is_damaged)
        self._hung = False

    @property
    def calls(self) -> list[Record]:
        """The chat calls that have ended, in the order in which they began."""
        return [call for call in self._ended if call.traffic is CHAT]

    @property
    def embeddings(self) -> list[Record]:
        """The embedding calls, likewise."""
        return [call for call in self._ended if call.traffic is EMBEDDINGS]

    @property
    def _ended(self) -> list[Record]:
        self._server.run(self._server.engine.settle(SETTLE))
        return self._log.by_start

    @property
    def verdicts(self) -> list[Verdict]:
        return [call.verdict for call in self.calls]

    @property
    def faults(self) -> list[str]:
        """The name of each fault that fired, retries included."""
        return [fault for call in self._ended for fault in call.faults]

    @property
    def unrecovered(self) -> list[Record]:
        """The calls whose damage reached the client, and that no later sound reply recovered."""
        self._server.run(self._server.engine.settle(SETTLE))
        return self._log.never_recovered

    def timeline(self) -> str:
        calls = self._ended
        return "\n".join(_line(n, call, calls[0].time) for n, call in enumerate(calls, 1)) or "no calls"

    def __repr__(self) -> str:
        return f"<shim on {self.url}>"

    @contextmanager
    def _playing(self) -> Iterator[None]:
        stack = AsyncExitStack()
        self._server.run(self._begin(stack))
        try:
            yield
        finally:
            self._server.run(stack.aclose())

    async def _begin(self, stack: AsyncExitStack) -> None:
        plan = self._plan
        proxy = self._server.proxy
        experiment = Experiment(
            settings=plan.settings,
            scenario=plan.scenario,
            source=plan.source,
            around=self._bounded,
            calls=[self._log],
        )
        await proxy.engine.cancel_calls()
        stack.enter_context(proxy.experiment(experiment))
        stack.push_async_callback(proxy.engine.cancel_calls)

    def _bounded(self, upstream: Upstream) -> Upstream:
        """An endless stall would otherwise hang the whole suite."""

        async def call(request: Request) -> Response:
            task = asyncio.current_task()
            assert task
            timer = task.get_loop().call_later(self._plan.timeout, self._cut, task)
            task.add_done_callback(lambda _: timer.cancel())
            return await upstream(request)

        return call

    def _cut(self, task: "asyncio.Task[Any]") -> None:
        self._hung = True
        task.cancel()

    def _hang_up(self) -> None:
        """A call that is still open has no record yet, and its faults must count."""
        engine = self._server.engine
        if not self._server.run(engine.settle(SETTLE / 10)):
            self._server.run(engine.cancel_calls())


def _key_variables() -> list[str]:
    """SDKs refuse to start without a key, and a call that misses the proxy must not spend a real one."""
    names: list[str] = []
    for provider in PROVIDERS:
        names += provider.keys[:1]
        names += filter(os.environ.get, provider.keys[1:] + provider.other_keys)
    return names


def _line(number: int, call: Record, start: float) -> str:
    when = f"{number:>2}  +{call.time - start:.2f}s  {call.status or '---'} {call.kind:<11}"
    return printable(
        f"{when} {call.model}  {call.duration:.2f}s  {call.chars} chars  {in_words(call)}"
    ).rstrip()
