"""The addon behind normalize.py and chaos.py. Loaded together, in either order, they act as one."""

import asyncio
import logging
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import ClassVar, Literal, NamedTuple

from mitmproxy import ctx, exceptions, http, tls
from mitmproxy.addonmanager import Loader
from multidict import CIMultiDict

from shim.config.flags import OPTIONS, load_settings
from shim.config.hosts import ProviderHosts
from shim.config.settings import Settings
from shim.errors import UsageError
from shim.faults import library
from shim.guard.saved import Past, read_saved
from shim.mitm_addons import handover, internals
from shim.mitm_addons.shortcut import Shortcut
from shim.mitm_addons.stock.service import Service, Setup
from shim.records.record import Record, in_words
from shim.records.redaction import Redactor
from shim.server.engine import Engine
from shim.server.websocket import falls_back, is_handshake
from shim.text import printable
from shim.wire import End, Failure, format_of, read_ask

_MITMPROXYS_JOB = ("listen", "intercept", "log", "scenario")
_OURS = {f"shim_{flag}".replace("-", "_"): OPTIONS[flag] for flag in OPTIONS if flag not in _MITMPROXYS_JOB}
NEED_A_NEW_ENGINE = {*_OURS, "scenario", "ssl_verify_upstream_trusted_ca", "mode", "upstream_auth"}
_PREFIX = "shim: "
_RECOVERED = ":warning:"
_DEGRADED = ":red_circle:"
log = logging.getLogger("shim")


def declare(loader: Loader, chaos: bool) -> None:
    for name, (metavar, help) in _OURS.items():
        if metavar.endswith("…"):
            loader.add_option(name, Sequence[str], [], help)
        elif metavar:
            loader.add_option(name, str, "", help)
        else:
            loader.add_option(name, bool, False, help)
    internals.accept_single_value("shim_upstream")
    if chaos:
        _, help = OPTIONS["scenario"]
        loader.add_option("scenario", str, "", help)


def read(guard: bool, chaos: bool) -> Settings:
    """The settings for the scripts that are loaded. Raises UsageError."""
    flags = {name.removeprefix("shim_"): getattr(ctx.options, name) or None for name in _OURS}
    flags["listen"] = "127.0.0.1:0"
    if not guard:
        flags["observe"] = True
    if chaos:
        flags["scenario"] = ctx.options.scenario or None
    return load_settings(flags, upstream_ca=ctx.options.ssl_verify_upstream_trusted_ca)


def mark(flow: http.HTTPFlow, kind: str, detail: str, degraded: bool) -> None:
    verdict = _PREFIX + kind
    if detail:
        verdict += printable(f": {detail}")
    theirs = [line for line in flow.comment.splitlines() if not line.startswith(_PREFIX)]
    if _PREFIX in flow.comment and flow.marked in (_RECOVERED, _DEGRADED):
        flow.marked = ""  # a replayed flow gets a new verdict
    flow.comment = "\n".join([*theirs, verdict])
    if degraded:
        if not flow.marked:
            flow.marked = _RECOVERED if kind == "ok" else _DEGRADED
        log.warning("%s [%s]", verdict, printable(flow.request.host + flow.request.path.partition("?")[0]))


def mark_live(flow: http.HTTPFlow, record: Record) -> None:
    mark(flow, record.kind, in_words(record), record.kind not in ("ok", "cancelled") or record.recovered)


def mark_saved(flow: http.HTTPFlow, settings: Settings, past: Past) -> None:
    request = flow.request
    response = flow.response
    if not response or response.raw_content is None:
        return mark(flow, "unjudged", "the flow holds no response body", bool(flow.error))
    try:
        ask = read_ask(request.path, request.content or b"")
        body = response.content or b""
    except ValueError:
        return mark(flow, "unjudged", "a body cannot be read", False)
    assert ask
    end: End = "aborted" if flow.error else "complete"
    contract = settings.contract_for(settings.policy_for(ask.model, request.host))
    verdict = past.judge(ask, read_saved(ask, body, response.status_code, end), contract)
    redactor = Redactor()
    redactor.learn(request.url, CIMultiDict(request.headers.items(multi=True)))
    redactor.learn_body(ask)
    redactor.learn_cookies(response.headers.get_all("Set-Cookie"))
    verdict = redactor.verdict(verdict)
    detail = verdict.evidence
    if verdict.silent:
        detail = f"silent: {detail}"
    return mark(flow, verdict.kind, detail, degraded=verdict.kind != "ok")


class _HandedOver(NamedTuple):
    service: Service
    chunks: list[bytes]  # of a response that is streamed


class Addon:
    """Each script adds one. The first that is loaded does the work of both."""

    loaded: ClassVar[list["Addon"]] = []
    # Those that were handed over. A reloaded script finds its predecessor's here.
    _flows: ClassVar[dict[http.HTTPFlow, _HandedOver]] = {}

    def __init__(self, role: Literal["guard", "chaos"]) -> None:
        self.name = f"shim-{role}"
        self._service: Service | None = None
        self._running = False
        self._settings = Settings()
        self._hosts = ProviderHosts(self._settings.intercept_host)
        self._past = Past()
        self._last = Shortcut(f"{self.name}-last", self._last_word)

    def load(self, loader: Loader) -> None:
        declare(loader, chaos=self.name == "shim-chaos")
        self.loaded.append(self)
        ctx.master.addons.add(self._last)

    def configure(self, updated: set[str]) -> None:
        if NEED_A_NEW_ENGINE.intersection(updated):
            self.loaded[0]._reconfigure()

    def running(self) -> None:
        self._running = True
        self.loaded[0]._reconfigure()

    def done(self) -> None:
        if self in self.loaded:
            self.loaded.remove(self)
        if self._last in ctx.master.addons:
            ctx.master.addons.remove(self._last)
        if self._service:
            self._service.closing.set()
        if ctx.master.should_exit.is_set():
            if self._service:
                self._service.cut_calls()
            for flow in self._flows:  # open flows are about to be saved
                handover.restore(flow)
        elif self.loaded:
            self.loaded[0]._reconfigure()

    def _reconfigure(self) -> None:
        names = {addon.name for addon in self.loaded}
        try:
            settings = read(guard="shim-guard" in names, chaos="shim-chaos" in names)
            if settings.scenario:
                library.load(settings.scenario)
            self._hosts = ProviderHosts(settings.intercept_host)
            self._settings = settings
        except UsageError as error:
            raise exceptions.OptionsError(f"shim: {error}") from None
        if self._running and ctx.options.server:
            handover.prepare()
            self._start()

    def _start(self) -> Service:
        old = self._service
        setup = Setup(self._settings, internals.upstream_proxy())
        if old and old.setup == setup:
            return old
        if old:
            old.closing.set()
        self._service = Service(setup, first=not old)
        return self._service

    def tls_clienthello(self, data: tls.ClientHelloData) -> None:
        address = data.context.server.address
        to_a_provider = address and self._hosts.includes(*address[:2])
        if to_a_provider and b"http/1.1" in data.client_hello.alpn_protocols:
            data.context.client.alpn = b"http/1.1"  # HTTP/2 clients would share five connections

    async def requestheaders(self, flow: http.HTTPFlow) -> None:
        request = flow.request
        upload = self._is_transfer(flow) and handover.may_be_large(request)
        # A streamed request is on its way before `request` is called.
        if upload or ctx.options.stream_large_bodies or handover.is_oversized_call(request):
            await self._hand_over(flow)
        if upload and not flow.response:
            handover.stream(request)

    def _is_transfer(self, flow: http.HTTPFlow) -> bool:
        """Whether it goes to a provider and is no LLM call, as with files."""
        return self._is_provider(flow.request) and not self._is_call(flow)

    async def _last_word(self, flow: http.HTTPFlow) -> Engine | None:
        """Our `request` hook. It runs after all others, so that they see the real host."""
        engine = await self._hand_over(flow)
        # mitmweb and the console show a request's body only once its hooks have returned.
        if internals.has_flow_view():
            return None
        return engine

    async def _hand_over(self, flow: http.HTTPFlow) -> Engine | None:
        needs_an_answer = flow.live and not (flow.response or flow.error)
        if self is not self.loaded[0] or not needs_an_answer or flow in self._flows:
            return None
        must_stay_here = self._settings.offline and self._is_provider(flow.request)
        if not (self._is_call(flow) or must_stay_here or self._can_use_http(flow.request)):
            return None
        service = self._service or self._start()
        engine = await asyncio.shield(service.engine)
        if isinstance(engine, UsageError):  # traffic must not flow unguarded while it looks guarded
            handover.refuse(flow, Failure(503, f"shim: {engine}", "shim_error"))
            mark(flow, "error", str(engine), degraded=True)
            return None
        handover.hand_over(flow, engine)
        self._flows[flow] = _HandedOver(service, [])
        return engine

    def _is_call(self, flow: http.HTTPFlow) -> bool:
        request = flow.request
        if request.method != "POST":
            return False
        format = format_of(request.path)
        if not format or _is_left_alone(request):
            return False
        if self._is_provider(request) or format.distinctive_path:
            return True
        with suppress(ValueError):  # all sorts of services have a /messages or a /responses
            ask = read_ask(request.path, request.content or b"")
            return bool(ask and ask.model)
        return False

    def _can_use_http(self, request: http.Request) -> bool:
        """The engine turns such a WebSocket down, and then gets a call that it can judge."""
        headers = CIMultiDict(request.headers.items())
        return is_handshake(headers) and falls_back(request.path, headers) and not _is_left_alone(request)

    def _is_provider(self, request: http.Request) -> bool:
        return self._hosts.includes(request.host, request.port)

    def responseheaders(self, flow: http.HTTPFlow) -> None:
        response = flow.response
        assert response
        is_ours = flow in self._flows and handover.take_back(flow)
        if is_ours and response.stream:
            chunks = self._flows[flow].chunks

            def keep(chunk: bytes) -> list[bytes]:
                chunks.append(chunk)
                return handover.passed_on(chunk)

            response.stream = keep if format_of(flow.request.path) else True
        elif flow.live and self._is_transfer(flow):
            to_come = response.raw_content is None  # and not made up by an addon
            if to_come and handover.may_be_large(response):
                handover.stream(response)

    def response(self, flow: http.HTTPFlow) -> None:
        if self is not self.loaded[0]:
            return
        if flow not in self._flows:
            if not flow.live and self._is_call(flow):
                mark_saved(flow, self._settings, self._past)
            return
        service, chunks = self._flows.pop(flow)
        handover.take_back(flow)
        if flow.response and chunks:
            flow.response.raw_content = b"".join(chunks)  # so that a stream can be read and saved
        record = None
        if flow.response:
            record = service.records.pop(flow.response.headers.get("x-shim-id", ""), None)
        if record:
            mark_live(flow, record)
        elif flow.error:
            if flow.client_conn.connected:
                mark(flow, "interrupted", "the connection ended before the response did", degraded=True)
            else:
                mark(flow, "cancelled", "the client left", degraded=False)

    error = response


def _is_left_alone(request: http.Request) -> bool:
    """By `ignore_hosts` or `allow_hosts`, which mitmproxy itself applies to TLS only."""

    def is_listed(patterns: list[str]) -> bool:
        return any(re.search(each, f"{request.host}:{request.port}", re.IGNORECASE) for each in patterns)

    allowed = not ctx.options.allow_hosts or is_listed(ctx.options.allow_hosts)
    return not allowed or is_listed(ctx.options.ignore_hosts)
