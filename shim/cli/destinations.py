"""What `run` and `chaos` say of where a command's calls will go."""

import os
from collections import defaultdict

from multidict import CIMultiDict
from yarl import URL

from shim.catalogue.providers import variables_of
from shim.chaos.command import without_secrets
from shim.clients import services
from shim.clients.base_urls import VARIABLES, inherited_urls
from shim.clients.environment import detours_of, routed_base_urls
from shim.config.hosts import ProviderHosts
from shim.config.settings import BUILT_IN, DEFAULT, Settings, flagged
from shim.guard.addressing import joined
from shim.guard.headers import shown
from shim.guard.routes import Routes
from shim.guard.target import SIMULATOR_URL, Target
from shim.text import printable

_Followed = dict[str, tuple[Target, str]]  # by variable: its route, and the rest of its path

_KEYLESS = ", without the client's key"


def destinations(url: str, settings: Settings, routes: Routes) -> list[str]:
    """What to say before the command starts: only of the routes that the user or shim has changed.

    Each base URL is followed through the proxy's own routes, so that this cannot differ from them.
    """
    variables = routed_base_urls(url, settings, routes)
    followed = {}
    for name in _callers():
        if name in variables:
            target, rest = routes.find(variables[name].removeprefix(url), CIMultiDict())
            assert target
            followed[name] = target, rest
    lines = _by_place(_changed_places(followed, settings, routes), settings, routes)
    lines += _from_files(routes)
    if fallbacks := dict.fromkeys(_shown(target.url) for target in routes.all_fallbacks):
        lines.append(f"a failed call can fall back to {', '.join(fallbacks)}")
    lines += _unguarded(variables, settings, routes)
    lines += _overridden(followed, settings, routes)
    return [printable(without_secrets(line)) for line in lines]


def routes_taken(routes: Routes) -> list[str]:
    """What to say after the command: the other hosts that got calls, and the keys that were withheld."""
    settings = routes.settings
    if settings.offline:
        return []
    lines = []
    names = {variable.route: variable.service for variable in services.VARIABLES}
    for route in sorted(routes.used - _chosen_routes(settings) - {DEFAULT}):
        lines.append(f"{names.get(route, route)} calls went to {_place(settings, routes.named[route])}")
    announced = [detour.usual for detour in detours_of(routes)]
    for (route, url), choice in routes.followed.items():
        if not any(usual and (usual.url, usual.file) == (url, choice.file) for usual in announced):
            lines.append(
                f"{route} calls went to {_shown(url)}, as ${choice.variable} in {choice.source} says"
            )
    if not (routes.used or routes.followed or settings.intercepting):
        lines += _gone_around(routes)
    lines += [f"warning: {sentence}" for sentence in routes.withheld]
    return [without_secrets(line) for line in dict.fromkeys(lines)]


def _gone_around(routes: Routes) -> list[str]:
    """The likely reason that no call came."""
    lines = []
    for detour in detours_of(routes):
        usual = detour.usual
        if usual and usual.url and usual.file and not (usual.file.is_profile or detour.is_left_alone):
            lines.append(
                f"warning: if {usual.source} is loaded with override, its calls go around shim;"
                f" add --intercept-host {usual.url.host_port_subcomponent}"
            )
    return lines


def _callers() -> dict[str, str]:
    """What the clients of each variable are called."""
    callers = {name: route for name, (route, _) in VARIABLES.items()}
    for variable in services.VARIABLES + services.CLOUD_VARIABLES:
        callers[variable.name] = variable.service
    return callers


def _chosen_routes(settings: Settings) -> set[str]:
    """Those that the user pointed somewhere, by a flag, a variable, or a setting that a variable leads to."""
    chosen = set(flagged(settings))
    for name, (route, _) in VARIABLES.items():
        if os.environ.get(name) or (route in BUILT_IN and route in settings.upstreams):
            chosen.add(route)
    return chosen | {variable.route for variable in services.VARIABLES if os.environ.get(variable.name)}


def _changed_places(followed: _Followed, settings: Settings, routes: Routes) -> dict[str, str]:
    """By who calls. A variable that goes elsewhere than the first of its service is named itself."""
    chosen = _chosen_routes(settings) | {DEFAULT}
    callers = _callers()
    places: dict[str, str] = {}
    for name, (target, rest) in followed.items():
        if not (target.route in chosen or target.stands_in or settings.offline):
            continue
        place = _place(settings, target, rest)
        if name == "OPENAI_API_BASE" and place == places.get("openai"):
            continue
        if places.setdefault(callers[name], place) != place:
            places[f"${name}"] = place
    for name in flagged(settings):
        if name not in places and name != "openai-api-base":
            places[f"/{name}"] = _place(settings, routes.named[name])
    if settings.intercepting:
        places |= _intercepted(settings, routes)
    return places


def _from_files(routes: Routes) -> list[str]:
    lines = []
    for detour in detours_of(routes):
        usual = detour.usual
        if usual and usual.url and not (detour.is_overridden or detour.is_left_alone):
            place = _shown(usual.url)
            lines.append(f"{detour.route} calls go to {place}, if the command reads {usual.source}")
    return list(dict.fromkeys(lines))


def _overridden(followed: _Followed, settings: Settings, routes: Routes) -> list[str]:
    before = {name: (f"${name}", url) for name, url in inherited_urls(os.environ).items()}
    for detour in detours_of(routes):
        usual = detour.usual
        if detour.is_overridden and usual and usual.url:
            before[detour.variable] = f"${detour.variable} in {usual.source}", usual.url
    lines = []
    for name, (setting, was) in before.items():
        if name in followed and not _still_reaches(settings, *followed[name], was):
            fate = _fate(settings, followed[name][0])
            lines.append(f"warning: {setting} ({_shown(was)}) is overridden: its calls{fate}")
    return lines


def _unguarded(variables: dict[str, str], settings: Settings, routes: Routes) -> list[str]:
    """The clients in use that no variable brings here. Only interception can."""
    lines = []
    if not settings.intercepting:
        for variable in variables_of("sdk", "service"):
            if variable.name not in variables and any(map(_is_on, variable.used_if)):
                lines.append(f"{variable.service} calls are not guarded without --intercept")
    left: list[tuple[str, URL | None]] = []
    for each in services.VARIABLES:
        own = services.inherited(each, os.environ)
        if own and each.name not in variables:
            left.append((f"${each.name}", own))
    for detour in detours_of(routes):
        if detour.is_left_alone and detour.usual:
            left.append((f"${detour.variable} in {detour.usual.source}", detour.usual.url))
    hosts = ProviderHosts(settings.intercept_host)
    for setting, own in left:
        if not own:
            lines.append(
                f"warning: {setting} is no URL that shim can read, so its calls are not guarded; export it"
            )
        elif not (settings.intercepting and hosts.includes(own.host or "", own.port or 0)):
            lines.append(
                f"warning: {setting} ({_shown(own)}) is left as it is, so its calls are not guarded;"
                f" add --intercept-host {own.host_port_subcomponent}"
            )
    return lines


def _is_on(variable: str) -> bool:
    return os.environ.get(variable, "").lower() not in ("", "0", "false")


def _intercepted(settings: Settings, routes: Routes) -> dict[str, str]:
    if not routes.stand_in:
        return {}  # offline nothing is an exception, and under `run` they go where they went
    usual = _place(settings, routes.stand_in)
    places = {}
    for origin in [*BUILT_IN.values(), *(str(target.url.origin()) for target in routes.asked_for)]:
        target = routes.intercepted(origin)
        if _place(settings, target) != usual and origin.startswith("https:"):
            places[f"intercepted {URL(origin).host}"] = _place(settings, target)
    return places | {"other intercepted": usual}


def _by_place(places: dict[str, str], settings: Settings, routes: Routes) -> list[str]:
    callers = defaultdict(list)
    for caller, place in places.items():
        callers[place].append(caller)
    # What answers for all the rest needs no list of providers that the command may never call.
    rest = None
    if settings.offline:
        rest = _stand_in(settings)
    elif routes.stand_in:
        rest = _place(settings, routes.stand_in)
    lines = [f"{', '.join(names)} calls go to {place}" for place, names in callers.items() if place != rest]
    if rest in callers:
        lines.append(f"{'other calls' if lines else 'calls'} go to {rest}")
    return lines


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
