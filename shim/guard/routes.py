"""Where a request goes: its route's upstream, and the fallbacks behind that."""

import os
from dataclasses import replace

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
from shim.guard import headers as header
from shim.guard import sigv4
from shim.guard.target import SIMULATOR_URL, Target, is_local, same_origin

STAND_IN = "stand-in"  # the route of `Routes.stand_in`
# Providers whose own paths start with a built-in route's name. Their keys must not take that route.
_NAMESAKES = {
    "openai": (".groq.com", ".azure.com", ".amazonaws.com"),
    "anthropic": (".azure.com", ".deepseek.com", ".moonshot.ai", ".moonshot.cn", ".minimax.io"),
}


class Routes:
    """`confined` is for chaos, which must reach no provider that the user did not ask for."""

    def __init__(self, settings: Settings, confined: bool = False) -> None:
        self._settings = settings
        self.confined = confined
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
