"""What would grow with a journal goes to a temporary database, which deletes itself."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager

from shim.errors import UsageError
from shim.records.record import Record
from shim.wire.jsonish import encode


@contextmanager
def on_disk() -> Iterator[None]:
    try:
        yield
    except sqlite3.OperationalError as error:
        raise UsageError(f"cannot keep the statistics in a temporary file: {error}") from None


class SeenCalls:
    """A journal and a recording of one proxy hold the same calls. Close it after use."""

    def __init__(self) -> None:
        self._database = sqlite3.connect("")
        self._database.execute("CREATE TABLE calls (time, id, file, PRIMARY KEY (time, id)) WITHOUT ROWID")

    def was_in_another_file(self, record: Record, file: int) -> bool:
        call = record.time, encode(record.id)
        with on_disk():
            if self._database.execute("INSERT OR IGNORE INTO calls VALUES (?, ?, ?)", (*call, file)).rowcount:
                return False
            (first,) = self._database.execute(
                "SELECT file FROM calls WHERE time = ? AND id = ?", call
            ).fetchone()
        return bool(first != file)

    def close(self) -> None:
        self._database.close()
