"""The variables that point SDKs at a proxy."""

from collections.abc import Iterator, Mapping, Sequence

from yarl import URL

from shim.catalogue.providers import Variable, variables_of
from shim.clients import services
from shim.config.client_files import ClientFile, anthropic_profiles, env_files
from shim.config.settings import BUILT_IN, NamedUpstream, Settings, flagged
from shim.errors import UsageError
from shim.guard.detours import Choice, Detour
from shim.guard.routes import Inherited

# Variable: (route, the path that its SDK expects in it). Those without a built-in route are
# redirected only if the user has set them, but for OPENAI_API_BASE, which follows OPENAI_BASE_URL.
VARIABLES = {variable.name: (variable.service, variable.path) for variable in variables_of("sdk")}
# What a client reads if the first is unset, and the provider whose key shows that it does not.
# LangChain leaves the choice to OpenAI's SDK. LiteLLM knows the old name, but that SDK does not.
_OTHER_NAME = {"OPENAI_API_BASE": ("OPENAI_BASE_URL", ""), "OPENAI_BASE_URL": ("OPENAI_API_BASE", "OpenAI")}
_ANY_PROXY = "http://127.0.0.1"


def adopt_base_urls(settings: Settings, environ: Mapping[str, str]) -> Settings:
    """Make each base URL that is already in the environment its route's upstream."""
    urls = {VARIABLES[name][0]: url for name, url in inherited_urls(environ).items()}
    for variable in services.VARIABLES:
        if url := _adoptable(variable, environ):
            urls[variable.route] = url
    adopted = {route: Inherited(url=str(url.with_path("").with_query(None))) for route, url in urls.items()}
    return settings.model_copy(update={"upstreams": adopted | settings.upstreams})


def base_urls(proxy: str, settings: Settings, environ: Mapping[str, str]) -> dict[str, str]:
    """The variables for a program that should call `proxy`, which runs on the adopted settings."""
    inherited = inherited_urls(environ)
    named = flagged(settings)
    takes_over = bool(settings.upstream) and not settings.offline
    old_name_follows = "OPENAI_API_BASE" not in inherited or takes_over or "openai" in named
    variables = {}
    for name, (route, path) in VARIABLES.items():
        if route in named:
            variables[name] = f"{proxy}/{route}{path}"
        elif name == "OPENAI_API_BASE" and old_name_follows:
            variables[name] = variables["OPENAI_BASE_URL"]
        elif route in BUILT_IN and takes_over:
            variables[name] = proxy + path
        elif name in inherited and not _has_own_path(settings, route):
            # The path stays on the client's side, so the provider sees exactly the URL that it saw before.
            variables[name] = f"{proxy}/{route}{inherited[name].raw_path.rstrip('/')}"
        elif name in inherited or route in BUILT_IN:
            variables[name] = f"{proxy}/{route}{path}"
    for variable in services.VARIABLES:
        if (place := _service_path(variable, settings, environ)) is not None:
            variables[variable.name] = proxy + place
    bypass = _no_proxy(proxy, environ)
    return variables | {"NO_PROXY": bypass, "no_proxy": bypass}


def detours_for(command: Sequence[str], settings: Settings, environ: Mapping[str, str]) -> list[Detour]:
    """One for each variable that the command's own files set, and the environment does not."""
    routes = {name: route for name, (route, _) in VARIABLES.items()} | {"OPENAI_API_BASE": "openai"}
    routes |= {variable.name: variable.service for variable in services.VARIABLES}
    files = env_files(command, routes) + anthropic_profiles(environ)
    places = base_urls(_ANY_PROXY, settings, environ)
    detours = []
    for name, route in routes.items():
        if environ.get(name):
            continue
        choices = list(_choices(name, files, environ))
        if not choices:
            continue
        place = places[name].removeprefix(_ANY_PROXY) if name in places else None
        if place is None and settings.offline:
            place = ""  # the client would take the file's URL, and call a provider
        is_overridden = place is not None and not _is_as_before(place, settings)
        detours.append(Detour(name, route, place, choices, is_overridden))
    return detours


def by_detours(proxy: str, detours: Sequence[Detour], variables: Mapping[str, str]) -> dict[str, str]:
    """`variables`, with those that have a detour pointed at it."""
    pointed = dict(variables)
    for detour in detours:
        if detour.is_left_alone:
            pointed.pop(detour.variable, None)
        elif detour.is_overridden:
            pointed.setdefault(detour.variable, f"{proxy}{detour.place}")
        else:
            pointed[detour.variable] = f"{proxy}/{detour.name}{detour.place}"
    return pointed


def _choices(name: str, files: Sequence[ClientFile], environ: Mapping[str, str]) -> Iterator[Choice]:
    for file in files:
        if name in file.variables:
            yield Choice(name, _url_in(file.variables, name), file)
    if name not in _OTHER_NAME:
        return
    other, unless_key_of = _OTHER_NAME[name]
    if not environ.get(other):
        for file in files:
            if other in file.variables:
                yield Choice(other, _url_in(file.variables, other), file, unless_key_of)
    elif unless_key_of:
        yield Choice(other, _url_in(environ, other), None, unless_key_of)


def _url_in(variables: Mapping[str, str], name: str) -> URL | None:
    if "$" in variables[name]:
        return None  # for dotenv-expand, or a shell
    return services.inherited(Variable(name), variables)


def _is_as_before(place: str, settings: Settings) -> bool:
    """Whether a variable with this path leads where its client would have gone by itself."""
    route = place[1:].partition("/")[0]
    if settings.offline:
        return False
    if route in settings.upstreams:
        return isinstance(settings.upstreams[route], Inherited)
    return route in BUILT_IN


def _adoptable(variable: Variable, environ: Mapping[str, str]) -> URL | None:
    if variable.usual and not environ.get(variable.name):
        return URL(variable.usual)
    if services.can_be_adopted(variable, environ):
        return services.inherited(variable, environ)
    return None


def _service_path(variable: Variable, settings: Settings, environ: Mapping[str, str]) -> str | None:
    """What follows the proxy's URL in the variable. None leaves the variable as it is."""
    own = services.inherited(variable, environ)
    path = own.raw_path.rstrip("/") if own else variable.path
    if settings.offline:
        return path
    is_ambiguous = variable.name == "OLLAMA_BASE_URL" and not own
    if is_ambiguous or services.refuses_plain_http(variable, environ):
        return None
    usual_path = variable.path if path.endswith(variable.path) else ""
    if variable.service in flagged(settings):
        url = settings.upstreams[variable.service].url
        is_openai_compatible = not variable.path and url.rstrip("/").endswith("/v1")
        if not is_openai_compatible:
            return f"/{variable.service}{usual_path}"
    if not own and services.looks_like(variable.service, settings.upstream or ""):
        return usual_path
    if _adoptable(variable, environ):
        return f"/{variable.route}{path}"
    return None


def _has_own_path(settings: Settings, route: str) -> bool:
    return route in settings.upstreams and URL(settings.upstreams[route].url).raw_path != "/"


def _no_proxy(proxy: str, environ: Mapping[str, str]) -> str:
    """Python's HTTP clients would send even a loopback URL through a corporate proxy."""
    listed = environ.get("no_proxy") or environ.get("NO_PROXY", "")
    direct = [host for host in listed.split(",") if host]
    if direct == ["*"]:
        return "*"
    return ",".join(dict.fromkeys([*direct, URL(proxy).host or ""]))


def inherited_urls(environ: Mapping[str, str]) -> dict[str, URL]:
    urls = {}
    for name in filter(environ.get, VARIABLES):
        try:
            urls[name] = URL(NamedUpstream(url=environ[name].strip()).url)
        except ValueError:
            raise UsageError(f"${name} is not an http or https URL") from None
    return urls
