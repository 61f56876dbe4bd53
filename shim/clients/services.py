"""The services that have no built-in route, and how their clients read the variables that name them."""

import re
from collections.abc import Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from importlib.util import find_spec

from yarl import URL

from shim.catalogue.providers import AWS_TOKEN, BOTO_URL, NAMED, OLLAMA_PORT, Variable, variables_of
from shim.config.hosts import ProviderHosts, is_loopback
from shim.config.settings import Settings
from shim.guard.routes import STAND_IN, Routes

VARIABLES = variables_of("service")
CLOUD_VARIABLES = variables_of("cloud")


def looks_like(service: str, url: str) -> bool:
    return bool(re.fullmatch(NAMED[service].looks, url))


def inherited(variable: Variable, environ: Mapping[str, str]) -> URL | None:
    """None also for a value that is no URL: the command may have no such client, and must still run."""
    text = environ.get(variable.name, "").strip()
    with suppress(ValueError):
        if text and variable.name == "OLLAMA_HOST":
            return _ollama_host(text)
        url = URL(text)
        if url.scheme in ("http", "https") and url.host:
            return url
    return None


def _ollama_host(text: str) -> URL:
    """As Ollama's clients read it: the scheme, the host and the port may each be left out."""
    scheme, _, rest = text.strip("\"'").rpartition("://")
    if rest.startswith(":"):
        rest = f"127.0.0.1{rest}"
    url = URL(f"{scheme or 'http'}://{rest}")
    if url.scheme not in ("http", "https") or not url.host:
        raise ValueError(text)
    if scheme or url.explicit_port:
        return url
    return url.with_port(OLLAMA_PORT)


def refuses_plain_http(variable: Variable, environ: Mapping[str, str]) -> bool:
    return variable.name == BOTO_URL and AWS_TOKEN in environ


def can_be_adopted(variable: Variable, environ: Mapping[str, str]) -> bool:
    """A signature covers the host, so behind a base URL the proxy has to be able to make a new one."""
    if variable.service != "bedrock":
        return True
    if AWS_TOKEN in environ:
        return not refuses_plain_http(variable, environ)
    url = inherited(variable, environ)
    if url and is_loopback(url.host or ""):
        return True  # it is sent the host that the client signed
    has_credentials = environ.get("AWS_ACCESS_KEY_ID") or environ.get("AWS_PROFILE")
    return bool(has_credentials and find_spec("botocore"))


def taken_over(proxy: str, routes: Routes, environ: Mapping[str, str]) -> dict[str, str]:
    """For each variable in `environ` that names a provider which was not asked for, its stand-in."""
    variables = {}
    for variable in VARIABLES + CLOUD_VARIABLES:
        url = inherited(variable, environ)
        if url and str(url.origin()) != proxy and not routes.was_asked_for(url):
            variables[variable.name] = _stand_in(proxy, routes, variable)
    return variables


def uncaught(proxy: str, settings: Settings, routes: Routes, environ: Mapping[str, str]) -> dict[str, str]:
    """The same for the unset variables of the clients whose usual hosts are not intercepted."""
    providers = ProviderHosts(settings.intercept_host)
    variables = {}
    for variable in CLOUD_VARIABLES:
        hosts = NAMED[variable.service].usual_hosts
        is_caught = settings.intercepting and providers.includes(hosts, 443)
        is_live = any(fnmatchcase(target.url.host or "", hosts) for target in routes.asked_for)
        if not (environ.get(variable.name) or is_caught or is_live):
            variables[variable.name] = _stand_in(proxy, routes, variable)
    return variables


def _stand_in(proxy: str, routes: Routes, variable: Variable) -> str:
    if routes.stand_in:
        return f"{proxy}/{STAND_IN}{variable.path}"
    return proxy + variable.path  # offline, every route is one
