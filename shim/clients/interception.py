"""The variables that make a program use an intercepting proxy, and trust its certificate authority."""

import ssl
from collections.abc import Callable, Iterable, Mapping
from fnmatch import fnmatchcase
from pathlib import Path

import certifi

from shim.catalogue.clients import CLIENTS, Roots
from shim.config.hosts import ProviderHosts, host_and_port, is_loopback
from shim.server.engine import Engine

# Gives one file with the authority's certificate and those of these files.
Bundle = Callable[[Iterable[str]], Path]

_LOOPBACK = ("127.0.0.1", "localhost", "::1")


def proxy_variables(
    engine: Engine, environ: Mapping[str, str], bundle: Bundle, all_traffic: bool
) -> dict[str, str]:
    """`all_traffic` is for a chaos run, none of whose HTTP may go around us, not even to loopback."""
    proxies = _proxies(engine, environ, all_traffic)
    variables = proxies | {name.lower(): value for name, value in proxies.items()}
    # Some programs make a client for each call, and each client reads every certificate in the file.
    meets_only_us = all_traffic and not engine.settings.allow_host
    for client in CLIENTS.values():
        if not (client.calls_providers or all_traffic):
            continue
        variables |= client.proxied
        if client.roots:
            trusted = _trusted_before(client.roots, environ, meets_only_us)
            variables[client.roots.variable] = str(bundle(trusted))
    return variables


def _proxies(engine: Engine, environ: Mapping[str, str], all_traffic: bool) -> dict[str, str]:
    if all_traffic:
        proxies = dict.fromkeys(["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"], engine.url)
        return proxies | {"NO_PROXY": host_and_port(engine.host, engine.port)}
    hosts = engine.provider_hosts
    proxies = {"HTTPS_PROXY": engine.url, "NO_PROXY": _bypassed(hosts, environ)}
    if hosts.own:  # no well-known provider speaks plain HTTP
        proxies["HTTP_PROXY"] = engine.url
    return proxies


def _trusted_before(roots: Roots, environ: Mapping[str, str], meets_only_us: bool) -> list[str]:
    """The files whose certificates the client must go on trusting."""
    if own := environ.get(roots.variable) or environ.get(roots.outranks):
        return [own]
    if roots.adds or meets_only_us:
        return []
    return [file for file in (ssl.get_default_verify_paths().cafile, certifi.where()) if file]


def _bypassed(hosts: ProviderHosts, environ: Mapping[str, str]) -> str:
    """Loopback and the user's own exceptions, less those that would let a provider's calls slip by."""
    listed = (environ.get("no_proxy") or environ.get("NO_PROXY", "")).replace(" ", "").split(",")
    local = any(is_loopback(host) for host, _ in hosts.own)

    def hides_a_provider(entry: str) -> bool:
        if entry == "::1":
            return local
        suffix = entry.lower().lstrip("*.").partition(":")[0]
        if not suffix or (local and is_loopback(suffix)):
            return True
        return any(f".{name}".endswith(f".{suffix}") or fnmatchcase(suffix, name) for name in hosts.names)

    return ",".join(entry for entry in dict.fromkeys([*listed, *_LOOPBACK]) if not hides_a_provider(entry))
