"""Reads what a run left as records, such as lines, rows and objects, whatever kind of file holds them."""

import gzip
import re
import sqlite3
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from shutil import copyfile
from tempfile import TemporaryDirectory
from typing import Literal

from shim.chaos.words import Words, words_of
from shim.text import decoded
from shim.wire.jsonish import as_text, loads

LARGEST = 128 << 20  # bytes of one file, also once it is unpacked
CONTEXT = 3  # records before another that can say whose it is, such as a heading

_SQLITE = b"SQLite format 3\0"
_GZIP = b"\x1f\x8b"
_ZIP = b"PK\x03\x04"
_HEAD = 4096
_READABLE = re.compile(rb"[\t\n -~\x80-\xff]{16,}")
_BLOCK_END = re.compile(r"(</(?:w:p|a:p|si|row|tr|li|p|h\d|item|entry|node|edge)>)")
_FEW_MEMBERS = 8  # an object with more is a table, with a record for each key

DocumentKind = Literal["output", "file", "stdout", "request", "prompt"]


class UnreadableFile(Exception):
    """Its message says why."""


class TooMuchText(UnreadableFile):
    """A file that may well hold replies, unlike a video or a model's weights, is too large."""


@dataclass(frozen=True)
class Document:
    """`name` is that of a file or a table, or says where else the records went."""

    name: str
    kind: DocumentKind
    records: tuple[str, ...]
    is_private: bool = False  # it is hidden, or outside the working folder, as a program's own state is

    @cached_property
    def words(self) -> list[Words]:
        """The words of each record."""
        return [words_of(record) for record in self.records]


def records_in(text: str) -> list[str]:
    if text.lstrip().startswith(("{", "[")):
        with suppress(ValueError):
            return list(_json_records(loads(text), "", is_top=True))
    return [line for line in _BLOCK_END.sub("\\1\n", text).split("\n") if line.strip()]


def _json_records(value: object, path: str, is_top: bool = False) -> Iterator[str]:
    if isinstance(value, dict):
        plain = {key: each for key, each in value.items() if not isinstance(each, dict | list)}
        members = [f"{key}: {as_text(each)}" for key, each in plain.items()]
        if is_top or len(members) > _FEW_MEMBERS:
            yield from (path + member for member in members)
        elif members:
            yield path + ", ".join(members)
        for key, each in value.items():
            if key not in plain:
                yield from _json_records(each, f"{path}{key}: ")
    elif not isinstance(value, list):
        yield path + as_text(value)
    elif not (value and all(isinstance(each, float) for each in value)):  # a vector holds no words
        for each in value:
            is_row = isinstance(each, list) and all(isinstance(cell, str | int) for cell in each)
            if is_row:
                yield path + ", ".join(map(as_text, each))
            else:
                yield from _json_records(each, path)


def parts_of(path: Path) -> dict[str, list[str]]:
    """The records of each table or member of the file, by its name. A plain file's name is empty."""
    try:
        with path.open("rb") as file:
            head = file.read(_HEAD)
        if path.stat().st_size > LARGEST:
            holds_text = head.startswith((_SQLITE, _GZIP)) or _is_text(head)
            raise (TooMuchText if holds_text else UnreadableFile)(f"it is over {LARGEST >> 20} MiB")
        if head.startswith(_SQLITE):
            return _tables(path)
        if head.startswith(_ZIP):
            return _members(path)
        with (gzip.open if head.startswith(_GZIP) else open)(path, "rb") as file:
            return {"": records_of(_bounded(file.read(LARGEST + 1)))}
    except (OSError, EOFError, RuntimeError, zlib.error, zipfile.BadZipFile, sqlite3.Error) as error:
        raise UnreadableFile(getattr(error, "strerror", None) or str(error)) from None


def _bounded(data: bytes) -> bytes:
    if len(data) > LARGEST:
        raise (TooMuchText if _is_text(data) else UnreadableFile)(f"it unpacks to over {LARGEST >> 20} MiB")
    return data


def _is_text(data: bytes) -> bool:
    return "\0" not in decoded(data[:_HEAD])


def records_of(data: bytes) -> list[str]:
    if _is_text(data):
        return records_in(decoded(data))
    # Such as a pickle, whose strings stand in it as they are.
    runs = [run for run in _READABLE.findall(data) if run.count(b" ") > 1]
    return records_in(b"\n".join(runs).decode(errors="replace"))


def _members(path: Path) -> dict[str, list[str]]:
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > LARGEST:
            raise UnreadableFile(f"it unpacks to over {LARGEST >> 20} MiB")
        return {name: records_of(archive.read(name)) for name in archive.namelist()}


def _tables(path: Path) -> dict[str, list[str]]:
    """From a copy: to open a database plays its journal into it, which the next run must find undone."""
    with TemporaryDirectory() as folder:
        copy = Path(folder, "copy")
        for ending in ("", "-wal", "-journal"):
            with suppress(FileNotFoundError):
                copyfile(f"{path}{ending}", f"{copy}{ending}")
        with closing(sqlite3.connect(copy)) as database:
            database.text_factory = bytes
            # A virtual table may need a module that we lack. Its content is in ordinary tables too.
            query = "select name from sqlite_master where type = 'table' and rootpage > 0"
            names = [name.decode() for (name,) in database.execute(query)]
            return {name: _rows(database, name) for name in names if not name.startswith("sqlite_")}


def _rows(database: sqlite3.Connection, table: str) -> list[str]:
    quoted = table.replace('"', '""')
    rows = database.execute(f'select * from "{quoted}"')
    return [" | ".join(map(_cell, row)) for row in rows]


def _cell(value: object) -> str:
    if not isinstance(value, bytes):
        return "" if value is None else str(value)
    if b"\0" in value:
        return " ".join(records_of(b"\0\0\0\0" + value))
    return value.decode(errors="replace")


def added(records: list[str], before: list[str]) -> list[str]:
    """The records that are new, each with the few before it, which may say whose it is."""
    old = Counter(before)
    kept: set[int] = set()
    for index, record in enumerate(records):
        old[record] -= 1
        if old[record] < 0:
            kept.update(range(max(0, index - CONTEXT), index + 1))
    return [records[index] for index in sorted(kept)]
