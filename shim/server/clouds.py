"""The base URLs that only `shim chaos` takes over: its calls must reach no provider that was not named."""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import NamedTuple

from shim.config.hosts import ProviderHosts
from shim.config.settings import Settings
from shim.guard.routes import STAND_IN, Routes
from shim.server import services
from shim.server.services import Variable

FOUNDRY_URL = "ANTHROPIC_FOUNDRY_BASE_URL"
FOUNDRY_RESOURCE = "ANTHROPIC_FOUNDRY_RESOURCE"  # its client refuses to have both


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
    for variable in (*services.VARIABLES, *(cloud.variable for cloud in CLOUDS)):
        url = services.inherited(variable, environ)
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
