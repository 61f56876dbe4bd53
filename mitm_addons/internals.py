"""All that we take from mitmproxy beyond its documented addon interface.

Each has a test in tests/mitm_addons/test_internals.py, so a release that changes one is named there.
"""

import asyncio
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, NamedTuple

from mitmproxy import connection, ctx, http, options
from mitmproxy.addons import core, next_layer, proxyserver, tlsconfig, upstream_auth
from mitmproxy.certs import CertStore
from mitmproxy.master import Master
from mitmproxy.proxy import layers, server
from mitmproxy.proxy.layer import NextLayer as NextLayer
from mitmproxy.proxy.layers.http import HTTPMode
from mitmproxy.proxy.mode_servers import ProxyConnectionHandler, ServerInstance
from mitmproxy.proxy.mode_specs import ProxyMode, UpstreamMode
from mitmproxy.proxy.server_hooks import ServerConnectionHookData as ServerConnectionHookData
from yarl import URL


class RawAddress(NamedTuple):
    """Where a request goes. The public properties would also rewrite its Host header."""

    scheme: bytes
    host: str
    port: int
    authority: bytes


def address_of(request: http.Request) -> RawAddress:
    data = request.data
    return RawAddress(data.scheme, data.host, data.port, data.authority)


def readdress(request: http.Request, address: RawAddress) -> None:
    data = request.data
    data.scheme, data.host, data.port, data.authority = address


def skip_upstream_proxy(flow: http.HTTPFlow) -> None:
    """In upstream mode, connect straight to the request's address."""
    if not flow.server_conn.via:
        return
    request = flow.request
    flow.server_conn = connection.Server(address=(request.host, request.port))
    if not (request.is_http2 or request.is_http3):
        request.data.authority = b""  # or plain HTTP is sent as to a proxy, with its whole URL


def allow_silence(seconds: int) -> None:
    """Keep mitmproxy from closing a connection that has been idle for less than this."""
    if "tcp_timeout" in ctx.options:
        ctx.options.tcp_timeout = max(ctx.options.tcp_timeout, seconds)
        return
    # mitmproxy 11 has no option for it, and its releases differ in the constant's name.
    for name in ("TCP_TIMEOUT", "CONNECTION_TIMEOUT"):
        if hasattr(server, name):
            setattr(server, name, seconds)


def accept_single_value(option: str) -> None:
    """Let config.yaml give an option of ours that takes a list one value without a list."""
    waiting = ctx.options.deferred
    if isinstance(waiting.get(option), str):
        waiting[option] = [waiting[option]]


def has_flow_view() -> bool:
    """Whether this is mitmweb or the console."""
    return "view" in ctx.master.addons.lookup


def upstream_proxy() -> URL | None:
    """The proxy of upstream mode, with its credentials."""
    modes = [mode for mode in map(ProxyMode.parse, ctx.options.mode) if isinstance(mode, UpstreamMode)]
    if not modes:
        return None
    host, port = modes[-1].address
    proxy = URL.build(scheme=modes[-1].scheme, host=host, port=port)
    user, _, password = (ctx.options.upstream_auth or "").partition(":")
    if user:
        return proxy.with_user(user).with_password(password)
    return proxy


def read_as(undecided: NextLayer, protocol: Literal["tls", "http", "bytes"]) -> None:
    """In the `next_layer` hook, say what a tunnel carries, whatever `allow_hosts` holds."""
    context = undecided.context
    if protocol == "tls":
        secured = layers.ServerTLSLayer(context)
        secured.child_layer = layers.ClientTLSLayer(context)
        undecided.layer = secured
    elif protocol == "http":
        undecided.layer = layers.HttpLayer(context, HTTPMode.transparent)
    else:
        undecided.layer = layers.TCPLayer(context, ignore=True)


def make_authority(folder: Path) -> None:
    """Write a new CA under the names that mitmproxy looks for in its `confdir`."""
    CertStore.from_store(folder, "mitmproxy", 2048)


class Portless:
    """A mitmproxy that listens nowhere, and serves the connections that it is given.

    `ctx` is global, so a process has one of these at a time. `first` and `last` are our addons.
    """

    def __init__(self, chosen: options.Options, first: object, last: object, onward: URL | None) -> None:
        self._master = Master(chosen)
        manager = proxyserver.Proxyserver()
        addons = self._master.addons
        addons.add(core.Core(), manager, first, next_layer.NextLayer(), tlsconfig.TlsConfig())
        mode = "regular"
        if onward:
            mode = f"upstream:{onward.origin()}"
        if onward and onward.user:
            addons.add(upstream_auth.UpstreamAuth())
            chosen.update(upstream_auth=f"{onward.user}:{onward.password or ''}")
        addons.add(last)
        self._server: ServerInstance[Any] = ServerInstance.make(mode, manager)

    async def start(self) -> None:
        await self._master.running()

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        await self._server.handle_stream(reader, writer)

    async def serve_tunnel(
        self,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
        address: tuple[str, int],
        begins: Callable[[connection.Client], None],
    ) -> None:
        """Serve a connection whose CONNECT to `address` has been answered already."""
        handler = ProxyConnectionHandler(
            self._master, reader, writer, self._master.options, self._server.mode
        )
        context = handler.layer.context
        context.server.address = address
        handler.layer = layers.modes.TransparentProxy(context)
        begins(context.client)
        with self._server.manager.register_connection(context.client.id, handler):
            await handler.handle_client()

    async def stop(self) -> None:
        await self._master.done()
