"""The proxy's routes as Toxiproxy's proxies, which stand before every upstream."""

from shim.config.hosts import host_and_port
from shim.config.settings import DEFAULT, Settings
from shim.guard.parts import Upstreams
from shim.guard.routes import Routes
from shim.guard.target import SIMULATOR_URL, Target
from shim.guard.upstream import Broken, Request, Response, Upstream
from shim.toxiproxy.route import Route


class Proxies:
    def __init__(self, settings: Settings, routes: Routes) -> None:
        upstreams = {DEFAULT: "intercepted"} if settings.intercepting else {}
        upstreams |= {name: _behind(target, settings) for name, target in routes.named.items()}
        self.routes = {name: Route(name, to, settings.observe) for name, to in upstreams.items()}

    def require_enabled(self, name: str) -> None:
        route = self.routes.get(name)
        if route and not route.enabled:
            raise Broken(f"the route {name} is disabled")

    def around(self, upstreams: Upstreams) -> Upstreams:
        simulator = None
        if upstreams.simulator:
            simulator = self._with_toxics(upstreams.simulator)
        return Upstreams(
            self._with_toxics(upstreams.primary), self._with_toxics(upstreams.provider), simulator
        )

    def _with_toxics(self, upstream: Upstream) -> Upstream:
        async def call(request: Request) -> Response:
            if route := self.routes.get(request.route):
                return await route.call(request, upstream)
            return await upstream(request)

        return call


def _behind(target: Target, settings: Settings) -> str:
    if settings.replay:
        return "replay"
    if settings.offline or target.url is SIMULATOR_URL:
        return "simulator"
    return host_and_port(target.url.host or "", target.url.port)
