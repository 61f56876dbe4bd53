"""The keys in a request, and whose they plainly are."""

from functools import lru_cache
from typing import NamedTuple
from urllib.parse import unquote

from multidict import CIMultiDict

from shim.catalogue.keys import issuer_of
from shim.catalogue.providers import Issuer
from shim.guard.headers import Headers

_KEY_HEADERS = ("Authorization", "x-api-key", "x-goog-api-key", "api-key")
_KEY_PARAMETERS = ("key", "access_token")
_PROTOCOLS = "Sec-WebSocket-Protocol"  # a browser's WebSocket has no other place for a key
_KEY_PROTOCOL = "openai-insecure-api-key."


class Key(NamedTuple):
    text: str
    issuer: Issuer | None
    is_login: bool  # a subscription's, which opens a person's whole account


def keys_in(path: str, headers: Headers) -> list[Key]:
    """Those that a client logs in with. `path` has its query."""
    texts = []
    for name in _KEY_HEADERS:
        for value in headers.getall(name, ()):
            texts.append(value.strip().rpartition(" ")[2])
    if "?" in path:
        for pair in path.partition("?")[2].split("&"):
            name, _, value = pair.partition("=")
            if name in _KEY_PARAMETERS:
                texts.append(unquote(value))
    if _PROTOCOLS in headers:
        texts.append(headers[_PROTOCOLS].partition(_KEY_PROTOCOL)[2].partition(",")[0].strip())
    is_code_assist = "/v1internal" in path
    return [_key(text, is_code_assist) for text in texts if text]


@lru_cache(maxsize=64)
def _key(text: str, is_code_assist: bool) -> Key:
    issuer = issuer_of(text)
    if not issuer:
        return Key(text, None, False)
    # Google's access tokens are alike for a Cloud project and for gemini-cli's login.
    return Key(text, issuer, issuer.is_login or (is_code_assist and text.startswith("ya29.")))


def without(key: str, path: str, headers: CIMultiDict[str]) -> tuple[str, CIMultiDict[str]]:
    """A request's path and headers, less each parameter and header that holds this key."""
    path, _, query = path.partition("?")
    pairs = [pair for pair in query.split("&") if pair and key not in unquote(pair)]
    if pairs:
        path += "?" + "&".join(pairs)
    kept: CIMultiDict[str] = CIMultiDict()
    for name, value in headers.items():
        if key not in value:
            kept.add(name, value)
        elif name.lower() == _PROTOCOLS.lower():
            kept.add(name, ",".join(offer for offer in value.split(",") if key not in offer).strip())
    return path, kept


def route_for(path: str, headers: Headers) -> str:
    """The route whose variable this request's client reads."""
    path, _, query = path.partition("?")
    if "/v1internal" in path:
        return "code-assist"
    if "anthropic-version" in headers or "x-api-key" in headers or path.endswith("/v1/messages"):
        return "anthropic"
    if "x-goog-api-key" in headers or "/v1beta/" in path or "key=" in query:
        return "gemini"
    return "openai"
