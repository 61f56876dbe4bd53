"""Where a request goes: its route's upstream, and the fallbacks behind that."""

import logging
import os
from dataclasses import replace

from yarl import URL

from shim.catalogue.providers import PROVIDERS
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
from shim.guard import headers, sigv4
from shim.guard.detours import Choice, Detour, Detours
from shim.guard.keys import Key, keys_in, route_for
from shim.guard.target import SIMULATOR_URL, Target, is_local, same_origin
from shim.wire import Failure

log = logging.getLogger("shim")

STAND_IN = "stand-in"  # the route of `Routes.stand_in`
# By built-in route, the providers whose own paths start with its name. Their keys must not take it.
_NAMESAKES = {provider.name: provider.namesakes for provider in PROVIDERS if provider.namesakes}
_DEFAULT_HOSTS = frozenset(URL(url).host for url in BUILT_IN.values())


class Inherited(NamedUpstream):
    """One that the client would have called without shim."""


class Routes:
    """`confined` is for chaos, which must reach no provider that the user did not ask for.

    `detours` are those of the command under `shim run`.
    """

    def __init__(self, settings: Settings, confined: bool = False, detours: Detours | None = None) -> None:
        self.settings = settings
        self.confined = confined
        self.detours = detours
        self.used: set[str] = set()  # the routes that a request took
        self.followed: dict[tuple[str, URL], Choice] = {}  # by route and URL
        self.withheld: list[str] = []  # a sentence for each sort of key that was kept from a host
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

    def spends_keys(self, given: headers.Headers) -> bool:
        """Whether this request could go out with a key, or AWS credentials, of the proxy's own."""
        if self.holds_keys:
            return True
        return bool(sigv4.signature(given)) and any(target.resigns(given) for target in self._targets)

    def _confine(self) -> None:
        asked = [*flagged(self.settings), DEFAULT]
        self.asked_for = [self.named[name] for name in asked if name in self.named]
        default = self.named.get(DEFAULT, Target(SIMULATOR, SIMULATOR_URL))
        if not is_local(default):
            default = Target(SIMULATOR, SIMULATOR_URL)  # it was named for itself, not for other providers
        self.stand_in = replace(default, stands_in=True)
        for name, target in self.named.items():
            if not (target.url is SIMULATOR_URL or self.was_asked_for(target.url)):
                self.named[name] = replace(self.stand_in, route=name, fallback=target.fallback)
        self.named.setdefault(STAND_IN, self.stand_in)

    def was_asked_for(self, url: URL) -> bool:
        return any(same_origin(target.url, url) for target in self.asked_for)

    def _fallback(self, url: str) -> Target:
        key_env = self.settings.fallback_key_env
        model = self.settings.fallback_model
        target = _target("", "", NamedUpstream(url=url, key_env=key_env, model=model))
        # Breakers go by name, and a fallback on the same host must not close its upstream's.
        twins = sum(
            t.url.origin() == target.url.origin() for t in (*self.named.values(), *self._fallbacks.values())
        )
        if twins:
            return replace(target, name=f"{target.name}#{twins + 1}")
        return target

    def find(self, path: str, headers: headers.Headers) -> tuple[Target | None, str]:
        """A path's route, and the rest of the path with its query."""
        name, slash, rest = path[1:].partition("/")
        if self.detours and name in self.detours.by_name:
            return self._by_detour(self.detours.by_name[name], slash + rest, headers)
        if name in self.named and not (name in _NAMESAKES and self._is_namesake(name, rest, headers)):
            return self.named[name], slash + rest
        return self.named.get(DEFAULT), path

    def _by_detour(self, detour: Detour, path: str, headers: headers.Headers) -> tuple[Target | None, str]:
        assert self.detours
        choice = self.detours.choose(detour, path, headers)
        if not choice:
            return self.find(path, headers)
        if not choice.url:
            usual, rest = self.find(path, headers)
            assert usual
            why = (
                f"shim: ${choice.variable} in {choice.source} is no URL that shim can read; export it instead"
            )
            keys = tuple(key.text for key in keys_in(path, headers))
            return replace(usual, withheld=keys, refusal=Failure(401, why, "shim_wrong_host")), rest
        self.followed[detour.route, choice.url] = choice
        host = choice.url.with_path("").with_query(None)
        target = Target(host.host_port_subcomponent or "", host, detour.route, inherited=True)
        return target, choice.url.raw_path.rstrip("/") + path.removeprefix(detour.place or "")

    def screened(self, target: Target, path: str, headers: headers.Headers) -> Target:
        """The target for one request, told which of that request's keys are not for it."""
        is_route = target is self.named.get(target.route)
        if not (target.key or target.stands_in or target.url is SIMULATOR_URL or self.settings.offline):
            target = self._without_strays(target, path, headers)
        if is_route and not target.refusal:
            self.used.add(target.route)
        return target

    def _without_strays(self, target: Target, path: str, headers: headers.Headers) -> Target:
        keys = keys_in(path, headers)
        strays = [key for key in keys if self._is_stray(key, target, path, headers)]
        if not strays or target.refusal:
            return target
        route = route_for(path, headers) if target.route == DEFAULT else target.route
        sentences = [_withheld(key, target, route) for key in strays]
        for sentence in sentences:
            self._tell(sentence)
        refusal = None
        if target.url.host in _DEFAULT_HOSTS and len(strays) == len(keys):
            refusal = Failure(401, f"shim: {sentences[0]}", "shim_wrong_host")  # nor is the prompt for it
        return replace(target, withheld=tuple(key.text for key in strays), refusal=refusal)

    def _is_stray(self, key: Key, target: Target, path: str, headers: headers.Headers) -> bool:
        host = target.url.host or ""
        if not key.issuer or key.issuer.owns(host):
            return False
        if host in _DEFAULT_HOSTS:
            return True
        if target.inherited or target.forward_login:
            return False
        # Whoever points a client at `shim serve` addresses its upstream. Otherwise we did the pointing.
        was_redirected = target.route == DEFAULT and (self.confined or self.detours is not None)
        if not (key.is_login or (was_redirected and key.issuer.domains)):
            return False
        return not self._was_meant_for(target, key, path, headers)

    def _was_meant_for(self, target: Target, key: Key, path: str, headers: headers.Headers) -> bool:
        """Whether the client's own settings name this host, or the user named it for the client's route."""
        route = route_for(path, headers)
        urls = self.detours.leads_to(route, path, headers) if self.detours else []
        for name in (route, f"{route}-api-base"):
            named = self.named.get(name)
            if named and (named.inherited or named.forward_login or not key.is_login):
                urls.append(named.url)
        return any(same_origin(url, target.url) for url in urls)

    def _tell(self, sentence: str) -> None:
        if sentence in self.withheld:
            return
        self.withheld.append(sentence)
        if not self.detours:  # `run` leaves stderr to its command, and says it at the end
            log.warning("%s", sentence)

    def _is_namesake(self, name: str, rest: str, headers: headers.Headers) -> bool:
        if name in self.settings.upstreams:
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
        twin = next((t for t in self.named.values() if same_origin(t.url, url)), None)
        if twin:
            return Target(twin.name, url, twin.route, fallback=twin.fallback, intercepted=True)
        return Target(url.host_port_subcomponent or origin, url, intercepted=True)

    def _stand_in_for(self, url: URL) -> Target | None:
        if self.was_asked_for(url):
            return None
        for target in filter(is_local, self.asked_for):
            if target.route in BUILT_IN and same_origin(URL(BUILT_IN[target.route]), url):
                return replace(target, stands_in=True)
        return self.stand_in

    def fallbacks(self, target: Target, policy: Policy) -> list[Target]:
        """A rule's chain wins over the upstream's own, and that over the top-level one.

        Routes share a chain, so it can name the target itself. Each upstream gets one turn in a round.
        """
        names = policy.fallback
        if target.fallback is not None and not self.settings.ruled(policy, "fallback"):
            names = target.fallback
        if not names:
            return []
        return [self._fallbacks[name] for name in dict.fromkeys(names) if not self._is(target, name)]

    def _is(self, target: Target, name: str) -> bool:
        """An intercepted call has the client's key and model, so its namesake can be a real second try."""
        other = self._fallbacks[name]
        same_credentials_and_model = other.key == target.key and other.model == target.model
        return name in self.named and name == target.name and same_credentials_and_model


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
    target = Target(name, url, route, key, upstream.key_header, upstream.model, upstream.fallback)
    return replace(target, inherited=isinstance(upstream, Inherited), forward_login=upstream.forward_login)


def _withheld(key: Key, target: Target, route: str) -> str:
    """What was kept from whom, and how to allow it."""
    assert key.issuer
    owner = key.issuer.name
    host = target.url.host_port_subcomponent
    if target.url.host in _DEFAULT_HOSTS:
        return f"a key of {owner}'s was not sent to {host}. Name its own host with --upstream {route}=URL"
    url = headers.shown(target.url).rstrip("/")
    if key.is_login:
        return (
            f"your {owner} login token was withheld from {host}. Give the client that host's own key, or"
            f" allow it in --config with `upstreams: {{{route}: {{url: {url}, forward_login: true}}}}`"
        )
    return f"a key of {owner}'s was withheld from {host}. To allow it, add --upstream {route}={url}"
