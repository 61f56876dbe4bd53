"""`--intercept`: the engine's own port also serves as an HTTPS_PROXY."""

import asyncio
import os
import re
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from importlib import import_module
from typing import TYPE_CHECKING, cast

from shim.mitm_addons.embedded.authority import proxied
from shim.mitm_addons.embedded.tunnel import ESTABLISHED, Peekable, Tunnel
from shim.server.engine import Engine, Front, Protocols
from shim.server.outside import Outside
from shim.server.provider import MAX_HEADER

if TYPE_CHECKING:
    from shim.mitm_addons.embedded.master import Embedded

_Tunnels = Callable[[Outside, str, int], asyncio.Protocol]
_Serve = Callable[[asyncio.StreamWriter], Coroutine[None, None, None]]

_TARGET = re.compile(rb"CONNECT \[?([\w.:-]{1,253}?)\]?:(\d{1,5}) ")
_END_OF_HEAD = re.compile(rb"\r?\n\r?\n")
_FOR_A_PROXY = re.compile(rb"CONNECT |[A-Z]+ https?://")
_ENOUGH = 24  # bytes of a request line, to tell by


class _Fork(asyncio.Protocol):
    """Reads the start of a connection, and passes it to mitmproxy, to a tunnel or to the engine.

    A chaos run sends us all of its HTTP, and the engine takes what is not in a tunnel. It routes each
    request by itself, so a connection may be kept alive for several hosts, and mitmproxy need not load.
    """

    def __init__(self, first: Engine, http: Protocols, proxy: Protocols, tunnel: _Tunnels) -> None:
        self._first = first
        self._http = http
        self._proxy = proxy
        self._tunnel = tunnel
        self._start = b""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._start += data
        if len(self._start) < _ENOUGH and b"\n" not in self._start:
            return
        if not _FOR_A_PROXY.match(self._start):
            self._pass_to(self._http(), self._start)
            return
        engine = self._first.twins.get(self._transport.get_extra_info("sockname")[1], self._first)
        if not engine.outside:
            self._pass_to(self._proxy(), self._start)
        elif self._start.startswith(b"CONNECT "):
            self._connect(engine, engine.outside)
        else:
            self._pass_to(self._http(), self._start)

    def _connect(self, engine: Engine, outside: Outside) -> None:
        head, *rest = _END_OF_HEAD.split(self._start, 1)
        if not rest and len(head) <= MAX_HEADER:
            return
        target = _TARGET.match(head)
        if not (rest and target and int(target[2]) < 1 << 16):
            self._transport.write(b"HTTP/1.1 400 Bad Request\r\nContent-Length: 0\r\n\r\n")
            self._transport.close()
            return
        host, port = target[1].decode().lower(), int(target[2])
        if engine.listens_at(host, port):  # Node's fetch tunnels even plain HTTP
            self._transport.write(ESTABLISHED)
            self._pass_to(self._http(), rest[0])
        else:
            self._pass_to(self._tunnel(outside, host, port), rest[0])

    def _pass_to(self, protocol: asyncio.Protocol, data: bytes) -> None:
        self._transport.set_protocol(protocol)
        protocol.connection_made(self._transport)
        if data:
            protocol.data_received(data)


@asynccontextmanager
async def intercepting(engine: Engine) -> AsyncIterator[Front]:
    """Gives the front to listen with. mitmproxy takes a second to load, so it waits for its first client."""
    hosts = engine.provider_hosts
    loading = asyncio.Lock()
    open: dict[asyncio.Task[None], asyncio.StreamWriter] = {}
    master: Embedded | None = None

    async def loaded() -> "Embedded":
        nonlocal master
        async with loading:
            if master is None:
                module = await asyncio.to_thread(import_module, "shim.mitm_addons.embedded.master")
                master = module.Embedded(engine, hosts, engine.provider.onward("https"))
                await master.start()
        return master

    def served(reader: asyncio.StreamReader, serve: _Serve) -> asyncio.Protocol:
        def connected(_: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            task = asyncio.create_task(serve(writer))
            open[task] = writer
            task.add_done_callback(lambda _: open.pop(task).close())

        return asyncio.StreamReaderProtocol(reader, connected)

    def proxy() -> asyncio.Protocol:
        reader = asyncio.StreamReader()

        async def serve(writer: asyncio.StreamWriter) -> None:
            await (await loaded()).serve(reader, writer)

        return served(reader, serve)

    def tunnel(outside: Outside, host: str, port: int) -> asyncio.Protocol:
        reader = Peekable()

        async def serve(writer: asyncio.StreamWriter) -> None:
            if await Tunnel(outside, host, port, reader, writer).carry_unless_http():
                return
            await (await loaded()).read_tunnel(reader, writer, (host, port), outside)

        return served(reader, serve)

    def front(http: Protocols) -> Protocols:
        return lambda: _Fork(engine, http, proxy, tunnel)

    try:
        yield front
    finally:
        if master:
            await master.flush()
        for writer in open.values():
            writer.close()
        if open:
            _, unfinished = await asyncio.wait(open, timeout=1)
            for task in unfinished:
                task.cancel()
        if master:
            await master.stop()


def instructions(engine: Engine) -> list[str]:
    variables = proxied(engine, os.environ)
    if engine.access.token:
        variables["HTTPS_PROXY"] = engine.url.replace("//", f"//shim:${engine.settings.token_env}@")
    names = ("HTTPS_PROXY", "SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "NODE_USE_ENV_PROXY")
    return ["intercepting for programs that are given:", *(f"  {name}={variables[name]}" for name in names)]
