"""`--intercept`: the engine's own port also serves as an HTTPS_PROXY."""

import asyncio
import os
import re
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from fnmatch import fnmatchcase
from importlib import import_module
from typing import TYPE_CHECKING

from shim.config.hosts import ProviderHosts, is_loopback
from shim.mitm_addons.embedded.authority import bundle, system_roots
from shim.server.engine import Engine, Front, Protocols

if TYPE_CHECKING:
    from shim.mitm_addons.embedded.master import Embedded

_FOR_A_PROXY = re.compile(rb"CONNECT |[A-Z]+ https?://")
_ENOUGH = 24  # bytes of a request line, to tell by
_LOOPBACK = ("127.0.0.1", "localhost", "::1")


class _Fork(asyncio.Protocol):
    """Reads the start of a connection, and passes it to the proxy or to the engine."""

    def __init__(self, engine: Protocols, proxy: Protocols) -> None:
        self._engine = engine
        self._proxy = proxy
        self._start = b""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = transport

    def data_received(self, data: bytes) -> None:
        self._start += data
        if len(self._start) < _ENOUGH and b"\n" not in self._start:
            return
        protocol = self._proxy() if _FOR_A_PROXY.match(self._start) else self._engine()
        self._transport.set_protocol(protocol)
        protocol.connection_made(self._transport)
        protocol.data_received(self._start)


@asynccontextmanager
async def intercepting(engine: Engine) -> AsyncIterator[Front]:
    """Gives the front to listen with. mitmproxy takes a second to load, so it waits for its first client."""
    hosts = ProviderHosts(engine.settings.intercept_host)
    loading = asyncio.Lock()
    open: dict[asyncio.Task[None], asyncio.StreamWriter] = {}
    master: Embedded | None = None

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        nonlocal master
        async with loading:
            if master is None:
                module = await asyncio.to_thread(import_module, "shim.mitm_addons.embedded.master")
                master = module.Embedded(engine, hosts, engine.provider.onward("https"))
                await master.start()
        await master.serve(reader, writer)

    def connected(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        task = asyncio.create_task(serve(reader, writer))
        open[task] = writer
        task.add_done_callback(lambda _: open.pop(task).close())

    def proxy() -> asyncio.Protocol:
        return asyncio.StreamReaderProtocol(asyncio.StreamReader(), connected)

    def front(http: Protocols) -> Protocols:
        return lambda: _Fork(http, proxy)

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
    hosts = ProviderHosts(engine.settings.intercept_host)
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
