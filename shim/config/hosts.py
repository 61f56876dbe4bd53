"""Lists of hosts: those that are providers, and those that a chaos run may reach.

In both, a name may have a port, and `*` for any text.
"""

import re
from collections.abc import Iterable
from contextlib import suppress
from fnmatch import fnmatchcase
from ipaddress import ip_address

from yarl import URL

from shim.catalogue.providers import WELL_KNOWN_HOSTS
from shim.errors import UsageError

_NAME = re.compile(r"[\w*][\w*.-]*|[0-9a-f:.]*:[0-9a-f:.]*")  # the second is IPv6
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_ALLOWABLE = "expected a host such as db.example.com or localhost:5432, a socket's absolute path, or '*'"


class ProviderHosts:
    """The well-known providers, and those of `--intercept-host`."""

    def __init__(self, given: Iterable[str]) -> None:
        self.own: list[tuple[str, int | None]] = []
        for text in given:
            url = _read(text)
            if not (url and url.raw_host and _NAME.fullmatch(url.raw_host)):
                raise UsageError(
                    f"--intercept-host {text}: expected a host, such as llm.example.com or localhost:11434"
                )
            self.own.append((url.raw_host, url.explicit_port))
        self.names = WELL_KNOWN_HOSTS + [host for host, _ in self.own]
        self.pattern = _pattern([*((host, None) for host in WELL_KNOWN_HOSTS), *self.own])
        self._match = re.compile(self.pattern, re.IGNORECASE).match

    def includes(self, host: str, port: int) -> bool:
        return bool(self._match(f"{host}:{port}"))


class AllowedHosts:
    """What `--allow-host` gives. Raises ValueError for a value that it cannot take."""

    def __init__(self, given: Iterable[str]) -> None:
        self.everything = False
        self.hosts: list[tuple[str, int | None]] = []
        self.sockets: list[str] = []
        for text in map(str.strip, given):
            if text == "*":
                self.everything = True
            elif text.startswith("/"):
                self.sockets.append(text)
            else:
                self.hosts.append(_allowable(text))
        pattern = _pattern((_one_spelling(host), port) for host, port in self.hosts)
        self._match = re.compile(pattern, re.IGNORECASE).match

    def includes(self, host: str, port: int) -> bool:
        if self.everything:
            return True
        return any(self._match(f"{name}:{port}") for name in (host, _one_spelling(host)))


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower().rstrip(".") == "localhost"


def reaches_loopback(host: str) -> bool:
    """As a destination, the address that means "any" to a listener is loopback too."""
    return is_loopback(host.removeprefix("::ffff:")) or host in ("0.0.0.0", "::")


def fits_host(pattern: str, host: str) -> bool:
    """Whether a rule's shell-style pattern fits a host. One that fits loopback does so in every spelling."""
    pattern = pattern.lower()
    if fnmatchcase(host, pattern):
        return True
    if not reaches_loopback(host):
        return False
    return reaches_loopback(pattern.strip("[]")) or any(fnmatchcase(name, pattern) for name in _LOOPBACK)


def _one_spelling(host: str) -> str:
    if reaches_loopback(host):
        return "localhost"
    return host.rstrip(".")


def _allowable(text: str) -> tuple[str, int | None]:
    url = _read(text)
    if not (url and url.raw_host and _NAME.fullmatch(url.raw_host)) or url.explicit_port == 0:
        raise ValueError(_ALLOWABLE)
    if url.raw_path_qs != "/" or "@" in text:
        raise ValueError("expected only HOST or HOST:PORT, since all of a host is allowed or none")
    return url.raw_host, url.explicit_port


def _read(given: str) -> URL | None:
    text = given.strip()
    with suppress(ValueError):
        if ip_address(text).version == 6:
            text = f"[{text}]"
    if "://" not in text:
        text = f"http://{text}"
    with suppress(ValueError):
        return URL(text)
    return None


def _pattern(hosts: Iterable[tuple[str, int | None]]) -> str:
    each = [re.escape(host).replace(r"\*", ".*") + rf"\.?:{port or '[0-9]+'}" for host, port in hosts]
    return f"^({'|'.join(each)})$"


def host_and_port(host: str, port: int | None) -> str:
    if ":" in host:
        return f"[{host}]:{port}"
    return f"{host}:{port}"
