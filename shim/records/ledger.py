"""Which failures were recovered, where there is no healthy run to compare with."""

from collections.abc import Iterable

from shim.records.prompt import Prompt
from shim.records.record import Record
from shim.wire import Ask

_ANSWERED = ("ok", "truncated", "refused")
_COPED_WITHIN = 100  # later failures. To search long prompts costs too much to do for a whole night's.


def left_undone(record: Record) -> bool:
    """An honest cut or a refusal is no failure, unless the guard gave the client an error in its place."""
    return record.failed or (record.action == "failed" and record.kind != "error")


class Ledger:
    """It holds the prompts of open failures, in memory only. A healthy run reads no prompt at all."""

    def __init__(self, side_calls: Iterable[str] = ()) -> None:
        self._side_calls = tuple(side_calls)
        self._open: list[tuple[Record, Prompt]] = []
        self._did_other_work = False

    def note(self, record: Record, ask: Ask | None, went_wrong: bool) -> None:
        """Give it the calls in the order in which they ended."""
        if not (went_wrong or self._open):
            self._did_other_work = True
            return
        prompt = Prompt.of(record, ask)
        if not prompt.is_housekeeping:
            self._did_other_work = True
        if prompt.holds_any(self._side_calls):
            return
        if went_wrong:
            self._open.append((record, prompt))
        elif record.kind == "ok":
            self._open = [each for each in self._open if not _recovers(record, prompt, *each)]
        if not went_wrong and record.kind in _ANSWERED:
            latest = self._open[-_COPED_WITHIN:]
            self._open[-_COPED_WITHIN:] = [each for each in latest if not _copes(record, prompt, *each)]

    @property
    def never_recovered(self) -> list[Record]:
        """A lost title counts only in a program that asks for nothing else."""
        excused = self._did_other_work
        lost = [record for record, prompt in self._open if not (excused and prompt.is_housekeeping)]
        return sorted(lost, key=lambda record: record.time)


def _recovers(record: Record, prompt: Prompt, failed: Record, asked: Prompt) -> bool:
    """Agents share instructions and tool results, so one that goes on does not stand for a stopped one."""
    if failed.stopped_by and not prompt.messages[0].extends(asked.messages[0]):
        return False
    return failed.chat == record.chat and prompt.asks_again(asked)


def _copes(record: Record, prompt: Prompt, failed: Record, asked: Prompt) -> bool:
    """The same request would fail again, so a program that copes sends another."""
    if not failed.cause or failed.chat != record.chat:
        return False
    if prompt.asks_again(asked) or prompt.asks_without(asked):
        return True
    if failed.cause != "overflow":
        return False
    return prompt.shortens(asked) or (record.compacted and record.conversation == failed.conversation)
