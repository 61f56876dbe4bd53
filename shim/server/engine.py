"""The server: accepts a request, and hands it to the guard, the relay or our own routes."""

import asyncio
import re
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import cached_property
from typing import Final

from aiohttp import web
from yarl import URL

from shim.config.hosts import ProviderHosts, host_and_port, reaches_loopback
from shim.config.settings import Settings, address
from shim.errors import cannot_listen
from shim.guard import shortage, sigv4
from shim.guard.addressing import joined
from shim.guard.call import GuardedCall
from shim.guard.client import Client, ClientRequest, is_quick
from shim.guard.headers import Headers, readable
from shim.guard.target import SIMULATOR_URL, Target
from shim.guard.upstream import Broken, OwnTrouble, Request
from shim.records.redaction import Redactor
from shim.server import unjudged, websocket
from shim.server.access import Access
from shim.server.aiohttp_internals import keep_header_bytes, shut_down
from shim.server.asks import Asks, Rejected, read_body
from shim.server.backend import Backend, Switch
from shim.server.client import Collected, Connected
from shim.server.control import Control
from shim.server.llm_requests import is_for_a_provider
from shim.server.outside import Outside
from shim.server.provider import MAX_HEADER, Provider
from shim.server.refusals import DRAINING, refusal, try_again
from shim.server.relay import relay
from shim.wire import FORMATS, Failure, format_of
from shim.wire.formats.side import side_of

Protocols = Callable[[], asyncio.Protocol]
# Gets the HTTP protocol factory and gives the listener's, so that an addon can share the port.
Front = Callable[[Protocols], Protocols]

_WHOLE_URL = re.compile(r"(https?://[^/?]+)/?(.*)", re.DOTALL)  # as a request to a proxy has it
_QUIET_TURNS = 5  # of the event loop, which takes a few to accept a connection and read from it


class Engine:
    """`settings` give its address and what it intercepts. All else comes from a request's backend."""

    def __init__(
        self,
        settings: Settings,
        switch: Switch,
        access: Access,
        provider: Provider,
        redactor: Redactor,
        control: Control,
        unjudged: Counter[str],
    ) -> None:
        self.settings: Final = settings
        self.access: Final = access
        self.provider: Final = provider
        self.unjudged: Final = unjudged  # requests, by endpoint
        self.host, self.port = address(settings.listen)
        self.draining = False
        self.twins: dict[int, Engine] = {}  # by port
        self._front: Front | None = None
        self._switch = switch
        self._redactor = redactor
        self._control = control
        self._asks = Asks()
        self._active: dict[asyncio.Task[None], GuardedCall | None] = {}
        self._http = web.Server(
            self._handle,
            handler_cancellation=True,
            access_log=None,
            auto_decompress=False,
            max_line_size=MAX_HEADER,
            max_field_size=MAX_HEADER,
        )

    @property
    def url(self) -> str:
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.host, self.host)
        return f"http://{host_and_port(host, self.port)}"

    @property
    def outside(self) -> Outside | None:
        """If there is one, all of a program's HTTP comes here, and not only that for providers."""
        return self._switch.current.outside

    @property
    def open_requests(self) -> list[asyncio.Task[None]]:
        return list(self._active)

    @cached_property
    def provider_hosts(self) -> ProviderHosts:
        return ProviderHosts(self.settings.intercept_host)

    def listens_at(self, host: str, port: int) -> bool:
        return port == self.port and reaches_loopback(host)

    @asynccontextmanager
    async def listening(self, front: Front | None) -> AsyncIterator[None]:
        """At the end, it stops listening, lets open calls finish for `drain`, and then ends the rest."""
        keep_header_bytes()
        self._front = front
        protocols = front(self._http) if front else self._http
        try:
            loop = asyncio.get_running_loop()
            listener = await loop.create_server(protocols, self.host, self.port, backlog=4096)
        except OSError as error:
            raise cannot_listen(self.settings.listen, error) from None
        self.port = listener.sockets[0].getsockname()[1]
        try:
            yield
        finally:
            self.draining = True
            listener.close()
            await self._drain()

    @asynccontextmanager
    async def twin(self, switch: Switch) -> AsyncIterator["Engine"]:
        """Another engine behind the same front, on a port of its own. The address must ask for port 0."""
        twin = Engine(
            self.settings, switch, self.access, self.provider, self._redactor, self._control, self.unjudged
        )
        async with twin.listening(self._front):
            self.twins[twin.port] = twin
            yield twin

    async def _drain(self) -> None:
        try:
            await self.settle(self._switch.usual.settings.drain)
        finally:
            await self.cancel_calls()
            await shut_down(self._http, 1)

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
                    quiet += 1
                    if self._active or self._http.connections:
                        quiet = 0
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
        backend = self._switch.current
        origin = self.access.hop_origin(given)
        if not (origin and path.startswith("/") and is_quick(given, body)):
            return None
        if backend.settings.observe or self.draining:
            return None
        if backend.outside and not self._is_provider(URL(origin), backend.outside):
            return None
        self._redactor.learn(path, given)
        target = backend.routes.intercepted(origin)
        path, headers = target.admit(path, given)
        url = joined(target.url, path)
        try:
            ask = self._asks.read_now(url, body)
            if not ask:
                return None
            if ask.stream:
                self._asks.expect(url, body, ask)
                return None
            asked = _client_request(given, Request(url, headers, body, ask), path, target)
        except Rejected:
            return None  # the hop then tells the client
        call = backend.guard.handle(asked, client)
        task = asyncio.create_task(call.run())
        self._active[task] = call
        task.add_done_callback(self._active.pop)
        return task

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        if self.draining:
            return try_again(request, DRAINING)
        client = Connected(request)
        task = asyncio.current_task()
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
            return refusal(request, rejected.failure)
        except OwnTrouble as trouble:
            return try_again(request, trouble.failure)
        except MemoryError:
            failure = shortage.out_of_memory().failure
            if client.status:
                raise
            return try_again(request, failure)
        except Broken as error:
            return refusal(request, Failure(502, f"shim: {error}", "shim_error"))
        finally:
            del self._active[task]

    async def _dispatch(self, request: web.BaseRequest, client: Client) -> web.StreamResponse | GuardedCall:
        backend = self._switch.current
        given = request.headers
        path = request.raw_path
        self._redactor.learn(path, given)
        origin = self.access.hop_origin(given)
        body = None
        if backend.outside:
            if not origin:
                origin, path = self._addressed(path)
            if origin:
                url = URL(origin + path, encoded=True)
                is_llm, body = await self._is_llm_traffic(request, url, backend.outside, backend)
                if not is_llm:
                    return await backend.outside.answer(request, url, body, self.provider, self._redactor)
        if not path.startswith("/"):
            raise Rejected(
                400, "not_intercepting", "this is a base URL; start it with --intercept to use it as a proxy"
            )
        if origin:
            target: Target | None = backend.routes.intercepted(origin)
        else:
            if not path.startswith("/_shim"):
                self.access.check(given, False, backend.routes.spends_keys(given))
            elif in_lane := self._enter_lane(request, path):
                backend, path = in_lane
            else:
                self.access.check(given, own_route=True, holds_keys=False)
                return await self._control(request)
            target, path = backend.routes.find(path, given)
            if target:
                target = backend.routes.screened(target, path, given)
        if target is None:
            names = ", ".join(f"/{name}" for name in backend.routes.named)
            raise Rejected(404, "no_route", f"nothing is behind /; use {names}, or start with --upstream URL")
        path, headers = target.admit(path, given)
        url = joined(target.url, path)
        if request.method == "POST" and format_of(url.raw_path):
            body = body or await read_body(request)
            if ask := await self._asks.read(url, given, body, backend.settings.offline):
                asked = _client_request(given, Request(url, headers, body, ask), path, target)
                return backend.guard.handle(asked, client)
        offline = backend.settings.offline or target.url is SIMULATOR_URL
        side = side_of(request.method, url.raw_path_qs, given)
        if (
            side
            and "Upgrade" not in given
            and (side.traffic.is_guarded or offline or backend.settings.record)
        ):
            body = body or await read_body(request)
            ask = await self._asks.read_side(side, url, given, body)
            # With no model it may be some other API's request, which must not be judged or repeated.
            if ask and (ask.model or offline or not side.traffic.is_guarded):
                asked = _client_request(given, Request(url, headers, body, ask), path, target)
                if side.traffic.is_guarded:
                    return backend.guard.handle(asked, client)
                return backend.lookups.handle(asked, client)
            if offline and not unjudged.endpoint_of(request.method, url.path, body):
                raise Rejected(400, "bad_request", f"the body is not a JSON request that {url.path} takes")
        if target.refusal:
            return refusal(request, target.refusal)
        if unjudged.needs_body(request.method, url.path):
            body = body or await read_body(request)
        self._admit_unjudged(request, url, body, offline)
        for check in backend.relay_checks:
            check(target.route)
        headers = target.sign(headers, _key_header(request))
        if scope := target.resigns(given):
            body = body or await read_body(request)
            headers = await self.provider.signer.signed(request.method, url, headers, body, scope)
        response = await relay(self.provider, request, url, headers, body)
        self._redactor.learn_cookies(response.headers.getall("Set-Cookie", ()))
        return response

    def _addressed(self, target: str) -> tuple[str | None, str]:
        """The origin and the path in a request line. Our own origin counts as none.

        Some clients ignore a port in NO_PROXY, and so ask us for our own URLs as they would ask a proxy.
        """
        if not (whole := _WHOLE_URL.fullmatch(target)):
            return None, target
        path = f"/{whole[2]}"
        try:
            url = URL(whole[1]).origin()
        except ValueError:
            raise Rejected(400, "bad_request", "the request's URL has no usable host and port") from None
        if self.listens_at(url.raw_host or "", url.port or 0):
            return None, path
        return str(url), path

    def _is_provider(self, url: URL, outside: Outside) -> bool:
        host, port = url.raw_host or "", url.port or 0
        return self.provider_hosts.includes(host, port) and not outside.is_own(host, port)

    async def _is_llm_traffic(
        self, request: web.BaseRequest, url: URL, outside: Outside, backend: Backend
    ) -> tuple[bool, bytes | None]:
        """Also gives the body, if it had to be read. A server of the run's own keeps its calls."""
        if self._is_provider(url, outside):
            return True, None
        if outside.is_own(url.raw_host or "", url.port or 0):
            return False, None
        return await is_for_a_provider(request, url, backend.routes, self._asks)

    def _enter_lane(self, request: web.BaseRequest, path: str) -> tuple[Backend, str] | None:
        lane, path = self._switch.lane_of(path)
        if not lane:
            return None
        # Only the token's holder was told the lane's id. It stands for the token, which few SDKs can send.
        if not self.access.token:
            self.access.check(request.headers, False, lane.backend.routes.spends_keys(request.headers))
        lane.enter(request.content_length or 0)
        return lane.backend, path

    def _admit_unjudged(self, request: web.BaseRequest, url: URL, body: bytes | None, offline: bool) -> None:
        """Count a request that the guard will not see, and raise Rejected if it is not to be relayed."""
        endpoint = unjudged.endpoint_of(request.method, url.path, body)
        if websocket.is_handshake(request.headers):
            if offline or websocket.falls_back(url.path, request.headers):
                raise Rejected(426, "use_http", "a WebSocket cannot be judged or simulated; call over HTTP")
            endpoint = unjudged.WEBSOCKET
        if endpoint:
            self.unjudged[endpoint] += 1
        if offline:
            what = "an LLM call that shim cannot read" if endpoint else "not an LLM call"
            raise Rejected(404, "offline", f"{request.method} {url.path} is {what}, and no provider is live")


def _client_request(given: Headers, request: Request, path: str, target: Target) -> ClientRequest:
    min_chars = None
    if (text := given.get("x-shim-min-chars")) is not None:
        if not (text.isdecimal() and len(text) < 10):
            raise Rejected(400, "bad_request", "x-shim-min-chars must be a whole number")
        min_chars = int(text)
    if "Accept-Encoding" in given and not sigv4.covers(given, "accept-encoding"):
        request.headers["Accept-Encoding"] = readable(given["Accept-Encoding"])
    request.site = given.get("x-shim-site", "")
    conversation = given.get("x-shim-conversation", "")[:200]
    return ClientRequest(request, path, target, conversation, min_chars)


def _key_header(request: web.BaseRequest) -> tuple[str, str]:
    """An endpoint outside the formats gets our key in the header where the client put its own."""
    usual = [format.key_header for format in FORMATS.values()]
    return next((header for header in usual if header[0] in request.headers), usual[0])
