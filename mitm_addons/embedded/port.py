"""`--intercept`: the engine's own port also serves as an HTTPS_PROXY."""

import asyncio
import os
import re
from collections.abc import AsyncIterator, Callable, Coroutine, Mapping
from contextlib import asynccontextmanager
from fnmatch import fnmatchcase
from importlib import import_module
from typing import TYPE_CHECKING, cast

from shim.config.hosts import ProviderHosts, host_and_port, is_loopback
from shim.mitm_addons.embedded.authority import bundle, system_roots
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
_LOOPBACK = ("127.0.0.1", "localhost", "::1")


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


def proxy_variables(engine: Engine, environ: Mapping[str, str]) -> dict[str, str]:
    """What makes a program use the proxy and trust its CA, with the roots that it trusted before."""
    hosts = engine.provider_hosts
    proxies = {"HTTPS_PROXY": engine.url, "NO_PROXY": _bypassed(hosts, environ)}
    if hosts.own:  # no well-known provider speaks plain HTTP
        proxies["HTTP_PROXY"] = engine.url
    variables = proxies | {name.lower(): value for name, value in proxies.items()}
    for name in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
        roots = [environ[name]] if environ.get(name) else system_roots()
        variables[name] = str(bundle(roots))
    # Each of these wins over those above, for its own client.
    for name, usual in (("AWS_CA_BUNDLE", "REQUESTS_CA_BUNDLE"), ("CODEX_CA_CERTIFICATE", "SSL_CERT_FILE")):
        variables[name] = variables[usual]
        if environ.get(name):
            variables[name] = str(bundle([environ[name]]))
    extra = bundle(filter(None, [environ.get("NODE_EXTRA_CA_CERTS")]))
    return variables | {"NODE_EXTRA_CA_CERTS": str(extra), "NODE_USE_ENV_PROXY": "1"}


def all_traffic_variables(engine: Engine, environ: Mapping[str, str]) -> dict[str, str]:
    """The same for a chaos run, none of whose HTTP may go around us, not even to loopback."""
    variables = proxy_variables(engine, environ)
    proxies = dict.fromkeys(["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"], engine.url)
    proxies["NO_PROXY"] = host_and_port(engine.host, engine.port)
    variables |= proxies | {name.lower(): value for name, value in proxies.items()}
    # These clients call no provider, but their hosts are now intercepted too.
    for name in ("GIT_SSL_CAINFO", "PIP_CERT", "CARGO_HTTP_CAINFO", "HTTPLIB2_CA_CERTS", "DENO_CERT"):
        variables[name] = variables["SSL_CERT_FILE"]
        if environ.get(name):
            variables[name] = str(bundle([environ[name]]))
    return variables


def _bypassed(hosts: ProviderHosts, environ: Mapping[str, str]) -> str:
    """Loopback and the user's own exceptions, less those that would let a provider's calls slip by."""
    listed = (environ.get("no_proxy") or environ.get("NO_PROXY", "")).replace(" ", "").split(",")
    local = any(is_loopback(host) for host, _ in hosts.own)

    def hides_a_provider(entry: str) -> bool:
        if entry == "::1":
            return local
        suffix = entry.lower().lstrip("*.").partition(":")[0]
        if not suffix or (local and is_loopback(suffix)):
            return True
        return any(f".{name}".endswith(f".{suffix}") or fnmatchcase(suffix, name) for name in hosts.names)

    return ",".join(entry for entry in dict.fromkeys([*listed, *_LOOPBACK]) if not hides_a_provider(entry))


def instructions(engine: Engine) -> list[str]:
    variables = proxy_variables(engine, os.environ)
    if engine.access.token:
        variables["HTTPS_PROXY"] = engine.url.replace("//", f"//shim:${engine.settings.token_env}@")
    names = ("HTTPS_PROXY", "SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "NODE_USE_ENV_PROXY")
    return ["intercepting for programs that are given:", *(f"  {name}={variables[name]}" for name in names)]
