"""The webhook, and the events of an upstream that has turned degraded or has recovered."""

import asyncio
import logging
import os
import time
from contextlib import suppress
from typing import NamedTuple, Self

from multidict import CIMultiDict
from tenacity import AsyncRetrying, retry_if_exception_type, stop_after_attempt, wait_chain, wait_fixed
from yarl import URL

from shim.config.settings import Settings, WebhookFormat
from shim.errors import UsageError
from shim.guard.upstream import Broken, Unreachable
from shim.records.record import stamp
from shim.server.provider import Provider
from shim.state.breaker import HealthChange
from shim.telemetry.webhook_bodies import body_of, format_for
from shim.text import label
from shim.wire.jsonish import Json, dumps

_WAITS = (1, 5, 25)  # seconds before each further try
_TIMEOUT = 10
_AT_EXIT = 3
_WAIT_AT_EXIT = 0.3  # in place of the longer ones, so that no event is stuck behind another's wait
_MAX_WAITING = 1000

log = logging.getLogger("shim")


class _Undelivered(Exception):
    pass


class _NotTaken(_Undelivered):
    """The receiver clearly did not get the event, so another try cannot double it."""


def _described(change: HealthChange) -> tuple[str, str, Json]:
    """The event, a sentence and the facts. Evidence stays out: it can quote a prompt or a key."""
    decisive = [signal.name for signal in change.verdict.signals if signal.is_decisive]
    facts = {
        "upstream": change.upstream,
        "model": change.model,
        "kind": change.verdict.kind,
        "signals": decisive,
    }
    who = f"{change.upstream} (model {label(change.model)})"
    if change.degraded:
        return "degraded", f"{who} is degraded; its last failure was {change.verdict.kind}", facts
    return "recovered", f"{who} has recovered", facts


def log_change(change: HealthChange) -> None:
    if log.isEnabledFor(logging.INFO):  # only where calls are logged too
        event, text, facts = _described(change)
        level = logging.WARNING if change.degraded else logging.INFO
        log.log(level, "%s", text, extra={"event": event, "fields": facts})


class Receiver(NamedTuple):
    url: URL
    format: WebhookFormat


def receiver_of(settings: Settings) -> Receiver | None:
    if not settings.webhook:
        return None
    url = URL()
    with suppress(ValueError):
        url = URL(settings.webhook)
    if not url.raw_host:
        raise UsageError("--webhook: expected a URL such as https://HOST/PATH")
    return Receiver(url, settings.webhook_format or format_for(url))


class Webhook:
    """Posts events in order, from its own task. Any part of the URL may be a secret, so none is shown."""

    def __init__(self, settings: Settings) -> None:
        self.receiver = receiver_of(settings)  # a reload replaces it
        self._http = Provider(settings.upstream_ca)
        self._waiting: asyncio.Queue[tuple[Receiver, Json]] = asyncio.Queue(_MAX_WAITING)
        self._exiting = asyncio.Event()

    def __call__(self, change: HealthChange) -> None:
        self.send(*_described(change))

    def send(self, event: str, text: str, facts: Json) -> None:
        if not self.receiver:
            return
        now = stamp(time.time(), "milliseconds")
        body = {"event": event, "id": os.urandom(8).hex(), "time": now, **facts, "text": f"shim: {text}"}
        try:
            self._waiting.put_nowait((self.receiver, body))
        except asyncio.QueueFull:
            _lost(body, "too many are waiting")

    async def __aenter__(self) -> Self:
        self._worker = asyncio.create_task(self._work())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._exiting.set()
        try:
            await asyncio.wait_for(self._waiting.join(), _AT_EXIT)
        except TimeoutError:
            log.warning("stopping before the webhook has taken every event")
        finally:
            self._worker.cancel()
            await asyncio.wait([self._worker])
            await self._http.close()

    async def _work(self) -> None:
        retrying = AsyncRetrying(
            retry=retry_if_exception_type(_NotTaken),
            wait=wait_chain(*map(wait_fixed, _WAITS)),
            stop=stop_after_attempt(len(_WAITS) + 1),
            sleep=self._pause,
            reraise=True,
        )
        while True:
            receiver, body = await self._waiting.get()
            try:
                await retrying(self._post, receiver.url, dumps(body_of(body, receiver.format)))
            except _Undelivered as problem:
                _lost(body, str(problem))
            self._waiting.task_done()

    async def _pause(self, seconds: float) -> None:
        if self._exiting.is_set():
            await asyncio.sleep(min(seconds, _WAIT_AT_EXIT))
            return
        with suppress(TimeoutError):
            await asyncio.wait_for(self._exiting.wait(), seconds)

    async def _post(self, url: URL, body: bytes) -> None:
        headers = CIMultiDict({"Content-Type": "application/json", "User-Agent": "shim"})
        try:
            async with asyncio.timeout(_TIMEOUT):
                response = await self._http.send("POST", url, headers, body, decompress=False)
        except Unreachable:
            raise _NotTaken("it cannot be reached") from None
        except (Broken, TimeoutError):
            raise _Undelivered("it did not answer") from None
        response.close()
        status = response.status
        if status == 429 or status >= 500:
            raise _NotTaken(f"it answered {status}")
        if status >= 300:
            raise _Undelivered(f"it answered {status}")


def _lost(body: Json, why: str) -> None:
    what = f"a {body['event']} event"
    if "upstream" in body:
        what += f" for {body['upstream']}"
    log.warning("the webhook missed %s: %s", what, why)
