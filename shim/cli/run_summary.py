"""What `shim run` keeps of the calls, and what it says of them at the end."""

from collections.abc import Iterator

from shim.config.settings import Settings
from shim.pages.calls import Refusals
from shim.records.record import Record
from shim.runs.log import CallLog, left_undone
from shim.text import counted

HID_A_FAILURE = 3
_SHOWN = 5
# What is no failure, but no whole answer either, by kind.
_SHORT_OF_AN_ANSWER = {"refused": "refused", "truncated": "cut short", "cancelled": "cancelled"}
_NO_CALL = "no LLM call came through. If the command hard-codes its URL, add --intercept"


class RunCalls(CallLog):
    """With what `shim run` demands of them."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings, keeps_bodies=False)
        self.observing = settings.observe
        self._min_calls = settings.min_calls

    @property
    def too_few(self) -> str:
        """The complaint, if fewer calls came through than were demanded."""
        through = sum(not _was_left_unanswered(record) for record in self.records)
        if through >= self._min_calls:
            return ""
        return f"{counted(through, 'call')} came through, and --min-calls is {self._min_calls:,}"

    @property
    def left_work_undone(self) -> bool:
        return bool(self.too_few or self.expectations.unmet or self.never_recovered)

    def exit_status(self, status: int) -> int:
        """shim's own, given the command's."""
        if status or self.observing or not self.left_work_undone:
            return status
        return HID_A_FAILURE


class RunSummary:
    """`unjudged` says what LLM traffic has no record, and `status` is the command's."""

    def __init__(self, calls: RunCalls, unjudged: str, status: int) -> None:
        self._calls = calls
        self._records = calls.records
        self._undone = calls.never_recovered
        self._unjudged = unjudged
        self._status = status
        self._numbers = {record.id: number for number, record in enumerate(calls.records, 1)}

    def lines(self) -> Iterator[str]:
        yield from self._totals()
        yield from self._warnings()
        yield from self._short_answers()
        yield from self._recoveries()
        yield from self._failures()
        yield from self._stops()
        yield from self._expectations()
        if self._calls.too_few:
            yield self._calls.too_few
        if self._status or not self._calls.left_work_undone:
            return
        if self._calls.observing:
            yield f"that work was left undone: without --observe, the exit status would be {HID_A_FAILURE}"
        else:
            yield f"the command exited 0 with that work undone, so the exit status is {HID_A_FAILURE}"

    def _totals(self) -> Iterator[str]:
        records = self._records
        if not records:
            if self._unjudged:
                yield f"warning: no call was guarded: {self._unjudged}"
            else:
                yield f"warning: {_NO_CALL}"
            return
        counts = {
            "recovered": sum(record.recovered for record in records),
            "repaired": sum(record.action == "repaired" for record in records),
            "failed": sum(left_undone(record) and not record.stopped_by for record in records),
            "stopped by a budget": sum(record.stopped_by == "budget" for record in records),
            "stopped by a pause": sum(record.stopped_by == "paused" for record in records),
            "never recovered": len(self._undone),
            **{word: len(self._ended_as(kind)) for kind, word in _SHORT_OF_AN_ANSWER.items()},
            "with warnings": sum(bool(_warnings_of(record)) for record in records),
        }
        yield ", ".join(
            [counted(len(records), "call"), *(f"{n:,} {what}" for what, n in counts.items() if n)]
        )
        if self._unjudged:
            yield f"warning: {self._unjudged}"

    def _warnings(self) -> Iterator[str]:
        fired: dict[str, list[Record]] = {}
        for record in self._records:
            for name in _warnings_of(record):
                fired.setdefault(name, []).append(record)
        for name, records in fired.items():
            yield f"warning {name}: {counted(len(records), 'call')}, from {self._named(records[0])}"

    def _ended_as(self, kind: str) -> list[Record]:
        return [record for record in self._records if record.kind == kind and not left_undone(record)]

    def _short_answers(self) -> Iterator[str]:
        for kind, word in _SHORT_OF_AN_ANSWER.items():
            if records := self._ended_as(kind):
                yield f"{word}: {counted(len(records), 'call')}, from {self._named(records[0])}"

        left = [record for record in self._ended_as("cancelled") if _was_left_unanswered(record)]
        if left and not any(record.kind == "ok" for record in self._records):
            waited = f"{left[0].duration:.1f} s"
            advice = "if that is its timeout, set --first-token below it"
            yield f"warning: the client left after {waited} with no output; {advice}"

    def _recoveries(self) -> Iterator[str]:
        """A spent account or a retired model must not hide behind its fallback."""
        fell_back = [record for record in self._records if record.recovered and record.attempts[-1].fallback]
        if fell_back:
            first = fell_back[0].attempts[0]
            calls = counted(len(fell_back), "call")
            reason = f"{first.upstream} gave {first.verdict.kind}: {first.verdict.evidence}"
            yield f"the fallback {fell_back[0].upstream} answered {calls}; {reason}"
        if made_good := sum(map(left_undone, self._records)) - len(self._undone):
            yield f"{counted(made_good, 'failed call')} did not lose work: asked again, or a side call"

    def _failures(self) -> Iterator[str]:
        alike: dict[tuple[str, str], list[Record]] = {}
        for record in self._undone:
            what = f"{record.kind}: {record.verdict.evidence}"
            if obstacle := self._calls.unretried.get(record.id):
                what += f"; not retried, because {obstacle}"
            if not record.stopped_by:
                alike.setdefault((record.model, what), []).append(record)
        groups = list(alike.items())
        for (model, what), (first, *others) in groups[:_SHOWN]:
            more = f", and {len(others):,} more like it" if others else ""
            yield f"call {self._numbers[first.id]} to {model}: {what} ({_place(first)}){more}"
        if rest := sum(len(records) for _, records in groups[_SHOWN:]):
            yield f"and {rest:,} more"

    def _stops(self) -> Iterator[str]:
        """One line for each budget or pause, however many calls it turned away."""
        refusals = Refusals()
        for record in self._records:
            if record.stopped_by:
                refusals.add(record)
        rows = sorted(refusals.rows(), key=lambda row: self._numbers[row.first.id])
        for row in rows[:_SHOWN]:
            calls = counted(row.calls, "call")
            yield f"{row.first.verdict.evidence}: {calls} not sent, from {self._named(row.first)}"
        if len(rows) > _SHOWN:
            yield f"and {counted(len(rows) - _SHOWN, 'more conversation')} stopped"

    def _expectations(self) -> Iterator[str]:
        expectations = self._calls.expectations
        for unmet in expectations.unmet:
            if unmet.record:
                yield f"{unmet.sentence}: see {self._named(unmet.record)}"
            else:
                yield unmet.sentence
        if expectations.unmet:
            yield expectations.called

    def _named(self, record: Record) -> str:
        return f"call {self._numbers[record.id]} ({_place(record)})"


def _was_left_unanswered(record: Record) -> bool:
    return record.kind == "cancelled" and record.first_token is None


def _place(record: Record) -> str:
    if record.conversation:
        return f"{record.id}, conversation {record.conversation}"
    return record.id


def _warnings_of(record: Record) -> list[str]:
    return [signal.name for signal in record.verdict.warnings]
