"""Finds compactions that keep none of the model's turns, so that no shared turn links them.

What is left, the task alone, is also how a second run starts. So the conversation that stopped has to
show that it was not over. Where it cannot be told, the step is only marked, and no gate passes it.
"""

from typing import Literal

from shim.audit.steps import Step
from shim.audit.summaries import is_summary
from shim.audit.threads import same_agent

Restart = Literal["compaction", "doubtful", "new run"]


def link_restarts(steps: list[Step]) -> None:
    """Run after `link`, since only a conversation that never goes on can have been replaced."""
    by_task: dict[tuple[str, int], Step] = {}
    by_label: dict[str, Step] = {}
    for step in steps:
        if not step.turns or step.summarises:
            continue
        task = (step.label, step.turns[0].key)
        earlier = by_task.get(task) or by_label.get(step.label)
        by_task[task] = by_label[step.label] = step
        if not earlier or not _starts_afresh(step) or not _was_left(earlier) or not same_agent(earlier, step):
            continue
        restart = _restart(earlier, step)
        if restart == "compaction":
            _attach(step, earlier)
        step.may_compact = restart == "doubtful"


def _starts_afresh(step: Step) -> bool:
    return not (step.compacts or step.retry or step.remote or step.sealed or _has_history(step))


def _was_left(step: Step) -> bool:
    """Without a parent, its history may be the examples of a prompt."""
    return step.parent is not None and _has_history(step) and not step.children


def _has_history(step: Step) -> bool:
    return any(turn.by_model for turn in step.turns)


def _restart(earlier: Step, step: Step) -> Restart:
    had = {turn.key for turn in earlier.context}
    added = [turn for turn in step.turns if turn.key not in had]
    summarised = any(map(is_summary, added))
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


def _is_midway(step: Step) -> bool:
    """Whether it failed, or waits for a result. A tool that never gave one may be how the agent ends."""
    answered = {turn.call.name for turn in step.turns if turn.call}
    return not step.reply or any(turn.role == "call" and turn.name in answered for turn in step.reply)


def _attach(step: Step, earlier: Step) -> None:
    if step.parent:
        step.parent.children.remove(step)
    step.parent = earlier
    earlier.children.append(step)
    had = {turn.key for turn in earlier.context}
    step.written = [turn for turn in step.context if turn.key not in had]
    step.compacts = True
