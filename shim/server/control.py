"""The proxy's own routes, under /_shim/."""

from collections.abc import Awaitable, Callable

from aiohttp import web

from shim.process import stderr
from shim.records.journal import Journal
from shim.server.body import Rejected
from shim.state.bounds import EVERYTHING
from shim.state.memory import State

Handler = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]


class Control:
    def __init__(self, state: State, journals: list[Journal]) -> None:
        self.state = state
        self._journals = journals
        self.routes: dict[tuple[str, str], Handler] = {
            ("GET", "/_shim/health"): self._health,
            ("POST", "/_shim/pause"): self._pause,
            ("POST", "/_shim/resume"): self._resume,
        }

    async def __call__(self, request: web.BaseRequest) -> web.StreamResponse:
        if handler := self.routes.get((request.method.replace("HEAD", "GET"), request.path)):
            return await handler(request)
        known = ", ".join(" ".join(route) for route in self.routes)
        status = 405 if any(path == request.path for _, path in self.routes) else 404
        raise Rejected(status, "no_route", f"no such route; there are {known}")

    @property
    def unrecorded(self) -> int:
        return sum(journal.lost for journal in self._journals)

    async def _health(self, request: web.BaseRequest) -> web.Response:
        paused = sorted(await self.state.paused())
        losses = {"unrecorded": self.unrecorded, "unlogged": stderr.dropped_lines()}
        return web.json_response({"status": "ok", "paused": paused, **losses, **self.state.health()})

    async def _pause(self, request: web.BaseRequest) -> web.Response:
        await self.state.set_paused({request.query.get("conversation") or EVERYTHING}, True)
        return await self._health(request)

    async def _resume(self, request: web.BaseRequest) -> web.Response:
        one = request.query.get("conversation")
        await self.state.set_paused({one} if one else set(await self.state.paused()), False)
        return await self._health(request)
