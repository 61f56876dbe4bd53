"""Names a call site: a model, its instructions without dates and ids, its tools and its output contract."""

import re
from functools import lru_cache
from hashlib import blake2b
from string import ascii_letters, digits

from shim.wire import Ask
from shim.wire.jsonish import dumps, encode

UNITS = "word|sentence|line|bullet|paragraph|character|char|token"

_END = 8000  # of longer instructions, this much of each end counts
_DIGITS_AS_ZERO = bytes.maketrans(digits.encode(), b"0" * 10)
_IN_AN_ID = f"{ascii_letters}_-+:./=".encode()
_CALENDAR = re.compile(
    rb"\b(?:(?:Mon|Tues?|Wed(?:nes)?|Thu(?:rs)?|Fri|Sat(?:ur)?|Sun)(?:day)?|Jan(?:uary)?|Feb(?:ruary)?|Mar(?:ch)?"
    rb"|Apr(?:il)?|May|June?|July?|Aug(?:ust)?|Sep(?:t|tember)?|Oct(?:ober)?|(?:Nov|Dec)(?:ember)?"
    rb"|[AP]M|[A-Z]{1,2}[SD]T)\b"
)
_LENGTH = re.compile(rf"(?<!\d)\d{{1,9}}[ -](?:{UNITS})")
_MAY_GIVE_A_LENGTH = re.compile(rf"\0 (?:{UNITS})".encode())


def site_of(ask: Ask, variant: str = "") -> str:
    """A digest, so it can be stored where no prompt may be."""
    text = ask.instructions
    if len(text) > 2 * _END:
        text = _ends(text)
    schema = dumps(ask.schema) if ask.schema else b""
    return _site(ask.model[:1000], text, tuple(ask.tools), ask.wants_json, variant, schema)


@lru_cache(maxsize=64)
def _site(
    model: str, text: str, tools: tuple[str, ...], wants_json: bool, variant: str, schema: bytes
) -> str:
    name = encode(f"{model}\0{text and _wording(text)}\0{sorted(tools) or ''}\0{wants_json}\0{variant}")
    return blake2b(name + schema, digest_size=8).hexdigest()


def _ends(text: str) -> str:
    # Whole lines, so that a longer date does not move the cut.
    return text[:_END].rpartition("\n")[0] + text[-_END:].partition("\n")[2] or text[: 2 * _END]


def _wording(text: str) -> str:
    """Drops each word that has a digit in it. A regular expression would take ten times as long."""
    pieces = (b" " + encode(text) + b" ").translate(_DIGITS_AS_ZERO).split(b"0")
    digest, has_length = _digest(b"\0".join([kept for piece in pieces if (kept := piece.strip(_IN_AN_ID))]))
    # "In 50 words" and "in 2000 words" are different sites.
    if has_length:
        return f"{digest}{_LENGTH.findall(text)}"
    return digest


@lru_cache(maxsize=64)
def _digest(text: bytes) -> tuple[str, bool]:
    words = _CALENDAR.sub(b"", text).translate(None, b"\0 ,")
    return blake2b(words, digest_size=8).hexdigest(), bool(_MAY_GIVE_A_LENGTH.search(text))
