"""Which headers cross the proxy, and keeping credentials where they belong."""

import re
from functools import lru_cache

from multidict import CIMultiDict, CIMultiDictProxy, istr
from yarl import URL

from shim.records.credentials import harmless_query

Headers = CIMultiDict[str] | CIMultiDictProxy[str]

_HOP_BY_HOP = frozenset(
    "connection keep-alive proxy-authenticate proxy-authorization proxy-connection te trailer"
    " transfer-encoding upgrade host expect content-length".split()
)
# A key can sit in any header, so another origin gets only those known to hold none.
_HARMLESS_HEADERS = frozenset(
    "accept accept-encoding content-encoding content-type user-agent anthropic-version anthropic-beta"
    " openai-beta traceparent tracestate".split()
)
_CREDENTIAL = re.compile("auth|key|token|secret|cookie|password", re.IGNORECASE)
# What stays true of a call when an error of ours takes the place of the provider's body.
_ABOUT_THE_CALL = re.compile(
    r"^access-control-|^vary$|retry-after|rate-?limit|(request|req|trace|correlation|generation)-?id$|^cf-ray$",
    re.IGNORECASE,
)
_CONNECTION = istr("Connection")
READABLE_ENCODINGS = ("gzip", "deflate", "br", "zstd", "identity")


@lru_cache(maxsize=32)
def _staying(names: tuple[str, ...]) -> list[str]:
    """A client, or a provider, sends the same names call after call."""
    return [name for name in names if name.lower() in _HOP_BY_HOP or name.lower().startswith("x-shim-")]


def end_to_end(headers: Headers) -> CIMultiDict[str]:
    kept = headers.copy()
    for name in _staying(tuple(headers)):
        kept.popall(name, None)
    for listed in headers.getall(_CONNECTION, ()):
        for name in listed.split(","):
            kept.popall(name.strip(), None)
    return kept


@lru_cache(maxsize=64)
def readable(accept_encoding: str) -> str:
    """The client's Accept-Encoding, less what we could not decode to judge."""
    offers = [offer.strip() for offer in accept_encoding.split(",")]
    return ", ".join(o for o in offers if o.partition(";")[0].lower() in READABLE_ENCODINGS) or "identity"


def for_another_origin(headers: Headers) -> CIMultiDict[str]:
    return CIMultiDict((name, value) for name, value in headers.items() if name.lower() in _HARMLESS_HEADERS)


def about_the_call(headers: Headers) -> CIMultiDict[str]:
    """A response's CORS headers, request id and rate limits, by any provider's names for them."""
    return CIMultiDict((name, value) for name, value in headers.items() if _ABOUT_THE_CALL.search(name))


def cors(headers: Headers) -> CIMultiDict[str]:
    return CIMultiDict((n, value) for n, value in headers.items() if n.lower().startswith("access-control-"))


def without_credentials(headers: Headers) -> CIMultiDict[str]:
    return CIMultiDict((name, value) for name, value in headers.items() if not _CREDENTIAL.search(name))


@lru_cache(maxsize=256)
def shown(url: URL) -> str:
    """A URL that is safe to log."""
    if not url.raw_query_string and "@" not in url.raw_authority:
        return str(url)
    bare = f"{url.origin()}{url.raw_path}"
    if query := harmless_query(url.raw_query_string):
        return f"{bare}?{query}"
    return bare
