"""A file's bytes as UTF-8, whether it was gzipped or saved as UTF-16, in flat memory."""

import codecs
import json
import re
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from io import BufferedReader
from itertools import chain
from pathlib import Path
from typing import cast

from shim.errors import UsageError

MAX_LINE = 128 << 20
MAX_DOCUMENT = 512 << 20
MAX_RATIO = 500  # gzip tops out near 1,030, and a file of identical exchanges stays under 300
GZIP_MAGIC = b"\x1f\x8b"
TEAR = b""  # stands where a gzip member broke off; no other chunk is empty

_CHUNK = 1 << 16
_RATIO_FROM = 16 << 20
# The ten bytes that start each member of a journal. A torn member would swallow the next ones as data.
_MEMBER = re.compile(rb"(?=\x1f\x8b\x08\x00.{4}\x04[\x03\xff])", re.DOTALL)


class InputFile:
    """Read it once, through `lines`, `whole` or `chunks`. `head` is its start, to tell its format by."""

    def __init__(self, name: str, file: BufferedReader) -> None:
        self.name = name
        self.position = 0  # in the file itself, before decompression
        self.file = file
        self.chunks = self._raw()
        if self._peek(2).startswith(GZIP_MAGIC):
            self.chunks = self._gunzipped(_at_members(self.chunks))
        encoding = json.detect_encoding(self._peek(4))
        if not encoding.startswith("utf-8"):  # UTF-8 stays as it is, since a flow file is binary
            self.chunks = _transcoded(self.chunks, encoding)
        self.head = self._peek(64).removeprefix(codecs.BOM_UTF8)

    def _peek(self, size: int) -> bytes:
        seen: list[bytes] = []
        while sum(map(len, seen)) < size and (chunk := next(self.chunks, None)) is not None:
            seen.append(chunk)
        self.chunks = chain(seen, self.chunks)
        return b"".join(seen)

    def _raw(self) -> Iterator[bytes]:
        try:
            while chunk := self.file.read1(_CHUNK):
                self.position += len(chunk)
                yield chunk
        except OSError as error:
            raise UsageError(f"cannot read {self.name}: {error.strerror}") from None

    def _gunzipped(self, pieces: Iterator[bytes]) -> Iterator[bytes]:
        member = None
        size = 0
        lost = False  # the data is damaged from here to the next member
        for data in chain(pieces, [TEAR]):
            if not data:
                if member:
                    yield TEAR
                member = None
                lost = False
            while data and not lost:
                if not member:
                    data = data.lstrip(b"\0")  # gzip allows padding between members
                    if not data:
                        break
                    member = zlib.decompressobj(zlib.MAX_WBITS | 16)
                try:
                    plain = member.decompress(data)  # at most 1,030 times a chunk
                except zlib.error:
                    lost = True
                    break
                size += len(plain)
                if size > max(_RATIO_FROM, self.position * MAX_RATIO):
                    raise UsageError(f"{self.name} expands over {MAX_RATIO} times; gunzip it if you trust it")
                if plain:
                    yield plain
                data = member.unused_data
                if member.eof:
                    member = None

    def lines(self) -> Iterator[tuple[int, bytes | None, bool]]:
        """Each line that is not blank: its number, its text (None if too long), and whether it broke off."""
        number = 1
        line = bytearray()
        too_long = False
        for chunk in self.chunks:
            *ended, rest = chunk.split(b"\n")
            broke_off = chunk == TEAR
            if broke_off:
                ended = [b""]
            for piece in ended:
                line += piece
                if too_long:
                    yield number, None, broke_off
                elif broke_off or line.strip():
                    yield number, bytes(line).removeprefix(codecs.BOM_UTF8), broke_off
                number += 1
                too_long = False
                line.clear()
            line += rest
            if len(line) > MAX_LINE:
                too_long = True
                line.clear()
        last = bytes(line).removeprefix(codecs.BOM_UTF8)
        if too_long:
            yield number, None, False
        elif last.strip():
            yield number, last, False

    def whole(self) -> bytes:
        data = bytearray()
        for chunk in self.chunks:
            data += chunk
            if not chunk:
                raise UsageError(f"{self.name}: the gzip data is cut short or damaged")
            if len(data) > MAX_DOCUMENT:
                raise UsageError(f"{self.name} is over {MAX_DOCUMENT >> 20} MiB; only JSON Lines may be")
        return bytes(data).removeprefix(codecs.BOM_UTF8)


@contextmanager
def opened(path: Path | str) -> Iterator[InputFile]:
    """`-` is standard input."""
    if str(path) == "-":
        yield InputFile("stdin", cast(BufferedReader, sys.stdin.buffer))
        return
    with ExitStack() as stack:
        try:
            file = stack.enter_context(Path(path).open("rb"))
        except OSError as error:
            raise UsageError(f"cannot read {path}: {error.strerror}") from None
        yield InputFile(str(path), file)


def _at_members(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """The same bytes, with an empty chunk before each member that a journal wrote."""
    held = b""
    for chunk in chunks:
        *whole, last = _MEMBER.split(held + chunk)
        for piece in whole:
            if piece:
                yield piece
            yield TEAR
        held = last[-9:]  # may be the start of a header
        if last[:-9]:
            yield last[:-9]
    yield held


def _transcoded(chunks: Iterator[bytes], encoding: str) -> Iterator[bytes]:
    decoder = codecs.getincrementaldecoder(encoding)("replace")
    for chunk in chunks:
        if (text := decoder.decode(chunk)) or not chunk:
            yield text.encode()
