"""The variables that point SDKs at a proxy."""

from collections.abc import Mapping

from yarl import URL

from shim.config.settings import BUILT_IN, NamedUpstream, Settings, flagged
from shim.errors import UsageError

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
    adopted = {
        VARIABLES[name][0]: NamedUpstream(url=str(url.with_path("").with_query(None)))
        for name, url in inherited_urls(environ).items()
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
    bypass = _no_proxy(proxy, environ)
    return variables | {"NO_PROXY": bypass, "no_proxy": bypass}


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
