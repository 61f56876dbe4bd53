"""Who may use the proxy."""

import base64
import hmac
import os
import secrets
from contextlib import suppress
from typing import Final

from yarl import URL

from shim.config.hosts import is_loopback
from shim.config.settings import Settings, address
from shim.errors import UsageError
from shim.guard.headers import Headers
from shim.server.asks import Rejected


def token_for(listen: str, settings: Settings) -> str:
    """The token from the environment. Only a loopback address may do without one."""
    token = os.environ.get(settings.token_env, "").strip()
    host, _ = address(listen)
    if not token and not is_loopback(host):
        raise UsageError(
            f"{listen} is open to other machines, so it needs a token: set ${settings.token_env},"
            " and have clients send it as the x-shim-token header"
        )
    return token


class Access:
    def __init__(self, token: str) -> None:
        self.token: Final = token
        self._hop = secrets.token_urlsafe()

    def hop_headers(self, origin: str) -> dict[str, str]:
        """What an addon in this process adds to a request that was meant for `origin`."""
        return {"x-shim-hop": self._hop, "x-shim-origin": origin}

    def hop_origin(self, headers: Headers) -> str | None:
        # Without the secret, a header that names the target would make this an open relay.
        if "x-shim-hop" in headers and _same(headers["x-shim-hop"], self._hop):
            return headers.get("x-shim-origin")
        return None

    def admits(self, *offered: str | None) -> bool:
        """Whether a value is the token: bare, as a bearer token, or as a Basic password."""
        return not self.token or any(_same(_password(value), self.token) for value in offered if value)

    def check(self, headers: Headers, own_route: bool, holds_keys: bool) -> None:
        """Raise Rejected unless the request may go on."""
        if self.token:
            offered = [headers.get("x-shim-token"), headers.get("Proxy-Authorization")]
            if own_route:  # on any other, this header is the provider's
                offered.append(headers.get("Authorization"))
            if not self.admits(*offered):
                raise Rejected(401, "token", "this proxy needs its token in the x-shim-token header")
        if own_route or (holds_keys and not self.token):
            self._refuse_web_pages(headers, own_route)

    def _refuse_web_pages(self, headers: Headers, own_route: bool) -> None:
        """Any web page can reach loopback. It must not steer the proxy, nor spend a key that we hold."""
        host = headers.get("Host", "")
        if not self.token and not is_loopback(_host(f"http://{host}")):
            raise Rejected(403, "foreign_host", "the Host header must name this machine's loopback")
        origin = headers.get("Origin")
        if not origin or origin.partition("://")[2] == host:
            return
        if own_route or not is_loopback(_host(origin)):
            raise Rejected(403, "foreign_origin", "requests from other sites are refused")


def _host(url: str) -> str:
    with suppress(ValueError):
        return URL(url).host or ""
    return ""


def _password(value: str) -> str:
    scheme, _, rest = value.partition(" ")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            user, _, password = base64.b64decode(rest).decode().partition(":")
            return password or user
    if scheme.lower() == "bearer":
        return rest
    return value


def _same(offered: str, secret: str) -> bool:
    return hmac.compare_digest(offered.encode(errors="replace"), secret.encode(errors="replace"))
