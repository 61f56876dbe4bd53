"""The services that have no built-in route, and the variables by which their clients find them."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from importlib.util import find_spec
from typing import NamedTuple

from yarl import URL

from shim.config.hosts import ProviderHosts, is_loopback
from shim.config.settings import Settings
from shim.guard.routes import STAND_IN, Routes

AWS_TOKEN = "AWS_BEARER_TOKEN_BEDROCK"
_BOTO = "AWS_ENDPOINT_URL_BEDROCK_RUNTIME"
_OLLAMA_PORT = 11434
# A plain `--upstream` takes a service over only if it looks like one. Few others speak these protocols.
_LOOKS = {
    "ollama": rf"https?://(localhost:\d+|127\.0\.0\.1:\d+|\[::1\]:\d+|[^/]+:{_OLLAMA_PORT}|ollama\.com)/?",
    "bedrock": r"https://([^/]+\.)?bedrock-runtime[.-][^/]+/?",
    "anthropic-vertex": r"https://[^/]*aiplatform\.[^/]+(/v1)?/?",
    "code-assist": r"https://cloudcode-pa\.[^/]+/?",
}
FOUNDRY_URL = "ANTHROPIC_FOUNDRY_BASE_URL"
FOUNDRY_RESOURCE = "ANTHROPIC_FOUNDRY_RESOURCE"  # its client refuses to have both


@dataclass(frozen=True)
class Variable:
    name: str
    service: str  # `--upstream SERVICE=URL` takes it over
    path: str = ""  # that its client expects in it
    usual: str | None = None  # where its client goes without it, unless the program chooses

    @property
    def route(self) -> str:
        """Its own, since two of a service may name different servers."""
        return self.name.lower().replace("_", "-")


VARIABLES = (
    Variable("OLLAMA_HOST", "ollama", usual=f"http://127.0.0.1:{_OLLAMA_PORT}"),
    Variable("OLLAMA_API_BASE", "ollama", usual=f"http://127.0.0.1:{_OLLAMA_PORT}"),  # LiteLLM
    Variable("OLLAMA_BASE_URL", "ollama", "/v1"),  # pydantic-ai; other programs want no /v1 in it
    Variable(_BOTO, "bedrock"),
    Variable("ANTHROPIC_BEDROCK_BASE_URL", "bedrock"),
    Variable("AWS_BEDROCK_RUNTIME_ENDPOINT", "bedrock"),  # LiteLLM
    Variable("ANTHROPIC_VERTEX_BASE_URL", "anthropic-vertex", "/v1"),
    Variable("CODE_ASSIST_ENDPOINT", "code-assist", usual="https://cloudcode-pa.googleapis.com"),
)


def looks_like(service: str, url: str) -> bool:
    return bool(re.fullmatch(_LOOKS[service], url))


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
    return url.with_port(_OLLAMA_PORT)


def refuses_plain_http(variable: Variable, environ: Mapping[str, str]) -> bool:
    return variable.name == _BOTO and AWS_TOKEN in environ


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


class Cloud(NamedTuple):
    """A cloud client of the Anthropic or the OpenAI SDK."""

    variable: Variable
    hosts: str  # where it goes without the variable


CLOUDS = (
    Cloud(Variable("ANTHROPIC_AWS_BASE_URL", "anthropic-aws"), "aws-external-anthropic.*.api.aws"),
    Cloud(Variable("ANTHROPIC_GOOGLE_CLOUD_BASE_URL", "anthropic-google-cloud"), "claude.googleapis.com"),
    Cloud(Variable(FOUNDRY_URL, "anthropic-foundry"), "*.services.ai.azure.com"),
    Cloud(Variable("ANTHROPIC_BEDROCK_MANTLE_BASE_URL", "bedrock-mantle"), "bedrock-mantle.*.api.aws"),
    Cloud(Variable("AWS_BEDROCK_BASE_URL", "bedrock-mantle", "/v1"), "bedrock-mantle.*.api.aws"),
)


def taken_over(proxy: str, routes: Routes, environ: Mapping[str, str]) -> dict[str, str]:
    """For each variable in `environ` that names a provider which was not asked for, its stand-in."""
    variables = {}
    for variable in (*VARIABLES, *(cloud.variable for cloud in CLOUDS)):
        url = inherited(variable, environ)
        if url and str(url.origin()) != proxy and not routes.was_asked_for(url):
            variables[variable.name] = _stand_in(proxy, routes, variable)
    return variables


def uncaught(proxy: str, settings: Settings, routes: Routes, environ: Mapping[str, str]) -> dict[str, str]:
    """The same for the unset variables of the clients whose usual hosts are not intercepted."""
    providers = ProviderHosts(settings.intercept_host)
    variables = {}
    for variable, hosts in CLOUDS:
        is_caught = settings.intercepting and providers.includes(hosts, 443)
        is_live = any(fnmatchcase(target.url.host or "", hosts) for target in routes.asked_for)
        if not (environ.get(variable.name) or is_caught or is_live):
            variables[variable.name] = _stand_in(proxy, routes, variable)
    return variables


def _stand_in(proxy: str, routes: Routes, variable: Variable) -> str:
    if routes.stand_in:
        return f"{proxy}/{STAND_IN}{variable.path}"
    return proxy + variable.path  # offline, every route is one
