"""The environment of a command that shim runs: all that points its clients at the proxy."""

import os
from collections.abc import Callable, Mapping, Sequence

from multidict import CIMultiDict

from shim.catalogue.providers import AWS_TOKEN, FOUNDRY_RESOURCE, FOUNDRY_URL, NAMED
from shim.clients import made_up, services
from shim.clients.base_urls import base_urls, by_detours
from shim.config.settings import BUILT_IN, Settings, flagged
from shim.guard.detours import Detour
from shim.guard.routes import Routes
from shim.guard.target import SIMULATOR_URL
from shim.server.engine import Engine

# What makes a program use an intercepting proxy: for all of its HTTP, or only for providers.
ProxyVariables = Callable[[Engine, Mapping[str, str], bool], dict[str, str]]


def environment(
    engine: Engine, routes: Routes, proxied: ProxyVariables, *, chaos: bool = False, isolated: bool = False
) -> dict[str, str]:
    """This process's own, with the SDKs pointed at the engine.

    A `chaos` run reaches no provider that was not named. An `isolated` one sends all its HTTP to the proxy.
    """
    settings = engine.settings
    variables = _pointed_at(engine, routes)
    if settings.intercepting:
        variables |= proxied(engine, variables, isolated)
    if not chaos:
        return variables
    if not (isolated and settings.intercepting):
        variables |= services.uncaught(engine.url, settings, routes, variables)
    if variables.get(FOUNDRY_URL):
        variables.pop(FOUNDRY_RESOURCE, None)
    if _is_stood_in_for("bedrock", settings, routes):
        variables.pop(AWS_TOKEN, None)  # as when offline
    return variables | _made_up_keys(engine, routes, variables)


def _made_up_keys(engine: Engine, routes: Routes, variables: Mapping[str, str]) -> dict[str, str]:
    keys: dict[str, str] = {}
    for name in BUILT_IN:
        provider = NAMED[name]
        base_url = variables[provider.variables[0].name]
        target, _ = routes.find(base_url.removeprefix(engine.url), CIMultiDict())
        assert target
        is_simulated = engine.settings.offline or target.url is SIMULATOR_URL
        if is_simulated and not any(map(variables.get, provider.keys + provider.other_keys)):
            keys |= dict.fromkeys(provider.keys, made_up.KEY)
    return keys


def _pointed_at(engine: Engine, routes: Routes) -> dict[str, str]:
    urls = routed_base_urls(engine.url, engine.settings, routes)
    variables = os.environ | by_detours(engine.url, detours_of(routes), urls)
    if _is_stood_in_for("bedrock", engine.settings, routes):
        variables |= made_up.for_aws(variables)
    if _is_stood_in_for("anthropic-vertex", engine.settings, routes):
        variables |= made_up.for_google(engine.url, variables)
    if engine.settings.offline:
        variables.pop(AWS_TOKEN, None)  # boto3 would refuse to send it over plain HTTP
    return variables


def routed_base_urls(url: str, settings: Settings, routes: Routes) -> dict[str, str]:
    variables = base_urls(url, settings, os.environ)
    if routes.confined:
        variables |= services.taken_over(url, routes, os.environ | variables)
    return variables


def _is_stood_in_for(service: str, settings: Settings, routes: Routes) -> bool:
    if settings.offline:
        return True
    if service in flagged(settings):
        return routes.named[service].url is SIMULATOR_URL
    for target in routes.asked_for:
        if (target.url.host or "").endswith(NAMED[service].credential_hosts):
            return False  # the program needs its real credentials
    return settings.intercepting and routes.stand_in is not None


def detours_of(routes: Routes) -> Sequence[Detour]:
    return routes.detours.all if routes.detours else ()
