"""Toxiproxy's HTTP API, with the engine's routes as its proxies."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Any, TypeVar

import msgspec
from aiohttp import web

from shim.config.settings import DEFAULT, address
from shim.errors import UsageError, cannot_listen
from shim.guard.routes import SIMULATOR_URL
from shim.guard.upstream import Broken, Request, Response, Upstream
from shim.server.access import Access
from shim.server.body import Rejected
from shim.server.engine import Engine
from shim.toxiproxy.route import Route, Toxic
from shim.wire import Json

T = TypeVar("T")

API_VERSION = "2.12.0"  # clients choose their calls by it


@asynccontextmanager
async def toxiproxy_api(engine: Engine) -> AsyncIterator[None]:
    """Serves on `settings.toxiproxy_api`. Enter it once the guard's upstreams are in place."""
    settings, guard, api = engine.settings, engine.guard, Api(engine)
    assert settings.toxiproxy_api
    guard.primary, guard.provider = api.around(guard.primary), api.around(guard.provider)
    guard.simulator = guard.simulator and api.around(guard.simulator)
    runner = web.AppRunner(api.application(), access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, *address(settings.toxiproxy_api)).start()
        except OSError as error:
            raise cannot_listen(settings.toxiproxy_api, error, "the Toxiproxy API") from None
        host, port = runner.addresses[0][:2]
        engine.provider.own_ports.add(port)
        guard.settings = settings.model_copy(update={"toxiproxy_api": _joined(host, port)})
        yield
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
    def __init__(self, engine: Engine) -> None:
        settings = engine.settings
        self._engine = engine
        self._access = Access(settings)  # its own, since `shim run` drops the token for the engine's port
        self._access.require_token_for(settings.toxiproxy_api or "", settings)
        upstreams = {DEFAULT: "intercepted"} if settings.intercepting else {}
        for name, target in engine.guard.routes.named.items():
            offline = settings.offline or target.url is SIMULATOR_URL
            stand_in = "replay" if settings.replay else "simulator"
            upstreams[name] = stand_in if offline else _joined(target.url.host or "", target.url.port)
        self._routes = {name: Route(name, to, settings.observe) for name, to in upstreams.items()}
        engine.before_relay = self._require_enabled

    def _require_enabled(self, name: str) -> None:
        if (route := self._routes.get(name)) and not route.enabled:
            raise Broken(f"the route {name} is disabled")

    def around(self, upstream: Upstream) -> Upstream:
        async def poisoned(request: Request) -> Response:
            route = self._routes.get(request.route)
            return await (route.call(request, upstream) if route else upstream(request))

        return poisoned

    def application(self) -> web.Application:
        app = web.Application(middlewares=[self._guarded])
        proxy, toxic = "/proxies/{proxy}", "/proxies/{proxy}/toxics/{toxic}"
        for methods, path, handler in [
            ("GET", "/version", self._version),
            ("POST", "/reset", self._reset),
            ("POST", "/populate", self._populate),
            ("GET POST", "/proxies", self._proxies),
            ("GET POST PATCH DELETE", proxy, self._proxy),
            ("GET POST", f"{proxy}/toxics", self._toxics),
            ("GET POST PATCH DELETE", toxic, self._toxic),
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
            status, message = rejected.failure.status, str(rejected)
        except (_Refused, web.HTTPException) as refused:
            status, message = refused.status, str(refused)
        except UsageError as error:
            status, message = 400, str(error)
        challenge = {"WWW-Authenticate": 'Basic realm="shim"'} if status == 401 else {}
        return web.json_response({"error": message, "status": status}, status=status, headers=challenge)

    async def _version(self, request: web.Request) -> web.Response:
        return web.json_response({"version": f"{API_VERSION}+shim.{version('provider-shim')}"})

    async def _reset(self, request: web.Request) -> web.Response:
        for route in self._routes.values():
            route.reset()
        return web.Response(status=204)

    async def _populate(self, request: web.Request) -> web.Response:
        wanted = [(self._existing(body.name, body), body) for body in await _body(request, list[_ProxyBody])]
        for route, body in wanted:
            route.enable(route.enabled if body.enabled is None else body.enabled)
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
            self._existing(route.name, body).enable(route.enabled if body.enabled is None else body.enabled)
        return web.json_response(self._shown(route))

    async def _toxics(self, request: web.Request) -> web.Response:
        route = self._route(request)
        if request.method != "POST":
            return web.json_response(self._shown(route)["toxics"])
        body = await _body(request, _ToxicBody)
        toxicity = 1.0 if body.toxicity is None else body.toxicity
        toxic = Toxic.of(
            body.name or "", body.type or "", body.stream or "downstream", toxicity, body.attributes or {}
        )
        if toxic.name in route.toxics:
            raise _Refused(409, "toxic already exists")
        route.toxics[toxic.name] = toxic
        return web.json_response(toxic.to_json())

    async def _toxic(self, request: web.Request) -> web.Response:
        route, name = self._route(request), request.match_info["toxic"]
        body = await _body(request, _ToxicBody) if request.method in ("POST", "PATCH") else None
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


def _joined(host: str, port: int | None) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
