"""AWS signatures: what one covers, and where the proxy has to make its own.

A signature covers the host, the path, the body and the headers that it lists. So it holds under
interception, and cannot hold behind a base URL, where the client signed for the proxy's address.
"""

import os
import re
from typing import NamedTuple

from multidict import CIMultiDict
from yarl import URL

from shim.guard.headers import Headers

_AUTHORIZATION = re.compile(
    r"AWS4-HMAC-SHA256 +Credential=([^/]+)/\d+/([^/]+)/([^/]+)/aws4_request, *SignedHeaders=([^,]+)"
)
_BEDROCK = re.compile(
    r"(?:^|\.)(?P<service>bedrock(?:-mantle)?)[a-z-]*\.(?P<region>[a-z]+(?:-[a-z]+)+-\d+)"
    r"\.(?:(?:vpce\.)?amazonaws\.com(?:\.cn)?|api\.aws)\.?$"
)
# The HTTP client writes the first two itself, and the rest hold the proxy's own secrets.
_NEVER_COPIED = frozenset(
    "content-length transfer-encoding proxy-authorization x-shim-token x-shim-hop x-shim-origin".split()
)
LIFETIME = 270.0  # seconds; AWS allows five minutes, and clocks differ


class Scope(NamedTuple):
    region: str
    service: str


class Signature(NamedTuple):
    key_id: str
    scope: Scope
    headers: list[str]


def signature(headers: Headers) -> Signature | None:
    authorization = headers.get("authorization", "")
    found = authorization.startswith("AWS4-") and _AUTHORIZATION.match(authorization)
    if not found:
        return None
    key_id, region, service, names = found.groups()
    return Signature(key_id, Scope(region, service), names.lower().split(";"))


def covers(headers: Headers, name: str) -> bool:
    """Whether a change to this header would break the request's signature."""
    signed = signature(headers)
    return signed is not None and name in signed.headers


def restore(kept: CIMultiDict[str], given: Headers, signed: Signature) -> None:
    """Put back the signed headers that would otherwise stop at a proxy, such as Host."""
    for name in signed.headers:
        if name not in kept and name not in _NEVER_COPIED:
            kept.extend((name, value) for value in given.getall(name, ()))


def bedrock_scope(url: URL) -> Scope | None:
    """None for a host that is not Bedrock's."""
    if found := _BEDROCK.search(url.host or ""):
        return Scope(found["region"], found["service"])
    return None


def is_by_own_key(signed: Signature) -> bool:
    """Whether the client has the key in the proxy's environment. It takes no look-up to tell."""
    return signed.key_id == os.environ.get("AWS_ACCESS_KEY_ID")
