"""A journal as one HTML page."""

from shim.pages.calls import Packs, Refusals, Rows, bodies_of, details
from shim.pages.page import page
from shim.pages.summary import Overview
from shim.records.record import Record

# Characters of bodies that a page takes in. Calls that went wrong have an allowance of their own.
ROOM_FOR_HEALTHY = 16_000_000
ROOM_FOR_TROUBLED = 32_000_000


class Report:
    """Takes records one at a time, and keeps only what the page needs of each."""

    def __init__(self) -> None:
        self.summary = Overview()
        self.holds_bodies = False
        self.left_out = 0  # calls whose bodies found no room
        self._refusals = Refusals()
        self._rows = Rows()
        self._packs = Packs()
        self._room = {True: ROOM_FOR_HEALTHY, False: ROOM_FOR_TROUBLED}

    @property
    def calls(self) -> int:
        return self.summary.calls + self._refusals.calls

    def add(self, record: Record) -> None:
        if record.stopped_by:
            self._refusals.add(record)
            return
        self.summary.add(record)
        self._rows.add(record)
        self._packs.add(details(record, self._bodies(record)))

    def _bodies(self, record: Record) -> list[tuple[str, str]] | str:
        if not record.has_bodies:
            return ""
        healthy = record.kind == "ok" and not record.recovered and not record.verdict.evidence
        if self._room[healthy] <= 0:
            self.left_out += 1
            return "Left out to keep this page quick. Search the recording for this call's id."
        bodies = bodies_of(record)
        self._room[healthy] -= sum(len(text) for _, text in bodies)
        self.holds_bodies = True
        return bodies

    def html(self, name: str) -> str:
        """Once, after the last record."""
        for refused in self._refusals.rows():
            self._rows.add_refused(refused)
            self._packs.add(details(refused.first, self._bodies(refused.first)))
        return page(
            "report",
            name=name,
            summary=self.summary,
            refused=self._refusals.calls,
            rows=self._rows.data(),
            packs=self._packs.data(),
        )
