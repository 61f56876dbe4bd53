"""Files pass through mitmproxy at the pace of whoever reads them."""

import asyncio
import ssl

import pytest
from aiohttp import web

from shim.mitm_addons.embedded.authority import proxied
from tests.mitm_addons.test_stock import GUARD, mitm, unbuffered  # noqa: F401 - fixtures

MEGABYTE, PIECES = 1 << 20, 96  # far more than the sockets on the way can hold


class File:
    def __init__(self):
        self.given = 0

    async def pieces(self):
        for self.given in range(1, PIECES + 1):
            yield bytes(MEGABYTE)

    async def read_late(self, content):
        """Gives how many pieces had left when the sender came to a halt, and how many arrived in all."""
        ahead = -1
        while ahead != self.given:
            ahead = self.given
            await asyncio.sleep(0.15)
        return ahead, sum([len(chunk) async for chunk in content.iter_any()]) / MEGABYTE


@pytest.mark.slow
@pytest.mark.parametrize("stock", [False, True])
async def test_a_slow_reader_holds_the_sender_back(stack, proxy, mitm, tls, http, stock):  # noqa: F811
    down, up, length = File(), File(), {"Content-Length": str(PIECES * MEGABYTE)}

    async def provider(request):
        if request.method == "GET":
            return web.Response(body=down.pieces(), headers=length)
        return web.json_response(await up.read_late(request.content))

    runner = web.ServerRunner(web.Server(provider), shutdown_timeout=0.01)
    await runner.setup()
    stack.push_async_callback(runner.cleanup)
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
    host = f"127.0.0.1:{runner.addresses[0][1]}"
    if stock:
        trust = f"ssl_verify_upstream_trusted_ca={tls.ca}"
        server = await mitm(*GUARD, "--set", f"shim_intercept_host={host}", "--set", trust)
        ca = server.ca
    else:
        server = await proxy(intercept_host=[host], upstream_ca=tls.ca)
        ca = proxied(server, {})["SSL_CERT_FILE"]
    way = {"proxy": server.url, "ssl": ssl.create_default_context(cafile=ca)}

    async with http.get(f"https://{host}/v1/files/f/content", **way) as response:
        download = await down.read_late(response.content)
    async with http.post(f"https://{host}/v1/files", data=up.pieces(), headers=length, **way) as response:
        upload = await response.json()

    for ahead, arrived in (download, upload):
        assert ahead < arrived == PIECES
