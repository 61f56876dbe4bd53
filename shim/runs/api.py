"""The routes at /_shim/runs, and the bounds on runs."""

import asyncio
from codecs import BOM_UTF8
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from time import monotonic

from aiohttp import web
from pydantic_core import from_json

from shim.clients import base_urls, services
from shim.config import yaml
from shim.config.settings import SIMULATOR, Settings, flagged
from shim.errors import UsageError
from shim.faults import library
from shim.faults.scenario import Scenario
from shim.guard.parts import CallFacts
from shim.records.record import Record
from shim.runs.log import SETTLE, CallLog, is_damaged
from shim.server.asks import Rejected, read_body
from shim.server.backend import RUNS, Backend, Lane, Switch, no_such_run
from shim.server.control import ONE_RUN, OwnRoutes
from shim.wire import Json

MAX_RUNS = 256
MAX_AGE = 3600.0
MAX_REQUESTS = 1000  # of one run
MAX_HELD = 512 << 20  # bytes of requests, in all runs together
_SHAPE = 'expected {"scenario": NAME or an object}, or {} for a healthy run'

NewBackend = Callable[[Scenario | None, CallLog], Backend]


class _Run:
    def __init__(
        self, scenario: Scenario | None, settings: Settings, new_backend: NewBackend, held: Callable[[], int]
    ) -> None:
        self.calls = CallLog(settings, is_damaged)
        self.lane = Lane(new_backend(scenario, self.calls), self._admit)
        self.ending = ExitStack()
        self._held = held
        self._requests = 0
        self._refused = 0

    def _admit(self, size: int) -> None:
        if self._requests >= MAX_REQUESTS:
            why = f"this run has made its {MAX_REQUESTS:,} requests"
        elif self._held() + size > MAX_HELD:
            why = f"the runs may hold {MAX_HELD >> 20} MiB of requests; DELETE those that are done"
        else:
            self._requests += 1
            return
        self._refused += 1
        raise Rejected(429, "budget", why)

    def report(self) -> Json:
        calls = _report(self.calls)
        return {"id": self.lane.id, **calls, "refused": self._refused}


class Runs:
    def __init__(self, switch: Switch, settings: Settings, new_backend: NewBackend) -> None:
        self._settings = settings
        self._switch = switch
        self._new_backend = new_backend
        self._runs: dict[str, _Run] = {}
        # One thread, because pydantic builds a model at its first use, and two that do so at once break it.
        self._reader = ThreadPoolExecutor(1)
        self.routes: OwnRoutes = {
            ("POST", RUNS): self._begin,
            ("GET", ONE_RUN): self._show,
            ("DELETE", ONE_RUN): self._end,
        }

    def close(self) -> None:
        for run in list(self._runs.values()):
            run.ending.close()
        self._reader.shutdown(wait=False)

    async def _begin(self, request: web.BaseRequest) -> web.Response:
        body = await read_body(request, yaml.MAX_BYTES)
        try:
            # Explaining a long scenario's mistakes would hold up the other runs' streams.
            scenario = await asyncio.get_running_loop().run_in_executor(self._reader, _scenario_in, body)
        except UsageError as error:
            raise Rejected(400, "bad_request", str(error)) from None
        if len(self._runs) >= MAX_RUNS:
            raise Rejected(429, "too_many_runs", f"{MAX_RUNS} runs are open; DELETE those that are done")
        run = _Run(scenario, self._settings, self._new_backend, self._held)
        lane = run.lane
        self._runs[lane.id] = run
        run.ending.callback(self._runs.pop, lane.id)
        run.ending.enter_context(self._switch.beside(lane))
        expiry = asyncio.get_running_loop().call_later(MAX_AGE, run.ending.close)
        run.ending.callback(expiry.cancel)
        # From a container or another machine, only the address that the test used is known to work.
        env = variables(f"http://{request.host}{lane.path}", lane.backend.settings)
        return web.json_response({"id": lane.id, "env": env})

    async def _show(self, request: web.BaseRequest) -> web.Response:
        run = await self._settled(request)
        return web.json_response(run.report())

    async def _end(self, request: web.BaseRequest) -> web.Response:
        run = await self._settled(request)
        run.ending.close()
        return web.json_response(run.report())

    async def _settled(self, request: web.BaseRequest) -> _Run:
        run = self._runs.get(request.path.rpartition("/")[2])
        if not run:
            raise no_such_run()
        await run.lane.settle(SETTLE)
        return run

    def _held(self) -> int:
        return sum(run.calls.size for run in self._runs.values())


def _scenario_in(body: bytes) -> Scenario | None:
    try:
        asked = from_json(body.removeprefix(BOM_UTF8).strip() or b"{}", allow_inf_nan=False)
    except ValueError as error:
        raise UsageError(f"the body is not JSON: {error}") from None
    if not isinstance(asked, dict):
        raise UsageError(_SHAPE)
    if unknown := sorted(asked.keys() - {"scenario"}):
        raise UsageError(f"unknown key {unknown[0][:60]!r}; {_SHAPE}")
    match asked.get("scenario"):
        case None:
            return None
        case str(name):
            return library.named(name)
        case dict(written):
            return yaml.validate(written, Scenario, "scenario")
    raise UsageError(_SHAPE)


def _report(log: CallLog) -> Json:
    """An open call that a fault has touched counts as damaged until it ends well."""
    begun = [(record.time, _ended(record)) for record in log.records]
    begun += [(call.time, _open(call)) for call in log.open.values()]
    begun.sort(key=lambda each: each[0])
    rows = [{"number": number, **row} for number, (_, row) in enumerate(begun, 1)]
    lost = {record.id for record in log.never_recovered}
    for row in rows:
        if row["kind"] == "open" and row["damaged"] and log.would_be_lost(log.open[row["id"]]):
            lost.add(row["id"])
    return {
        "calls": rows,
        "faults_fired": [name for row in rows for name in row["faults"]],
        "unrecovered": [row for row in rows if row["id"] in lost],
    }


def _ended(record: Record) -> Json:
    return {
        "id": record.id,
        "format": record.format,
        "model": record.model,
        "stream": record.stream,
        "status": record.status,
        "kind": record.kind,
        "evidence": record.verdict.evidence,
        "faults": record.faults,
        "damaged": record.damaged,
        "duration": record.rounded().duration,
    }


def _open(call: CallFacts) -> Json:
    ask = call.asked.ask
    fired = [name for attempt in call.attempts for name in attempt.request.injected.fired]
    return {
        "id": call.id,
        "format": ask.format.name,
        "model": call.redactor.model(ask),
        "stream": ask.stream,
        "status": None,
        "kind": "open",
        "evidence": "",
        "faults": fired,
        "damaged": bool(fired),
        "duration": round(monotonic() - call.start, 4),
    }


def settings_for_runs(served: Settings) -> Settings:
    """The guard only observes, so it tries no fallback. The simulator answers unless another was named."""
    # A recording is for replaying, so it must not hold damaged calls.
    settings = served.model_copy(update={"observe": True, "record": None})
    if served.journal == served.record:
        settings = settings.model_copy(update={"journal": None})
    if not (served.upstream or served.replay or flagged(served)):
        settings = settings.model_copy(update={"upstream": SIMULATOR})
    return base_urls.adopt_base_urls(settings, {})


def variables(url: str, settings: Settings) -> dict[str, str]:
    """The test's environment is not the server's, so nothing is taken from the server's."""
    urls = base_urls.base_urls(url, settings, {})
    del urls["NO_PROXY"], urls["no_proxy"]  # they would replace the test's own
    if not settings.offline:
        return urls
    # The test may have any of these set to a real provider.
    paths = {name: path for name, (_, path) in base_urls.VARIABLES.items()}
    paths |= {variable.name: variable.path for variable in services.VARIABLES}
    return {name: url + path for name, path in paths.items()} | urls
