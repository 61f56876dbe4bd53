import gzip
import pickle
import sqlite3
import zipfile
from contextlib import closing
from pathlib import Path

import pytest

from shim.chaos import documents
from shim.chaos.changes import Changes, Folder
from shim.chaos.documents import UnreadableFile, added, parts_of
from shim.chaos.workspace.doors import Doors
from shim.chaos.workspace.tree import shown_path
from shim.chaos.world import World

TEXT = "The café by the ferry is open again."


def database(path):
    """Left open, so that its only row is still in the journal."""
    connection = sqlite3.connect(path)
    connection.execute("pragma journal_mode = wal")
    connection.execute('create table "odd ""name""" (text)')
    connection.execute('insert into "odd ""name""" values (?)', [TEXT])
    connection.commit()
    return connection


def word_file(path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("word/document.xml", f"<w:p>Notes</w:p><w:p>{TEXT}</w:p>")


WRITERS = {
    "cp1252": lambda path: path.write_text(TEXT, "cp1252"),
    "utf-16": lambda path: path.write_text(TEXT, "utf-16"),
    "gzip": lambda path: path.write_bytes(gzip.compress(TEXT.encode())),
    "pickle": lambda path: path.write_bytes(pickle.dumps({"answer": TEXT})),
    "after 5 MB": lambda path: path.write_text("an old line\n" * 400_000 + TEXT),
    "docx": word_file,
    "sqlite": database,
}


@pytest.mark.parametrize("kind", WRITERS)
def test_a_reply_is_found_in_any_kind_of_file(kind, tmp_path):
    opened = WRITERS[kind](tmp_path / "file")

    [records] = parts_of(tmp_path / "file").values()

    assert TEXT in records[-1]
    if kind == "sqlite":
        opened.close()


def test_a_file_that_cannot_be_read_says_why(tmp_path, monkeypatch):
    monkeypatch.setattr(documents, "LARGEST", 1 << 20)
    (tmp_path / "bomb").write_bytes(gzip.compress(bytes(2 << 20)))
    (tmp_path / "torn").write_bytes(b"SQLite format 3\0" + b"x" * 200)

    with pytest.raises(UnreadableFile, match="unpacks to over 1 MiB"):
        parts_of(tmp_path / "bomb")
    with pytest.raises(UnreadableFile, match="not a database"):
        parts_of(tmp_path / "torn")


def test_what_was_added_comes_with_the_records_that_say_whose_it_is():
    before = [*"abcdefg"]

    assert added([*"abcde", "new", *"fg", "g"], before) == [*"cde", "new", *"fg", "g"]


def test_a_large_database_that_is_written_in_place_is_not_its_own_original(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with closing(sqlite3.connect("notes.db")) as database:
        database.execute("pragma journal_mode = wal")
        database.execute("create table notes (text)")
        database.executemany("insert into notes values (?)", [("old",)] * 20_001)
        database.commit()
        folder = Folder([])
        database.execute("insert into notes values ('the new answer')")
        database.commit()

        changes = Changes.read([], World(tmp_path, Doors([], [], print)), folder, tmp_path / "run")

    assert [document.records[-1] for document in changes.documents] == ["the new answer"]


def test_a_path_is_shown_as_the_user_would_type_it(tmp_path, home, monkeypatch):
    monkeypatch.chdir(tmp_path)
    paths = [tmp_path / "out/a.md", home / ".cache/b", Path("/srv/c")]

    assert list(map(shown_path, paths)) == ["out/a.md", "~/.cache/b", "/srv/c"]

    monkeypatch.delenv("HOME")
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)  # as for a container's made-up user
    assert shown_path(Path("/srv/c")) == "/srv/c"
