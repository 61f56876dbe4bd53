"""`/_shim/`: the latest calls of a running proxy. A call costs an append; a view does the rest."""

import asyncio
import os
from collections import Counter, deque
from time import monotonic
from typing import NamedTuple

from aiohttp import web

from shim.config.settings import Settings
from shim.guard.parts import CallFacts, CallListener
from shim.pages.calls import Refusals, RefusedCalls, Rows, bodies_of, details
from shim.pages.summary import Overview
from shim.records.record import Record
from shim.server.asks import Rejected
from shim.server.control import OwnRoutes
from shim.server.unjudged import described
from shim.state.memory import State
from shim.wire.jsonish import Json, dumps

LISTED = 200
# Seconds without output, after which a call is marked and listed first. A whole reply has none until its end.
QUIET_STREAM = 5.0
QUIET_WHOLE = 60.0
CALLS = 2000
WITH_BODIES = 50
REASONS = 200  # rows of refused calls
_HEADERS = {
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


class _Activity(NamedTuple):
    state: str
    since: float  # its last output, or else when it began to wait for one
    chars: int = 0


class InFlight(CallListener):
    def __init__(self) -> None:
        self._calls: dict[str, CallFacts] = {}

    def started(self, call: CallFacts) -> None:
        self._calls[call.id] = call

    def finished(self, call: CallFacts, record: Record | None) -> None:
        del self._calls[call.id]

    def data(self) -> Json:
        """The late calls first, and otherwise the oldest."""
        now = monotonic()
        calls = [(call, _activity(call)) for call in self._calls.values()]
        calls.sort(key=lambda each: not _is_late(each[0], each[1], now))
        rows = [_row(call, activity, now) for call, activity in calls[:LISTED]]
        return {"count": len(calls), "calls": rows}


def _activity(call: CallFacts) -> _Activity:
    if not call.attempts:
        return _Activity("starting", call.start)
    attempt = call.attempts[-1]
    if not attempt.running:
        return _Activity("waiting to retry", attempt.finish)
    if attempt.last_output is None:
        return _Activity("no output yet", attempt.start)
    return _Activity("answering", attempt.last_output, attempt.reply.chars)


def _is_late(call: CallFacts, activity: _Activity, now: float) -> bool:
    if call.asked.ask.stream:
        return now - activity.since >= QUIET_STREAM
    return now - activity.since >= QUIET_WHOLE


def _row(call: CallFacts, activity: _Activity, now: float) -> Json:
    ask = call.asked.ask
    target = call.target
    if call.attempts:
        ask = call.attempts[-1].request.ask
        target = call.attempts[-1].target
    return {
        "id": call.id,
        "time": call.time,
        "conversation": call.redactor.name(call.conversation),
        "upstream": target.name,
        "model": call.redactor.model(ask),
        "attempt": len(call.attempts),
        "state": activity.state,
        "chars": activity.chars,
        "age": now - call.start,
        "quiet": now - activity.since,
        "late": _is_late(call, activity, now),
    }


class LivePage:
    """A listener for records, `in_flight` for calls, and the `routes` that show them."""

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

    def follow(self, settings: Settings) -> None:
        self._settings = settings

    def __call__(self, record: Record) -> None:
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
            instance=self._instance,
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

    instance: str  # tells the page of a restart
    version: str
    records: list[Record]
    refusals: list[RefusedCalls]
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
        state = {
            "instance": self.instance,
            "version": self.version,
            "paused": sorted(self.paused),
            "skipped": skipped,
        }
        return dumps(rows.data() | state | parts)
