"""Where a command's calls will go: its environment, and what `run` and `chaos` say of that first."""

import os
from collections import defaultdict

from multidict import CIMultiDict
from yarl import URL

from shim.app import Proxy
from shim.chaos.command import without_secrets
from shim.config.hosts import ProviderHosts
from shim.config.settings import BUILT_IN, Settings, flagged
from shim.guard.addressing import joined
from shim.guard.headers import shown
from shim.guard.routes import Routes
from shim.guard.target import SIMULATOR_URL, Target
from shim.server import clouds, made_up, services
from shim.server.engine import Engine
from shim.server.environment import VARIABLES, base_urls, inherited_urls
from shim.text import printable

_KEYLESS = ", without the client's key"
_CLOUD_HOSTS = {
    "bedrock": (".amazonaws.com", ".api.aws"),
    "anthropic-vertex": ("aiplatform.googleapis.com", ".rep.googleapis.com", "claude.googleapis.com"),
}
# For each base URL: the variables that get a made-up key, and others that hold a real one.
_KEYS = {
    "OPENAI_BASE_URL": (["OPENAI_API_KEY"], []),
    "ANTHROPIC_BASE_URL": (["ANTHROPIC_API_KEY"], ["ANTHROPIC_AUTH_TOKEN"]),
    "GOOGLE_GEMINI_BASE_URL": (["GEMINI_API_KEY", "GOOGLE_API_KEY"], []),
}


def child_environment(engine: Engine, routes: Routes) -> dict[str, str]:
    """This process's environment, with the SDKs pointed at the engine."""
    environment = _pointed_at(engine, routes)
    if engine.settings.intercepting:
        from shim.mitm_addons.embedded.port import proxy_variables

        environment |= proxy_variables(engine, environment)
    return environment


def chaos_environment(proxy: Proxy, isolated: bool) -> dict[str, str]:
    """The same for a chaos run. An `isolated` one sends all of its HTTP through the proxy."""
    engine, routes = proxy.engine, proxy.routes
    settings = engine.settings
    if isolated and settings.intercepting:
        from shim.mitm_addons.embedded.port import all_traffic_variables

        environment = _pointed_at(engine, routes)
        environment |= all_traffic_variables(engine, environment)
    else:
        environment = child_environment(engine, routes)
        environment |= clouds.uncaught(engine.url, settings, routes, environment)
    if environment.get(clouds.FOUNDRY_URL):
        environment.pop(clouds.FOUNDRY_RESOURCE, None)
    if _is_stood_in_for("bedrock", settings, routes):
        environment.pop(services.AWS_TOKEN, None)  # as when offline
    for base_url, (names, others) in _KEYS.items():
        target, _ = routes.find(environment[base_url].removeprefix(engine.url), CIMultiDict())
        assert target
        is_simulated = settings.offline or target.url is SIMULATOR_URL
        if is_simulated and not any(map(environment.get, names + others)):
            environment |= dict.fromkeys(names, made_up.KEY)
    return environment


def _pointed_at(engine: Engine, routes: Routes) -> dict[str, str]:
    environment = os.environ | _base_urls(engine.url, engine.settings, routes)
    if _is_stood_in_for("bedrock", engine.settings, routes):
        environment |= made_up.for_aws(environment)
    if _is_stood_in_for("anthropic-vertex", engine.settings, routes):
        environment |= made_up.for_google(engine.url, environment)
    if engine.settings.offline:
        environment.pop(services.AWS_TOKEN, None)  # boto3 would refuse to send it over plain HTTP
    return environment


def _base_urls(url: str, settings: Settings, routes: Routes) -> dict[str, str]:
    variables = base_urls(url, settings, os.environ)
    if routes.confined:
        variables |= clouds.taken_over(url, routes, os.environ | variables)
    return variables


def _is_stood_in_for(service: str, settings: Settings, routes: Routes) -> bool:
    if settings.offline:
        return True
    if service in flagged(settings):
        return routes.named[service].url is SIMULATOR_URL
    for target in routes.asked_for:
        if (target.url.host or "").endswith(_CLOUD_HOSTS[service]):
            return False  # the program needs its real credentials
    return settings.intercepting and routes.stand_in is not None


def destinations(url: str, settings: Settings, routes: Routes) -> list[str]:
    """Each base URL is followed through the proxy's own routes, so that this cannot differ from them."""
    inherited = inherited_urls(os.environ)
    variables = _base_urls(url, settings, routes)
    places: dict[str, str] = {}  # by who calls
    warnings = []
    for name, (route, _) in VARIABLES.items():
        if name not in variables:
            continue
        target, rest = routes.find(variables[name].removeprefix(url), CIMultiDict())
        assert target
        place = _place(settings, target, rest)
        if name != "OPENAI_API_BASE" or place != places["openai"]:
            places[route] = place
        if name in inherited and not _still_reaches(settings, target, rest, inherited[name]):
            was = _shown(inherited[name])
            warnings.append(f"warning: ${name} ({was}) is overridden: its calls{_fate(settings, target)}")
    places |= _services(url, variables, settings, routes)
    said = {*places, "openai-api-base", *(variable.route for variable in services.VARIABLES)}
    for name in settings.upstreams:
        if name not in said:
            places[f"/{name}"] = _place(settings, routes.named[name])
    if settings.intercepting:
        places |= _intercepted(settings, routes)
    lines = _by_place(places)
    if fallbacks := dict.fromkeys(_shown(target.url) for target in routes.all_fallbacks):
        lines.append(f"a failed call can fall back to {', '.join(fallbacks)}")
    lines += _unguarded(variables, settings)
    return [printable(without_secrets(line)) for line in lines + warnings]


def _services(url: str, variables: dict[str, str], settings: Settings, routes: Routes) -> dict[str, str]:
    """By service, and by variable for one that goes elsewhere than the first of its service."""
    places: dict[str, str] = {}
    for variable in (*services.VARIABLES, *(cloud.variable for cloud in clouds.CLOUDS)):
        if variable.name not in variables:
            continue
        target, rest = routes.find(variables[variable.name].removeprefix(url), CIMultiDict())
        assert target
        place = _place(settings, target, rest)
        if places.setdefault(variable.service, place) != place:
            places[f"${variable.name}"] = place
    return places


def _unguarded(variables: dict[str, str], settings: Settings) -> list[str]:
    """The clients that no variable brings here. Only interception can."""
    left = [variable for variable in services.VARIABLES if variable.name not in variables]
    lines = []
    if not settings.intercepting:
        names = [variable.service for variable in left if variable.service != "ollama"]
        if "GOOGLE_VERTEX_BASE_URL" not in variables:
            names.append("google-vertex")
        lines.append(
            f"{', '.join(dict.fromkeys([*names, 'codex']))} calls are not guarded without --intercept"
        )
    hosts = ProviderHosts(settings.intercept_host)
    for variable in left:
        own = services.inherited(variable, os.environ)
        if own and not (settings.intercepting and hosts.includes(own.host or "", own.port or 0)):
            lines.append(
                f"warning: ${variable.name} ({_shown(own)}) is left as it is, so its calls are not guarded;"
                f" add --intercept-host {own.host_port_subcomponent}"
            )
    return lines


def _intercepted(settings: Settings, routes: Routes) -> dict[str, str]:
    usual = "the hosts that they name"
    if settings.offline:
        return {"intercepted": _stand_in(settings)}
    if routes.stand_in:
        usual = _place(settings, routes.stand_in)
    places = {}
    for origin in [*BUILT_IN.values(), *(str(target.url.origin()) for target in routes.asked_for)]:
        target = routes.intercepted(origin)
        is_exception = target.stands_in or routes.stand_in
        if is_exception and _place(settings, target) != usual and origin.startswith("https:"):
            places[f"intercepted {URL(origin).host}"] = _place(settings, target)
    if not places:
        return {"intercepted": usual}
    return places | {"other intercepted": usual}


def _by_place(places: dict[str, str]) -> list[str]:
    callers = defaultdict(list)
    for caller, place in places.items():
        callers[place].append(caller)
    return [f"{', '.join(names)} calls go to {place}" for place, names in callers.items()]


def _place(settings: Settings, target: Target, rest: str = "") -> str:
    if settings.offline or target.url is SIMULATOR_URL:
        return _stand_in(settings)
    if target.stands_in:
        return _shown(target.url) + _KEYLESS
    if rest == "/v1":
        rest = ""
    return _shown(joined(target.url, rest))


def _stand_in(settings: Settings) -> str:
    if settings.replay:
        return f"the recording {settings.replay}"
    return "the simulator"


def _still_reaches(settings: Settings, target: Target, rest: str, before: URL) -> bool:
    return not settings.offline and _shown(joined(target.url, rest)) == _shown(before)


def _fate(settings: Settings, target: Target) -> str:
    keyless = settings.offline or target.url is SIMULATOR_URL or target.stands_in or target.key
    if keyless:
        return f" go to {_place(settings, target)}"
    return f" and their key go to {_place(settings, target)}"


def _shown(url: URL) -> str:
    if url is SIMULATOR_URL:
        return "the simulator"
    return shown(url).rstrip("/")
