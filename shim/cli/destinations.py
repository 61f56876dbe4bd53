"""What `run` and `chaos` say first: where each provider's calls will go."""

import os
from collections import defaultdict

from multidict import CIMultiDict
from yarl import URL

from shim.chaos.command import without_secrets
from shim.config.settings import BUILT_IN
from shim.guard.headers import shown
from shim.guard.routes import SIMULATOR_URL, Target, joined
from shim.server.engine import Engine
from shim.server.environment import VARIABLES, base_urls, inherited_urls
from shim.text import printable

_KEYLESS = ", without the client's key"


def destinations(engine: Engine) -> list[str]:
    """Each base URL is followed through the engine's own routes, so that this cannot differ from them."""
    routes, inherited = engine.guard.routes, inherited_urls(os.environ)
    variables = base_urls(engine.url, engine.settings, os.environ)
    places: dict[str, str] = {}  # by who calls
    warnings = []
    for name, (route, _) in VARIABLES.items():
        if name not in variables:
            continue
        target, rest = routes.find(variables[name].removeprefix(engine.url), CIMultiDict())
        assert target
        place = _place(engine, target, rest)
        if name != "OPENAI_API_BASE" or place != places["openai"]:
            places[route] = place
        if name in inherited and not _still_reaches(engine, target, rest, inherited[name]):
            was = _shown(inherited[name])
            warnings.append(f"warning: ${name} ({was}) is overridden: its calls{_fate(engine, target)}")
    for name in engine.settings.upstreams:
        if name not in places and name != "openai-api-base":
            places[f"/{name}"] = _place(engine, routes.named[name])
    if engine.settings.intercepting:
        places |= _intercepted(engine)
    lines = _by_place(places)
    if fallbacks := dict.fromkeys(_shown(target.url) for target in routes.all_fallbacks):
        lines.append(f"a failed call can fall back to {', '.join(fallbacks)}")
    return [printable(without_secrets(line)) for line in lines + warnings]


def _intercepted(engine: Engine) -> dict[str, str]:
    routes = engine.guard.routes
    usual = "the hosts that they name"
    if engine.settings.offline:
        return {"intercepted": _stand_in(engine)}
    if routes.stand_in:
        usual = _place(engine, routes.stand_in)
    places = {}
    for origin in [*BUILT_IN.values(), *(str(target.url.origin()) for target in routes.asked_for)]:
        target = routes.intercepted(origin)
        is_exception = target.stands_in or routes.stand_in
        if is_exception and _place(engine, target) != usual and origin.startswith("https:"):
            places[f"intercepted {URL(origin).host}"] = _place(engine, target)
    return places | {"other intercepted" if places else "intercepted": usual}


def _by_place(places: dict[str, str]) -> list[str]:
    callers = defaultdict(list)
    for caller, place in places.items():
        callers[place].append(caller)
    return [f"{', '.join(names)} calls go to {place}" for place, names in callers.items()]


def _place(engine: Engine, target: Target, rest: str = "") -> str:
    if engine.settings.offline or target.url is SIMULATOR_URL:
        return _stand_in(engine)
    if target.stands_in:
        return _shown(target.url) + _KEYLESS
    return _shown(joined(target.url, "" if rest == "/v1" else rest))


def _stand_in(engine: Engine) -> str:
    replay = engine.settings.replay
    return f"the recording {replay}" if replay else "the simulator"


def _still_reaches(engine: Engine, target: Target, rest: str, before: URL) -> bool:
    return not engine.settings.offline and _shown(joined(target.url, rest)) == _shown(before)


def _fate(engine: Engine, target: Target) -> str:
    keyless = engine.settings.offline or target.url is SIMULATOR_URL or target.stands_in or target.key
    return f"{'' if keyless else ' and their key'} go to {_place(engine, target)}"


def _shown(url: URL) -> str:
    return "the simulator" if url is SIMULATOR_URL else shown(url).rstrip("/")
