"""The proxy's own routes, under /_shim/."""

from collections.abc import Awaitable, Callable, Collection

from aiohttp import web

from shim.process import stderr
from shim.records.journal import Journal
from shim.server.asks import Rejected
from shim.server.backend import RUNS, Switch
from shim.state.bounds import EVERYTHING

Handler = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]
OwnRoutes = dict[tuple[str, str], Handler]  # by method and path

ONE_RUN = f"{RUNS}/ID"  # stands for the path of any run


def unrecorded(journals: Collection[Journal]) -> int:
    return sum(journal.lost for journal in journals)


class Control:
    def __init__(self, switch: Switch, journals: Collection[Journal], more: OwnRoutes) -> None:
        self._switch = switch
        self._journals = journals
        self._routes: OwnRoutes = {
            ("GET", "/_shim/health"): self._health,
            ("POST", "/_shim/pause"): self._pause,
            ("POST", "/_shim/resume"): self._resume,
            **more,
        }

    async def __call__(self, request: web.BaseRequest) -> web.StreamResponse:
        asked = request.path
        if asked.rpartition("/")[0] == RUNS:
            asked = ONE_RUN
        if handler := self._routes.get((request.method.replace("HEAD", "GET"), asked)):
            return await handler(request)
        if asked in (RUNS, ONE_RUN) and ("POST", RUNS) not in self._routes:
            raise Rejected(404, "no_route", "this server has no runs; start it with `shim serve --control`")
        known = ", ".join(" ".join(route) for route in self._routes)
        status = 405 if any(path == asked for _, path in self._routes) else 404
        raise Rejected(status, "no_route", f"no such route; there are {known}")

    async def _health(self, request: web.BaseRequest) -> web.Response:
        return web.json_response(await self._status())

    async def _status(self) -> dict[str, object]:
        state = self._switch.current.state
        paused = sorted(await state.paused())
        losses = {"unrecorded": unrecorded(self._journals), "unlogged": stderr.dropped_lines()}
        return {"status": "ok", "paused": paused, **losses, **state.health()}

    async def _pause(self, request: web.BaseRequest) -> web.Response:
        backend = self._switch.current
        name = request.query.get("conversation") or EVERYTHING
        # An unknown name is paused all the same: its agent may not have started, or may use another replica.
        await backend.state.set_paused({name}, True)
        status = await self._status()
        if name != EVERYTHING:
            status["seen"] = await backend.guard.has_seen(name)
        return web.json_response(status)

    async def _resume(self, request: web.BaseRequest) -> web.Response:
        state = self._switch.current.state
        if conversation := request.query.get("conversation"):
            await state.set_paused({conversation}, False)
        else:
            await state.set_paused(set(await state.paused()), False)
        return await self._health(request)
