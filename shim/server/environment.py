"""The variables that point SDKs at a proxy."""

from collections.abc import Mapping

from yarl import URL

from shim.config.settings import BUILT_IN, NamedUpstream, Settings, flagged
from shim.errors import UsageError
from shim.server import services
from shim.server.services import Variable

# Variable: (route, the path that its SDK expects in it). Those without a built-in route are
# redirected only if the user has set them, but for OPENAI_API_BASE, which follows OPENAI_BASE_URL.
VARIABLES = {
    "OPENAI_BASE_URL": ("openai", "/v1"),
    "ANTHROPIC_BASE_URL": ("anthropic", ""),
    "GOOGLE_GEMINI_BASE_URL": ("gemini", ""),
    "OPENAI_API_BASE": ("openai-api-base", "/v1"),
    "AZURE_OPENAI_ENDPOINT": ("azure-openai", ""),
    "GOOGLE_VERTEX_BASE_URL": ("google-vertex", ""),
}


def adopt_base_urls(settings: Settings, environ: Mapping[str, str]) -> Settings:
    """Make each base URL that is already in the environment its route's upstream."""
    urls = {VARIABLES[name][0]: url for name, url in inherited_urls(environ).items()}
    for variable in services.VARIABLES:
        if url := _adoptable(variable, environ):
            urls[variable.route] = url
    adopted = {
        route: NamedUpstream(url=str(url.with_path("").with_query(None))) for route, url in urls.items()
    }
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
