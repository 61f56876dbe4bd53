"""Calls that a pause or a spent budget refused. An agent repeats them, so each reason is one row."""

from collections import OrderedDict
from typing import NamedTuple

from shim.records.record import Record


class Refused(NamedTuple):
    first: Record
    calls: int
    latest: float
    conversation: str  # empty if they came from several


class Refusals:
    def __init__(self, room: int | None = None) -> None:
        """Past `room` reasons, the one that has been given least lately is forgotten."""
        self.calls = 0
        self._room = room
        self._by_reason: OrderedDict[str, Refused] = OrderedDict()

    def add(self, record: Record) -> None:
        self.calls += 1
        # What is paused or spent. The rest of the sentence counts tokens, which calls under way add to.
        reason = record.verdict.evidence.rpartition(" is ")[0]
        known = self._by_reason.pop(reason, None) or Refused(record, 0, record.time, record.conversation)
        conversation = known.conversation
        if conversation != record.conversation:
            conversation = ""
        self._by_reason[reason] = Refused(known.first, known.calls + 1, record.time, conversation)
        if self._room and len(self._by_reason) > self._room:
            self._by_reason.popitem(last=False)

    def rows(self) -> list[Refused]:
        return list(self._by_reason.values())
