"""Real HTTP to real providers."""

import asyncio
import errno
import os
import socket
import ssl
from collections.abc import AsyncIterator, Container
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.request import getproxies_environment, proxy_bypass_environment  # type: ignore[attr-defined]

import aiohttp
import certifi
from aiohttp import hdrs
from multidict import CIMultiDict
from yarl import URL

from shim.config.hosts import reaches_loopback
from shim.errors import UsageError
from shim.guard import shortage
from shim.guard.headers import READABLE_ENCODINGS, end_to_end
from shim.guard.upstream import Arrived, Broken, Request, Response, Unreachable
from shim.server.aiohttp_internals import AbortingResponse, ParseError
from shim.server.signer import CannotSign, Signer

MAX_HEADER = 1 << 16
# aiohttp makes these up for a request that lacks them, and a provider must get only what the client sent.
AUTO_HEADERS = (hdrs.ACCEPT, hdrs.ACCEPT_ENCODING, hdrs.CONTENT_TYPE, hdrs.USER_AGENT)
_CONNECT_TIMEOUT = 15
_SLICE = 1 << 14  # bytes of a flood that are read before the other calls get their turn
_NEVER_SENT = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.ClientHttpProxyError)


def _session(reuse: bool) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, force_close=not reuse),
        timeout=aiohttp.ClientTimeout(total=None, sock_connect=_CONNECT_TIMEOUT),
        cookie_jar=aiohttp.DummyCookieJar(),
        max_line_size=MAX_HEADER,
        max_field_size=MAX_HEADER,
        response_class=AbortingResponse,
    )


class Provider:
    def __init__(
        self,
        ca: Path | None = None,
        own_ports: Container[int] = (),
        via: URL | None = None,
        direct_loopback: bool = False,
    ) -> None:
        """`own_ports` are never a destination, or the proxy would call itself.

        `via` is for mitmproxy's upstream mode, which every call must obey whatever the environment says.
        `direct_loopback` is for chaos, which makes the requests that a program made past any proxy.
        """
        self._own_ports = own_ports
        self._proxies = {"all": str(via)} if via else getproxies_environment()
        self._direct_loopback = direct_loopback
        self._ca = ca
        self.signer = Signer()
        if ca:
            try:
                self._tls  # noqa: B018 - a bad file should stop the start, not the first call
            except OSError as error:
                raise UsageError(f"cannot use {ca} as a CA file: {error.strerror}") from None

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        context = ssl.create_default_context()
        # Python 3.13's strict mode rejects many corporate CAs that every other client accepts.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if "SSL_CERT_FILE" not in os.environ:
            context.load_verify_locations(certifi.where())  # Python on macOS has no roots of its own
        if self._ca:
            context.load_verify_locations(self._ca)
        return context

    @cached_property
    def session(self) -> aiohttp.ClientSession:
        return _session(reuse=True)

    @cached_property
    def _fresh_session(self) -> aiohttp.ClientSession:
        """For calls that must not be repeated.

        A provider may close an idle connection just as it is reused, and nothing then shows whether
        it read the request.
        """
        return _session(reuse=False)

    async def close(self) -> None:
        for name in ("session", "_fresh_session"):
            if name in self.__dict__:
                await self.__dict__[name].close()

    def proxy_for(self, url: URL) -> URL | None:
        """What a call to this URL must go through. Raises Unreachable if it would come back here."""
        if self._is_self(url):
            raise Unreachable(f"{url.origin()} is this proxy itself")
        if self._direct_loopback and reaches_loopback(url.host or ""):
            return None
        via = self.onward(url.scheme)
        if via and not proxy_bypass_environment(f"{url.host}:{url.port}", self._proxies):
            return via
        return None

    def tls_for(self, url: URL) -> ssl.SSLContext | bool:
        if url.scheme != "https":
            return True  # aiohttp's default
        try:
            return self._tls
        except OSError as error:  # the roots are read from files, on first use
            raise shortage.in_connecting("", error.errno) or error from None

    def onward(self, scheme: str) -> URL | None:
        """The proxy that our own environment names, unless that is this one."""
        if not (proxy := self._proxies.get(scheme) or self._proxies.get("all")):
            return None
        if "://" not in proxy:
            proxy = f"http://{proxy}"
        via = URL(proxy)
        if via.scheme not in ("http", "https") or self._is_self(via):
            return None
        return via

    def _is_self(self, url: URL) -> bool:
        if url.port not in self._own_ports:
            return False
        return reaches_loopback(url.host or "") or url.host == socket.gethostname()

    async def send(
        self,
        method: str,
        url: URL,
        headers: CIMultiDict[str],
        body: Any,
        decompress: bool,
        reuse: bool = True,
    ) -> aiohttp.ClientResponse:
        if url.raw_user and "Authorization" in headers:
            url = url.with_user(None)
        session = self.session if reuse else self._fresh_session
        lacking = [name for name in AUTO_HEADERS if name not in headers]
        try:
            return await session.request(
                method,
                url,
                headers=headers,
                skip_auto_headers=lacking or None,  # to skip any takes aiohttp's slow path
                data=body,
                allow_redirects=False,
                auto_decompress=decompress,
                proxy=self.proxy_for(url),
                ssl=self.tls_for(url),
            )
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise broken(url, error) from None

    async def __call__(self, request: Request) -> Response:
        if request.refusal:
            return Response.refusal(request.ask, request.refusal)
        method = request.ask.format.method
        sent = request.headers
        if request.resign:
            try:
                sent = await self.signer.signed(method, request.url, sent, request.body, request.resign)
            except CannotSign as refused:
                return Response.refusal(request.ask, refused.failure)
        response = await self.send(
            method, request.url, sent, request.body, decompress=True, reuse=request.ask.repeatable
        )
        headers = end_to_end(response.headers)
        if headers.get(hdrs.CONTENT_ENCODING, "").lower() in READABLE_ENCODINGS:
            del headers["Content-Encoding"]
        content = response.content
        if response.closed and content.is_eof() and content.total_bytes <= _SLICE and not content.exception():
            return Response(response.status, headers, Arrived(content.read_nowait()))
        return Response(response.status, headers, chunks(response), response.release)


async def chunks(response: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
    content = response.content
    try:
        while chunk := await content.readany():
            if len(chunk) <= _SLICE:
                yield chunk
                continue
            for start in range(0, len(chunk), _SLICE):
                yield chunk[start : start + _SLICE]
                await asyncio.sleep(0)
    except (aiohttp.ClientError, ParseError, OSError) as error:
        raise broken(response.url, error) from None


def broken(url: URL, error: Exception) -> Broken:
    # aiohttp's own messages quote the URL, and with it any key in the query.
    host = url.host_port_subcomponent
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        why = getattr(error.certificate_error, "verify_message", "")
        return Unreachable(
            f"the certificate of {host} is not trusted ({why}); --upstream-ca adds a private CA"
        )
    if isinstance(error, aiohttp.ClientConnectorError):
        lack = shortage.in_connecting(error.host, error.errno)
        if lack:
            return lack
    if isinstance(error, OSError) and error.errno in (errno.ENOMEM, errno.ENOBUFS):
        return shortage.out_of_memory()
    if isinstance(error, _NEVER_SENT):
        why = getattr(error, "strerror", None) or getattr(error, "message", None) or "timed out"
        return Unreachable(f"cannot connect to {host}: {why}")
    reset = isinstance(error, OSError) or "ConnectionResetError" in str(error)
    return Broken(f"the connection to {host} broke ({type(error).__name__})", reset)
