"""Toxiproxy's HTTP API, with the engine's routes as its proxies."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Any, TypeVar

import msgspec
from aiohttp import web

from shim.config.hosts import host_and_port
from shim.config.settings import address
from shim.errors import UsageError, cannot_listen
from shim.server.access import Access, token_for
from shim.server.asks import Rejected
from shim.server.engine import Engine
from shim.server.refusals import challenge
from shim.toxiproxy.proxies import Proxies
from shim.toxiproxy.route import AddedToxic, Route
from shim.wire import Json

T = TypeVar("T")

API_VERSION = "2.12.0"  # clients choose their calls by it


@asynccontextmanager
async def serving(proxies: Proxies, engine: Engine) -> AsyncIterator[tuple[str, int]]:
    """Serves on `settings.toxiproxy_api`. Gives the address that it got, and the port in that."""
    listen = engine.settings.toxiproxy_api
    assert listen
    # The engine's port may be private and take no token, but this one is not.
    api = Api(proxies, engine, Access(token_for(listen, engine.settings)))
    runner = web.AppRunner(api.application(), access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, *address(listen)).start()
        except OSError as error:
            raise cannot_listen(listen, error, "the Toxiproxy API") from None
        host, port = runner.addresses[0][:2]
        yield host_and_port(host, port), port
    finally:
        await runner.cleanup()


class _ProxyBody(msgspec.Struct):
    name: str | None = None
    listen: str | None = None
    upstream: str | None = None
    enabled: bool | None = None


class _ToxicBody(msgspec.Struct):
    name: str | None = None
    type: str | None = None
    stream: str | None = None
    toxicity: float | None = None
    attributes: dict[str, Any] | None = None


class _Refused(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Api:
    def __init__(self, proxies: Proxies, engine: Engine, access: Access) -> None:
        self._routes = proxies.routes
        self._engine = engine
        self._access = access

    def application(self) -> web.Application:
        app = web.Application(middlewares=[self._guarded])
        proxy = "/proxies/{proxy}"
        for methods, path, handler in [
            ("GET", "/version", self._version),
            ("POST", "/reset", self._reset),
            ("POST", "/populate", self._populate),
            ("GET POST", "/proxies", self._proxies),
            ("GET POST PATCH DELETE", proxy, self._proxy),
            ("GET POST", f"{proxy}/toxics", self._toxics),
            ("GET POST PATCH DELETE", f"{proxy}/toxics/{{toxic}}", self._toxic),
        ]:
            app.add_routes(web.route(method, path, handler) for method in methods.split())
        return app

    @web.middleware
    async def _guarded(
        self, request: web.Request, handler: Callable[[web.Request], Awaitable[web.StreamResponse]]
    ) -> web.StreamResponse:
        try:
            if request.headers.get("User-Agent", "").startswith("Mozilla/"):
                raise _Refused(403, "User agent not allowed")
            self._access.check(request.headers, own_route=True, holds_keys=False)
            return await handler(request)
        except Rejected as rejected:
            return _error(rejected.failure.status, rejected)
        except (_Refused, web.HTTPException) as refused:
            return _error(refused.status, refused)
        except UsageError as error:
            return _error(400, error)

    async def _version(self, request: web.Request) -> web.Response:
        return web.json_response({"version": f"{API_VERSION}+shim.{version('provider-shim')}"})

    async def _reset(self, request: web.Request) -> web.Response:
        for route in self._routes.values():
            route.reset()
        return web.Response(status=204)

    async def _populate(self, request: web.Request) -> web.Response:
        wanted = [(self._existing(body.name, body), body) for body in await _body(request, list[_ProxyBody])]
        for route, body in wanted:
            if body.enabled is not None:
                route.enable(body.enabled)
        return web.json_response({"proxies": [self._shown(route) for route, _ in wanted]}, status=201)

    async def _proxies(self, request: web.Request) -> web.Response:
        if request.method != "POST":
            return web.json_response({name: self._shown(route) for name, route in self._routes.items()})
        if (await _body(request, _ProxyBody)).name in self._routes:
            raise _Refused(409, "proxy already exists")
        raise self._fixed()

    async def _proxy(self, request: web.Request) -> web.Response:
        route = self._route(request)
        if request.method == "DELETE":
            raise self._fixed()
        if request.method in ("POST", "PATCH"):
            body = await _body(request, _ProxyBody)
            self._existing(route.name, body)
            if body.enabled is not None:
                route.enable(body.enabled)
        return web.json_response(self._shown(route))

    async def _toxics(self, request: web.Request) -> web.Response:
        route = self._route(request)
        if request.method != "POST":
            return web.json_response(self._shown(route)["toxics"])
        body = await _body(request, _ToxicBody)
        toxicity = 1.0 if body.toxicity is None else body.toxicity
        toxic = AddedToxic.of(
            body.name or "", body.type or "", body.stream or "downstream", toxicity, body.attributes or {}
        )
        if toxic.name in route.toxics:
            raise _Refused(409, "toxic already exists")
        route.toxics[toxic.name] = toxic
        return web.json_response(toxic.to_json())

    async def _toxic(self, request: web.Request) -> web.Response:
        route = self._route(request)
        name = request.match_info["toxic"]
        body = None
        if request.method in ("POST", "PATCH"):
            body = await _body(request, _ToxicBody)
        if name not in route.toxics:
            raise _Refused(404, "toxic not found")
        if request.method == "DELETE":
            route.remove(name)
            return web.Response(status=204)
        if body:
            route.toxics[name] = route.toxics[name].changed(body.toxicity, body.attributes or {})
        return web.json_response(route.toxics[name].to_json())

    def _route(self, request: web.Request) -> Route:
        if not (route := self._routes.get(request.match_info["proxy"])):
            raise _Refused(404, "proxy not found")
        return route

    def _existing(self, name: str | None, body: _ProxyBody) -> Route:
        """Clients send a proxy's addresses back unchanged, which is no request to move it."""
        route = self._routes.get(name or "")
        if not route or (body.upstream or route.upstream) != route.upstream:
            raise self._fixed()
        if (body.listen or self._listen).replace("localhost", "127.0.0.1") != self._listen:
            raise self._fixed()
        return route

    def _fixed(self) -> _Refused:
        # A 400, because toxiproxy-python takes any status but 400, 404 and 409 for success.
        return _Refused(
            400,
            "shim is not a general TCP proxy, so proxies cannot be created, moved or deleted. They are its"
            f" routes ({', '.join(self._routes)}), all on {self._listen}; add one with --upstream, or under"
            " upstreams in shim.yaml",
        )

    @property
    def _listen(self) -> str:
        return self._engine.url.removeprefix("http://").replace("localhost", "127.0.0.1")

    def _shown(self, route: Route) -> Json:
        own = {"name": route.name, "listen": self._listen, "upstream": route.upstream}
        return own | {"enabled": route.enabled, "toxics": [t.to_json() for t in route.toxics.values()]}


async def _body(request: web.Request, shape: type[T]) -> T:
    """The content type is not looked at: `curl -d` calls JSON a form."""
    try:
        return msgspec.convert(_lowered(msgspec.json.decode(await request.read())), shape)
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        raise _Refused(400, f"bad request body: {error}") from None


def _lowered(value: Any) -> Any:
    """Go's JSON reader ignores the case of keys, so clients of Toxiproxy send `Name` or `Toxicity`."""
    if type(value) is list:
        return [_lowered(item) for item in value]
    if type(value) is dict:
        return {key.lower(): inner for key, inner in value.items()}
    return value


def _error(status: int, error: Exception) -> web.Response:
    return web.json_response(
        {"error": str(error), "status": status}, status=status, headers=challenge(status)
    )
