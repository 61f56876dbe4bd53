"""The stages at which a healthy run did no real work. A verdict there is worth little."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from shim.chaos.calls import ModelCall
from shim.chaos.compare.comparison import Comparison
from shim.chaos.compare.places import HISTORY
from shim.chaos.stages import Stage
from shim.offline.contracts import understood

_START = 200  # characters of a message, in which a program says that something went wrong
_QUOTED = 80
_TOOL_ERROR = re.compile(
    r"""(?ix) ^\W*(?:\w+\W+){0,2}?\w*(?:error|exception|traceback)s?\b(?!\W{1,4}(?:null|none|false|0)\b)
    | \b(?:no\ such\ file | does\ not\ exist | (?:command|file)\ not\ found | permission\ denied
    | invalid\ (?:argument|input|json) | validation\ (?:error|failed))"""
)
_COMPLAINT = re.compile(
    r"(?i)\b(?:try again|invalid|not valid|could not (?:be )?parse|failed to parse|pars\w+ error"
    r"|fix the error|validation (?:error|failed)|did not (?:match|follow|satisfy))"
)


class Doubt(NamedTuple):
    stage: Stage
    why: str

    def __str__(self) -> str:
        return f"at {self.stage.name}, {self.why}"


def doubts(stages: Sequence[Stage], work: Sequence[ModelCall], healthy: Comparison) -> list[Doubt]:
    """`work` leaves out the side calls, and `healthy` compares the healthy run with itself."""
    reasons = dict([*_asked_again(work), *_tool_errors(work)])
    own = set(work)
    found = []
    for stage in stages:
        calls = [call for call in stage.items if call in own and call.is_chat and call.is_sound]
        why = next((reasons[call] for call in calls if call in reasons), "")
        if calls and not why and not any(was_used(call, healthy) for call in calls):
            why = "its replies reached no output, file or later prompt"
        if why:
            found.append(Doubt(stage, why))
    return found


def was_used(call: ModelCall, healthy: Comparison) -> bool:
    """A cache or a log takes any reply, and so does the history of a conversation."""
    reached = [healthy.usual[key] for key in healthy.reached(call)]
    if any(not place.is_a_log and place.name != HISTORY for place in reached):
        return True
    content = healthy.content(call)
    may_steer = bool(content.labels or reached or not content.pieces)
    is_as_asked = bool(call.tools or (call.ask and understood(call.ask)))
    return (may_steer and is_as_asked) or (not reached and healthy.is_seen(call))


def _tool_errors(calls: Sequence[ModelCall]) -> Iterator[tuple[ModelCall, str]]:
    askers: dict[str, ModelCall] = {}
    for call in calls:
        if call.ask and call.wording.follows_a_tool:
            past, result = call.ask.tool_results[-1].call, call.ask.tool_results[-1].message
            is_error = result.holder.get("is_error") or _TOOL_ERROR.search(result.text[:_START])
            if is_error and past and past.name in askers:
                said = " ".join(result.text[:_QUOTED].split())
                yield askers[past.name], f'its call to {past.name} came back as an error: "{said}"'
        askers |= dict.fromkeys(call.tools, call)


def _asked_again(calls: Sequence[ModelCall]) -> Iterator[tuple[ModelCall, str]]:
    """Requests that overlap are samples or hedges, and no sign of a reply that would not do."""
    latest: dict[tuple[str, str], ModelCall] = {}  # by how its conversation starts
    for call in calls:
        asked = call.fingerprint
        start = (asked.instructions[:_START], asked.messages[0].text[:_START])
        earlier = latest.get(start)
        latest[start] = call
        if not (earlier and call.is_chat and earlier.is_sound and asked.retries(earlier.fingerprint)):
            continue
        is_same_turn = len(asked.messages) == len(earlier.fingerprint.messages)
        complains = asked.last.role == "user" and _COMPLAINT.search(asked.last.text[:_START])
        has_seen_it = call.record.time >= earlier.record.time + earlier.record.attempts[-1].duration
        if has_seen_it and (is_same_turn or complains):
            yield earlier, "the program asked the same again, though no fault was played"
