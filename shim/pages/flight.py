"""The calls that are under way. A chunk costs nothing here: an attempt is read when the page asks."""

from asyncio import Task, current_task
from time import monotonic
from typing import Any, NamedTuple

from shim.guard.facts import CallFacts
from shim.wire.jsonish import Json

LISTED = 200
# Seconds without output, after which a call is marked and listed first. A whole reply has none until its end.
QUIET_STREAM = 5.0
QUIET_WHOLE = 60.0


class Progress(NamedTuple):
    state: str
    since: float  # its last output, or else when it began to wait for one
    chars: int = 0


class InFlight:
    """Kept by task, so that a call which ends without a record goes when its task does."""

    def __init__(self) -> None:
        self._calls: dict[Task[Any], CallFacts] = {}

    def begin(self, call: CallFacts) -> None:
        if not call.attempts and (task := current_task()):
            self._calls[task] = call
            task.add_done_callback(self._forget)

    def end(self) -> None:
        """In the call's own task."""
        task = current_task()
        if task and self._calls.pop(task, None):
            task.remove_done_callback(self._forget)

    def _forget(self, task: Task[Any]) -> None:
        self._calls.pop(task, None)

    def data(self) -> Json:
        """The late calls first, and otherwise the oldest."""
        now = monotonic()
        calls = [(call, _progress(call)) for call in self._calls.values()]
        calls.sort(key=lambda each: not _is_late(each[0], each[1], now))
        rows = [_row(call, progress, now) for call, progress in calls[:LISTED]]
        return {"count": len(calls), "calls": rows}


def _progress(call: CallFacts) -> Progress:
    if not call.attempts:
        return Progress("starting", call.start)
    attempt = call.attempts[-1]
    if not attempt.running:
        return Progress("waiting to retry", attempt.finish)
    if attempt.last_output is None:
        return Progress("no output yet", attempt.start)
    return Progress("answering", attempt.last_output, attempt.reply.chars)


def _is_late(call: CallFacts, progress: Progress, now: float) -> bool:
    if call.asked.ask.stream:
        return now - progress.since >= QUIET_STREAM
    return now - progress.since >= QUIET_WHOLE


def _row(call: CallFacts, progress: Progress, now: float) -> Json:
    ask = call.asked.ask
    target = call.target
    if call.attempts:
        ask = call.attempts[-1].request.ask
        target = call.attempts[-1].target
    return {
        "id": call.id,
        "time": call.time,
        "conversation": call.redactor.name(call.conversation),
        "upstream": target.name,
        "model": call.redactor.name(ask.model[:200]),
        "attempt": len(call.attempts),
        "state": progress.state,
        "chars": progress.chars,
        "age": now - call.start,
        "quiet": now - progress.since,
        "late": _is_late(call, progress, now),
    }
