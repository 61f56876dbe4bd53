"""Where credentials sit in a request, and how to tell one from a label, an id or a placeholder.

Whatever is taken for a key is cut out of recordings, so that takes evidence. There are three kinds:

- A name that can mean nothing else, such as `api_key` or `Authorization`. Then any value will do.
- A name that may mean one, such as `x-gateway-key` or a cookie's. Then the value must look made by chance.
- A value with a well-known shape, under any name.
"""

import base64
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import pairwise
from typing import Any
from urllib.parse import parse_qsl, unquote

from shim.catalogue.keys import without_keys
from shim.wire.details import CONTENT_KEYS

# These are matched against a name's words, in lower case and joined by underscores.
_SURE_NAME = re.compile(
    r"""(?:^|_)(?:authorization|auth|jwt|assertion|bearer|credentials?|connection_?string|pass)$
    |(?:secret|password|passwd|passphrase|api_?key)$
    |(?:^|_)(?:api|access|auth|secret|private|subscription|master|license|functions|virtual|admin)_?key$
    |(?:^|_)(?:api|access|auth|secret|private|refresh|session|security|bearer|id|ad|oauth|shim)_?token$""",
    re.VERBOSE,
)
_LIKELY_NAME = re.compile(
    r"auth(?!or(?!i[sz]))|key|token|secret|passw|credential|jwt|^sig(?:nature)?$|^code$"
)
_SESSION_COOKIE = re.compile(r"sess|sid$|^id$|login")
# Named like a credential, but they identify or count something.
_LABEL = re.compile(
    r"""idempotency|sec_web_?socket_key|tokens$|(?:page|continuation|next)_?token
    |(?:^|_)(?:cache|issue|partition|routing|shard|sort|primary|foreign|public|object|dedup|group|session
    |conversation|thread|trace|request|job|task|document)_?key$""",
    re.VERBOSE,
)
_LABEL_MAPS = frozenset(["metadata", "labels", "requestMetadata", "tags"])
_VARIABLE = re.compile(r"(?:KEY|TOKEN|SECRET|PASSWORD|PASSWD|_PASS)$", re.I)

_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.I)
_OBJECT_ID = re.compile(r"[0-9a-f]+|[a-z]{2,10}(?:[-_][A-Za-z0-9]+)+")  # a digest, or such as chatcmpl-B9MB
_SYLLABLES = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
_WORD = re.compile(r"[a-z]{1,16}|[A-Z]{1,16}|[A-Z][a-z]{1,15}")
_WORDS_AND_NUMBER = re.compile(r"((?:[A-Z]?[a-z]{2,}+)++|[A-Z]++)?\d*+[a-zA-Z]?")
_UNSPEAKABLE = re.compile(r"^[^aeiouy]{4}$|[^aeiouy]{5}", re.I)
_SHORTEST = 8
_PASSPHRASE = 20
_LEAST_RANDOM = 12  # letters and digits

# The user and the password. Some clients escape slashes, and some leave an @ in a password as it is.
URL_PASSWORD = re.compile(r':\\*/\\*/([^\s/:@"\\]{0,256}+):([^\s/?#"\\]{1,512})@')
_URL_USER = re.compile(r"://([^\s/:@?#]+)@")
_EXAMPLE_PASSWORD = re.compile(
    r"[$<{\[*%].*[>}\]*]|\$\w+|%s|\d{2,5}(?:[,;)].*)?|[xX.…]+|[a-z_-]*(?:pass|pwd|secret)[a-z_-]*", re.I
)
# A key can sit in any parameter, so only those known to hold none are kept.
_HARMLESS_PARAMETERS = frozenset(["alt", "api-version", "beta"])


def is_word(text: str) -> bool:
    return bool(_WORD.fullmatch(text)) and not _UNSPEAKABLE.search(text)


def is_ordinary(part: str) -> bool:
    """Whether a run of letters and digits is one that people write: words, a number, or both."""
    if len(part) <= 3:
        return True
    found = _WORDS_AND_NUMBER.fullmatch(part)
    return found is not None and not _UNSPEAKABLE.search(found[1] or "")


def parts_of(key: str) -> list[str]:
    return re.split(r"[^A-Za-z0-9]+", key)


def _is_random(value: str) -> bool:
    return sum(len(part) for part in parts_of(value) if not is_ordinary(part)) >= _LEAST_RANDOM


def _has_known_shape(value: str) -> bool:
    return without_keys(value) != value


def is_placeholder(key: str) -> bool:
    """Local servers take "ollama" or "not-needed", which are ordinary words in a reply."""
    if len(key) < _SHORTEST:
        return True
    return len(key) < _PASSPHRASE and all(map(is_word, re.split("[-_ ]", key)))


def is_example_password(password: str) -> bool:
    """As in the URLs of a tutorial. Or it is a port, and an address follows."""
    return is_word(password) or bool(_EXAMPLE_PASSWORD.fullmatch(password))


@lru_cache(maxsize=1024)
def _words(name: str) -> str:
    return "_".join(_SYLLABLES.findall(name[-100:])).lower()


@lru_cache(maxsize=1024)
def _is_sure(name: str) -> bool:
    return bool(_SURE_NAME.search(_words(name)))


@lru_cache(maxsize=1024)
def _is_likely(name: str) -> bool:
    words = _words(name)
    return bool(_LIKELY_NAME.search(words)) and not _LABEL.search(words)


def _is_key(name: str, value: str) -> bool:
    if _is_sure(name) or _has_known_shape(value):
        return True
    return _is_likely(name) and _is_random(value) and not _UUID.fullmatch(value)


def _is_unnamed_key(value: str) -> bool:
    """Where the name says little, the value must not even look like an id."""
    if _has_known_shape(value):
        return True
    return _is_random(value) and not _UUID.search(value) and not _OBJECT_ID.fullmatch(value)


@lru_cache(maxsize=32)
def headers_among(names: tuple[str, ...]) -> list[str]:
    """Those that can hold a credential. A client sends the same names call after call."""
    return list(filter(_is_header, names))


def _is_header(name: str) -> bool:
    return _is_sure(name) or _is_likely(name) or name.lower() in ("cookie", "sec-websocket-protocol")


def in_header(name: str, value: str) -> list[str]:
    if name.lower() == "cookie":
        return _in_cookies(value.split(";"))
    if name.lower() == "set-cookie":
        return _in_cookies(value.split(";")[:1])  # the rest are its attributes
    if name.lower() == "sec-websocket-protocol":  # a browser has no other place for a key
        return [offer.partition("key.")[2] for offer in value.split(",")]
    scheme, _, rest = value.strip().partition(" ")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            user, _, password = base64.b64decode(rest).decode().partition(":")
            return [rest, *_in_login(user, password)]
    if scheme.startswith("AWS4-"):  # the rest is a date, a region and the names of headers
        return re.findall(r"(?:Credential|Signature)=(\w+)", rest)
    if scheme.lower() == "bearer":
        return [rest]
    if rest and scheme.isalpha():
        value = rest
    if _is_key(name, value):
        return [value]
    return []


def _in_cookies(cookies: list[str]) -> list[str]:
    """Most cookies are no credential. They hold a preference, a time or the id of something."""
    found = []
    for cookie in cookies:
        name, _, value = cookie.partition("=")
        value = (value or name).strip(' "')
        is_login = _is_likely(name) or _SESSION_COOKIE.search(_words(name))
        if (is_login and _is_random(value)) or _is_unnamed_key(value):
            found.append(value)
    return found


def _in_login(user: str, password: str) -> list[str]:
    """Some services take a key as the user's name."""
    if _is_unnamed_key(user) or (not password and _is_random(user)):
        return [user, password]
    return [password]


def _in_authority(text: str) -> list[str]:
    """The passwords of the URLs in a text, each also as it is sent."""
    logins = URL_PASSWORD.findall(text) + [(user, "") for user in _URL_USER.findall(text)]
    found = []
    for login in logins:
        user, password = map(unquote, login)
        sent = base64.b64encode(f"{user}:{password}".encode(errors="replace")).decode()
        found += [*_in_login(user, password), login[1], sent]
    return found


def in_url(url: str) -> list[str]:
    base, _, query = url.partition("?")
    found = _in_authority(base)
    for name, value in parse_qsl(query.replace("+", "%2B")):
        if name == "key" or _is_key(name, value):  # Google's
            found.append(value)
    return found


def in_body(body: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Fields such as a gateway's `api_key` or a data source's `authentication.key`, with their names."""
    fields = [("", name, value) for name, value in body.items() if name not in CONTENT_KEYS]
    while fields:
        holder, name, value = fields.pop()
        if type(value) is str:
            if _is_key_field(holder, name, value):
                yield name, value
            elif "@" in value:
                yield from ((name, key) for key in _in_authority(value))
        elif type(value) is dict:
            fields += [(name, *field) for field in value.items() if field[0] not in CONTENT_KEYS]
        elif type(value) is list:
            fields += [(holder, name, item) for item in value]


def _is_key_field(holder: str, name: str, value: str) -> bool:
    if _is_sure(name) or name.lower() == "cookie":
        return True
    if not _is_likely(name):
        return False
    if holder in _LABEL_MAPS:
        return _has_known_shape(value)
    if _is_sure(holder) or holder == "authentication":
        return name in ("key", "token") or _is_key(name, value)
    if holder.endswith("headers") or _words(name).endswith("token"):
        return _is_key(name, value)
    return _is_unnamed_key(value)


def in_process(environment: Mapping[str, str], command: Sequence[str] = ()) -> list[str]:
    """The values of variables such as $API_KEY and of arguments such as --api-key, and URLs' passwords."""
    named = [*environment.items(), *(word.partition("=")[::2] for word in command)]
    named += [(flag, value) for flag, value in pairwise(command) if flag.startswith("--")]
    found = []
    for name, value in named:
        # People make up their own keys, and one that is long counts even if it is only words.
        is_made_up = _is_likely(name) and len(value) >= _PASSPHRASE
        is_key = _VARIABLE.search(name) and (is_made_up or _is_key(name, value)) and value[:2] != "--"
        # A key's file is no key. Path.exists would raise on a long value.
        if is_key and not os.path.exists(value):  # noqa: PTH110
            found.append(value)
    for text in (*environment.values(), *command):
        found += _in_authority(text)
    return found


def harmless_query(query: str) -> str:
    return "&".join(pair for pair in query.split("&") if pair.partition("=")[0] in _HARMLESS_PARAMETERS)
