"""Says which of the tracker's links were compactions, as only the whole recording can.

A shorter request proves nothing: it may be a rerun or an offshoot. A compaction needs both halves: earlier
turns are gone, and the full history never goes on.

A compaction may also keep nothing but the task, which is how a second run starts too. Then the conversation
that stopped has to show that it was not over. Where that cannot be told, no gate passes the step.
"""

import re
from collections import Counter
from itertools import takewhile
from typing import Literal

from shim.audit.items import items_of
from shim.audit.steps import HistoryStep, HistoryTurn
from shim.audit.words import share, stems

_PLACEHOLDER = re.compile(r"(?i).{0,80}\b(?:cleared|removed|omitted|elided|pruned|truncated)\b.{0,80}")
_SUBSTANTIAL = 200  # characters
_EDIT = 0.8  # a turn that keeps this share of its words was edited, not dropped
Restart = Literal["compaction", "doubtful", "new run"]


def link(steps: list[HistoryStep]) -> None:
    latest_by_request: dict[int, HistoryStep] = {}
    for step in steps:
        twin = latest_by_request.get(step.key)
        latest_by_request[step.key] = step
        if twin and _is_retry(step, twin):
            step.parent = twin
            step.retry = True
            twin.children.append(step)
        elif step.follows and step.turns:
            _follow(step, step.follows)
    # Only hindsight tells a compaction from an offshoot that borrowed a few turns: the full history goes on.
    last_use = {step: step.number for step in steps}
    for step in reversed(steps):
        if step.parent and not (step.compacts or step.summarises):
            last_use[step.parent] = max(last_use[step.parent], last_use[step])
    for step in steps:
        if step.parent and (step.summarises or last_use[step.parent] > step.number):
            step.compacts = False
    _link_restarts(steps)


def _is_retry(step: HistoryStep, twin: HistoryStep) -> bool:
    """The same request again is a rerun instead, if its twin was followed up or a newer run leads to it."""
    is_in_newer_run = step.follows and step.follows.number > twin.number
    return not twin.children and not is_in_newer_run


def _follow(step: HistoryStep, parent: HistoryStep) -> None:
    had = {turn.key for turn in parent.context + parent.reply}
    carried = step.turns[: step.reply_starts]
    written = [turn for turn in step.system + carried if turn.key not in had]
    summary = None
    if step.summary_by:
        said = stems(" ".join(turn.text for turn in step.summary_by.reply))
        summary = max(written, key=lambda turn: share(said, stems(turn.text)), default=None)
    if step.reply_starts is None:  # nothing shows where the new turns begin
        summary = summary or next((turn for turn in written if turn.is_summary), None)
        written = [summary] if summary else []
    step.written = written
    has_grown = _keys(carried) == _keys(parent.turns)
    may_compact = not has_grown and (step.reply_starts is not None or summary) and _same_agent(parent, step)
    step.compacts = bool(may_compact) and _drops(parent, step, summary)
    has_sequel = any(child.reply_starts is not None for child in parent.children)
    _attach(step, parent, None if step.compacts and has_sequel else step.reply_starts)
    if step.compacts:
        step.summariser = step.summary_by
        for call in _with_retries(step.summariser):
            call.summarises = True


def _attach(step: HistoryStep, parent: HistoryStep, reply_starts: int | None = None) -> None:
    # Runs of one task that start together look like retries, until more than the last one is followed up.
    if _with_retries(parent)[-1].parent is None:
        for twin in [child for child in parent.children if child.retry]:
            twin.parent = None
            twin.retry = False
            parent.children.remove(twin)
    step.parent = parent
    parent.children.append(step)
    if reply_starts is not None:
        sequel = list(takewhile(lambda turn: turn.role != "user", step.turns[reply_starts:]))
        if any(turn.by_model for turn in sequel):
            parent.sequel = sequel


def _with_retries(step: HistoryStep | None) -> list[HistoryStep]:
    if not step:
        return []
    found = [step]
    while step.parent and step.retry:
        found.append(step := step.parent)
    return found


def _same_agent(earlier: HistoryStep, step: HistoryStep) -> bool:
    """Instructions may change, by a date or by the summary itself, so their opening is what counts."""
    if earlier.label != step.label or earlier.remote:
        return False
    if earlier.tools and step.tools:
        return bool(earlier.tools & step.tools)
    if earlier.system and earlier.system[0] not in earlier.written:
        opening = stems(earlier.system[0].text[:200])
        if any(share(opening, stems(turn.text[:400])) >= _EDIT for turn in step.system):
            return True
        if not earlier.system[0].is_summary:
            return False
    new_orders = step.system and not any(turn.is_summary for turn in step.system)
    return earlier.model == step.model and earlier.tools == step.tools and not new_orders


def _drops(earlier: HistoryStep, step: HistoryStep, summary: HistoryTurn | None) -> bool:
    """Whether turns are gone, and not just merged, touched up, or meant for one request only."""
    if any(turn.role == "summary" for turn in step.written):
        return True
    # Clients add reminders and retrieved text to the newest user turn, and take them out again.
    passing = sum(1 for _ in takewhile(lambda turn: turn.role == "user", reversed(earlier.turns)))
    lasting = earlier.turns[: len(earlier.turns) - passing]
    missing = Counter(_keys(lasting)) - Counter(_keys(step.turns))  # agents repeat themselves
    gone = [turn for turn in lasting if turn.key in missing]
    # A summary that repeats all of the last one is still no edit of it.
    others = [turn for turn in step.written if turn is not summary and not turn.is_summary]
    new = [(turn, stems(turn.readable)) for turn in others if gone]
    gone = [turn for turn in gone if not any(_is_edit(turn, *other) for other in new)]
    if any(_is_cleared(turn, step) for turn in gone):
        return True
    # A change of provider sheds a few small turns of bookkeeping, and that is not done to make room.
    return sum(len(turn.text) for turn in gone) >= _SUBSTANTIAL or any(
        items_of(turn) or (turn.role == "user" and not turn.text.startswith("<")) for turn in gone
    )


def _is_cleared(result: HistoryTurn, step: HistoryStep) -> bool:
    """Whether a tool's result has given way to a placeholder, however short it was."""
    if not (result.role == "tool" and result.id):
        return False
    return any(turn.id == result.id and _PLACEHOLDER.fullmatch(turn.text) for turn in step.turns if turn.call)


def _is_edit(turn: HistoryTurn, other: HistoryTurn, its_stems: frozenset[str]) -> bool:
    as_long = other.role == turn.role and len(other.plain) >= _EDIT * len(turn.plain)
    return as_long and share(stems(turn.readable), its_stems) >= _EDIT


def _keys(turns: list[HistoryTurn]) -> list[int]:
    return [turn.key for turn in turns]


def _link_restarts(steps: list[HistoryStep]) -> None:
    """This comes last, since only a conversation that never goes on can have been replaced."""
    by_task: dict[tuple[str, int], HistoryStep] = {}
    by_label: dict[str, HistoryStep] = {}
    for step in steps:
        if not step.turns or step.summarises:
            continue
        task = (step.label, step.turns[0].key)
        earlier = by_task.get(task) or by_label.get(step.label)
        by_task[task] = by_label[step.label] = step
        if (
            not earlier
            or not _starts_afresh(step)
            or not _was_left(earlier)
            or not _same_agent(earlier, step)
        ):
            continue
        restart = _restart(earlier, step)
        if restart == "compaction":
            _restart_from(step, earlier)
        step.may_compact = restart == "doubtful"


def _starts_afresh(step: HistoryStep) -> bool:
    return not (step.compacts or step.retry or step.remote or step.sealed or _has_history(step))


def _was_left(step: HistoryStep) -> bool:
    """Without a parent, its history may be the examples of a prompt."""
    return step.parent is not None and _has_history(step) and not step.children


def _has_history(step: HistoryStep) -> bool:
    return any(turn.by_model for turn in step.turns)


def _restart(earlier: HistoryStep, step: HistoryStep) -> Restart:
    had = {turn.key for turn in earlier.context}
    added = [turn for turn in step.turns if turn.key not in had]
    summarised = any(turn.is_summary for turn in added)
    if earlier.turns[0].key == step.turns[0].key:
        if step.label or summarised or _is_midway(earlier):
            return "compaction"
        if earlier.tools and not added:
            return "new run"  # an agent that stops calling tools has finished
        return "doubtful"
    if not (summarised or _is_midway(earlier)):
        return "new run"
    if step.label:
        return "compaction"
    return "doubtful"


def _is_midway(step: HistoryStep) -> bool:
    """Whether it failed, or waits for a result. A tool that never gave one may be how the agent ends."""
    answered = {turn.call.name for turn in step.turns if turn.call}
    return not step.reply or any(turn.role == "call" and turn.name in answered for turn in step.reply)


def _restart_from(step: HistoryStep, earlier: HistoryStep) -> None:
    if step.parent:
        step.parent.children.remove(step)
    step.parent = earlier
    earlier.children.append(step)
    had = {turn.key for turn in earlier.context}
    step.written = [turn for turn in step.context if turn.key not in had]
    step.compacts = True
