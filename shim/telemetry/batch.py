"""Gathers records for a moment. To handle them together costs a fraction of the CPU."""

import asyncio
from collections.abc import Callable

from shim.records.record import Record

WAIT = 0.1  # seconds


class Batch:
    """A listener for records. Call `flush` before reading what `handle` makes of them."""

    def __init__(self, handle: Callable[[list[Record]], None]) -> None:
        self._handle = handle
        self._records: list[Record] = []

    def __call__(self, record: Record) -> None:
        self._records.append(record)
        if len(self._records) == 1:
            asyncio.get_running_loop().call_later(WAIT, self.flush)

    def flush(self) -> None:
        records = self._records
        self._records = []  # first, so that a record that fails cannot block the next batch
        self._handle(records)
