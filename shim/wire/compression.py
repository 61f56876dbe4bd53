"""Undoes a body's Content-Encoding, within limits."""

import sys
import zlib
from collections.abc import Callable
from typing import Any

import brotlicffi

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MAX_DECOMPRESSED = 128 << 20
_MAX_MEMBERS = 200  # each one copies all that follows it


class TooLarge(Exception):
    """Its message goes after the name of what was too large."""


def _members(make: Callable[[], Any]) -> Callable[[bytes, int], bytes]:
    def decode(data: bytes, limit: int) -> bytes:
        pieces: list[bytes] = []
        while data and limit > 0:
            if len(pieces) == _MAX_MEMBERS:
                raise ValueError("the body has too many compressed members")
            decoder = make()
            pieces.append(decoder.decompress(data, limit))
            data = decoder.unused_data
            limit -= len(pieces[-1])
        return b"".join(pieces)

    return decode


_DECODERS: dict[str, Callable[[bytes, int], bytes]] = {
    "gzip": _members(lambda: zlib.decompressobj(zlib.MAX_WBITS | 16)),
    "deflate": _members(zlib.decompressobj),
    "zstd": _members(zstd.ZstdDecompressor),
    "br": lambda data, limit: brotlicffi.Decompressor().process(data, output_buffer_limit=limit),
}


def decompressed(body: bytes, encoding: str) -> bytes:
    """Raises ValueError for what cannot be read; the provider may still make sense of it."""
    if encoding.lower() in ("", "identity"):
        return body
    try:
        plain = _DECODERS[encoding.lower()](body, MAX_DECOMPRESSED + 1)
    except (KeyError, zlib.error, zstd.ZstdError, brotlicffi.error):
        raise ValueError(f"cannot decode the {encoding} body") from None
    if len(plain) > MAX_DECOMPRESSED:
        raise TooLarge(f"decompresses to over {MAX_DECOMPRESSED >> 20} MiB")
    return plain
