"""The addon behind normalize.py and chaos.py. Loaded together, in either order, they act as one."""

import asyncio
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any, ClassVar, Literal

from mitmproxy import ctx, exceptions, http, tls
from mitmproxy.addonmanager import Loader

from shim.cli.options import OPTIONS, load_settings
from shim.config.settings import Settings
from shim.errors import UsageError
from shim.faults import library
from shim.guard.recorded import Past
from shim.mitm_addons import bodies, handover
from shim.mitm_addons.hosts import Hosts
from shim.mitm_addons.shortcut import Shortcut
from shim.mitm_addons.stock import marks
from shim.mitm_addons.stock.service import Service, Setup
from shim.server.engine import Engine
from shim.wire import Failure, format_of, read_ask

_MITMPROXYS_JOB = ("listen", "intercept", "log", "scenario")
_OPTIONS = {
    f"shim_{flag}".replace("-", "_"): OPTIONS[flag] for flag in OPTIONS if flag not in _MITMPROXYS_JOB
}
_WATCHED = {*_OPTIONS, "scenario", "ssl_verify_upstream_trusted_ca", "mode", "upstream_auth"}


class Addon:
    """Each script adds one. The first that is loaded does the work of both."""

    loaded: ClassVar[list["Addon"]] = []
    # Those that were handed over. A reloaded script finds its predecessor's here.
    _flows: ClassVar[dict[http.HTTPFlow, tuple[Service, list[bytes]]]] = {}

    def __init__(self, role: Literal["guard", "chaos"]) -> None:
        self.name = f"shim-{role}"
        self._station: Service | None = None
        self._settings, self._running = Settings(), False
        self._hosts, self._past = Hosts(self._settings), Past()
        self._last = Shortcut(f"{self.name}-last", self._last_word)

    def load(self, loader: Loader) -> None:
        for name, (metavar, help) in _OPTIONS.items():
            many = metavar.endswith("…")
            kind: Any = Sequence[str] if many else str if metavar else bool
            loader.add_option(name, kind, [] if many else "" if metavar else False, help)
        waiting = ctx.options.deferred
        if isinstance(waiting.get("shim_upstream"), str):  # config.yaml may give one value without a list
            waiting["shim_upstream"] = [waiting["shim_upstream"]]
        if self.name == "shim-chaos":
            loader.add_option("scenario", str, "", OPTIONS["scenario"][1])
        self.loaded.append(self)
        ctx.master.addons.add(self._last)

    def configure(self, updated: set[str]) -> None:
        if _WATCHED.intersection(updated):
            self.loaded[0]._reconfigure()

    def running(self) -> None:
        self._running = True
        self.loaded[0]._reconfigure()

    def done(self) -> None:
        if self in self.loaded:
            self.loaded.remove(self)
        if self._last in ctx.master.addons:
            ctx.master.addons.remove(self._last)
        if self._station:
            self._station.closing.set()
        if ctx.master.should_exit.is_set():
            if self._station:
                self._station.cut_calls()
            for flow in self._flows:  # open flows are about to be saved
                handover.restore(flow)
        elif self.loaded:
            self.loaded[0]._reconfigure()

    def _reconfigure(self) -> None:
        roles, options = {addon.name for addon in self.loaded}, ctx.options
        flags = {name.removeprefix("shim_"): getattr(options, name) or None for name in _OPTIONS}
        flags |= {"listen": "127.0.0.1:0"} | ({} if "shim-guard" in roles else {"observe": True})
        flags["scenario"] = (options.scenario or None) if "shim-chaos" in roles else None
        try:
            settings = load_settings(flags, upstream_ca=options.ssl_verify_upstream_trusted_ca)
            if settings.scenario:
                library.load(settings.scenario)
            self._settings, self._hosts = settings, Hosts(settings)
        except UsageError as error:
            raise exceptions.OptionsError(f"shim: {error}") from None
        if self._running and options.server:
            handover.prepare()
            self._start()

    def _start(self) -> Service:
        old, setup = self._station, Setup.of(self._settings)
        if old and old.setup == setup:
            return old
        if old:
            old.closing.set()
        self._station = Service(setup, first=not old)
        return self._station

    def tls_clienthello(self, data: tls.ClientHelloData) -> None:
        address = data.context.server.address
        if address and self._hosts.hold(*address[:2]) and b"http/1.1" in data.client_hello.alpn_protocols:
            data.context.client.alpn = b"http/1.1"  # HTTP/2 clients would share five connections

    async def requestheaders(self, flow: http.HTTPFlow) -> None:
        request = flow.request
        upload = self._is_transfer(flow) and bodies.may_be_large(request)
        # A streamed request is on its way before `request` is called.
        if upload or ctx.options.stream_large_bodies or bodies.is_oversized_call(request):
            await self._hand_over(flow)
        if upload and not flow.response:
            bodies.stream(request)

    def _is_transfer(self, flow: http.HTTPFlow) -> bool:
        """Whether it goes to a provider and is no LLM call, as with files."""
        return self._hosts.hold(flow.request.host, flow.request.port) and not self._is_call(flow)

    async def _last_word(self, flow: http.HTTPFlow) -> Engine | None:
        """Our `request` hook. It runs after all others, so that they see the real host."""
        engine = await self._hand_over(flow)
        # mitmweb and the console show a request's body only once its hooks have returned.
        return None if "view" in ctx.master.addons.lookup else engine

    async def _hand_over(self, flow: http.HTTPFlow) -> Engine | None:
        if self is not self.loaded[0] or not flow.live or flow.response or flow.error or flow in self._flows:
            return None
        provider = self._hosts.hold(flow.request.host, flow.request.port)
        if not (self._is_call(flow) or (provider and self._settings.offline)):
            return None
        station = self._station or self._start()
        engine = await asyncio.shield(station.engine)
        if isinstance(engine, UsageError):  # traffic must not flow unguarded while it looks guarded
            handover.refuse(flow, Failure(503, f"shim: {engine}", "shim_error"))
            marks.mark(flow, "error", str(engine), True)
            return None
        handover.hand_over(flow, engine)
        self._flows[flow] = (station, [])
        return engine

    def _is_call(self, flow: http.HTTPFlow) -> bool:
        request, options = flow.request, ctx.options
        if request.method != "POST" or not (format := format_of(request.path)):
            return False
        listed = partial(re.search, string=f"{request.host}:{request.port}", flags=re.IGNORECASE)
        if any(map(listed, options.ignore_hosts)) or not any(map(listed, options.allow_hosts or [""])):
            return False  # mitmproxy applies these to TLS only
        if self._hosts.hold(request.host, request.port) or format.name in ("openai-chat", "gemini"):
            return True
        with suppress(ValueError):  # all sorts of services have a /messages or a /responses
            return bool((ask := read_ask(request.path, request.content or b"")) and ask.model)
        return False

    def responseheaders(self, flow: http.HTTPFlow) -> None:
        if flow in self._flows and handover.take_back(flow) and flow.response and flow.response.stream:
            chunks = self._flows[flow][1]

            def keep(chunk: bytes) -> list[bytes]:
                chunks.append(chunk)
                return [chunk] if chunk else []

            flow.response.stream = keep if format_of(flow.request.path) else True
        elif flow.live and flow.response and self._is_transfer(flow):
            to_come = flow.response.raw_content is None  # and not made up by an addon
            if to_come and bodies.may_be_large(flow.response):
                bodies.stream(flow.response)

    def response(self, flow: http.HTTPFlow) -> None:
        if self is not self.loaded[0]:
            return
        if flow not in self._flows:
            if not flow.live and self._is_call(flow):
                marks.mark_saved(flow, self._settings, self._past)
            return
        station, chunks = self._flows.pop(flow)
        handover.take_back(flow)
        if flow.response and chunks:
            flow.response.data.content = b"".join(chunks)  # so that a stream can be read and saved
        if flow.response and (
            record := station.records.pop(flow.response.headers.get("x-shim-id", ""), None)
        ):
            marks.mark_live(flow, record)
        elif flow.error:
            if flow.client_conn.connected:
                marks.mark(flow, "interrupted", "the connection ended before the response did", True)
            else:
                marks.mark(flow, "cancelled", "the client left", False)

    error = response
