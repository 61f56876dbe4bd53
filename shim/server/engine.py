"""The server: accepts a request, and hands it to the guard, the relay or our own routes."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Self

from aiohttp import web

from shim.config.settings import Settings, address
from shim.errors import cannot_listen
from shim.guard import shortage
from shim.guard.call import GuardedCall
from shim.guard.client import Client, ClientRequest, is_quick
from shim.guard.delivery import TRY_AGAIN
from shim.guard.headers import Headers, readable
from shim.guard.routes import SIMULATOR_URL, Routes, Target, joined
from shim.guard.upstream import Broken, OwnTrouble, Request
from shim.records.journal import Journal
from shim.records.record import Record
from shim.records.redaction import Redactor
from shim.server import body as bodies
from shim.server.access import Access
from shim.server.aiohttp_internals import keep_header_bytes
from shim.server.asks import Asks
from shim.server.body import Rejected
from shim.server.client import Collected, Connected
from shim.server.control import Control
from shim.server.guard_parts import GuardParts
from shim.server.provider import MAX_HEADER, Provider
from shim.server.relay import relay
from shim.state.baselines import Baselines
from shim.state.memory import State
from shim.wire import FORMATS, Failure, error_json, format_of

Protocols = Callable[[], asyncio.Protocol]

DRAINING = Failure(503, "shim: the proxy is shutting down; the request was not sent", "shim_shutdown")

_QUIET_TURNS = 5  # of the event loop, which takes a few to accept a connection and read from it


class Engine:
    """Use as `async with Engine(settings) as engine`. Before that, `guard.primary` can be replaced."""

    def __init__(self, settings: Settings, state: State | None = None, confined: bool = False) -> None:
        self._confined = confined
        self.state = state or State()
        self.access = Access(settings)
        self.redactor = Redactor([self.access.token])
        self.provider = Provider(settings.upstream_ca)
        files = {path: path == settings.record for path in (settings.journal, settings.record) if path}
        self._journals = [Journal(path, with_bodies) for path, with_bodies in files.items()]
        self.guard = self._guard(settings, [*self._journals], Baselines(self.state, files))
        # Asked with its route before a request that is no LLM call is relayed. May raise Rejected or Broken.
        self.before_relay: Callable[[str], None] = lambda route: None
        self.control = Control(self.state, self._journals)
        # Gets the HTTP protocol factory and gives the listener's, so that an addon can share the port.
        self.front: Callable[[Protocols], Protocols] = lambda http: http
        self.host, self.port = address(settings.listen)
        self._asks = Asks()
        self.draining = False
        self._active: dict[asyncio.Task[None], GuardedCall | None] = {}

    def _guard(
        self, settings: Settings, listeners: list[Callable[[Record], None]], baselines: Baselines
    ) -> GuardParts:
        routes = Routes(settings, self._confined)
        return GuardParts(settings, routes, self.provider, self.state, listeners, self.redactor, baselines)

    def reset(self, settings: Settings) -> None:
        """Start afresh on the same port: a new guard, with no budgets used and the same listeners.

        It knows no conversation and no baseline. What follows is a test, so later runs learn nothing from it.
        """
        self.state = self.control.state = State()
        watchers = self.guard.watchers
        self.guard = self._guard(settings, self.guard.listeners, Baselines(self.state, lasting=False))
        self.guard.watchers = watchers

    @property
    def settings(self) -> Settings:
        return self.guard.settings

    @property
    def url(self) -> str:
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.host, self.host)
        return f"http://{f'[{host}]' if ':' in host else host}:{self.port}"

    async def __aenter__(self) -> Self:
        keep_header_bytes()
        self._http = web.Server(
            self._handle,
            handler_cancellation=True,
            access_log=None,
            auto_decompress=False,
            max_line_size=MAX_HEADER,
            max_field_size=MAX_HEADER,
        )
        try:
            loop = asyncio.get_running_loop()
            self._listener = await loop.create_server(
                self.front(self._http), self.host, self.port, backlog=4096
            )
        except OSError as error:
            raise cannot_listen(self.settings.listen, error) from None
        self.port = self._listener.sockets[0].getsockname()[1]
        self.provider.own_ports.add(self.port)
        return self

    async def __aexit__(self, *_: object) -> None:
        """Stop listening, let open calls finish for `drain`, then end the rest."""
        self.draining = True
        self._listener.close()
        try:
            await self.settle(self.settings.drain)
        finally:
            await self.cancel_calls()
            self._http.pre_shutdown()
            await self._http.shutdown(1)
            await self.provider.close()
            await self.state.close()
            for journal in self._journals:
                journal.close()

    async def settle(self, timeout: float) -> bool:
        """Wait until no call is open, and so every record is published. False if some still are."""
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while self._active:
                    await asyncio.sleep(0.005)
        return not self._active

    async def outlast_clients(self) -> None:
        """After a program has ended: its last request may not have been read yet, and is its own."""
        quiet = 0
        with suppress(TimeoutError):
            async with asyncio.timeout(1):
                while quiet < _QUIET_TURNS:
                    await asyncio.sleep(0.003)
                    quiet = 0 if self._active or self._http.connections else quiet + 1
        await self.cancel_calls()

    async def cancel_calls(self) -> None:
        """End the open calls. Unless the proxy is shutting down, that is because their clients are gone."""
        if self.draining:
            self.cut_calls()
        else:
            for task in self._active:
                task.cancel()
        await self.settle(1)

    def cut_calls(self) -> None:
        """End the open calls, and tell their clients and the journal that the proxy did it."""
        for task, call in self._active.items():
            if call:
                call.stop(OwnTrouble("shutdown", "the proxy shut down before the call had ended"))
            task.cancel()

    def start_whole(
        self, path: str, given: Headers, body: bytes, client: Collected
    ) -> asyncio.Task[None] | None:
        """Start an addon's call at once, if all of its answer is held anyway. Any other takes the hop."""
        origin = self.access.hop_origin(given)
        if not (origin and path.startswith("/")) or self.settings.observe or self.draining:
            return None
        if not is_quick(given, body):
            return None
        target = self.guard.routes.intercepted(origin)
        path, headers = target.admit(path, given)
        url = joined(target.url, path)
        with suppress(Rejected):  # which the hop then tells the client
            if (ask := self._asks.read_now(url, body)) and ask.stream:
                self._asks.expect(url, body, ask)
            elif ask:
                call = self._call(given, client, Request(url, headers, body, ask), path, target)
                task = asyncio.create_task(call.run())
                self._active[task] = call
                task.add_done_callback(self._active.pop)
                return task
        return None

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        if self.draining:
            return _own_error(request, DRAINING)
        task, client = asyncio.current_task(), Connected(request)
        assert task
        self._active[task] = None
        try:
            answer = await self._dispatch(request, client)
            if not isinstance(answer, GuardedCall):
                return answer
            self._active[task] = answer
            # A call runs from here, because each chunk of a stream wakes every coroutine above its reader.
            await answer.run()
            return client.response
        except Rejected as rejected:
            return _error(request, rejected.failure)
        except OwnTrouble as trouble:
            return _own_error(request, trouble.failure)
        except MemoryError:
            failure = shortage.out_of_memory().failure
            if client.status:
                raise
            return _own_error(request, failure)
        except Broken as error:
            return _error(request, Failure(502, f"shim: {error}", "shim_error"))
        finally:
            del self._active[task]

    async def _dispatch(self, request: web.BaseRequest, client: Client) -> web.StreamResponse | GuardedCall:
        given, path = request.headers, request.raw_path
        self.redactor.learn(path, given)
        if not path.startswith("/"):
            raise Rejected(
                400, "not_intercepting", "this is a base URL; start it with --intercept to use it as a proxy"
            )
        if origin := self.access.hop_origin(given):
            target: Target | None = self.guard.routes.intercepted(origin)
        else:
            own_route = path.startswith("/_shim")
            self.access.check(given, own_route, self.guard.routes.holds_keys)
            if own_route:
                return await self.control(request)
            target, path = self.guard.routes.find(path, given)
        if target is None:
            routes = ", ".join(f"/{name}" for name in self.guard.routes.named)
            raise Rejected(
                404, "no_route", f"nothing is behind /; use {routes}, or start with --upstream URL"
            )
        path, headers = target.admit(path, given)
        url, body = joined(target.url, path), None
        if request.method == "POST" and format_of(url.raw_path):
            body = await bodies.read(request)
            if ask := await self._asks.read(url, given, body, self.settings.offline):
                return self._call(given, client, Request(url, headers, body, ask), path, target)
        if self.settings.offline or target.url is SIMULATOR_URL:
            raise Rejected(
                404, "offline", f"{request.method} {url.path} is not an LLM call, and no provider is live"
            )
        self.before_relay(target.route)
        headers = target.sign(headers, _key_header(request))
        response = await relay(self.provider, request, url, headers, body)
        self.redactor.learn_cookies(response.headers.getall("Set-Cookie", ()))
        return response

    def _call(self, given: Headers, client: Client, asked: Request, rest: str, target: Target) -> GuardedCall:
        floor = given.get("x-shim-min-chars")
        if floor is not None and not (floor.isdecimal() and len(floor) < 10):
            raise Rejected(400, "bad_request", "x-shim-min-chars must be a whole number")
        if "Accept-Encoding" in given:
            asked.headers["Accept-Encoding"] = readable(given["Accept-Encoding"])
        conversation = given.get("x-shim-conversation", "")[:200]
        return self.guard.built().handle(
            ClientRequest(asked, rest, target, conversation, int(floor) if floor else None), client
        )


def _key_header(request: web.BaseRequest) -> tuple[str, str]:
    """An endpoint outside the formats gets our key in the header where the client put its own."""
    usual = [format.key_header for format in FORMATS.values()]
    return next((header for header in usual if header[0] in request.headers), usual[0])


def _own_error(request: web.BaseRequest, failure: Failure) -> web.Response:
    response = _error(request, failure)
    response.headers.update(TRY_AGAIN)
    response.force_close()  # the retry may then reach another proxy, and this one gets a descriptor back
    return response


def _error(request: web.BaseRequest, failure: Failure) -> web.Response:
    headers = {"WWW-Authenticate": 'Basic realm="shim"'} if failure.status == 401 else {}
    body = error_json(request.raw_path, failure)
    response = web.Response(
        status=failure.status, body=body, content_type="application/json", headers=headers
    )
    if not request.content.is_eof():
        response.force_close()  # the rest of the request is still to come, and will not be read
    return response
