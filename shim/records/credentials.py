"""Where credentials sit in a request, and what is only a placeholder for one."""

import base64
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import pairwise
from typing import Any
from urllib.parse import parse_qsl, unquote

from shim.wire.details import CONTENT_KEYS

_HEADER = re.compile(
    r"auth(?!ority)|key|token|secret|cookie|passw|credential|jwt|assertion|sec-websocket-protocol", re.I
)
_FIELD = re.compile(
    r"(?:key|token|secret|password|passwd|credentials?|auth|authorization|cookie|connection_?string)$", re.I
)
_PARAMETER = re.compile(r"auth|key|token|secret|passw|credential|^sig|^code$", re.I)
# Named like a credential, but they identify or count something.
_NO_CREDENTIAL = re.compile(r"idempotency|cache.?key|sec-websocket-key|page.?token|-tokens$", re.I)
_PAGING = re.compile(r"after|before|cursor|id$", re.I)
_RANDOM = re.compile(r"[A-Za-z0-9]{16}")
_VARIABLE = re.compile(r"(?:KEY|TOKEN|SECRET|PASSWORD|PASSWD|_PASS)$", re.I)
_URL_PASSWORD = re.compile(r"//([^/:@]*):?([^/]*)@")
_WORD = re.compile(r"[a-z]{1,16}|[A-Z]{1,16}|[A-Z][a-z]{1,15}")
_UNSPEAKABLE = re.compile(r"^[^aeiouy]{4}$|[^aeiouy]{5}", re.I)
_SHORTEST = 8
_PASSPHRASE = 20
# A key can sit in any parameter, so only those known to hold none are kept.
_HARMLESS_PARAMETERS = frozenset(["alt", "api-version", "beta"])


def is_word(text: str) -> bool:
    return bool(_WORD.fullmatch(text)) and not _UNSPEAKABLE.search(text)


def is_placeholder(key: str) -> bool:
    """Local servers take "ollama" or "not-needed", which are ordinary words in a reply."""
    if len(key) < _SHORTEST:
        return True
    return len(key) < _PASSPHRASE and all(map(is_word, re.split("[-_ ]", key)))


@lru_cache(maxsize=512)
def is_header(name: str) -> bool:
    return bool(_HEADER.search(name)) and not _NO_CREDENTIAL.search(name)


@lru_cache(maxsize=512)
def _is_field(name: str) -> bool:
    return bool(_FIELD.search(name)) and not _NO_CREDENTIAL.search(name)


def in_header(name: str, value: str) -> list[str]:
    name = name.lower()
    if name in ("cookie", "set-cookie"):
        cookies = value.split(";")
        if name == "set-cookie":
            del cookies[1:]  # its attributes
        return [cookie.split("=", 1)[-1].strip(' "') or cookie for cookie in cookies]
    if name == "sec-websocket-protocol":  # a browser has no other place for a key
        return [offer.partition("key.")[2] for offer in value.split(",")]
    scheme, _, rest = value.strip().partition(" ")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            return [rest, *base64.b64decode(rest).decode().split(":", 1)]
    if scheme.startswith("AWS4-"):  # the rest is a date, a region and the names of headers
        return re.findall(r"(?:Credential|Signature)=(\w+)", rest)
    if rest and scheme.isalpha():
        return [rest]
    return [value]


def in_url(url: str) -> list[str]:
    base, _, query = url.partition("?")
    found = []
    if user := _URL_PASSWORD.search(base):
        name, password = map(unquote, user.groups())
        found += [password or name, base64.b64encode(f"{name}:{password}".encode()).decode()]
    for name, value in parse_qsl(query.replace("+", "%2B")):
        looks_like_one = _RANDOM.search(value) and not _PAGING.search(name)
        if (_PARAMETER.search(name) or looks_like_one) and not _NO_CREDENTIAL.search(name):
            found.append(value)
    return found


def in_body(body: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Fields such as a gateway's `api_key` or a data source's `authentication.key`, with their names."""
    fields = [field for field in body.items() if field[0] not in CONTENT_KEYS]
    while fields:
        name, value = fields.pop()
        if type(value) is str:
            if _is_field(name):
                yield name, value
        elif type(value) is dict:
            fields += [field for field in value.items() if field[0] not in CONTENT_KEYS]
        elif type(value) is list:
            fields += [(name, item) for item in value]


def in_process(environment: Mapping[str, str], command: Sequence[str] = ()) -> list[str]:
    """The values of variables such as $API_KEY, and of arguments such as --api-key."""
    named = [*environment.items(), *(word.partition("=")[::2] for word in command)]
    named += [(flag, value) for flag, value in pairwise(command) if flag.startswith("--")]
    values = [value for name, value in named if _VARIABLE.search(name) and not value.startswith("--")]
    # A key's file is no key. Path.exists would raise on a long value.
    return [value for value in values if not os.path.exists(value)]  # noqa: PTH110


def harmless_query(query: str) -> str:
    return "&".join(pair for pair in query.split("&") if pair.partition("=")[0] in _HARMLESS_PARAMETERS)
