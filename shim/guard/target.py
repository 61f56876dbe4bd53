"""One upstream, and what it may see of a client's credentials."""

import re
from dataclasses import dataclass

from multidict import CIMultiDict
from yarl import URL

from shim.config.hosts import is_loopback
from shim.config.settings import DEFAULT
from shim.guard import headers as header
from shim.guard import keys, sigv4
from shim.records.credentials import harmless_query
from shim.wire import Failure

SIMULATOR_URL = URL("http://simulator.invalid")
# What a provider puts before an endpoint, as in /api/paas/v4 and /openai/deployments/NAME.
_OWN_PREFIX = re.compile(r"(/openai/deployments/[^/]+|.*?/v\d+([a-z\d]*/openai)?|(?=/chat/))(?=/)")


@dataclass(frozen=True, slots=True)
class Target:
    """An upstream, with its key read. `name` labels it in logs and metrics."""

    name: str
    url: URL
    route: str = DEFAULT
    key: str | None = None
    key_header: str | None = None
    model: str | None = None
    fallback: tuple[str, ...] | None = None
    stands_in: bool = False  # for another host, which the client addressed
    intercepted: bool = False  # the client addressed this very host
    inherited: bool = False  # the client's own settings name this host
    forward_login: bool = False
    withheld: tuple[str, ...] = ()  # the keys of one request that it must not see
    refusal: Failure | None = None  # the answer to one request that it must not get at all

    def admit(self, path: str, given: header.Headers) -> tuple[str, CIMultiDict[str]]:
        """What it may see of a request's path and headers. A stand-in gets none of the other host's keys."""
        if not self.stands_in:
            headers = self._passed_on(given)
            for key in self.withheld:
                path, headers = keys.without(key, path, headers)
            return path, headers
        path, _, query = path.partition("?")
        if prefix := _OWN_PREFIX.match(path):
            path = "/v1" + path[prefix.end() :]
        return f"{path}?{harmless_query(query)}", header.for_another_origin(given)

    def _passed_on(self, given: header.Headers) -> CIMultiDict[str]:
        headers = header.end_to_end(given)
        signed = sigv4.signature(given)
        # A local mock answers to any Host, so the client's signature can hold there too.
        if signed and self.key is None and (self.intercepted or is_local(self)):
            sigv4.restore(headers, given, signed)
        return headers

    def resigns(self, given: header.Headers, elsewhere: bool = False) -> sigv4.Scope | None:
        """The scope of the AWS signature that the proxy must make for a client's request, if any.

        `elsewhere`: the client chose another origin.
        """
        signed = sigv4.signature(given)
        if not signed or self.key or self.intercepted or self.stands_in or self.url is SIMULATOR_URL:
            return None
        if scope := sigv4.bedrock_scope(self.url):
            return scope
        # A mock or a gateway may check no signature, or know only the client's key.
        if sigv4.is_by_own_key(signed) and not elsewhere:
            return signed.scope
        return None

    def sign(self, headers: CIMultiDict[str], usual: tuple[str, str]) -> CIMultiDict[str]:
        """The headers with this upstream's own key in place of the client's, if it has one."""
        if self.key is None:
            return headers
        name, template = usual
        if self.key_header:
            name = self.key_header
            template = "{}"
        if name.lower() == "authorization":
            template = "Bearer {}"
        headers = header.without_credentials(headers)
        headers[name] = template.format(self.key)
        return headers


def is_local(target: Target) -> bool:
    return target.url is SIMULATOR_URL or is_loopback(target.url.host or "")


def same_origin(one: URL, other: URL) -> bool:
    """URL.origin() tells a default port that is written from one that is not."""
    return (one.scheme, one.host, one.port) == (other.scheme, other.host, other.port)
