"""`/_shim/metrics`. Prometheus's library is slow to load, so it waits for the first scrape."""

import asyncio
from collections.abc import Collection
from importlib import import_module

from aiohttp import web

from shim.records.journal import Journal
from shim.server.backend import Switch
from shim.server.control import Handler, unrecorded
from shim.telemetry.metrics import Metrics


def scrape_route(metrics: Metrics, switch: Switch, journals: Collection[Journal]) -> Handler:
    async def scrape(request: web.BaseRequest) -> web.Response:
        await asyncio.to_thread(import_module, "shim.telemetry.metrics_page")
        from shim.telemetry.metrics_page import page

        return await page(metrics, switch.current, unrecorded(journals))

    return scrape
