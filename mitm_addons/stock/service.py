"""The one engine that normalize.py and chaos.py share under stock mitmproxy."""

import asyncio
import logging
from typing import ClassVar, NamedTuple

from mitmproxy import ctx
from yarl import URL

from shim.app import running
from shim.bounded import BoundedMap
from shim.config.settings import Settings
from shim.errors import UsageError
from shim.guard.parts import Listeners
from shim.mitm_addons.lazy import read_recording
from shim.records.record import Record
from shim.server.engine import Engine

_UNCLAIMED = 4096  # records whose flows ended without their id

log = logging.getLogger("shim")


class Setup(NamedTuple):
    """All that an engine is started with: our settings, and those of mitmproxy's that it must obey."""

    settings: Settings
    onward: URL | None


class Service:
    """Runs an engine on one setup. Once closed, it lets its open calls finish."""

    # The newest that was given each Toxiproxy port. A reloaded script finds its predecessor's here.
    _holders: ClassVar[dict[str, asyncio.Task[None]]] = {}

    def __init__(self, setup: Setup, first: bool) -> None:
        self.setup = setup
        self.records: BoundedMap[str, Record] = BoundedMap(_UNCLAIMED)
        self.engine: asyncio.Future[Engine | UsageError] = asyncio.Future()
        self.closing = asyncio.Event()
        port = setup.settings.toxiproxy_api
        self._task = asyncio.create_task(self._run(first, self._holders.get(port or "")))
        if port:
            self._holders[port] = self._task

    async def _run(self, first: bool, holder: asyncio.Task[None] | None) -> None:
        if holder:
            await asyncio.wait([holder])
        settings, onward = self.setup
        listeners = Listeners([self._keep])
        try:
            async with running(settings, listeners, read_recording=read_recording, via=onward) as proxy:
                self.engine.set_result(proxy.engine)
                await self.closing.wait()
        except UsageError as error:
            log.error("shim: %s", error)
            self.engine.set_result(error)
            if first:  # later, a mistyped option must not cost the user the flows in mitmweb
                ctx.master.shutdown()

    def cut_calls(self) -> None:
        if self.engine.done() and isinstance(engine := self.engine.result(), Engine):
            engine.cut_calls()

    def _keep(self, record: Record) -> None:
        self.records.put(record.id, record.without_bodies())
