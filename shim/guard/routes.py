"""Where a request goes: its route's upstream, and the fallbacks behind that."""

import os
import re
from dataclasses import dataclass, replace
from functools import lru_cache
from ipaddress import ip_address

from multidict import CIMultiDict
from yarl import URL

from shim.config.settings import (
    BUILT_IN,
    DEFAULT,
    SIMULATOR,
    NamedUpstream,
    Policy,
    Settings,
    fallback_names,
    flagged,
)
from shim.errors import UsageError
from shim.guard import azure, sigv4
from shim.guard import headers as header
from shim.guard.upstream import Request, Response, Upstream
from shim.records.credentials import harmless_query

SIMULATOR_URL = URL("http://simulator.invalid")
# Providers whose own paths start with a built-in route's name. Their keys must not take that route.
_NAMESAKES = {
    "openai": (".groq.com", ".azure.com", ".amazonaws.com"),
    "anthropic": (".azure.com", ".deepseek.com", ".moonshot.ai", ".moonshot.cn", ".minimax.io"),
}
_VERSION = re.compile(r"/v\d+[a-z\d]*(?=/|$)")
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

    def admit(self, path: str, given: header.Headers) -> tuple[str, CIMultiDict[str]]:
        """What it may see of a request's path and headers. A stand-in gets none of the other host's keys."""
        if not self.stands_in:
            return path, self._passed_on(given)
        path, _, query = path.partition("?")
        if prefix := _OWN_PREFIX.match(path):
            path = "/v1" + path[prefix.end() :]
        return f"{path}?{harmless_query(query)}", header.for_another_origin(given)

    def _passed_on(self, given: header.Headers) -> CIMultiDict[str]:
        headers = header.end_to_end(given)
        signed = sigv4.signature(given)
        # A local mock answers to any Host, so the client's signature can hold there too.
        if signed and self.key is None and (self.intercepted or _is_local(self)):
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


class Routes:
    """`confined` is for chaos, which must reach no provider that the user did not ask for."""

    def __init__(self, settings: Settings, confined: bool = False) -> None:
        self._settings = settings
        self.named = {name: Target(name, URL(url), name) for name, url in BUILT_IN.items()}
        self.named |= {name: _target(name, name, upstream) for name, upstream in settings.upstreams.items()}
        if settings.upstream or settings.offline:
            upstream = settings.upstream or SIMULATOR
            chosen = settings.upstreams.get(upstream) or NamedUpstream(url=BUILT_IN.get(upstream, upstream))
            self.named[DEFAULT] = _target(upstream if upstream in self.named else "", DEFAULT, chosen)
        if settings.replay and not settings.upstream:
            self.named[DEFAULT] = Target("replay", URL("http://replay.invalid"))
        self._fallbacks: dict[str, Target] = {}
        for name in fallback_names(settings):
            self._fallbacks[name] = self.named.get(name) or self._fallback(name)
        self.all_fallbacks = list(self._fallbacks.values())
        self.asked_for: list[Target] = []
        self.stand_in: Target | None = None  # for all that was not asked for
        if confined and not settings.offline:
            self._confine()
        targets = [*self.named.values(), *self.all_fallbacks, *filter(None, [self.stand_in])]
        self._targets = targets
        self.holds_keys = any(target.key for target in targets)
        self.simulates = any(target.url is SIMULATOR_URL for target in targets)

    def spends_keys(self, given: header.Headers) -> bool:
        """Whether this request could go out with a key, or AWS credentials, of the proxy's own."""
        if self.holds_keys:
            return True
        return bool(sigv4.signature(given)) and any(target.resigns(given) for target in self._targets)

    def _confine(self) -> None:
        asked = [*flagged(self._settings), DEFAULT]
        self.asked_for = [self.named[name] for name in asked if name in self.named]
        default = self.named.get(DEFAULT, Target(SIMULATOR, SIMULATOR_URL))
        if not _is_local(default):
            return  # a remote upstream asks for a live run
        self.stand_in = replace(default, stands_in=True)
        for name, target in self.named.items():
            if not (target.url is SIMULATOR_URL or self._was_asked_for(target.url)):
                self.named[name] = replace(self.stand_in, route=name, fallback=target.fallback)

    def _was_asked_for(self, url: URL) -> bool:
        return any(_same_origin(target.url, url) for target in self.asked_for)

    def _fallback(self, url: str) -> Target:
        key_env = self._settings.fallback_key_env
        model = self._settings.fallback_model
        target = _target("", "", NamedUpstream(url=url, key_env=key_env, model=model))
        # Breakers go by name, and a fallback on the same host must not close its upstream's.
        twins = sum(
            t.url.origin() == target.url.origin() for t in (*self.named.values(), *self._fallbacks.values())
        )
        if twins:
            return replace(target, name=f"{target.name}#{twins + 1}")
        return target

    def find(self, path: str, headers: header.Headers) -> tuple[Target | None, str]:
        """A path's route, and the rest of the path with its query."""
        name, slash, rest = path[1:].partition("/")
        if name in self.named and not (name in _NAMESAKES and self._is_namesake(name, rest, headers)):
            return self.named[name], slash + rest
        return self.named.get(DEFAULT), path

    def _is_namesake(self, name: str, rest: str, headers: header.Headers) -> bool:
        if name in self._settings.upstreams:
            return False
        default = self.named.get(DEFAULT)
        if default and default.url.raw_path == "/" and (default.url.host or "").endswith(_NAMESAKES[name]):
            return True
        azure = rest.startswith("deployments/") or "api-version=" in rest or "api-key" in headers
        return name == "openai" and azure

    def intercepted(self, origin: str) -> Target:
        """The route of a host that the client addressed itself. It keeps the client's key and model."""
        url = URL(origin)
        if self.asked_for and (stand_in := self._stand_in_for(url)):
            return stand_in
        twin = next((t for t in self.named.values() if _same_origin(t.url, url)), None)
        if twin:
            return Target(twin.name, url, twin.route, fallback=twin.fallback, intercepted=True)
        return Target(url.host_port_subcomponent or origin, url, intercepted=True)

    def _stand_in_for(self, url: URL) -> Target | None:
        if self._was_asked_for(url):
            return None
        for target in filter(_is_local, self.asked_for):
            if target.route in BUILT_IN and _same_origin(URL(BUILT_IN[target.route]), url):
                return replace(target, stands_in=True)
        return self.stand_in

    def fallbacks(self, target: Target, policy: Policy) -> list[Target]:
        """A rule's chain wins over the upstream's own, and that over the top-level one.

        Routes share a chain, so it can name the target itself. Each upstream gets one turn in a round.
        """
        names = policy.fallback
        if target.fallback is not None and not self._settings.ruled(policy, "fallback"):
            names = target.fallback
        if not names:
            return []
        return [self._fallbacks[name] for name in dict.fromkeys(names) if not self._is(target, name)]

    def _is(self, target: Target, name: str) -> bool:
        """An intercepted call has the client's key and model, so its namesake can be a real second try."""
        other = self._fallbacks[name]
        same_credentials_and_model = other.key == target.key and other.model == target.model
        return name in self.named and name == target.name and same_credentials_and_model


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower().rstrip(".") == "localhost"


def _is_local(target: Target) -> bool:
    return target.url is SIMULATOR_URL or is_loopback(target.url.host or "")


def _same_origin(one: URL, other: URL) -> bool:
    """URL.origin() tells a default port that is written from one that is not."""
    return (one.scheme, one.host, one.port) == (other.scheme, other.host, other.port)


def _target(name: str, route: str, upstream: NamedUpstream) -> Target:
    if upstream.url == SIMULATOR:
        url = SIMULATOR_URL
        name = name or SIMULATOR
    else:
        url = URL(upstream.url)
        name = name or url.host_port_subcomponent or ""
    key = None
    if upstream.key_env:
        key = os.environ.get(upstream.key_env, "").strip()
    if key == "":
        raise UsageError(f"the key for {name} should be in ${upstream.key_env}, which is not set")
    return Target(name, url, route, key, upstream.key_header, upstream.model, upstream.fallback)


@lru_cache(maxsize=256)
def joined(base: URL, rest: str) -> URL:
    """The request's path appended to a base URL, whose own path replaces the version segment."""
    path, _, query = rest.partition("?")
    if prefix := base.raw_path.rstrip("/"):
        if version := _VERSION.match(path):
            path = path[version.end() :]
        path = prefix + path
    own = [pair for pair in base.raw_query_string.split("&") if pair]
    names = {pair.partition("=")[0] for pair in own}
    query = "&".join(
        own + [pair for pair in query.split("&") if pair and pair.partition("=")[0] not in names]
    )
    return URL.build(
        scheme=base.scheme, authority=base.raw_authority, path=path, query_string=query, encoded=True
    )


def addressed(asked: Request, rest: str, target: Target, fallback: bool) -> Request:
    """The client's request as it goes to one target. Its credentials stay with the origin that it chose."""
    url = asked.url
    headers = asked.headers
    format = asked.ask.format
    model = target.model
    elsewhere = fallback and not _same_origin(target.url, url)
    if fallback:
        path, _, query = rest.partition("?")
        if elsewhere:
            headers = header.for_another_origin(headers)
            query = harmless_query(query)
        url, model = _at_fallback(asked, path, query, target)
    if target.key and "key" in url.query and "key" not in target.url.query:
        url = url.without_query_params("key")
    request = Request(url, target.sign(headers, format.key_header), asked.body, asked.ask, target.route)
    request.resign = target.resigns(asked.headers, elsewhere)
    if not (model and format.chat):  # an upstream's `model` is a chat model
        return request
    path, body = format.with_model(url.raw_path, asked.ask.body, model)
    if not azure.deployment(target.url):
        path = azure.with_deployment(path, model)
    return request.with_body(body, url.with_path(path, encoded=True, keep_query=True))


def sealing(upstream: Upstream) -> Upstream:
    """For faults in front of a live provider: tells them which requests they must not edit."""

    async def send(request: Request) -> Response:
        is_live = request.url.host != SIMULATOR_URL.host
        request.sealed = is_live and request.signed_by_client
        return await upstream(request)

    return send


def _at_fallback(asked: Request, path: str, query: str, target: Target) -> tuple[URL, str | None]:
    """The call's URL at a fallback, and the model to ask for there if the body's will not do."""
    base = target.url
    model = target.model
    endpoint = asked.ask.format.endpoint(path)
    if endpoint in azure.ENDPOINTS:
        deployment = azure.deployment(asked.url)
        from_azure = azure.is_azure(asked.url) or "api-key" in asked.headers
        wants_api_key = (target.key_header or "").lower() == "api-key"
        if azure.is_azure(base) or wants_api_key or (from_azure and _same_origin(base, asked.url)):
            model = model or azure.deployment(base) or deployment
            return azure.fallback_url(base, asked.url, endpoint, model or asked.ask.model), model
        if from_azure:
            return joined(base, "/v1" + endpoint), model or asked.ask.model or deployment
    if base.raw_path != "/":
        path = endpoint
    elif str(base.origin()) in BUILT_IN.values() and path.endswith(endpoint) and not _VERSION.match(path):
        path = "/v1" + endpoint  # the client's path has its own provider's prefix
    return joined(base, f"{path}?{query}"), model
