"""`/_shim/`: the latest calls of a running proxy. A call costs an append; a view does the rest."""

import asyncio
import os
from collections import Counter, deque
from typing import NamedTuple

from aiohttp import web

from shim.config.settings import Settings
from shim.pages.calls import Rows, bodies_of, details
from shim.pages.flight import InFlight
from shim.pages.refusals import Refusals, Refused
from shim.pages.summary import Overview
from shim.records.record import Record
from shim.server.body import Rejected
from shim.server.control import OwnRoutes
from shim.server.unjudged import described
from shim.state.memory import State
from shim.wire.jsonish import dumps

CALLS = 2000
WITH_BODIES = 50
REASONS = 200  # rows of refused calls

_HEADERS = {
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


class LivePage:
    """A listener for records, `in_flight.begin` for starts, and the `routes` that show them."""

    def __init__(self, settings: Settings, state: State, unjudged: Counter[str], has_token: bool) -> None:
        self._settings = settings
        self._state = state
        self._unjudged = unjudged
        self._has_token = has_token
        self._calls: deque[Record] = deque(maxlen=CALLS)
        # A recording is for its owner alone, but any user of this machine can reach a port with no token.
        self._with_bodies: deque[Record] = deque(maxlen=WITH_BODIES if has_token else 0)
        self._refusals = Refusals(REASONS)
        self.in_flight = InFlight()
        self._total = 0
        self._instance = os.urandom(8).hex()
        self.routes: OwnRoutes = {
            ("GET", "/_shim"): self._redirect,
            ("GET", "/_shim/"): self._page,
            ("GET", "/_shim/page/view"): self._view,
            ("GET", "/_shim/page/flight"): self._flight,
            ("GET", "/_shim/page/call"): self._call,
        }

    def __call__(self, record: Record) -> None:
        self.in_flight.end()
        self._total += 1
        if record.stopped_by:
            self._refusals.add(record.without_bodies())
            return
        if record.response.has_body:
            self._with_bodies.append(record)
            record = record.without_bodies()
        self._calls.append(record)

    async def _redirect(self, request: web.BaseRequest) -> web.Response:
        return web.Response(status=308, headers={"Location": "_shim/"})

    async def _page(self, request: web.BaseRequest) -> web.Response:
        html, policy = await asyncio.to_thread(_shell, self._settings.observe)
        headers = _HEADERS | {"Content-Security-Policy": f"{policy}; frame-ancestors 'none'"}
        return web.Response(text=html, content_type="text/html", headers=headers)

    async def _view(self, request: web.BaseRequest) -> web.Response:
        paused = frozenset(await self._state.paused())
        version = f"{self._instance}.{self._total}.{self._unjudged.total()}.{hash(paused)}"
        if request.query.get("seen") == version:
            return web.Response(status=204, headers=_HEADERS)
        view = _View(
            version=version,
            records=list(self._calls),
            refusals=self._refusals.rows(),
            total=self._total,
            refused=self._refusals.calls,
            unjudged=described(self._unjudged, self._settings.offline),
            paused=paused,
        )
        return _json(await asyncio.to_thread(view.json))

    async def _flight(self, request: web.BaseRequest) -> web.Response:
        return _json(dumps(self.in_flight.data()))

    async def _call(self, request: web.BaseRequest) -> web.Response:
        id = request.query.get("id")
        refused = [row.first for row in self._refusals.rows()]
        record = next((call for call in (*self._with_bodies, *self._calls, *refused) if call.id == id), None)
        if record is None:
            raise Rejected(404, "no_call", f"that call is not among the latest {CALLS:,}")
        if not record.response.has_body:
            return _json(dumps(details(record, self._why_no_bodies())))
        bodies = await asyncio.to_thread(bodies_of, record)
        return _json(dumps(details(record, bodies)))

    def _why_no_bodies(self) -> str:
        if not self._settings.record:
            return ""
        if self._has_token:
            return (
                f"This page keeps those of the latest {WITH_BODIES} calls. Run shim report on the recording."
            )
        return "This page shows them only when the proxy has a token. Run shim report on the recording."


def _json(body: bytes) -> web.Response:
    return web.Response(body=body, content_type="application/json", headers=_HEADERS)


def _shell(observing: bool) -> tuple[str, str]:
    from shim.pages.page import page, policy

    return page("live", observing=observing), policy("live")


class _View(NamedTuple):
    """A copy of what the page shows, which another thread can render while calls go on."""

    version: str
    records: list[Record]
    refusals: list[Refused]
    total: int
    refused: int
    unjudged: str
    paused: frozenset[str]

    def json(self) -> bytes:
        from shim.pages.page import fragment

        summary = Overview()
        rows = Rows()
        for record in self.records:
            summary.add(record)
            rows.add(record)
        skipped = self.total - self.refused - len(self.records)
        for refused in self.refusals:
            has_aged_out = skipped and refused.latest < self.records[0].time
            if not has_aged_out:
                rows.add_refused(refused)
        facts = self._asdict() | {"summary": summary, "skipped": skipped, "live": True}
        parts = {name: fragment(name, **facts) for name in ("headline", "notes", "upstreams")}
        state = {"version": self.version, "paused": sorted(self.paused), "skipped": skipped}
        return dumps(rows.data() | state | parts)
