"""Tells a key by its shape: whose it is, and where one stands in a text."""

import base64
import re
from contextlib import suppress

from shim.catalogue.providers import PROVIDERS, Issuer

MARK = "[redacted]"
_ISSUERS = {issuer: provider for provider in PROVIDERS for issuer in provider.issuers}
# Names such as hf_hub_download_timeout begin as some keys do, so in free text those need a random run.
_RANDOM = r"(?=[\w.-]{0,40}[A-Za-z0-9]{20})"
_ISSUED = rf"(?:{'|'.join(issuer.start for issuer in _ISSUERS if not issuer.claims)}){_RANDOM}"
# It starts a word, perhaps after an escaped line break, and so stands in no Base64.
_IN_BODY = re.compile(rf"(?:(?<![\w+/\\-])|(?<=\\[nrt])){_ISSUED}[\w.-]{{15,}}[\w-]", re.ASCII)
_KEY = re.compile(
    rf"\b(?:sk-|gh[pousr]_|xox[abp]-|AKIA|AIza|eyJ|{_ISSUED})[\w.-]{{16,}}|(?<=Bearer )[\w.-]{{16,}}"
)


def without_keys(text: str) -> str:
    """Hides what has the shape of a well-known key or token."""
    return _KEY.sub(MARK, text)


def without_issued_keys(body: str) -> str:
    """Hides only what is surely a provider's key, as when an agent reads a `.env` file into its prompt."""
    return _IN_BODY.sub(MARK, body)


def issuer_of(key: str) -> Issuer | None:
    """None unless the key's shape leaves no doubt."""
    for issuer in _ISSUERS:
        if re.match(issuer.start, key) and (not issuer.claims or re.search(issuer.claims, _claims(key))):
            return issuer
    return None


def _claims(jwt: str) -> bytes:
    with suppress(ValueError, IndexError):
        return base64.urlsafe_b64decode(jwt.split(".")[1] + "==")
    return b""


def key_variable(issuer: Issuer) -> str:
    """The one in which a client finds such a key. Empty if shim knows none."""
    return next(iter(_ISSUERS[issuer].keys), "")
