"""Signals in a request's past tool calls and their results."""

import re
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any

from shim.judge.finding import Finding
from shim.judge.verdict import Contract
from shim.wire import Ask, Message, PastCall
from shim.wire.details import refers_to_stored_items
from shim.wire.jsonish import parse

RETRIEVAL_TOOL = "headroom_retrieve"
MARKER = re.compile(
    r"<<ccr:\w[^<>\n]{0,200}>>|Retrieve (?:more|original): hash=\w+|\[\d+ \w+ compressed[^\]\n]{0,80}hash=\w+"
)
_NAME_LIMIT = 64  # of a tool's name, at most providers
_EDGE = 500  # a marker replaces a result or closes it; one deep inside is the content's own
_REPEATS = 4
_LONGEST_CYCLE = 3
_CallsAndResults = tuple[list[PastCall], list[Any]]


def orphaned_tool_result(ask: Ask, _: Contract) -> Finding | None:
    """A tool result's call is not in the history.

    This usually follows a compaction that cut between the two.
    """
    if ask.remote_history or all(result.call for result in ask.tool_results):
        return None
    if refers_to_stored_items(ask):
        return None  # one of them may be the call
    turns = {message.index for message in ask.messages if message.role == "assistant"}
    for answer in ask.tool_results:
        result = answer.message
        # Without an id, the turn before it is all that ties a result to a call.
        if answer.call or (not result.call_id and turns & {result.index, result.index - 1}):
            turns.add(result.index)
        else:
            which = (result.call_id or result.name)[:64] or "a call"
            return Finding(
                "message {message} is the result of {call}, and the history holds no such call",
                message=result.index + 1,
                call=which,
            )
    return None


def retrieval_recompressed(ask: Ask, contract: Contract) -> Finding | None:
    """A tool that should fetch compressed content in full returns the compressor's placeholder again.

    Only the latest retrievals count, so that an agent that got its content in the end is left alone.
    """
    retrievals = retrievals_in(ask, contract.retrieval_tools)
    if not retrievals:
        return None
    latest = retrievals[-1][1].index
    asked = next((m.index for m in reversed(ask.messages) if m.calls and m.index <= latest), 0)
    for call, result in reversed(retrievals):
        if result.index < asked:
            break
        if is_marker(result.text, contract.markers):
            return Finding(
                "{tool} was called to get compressed content back, and its result in "
                "message {message} is a compression marker again",
                tool=call.name[:80],
                message=result.index + 1,
            )
    return None


def retrievals_in(ask: Ask, patterns: tuple[str, ...]) -> list[tuple[PastCall, Message]]:
    """The calls that fetch compressed content, each with its result."""
    names = {result.call.name for result in ask.tool_results if result.call}
    names = {name for name in names if retrieves(name[:200], patterns)}
    if not names:
        return []
    return [(each.call, each.message) for each in ask.tool_results if each.call and each.call.name in names]


@lru_cache(maxsize=1024)
def retrieves(name: str, patterns: tuple[str, ...] = ()) -> bool:
    """Whether a tool fetches compressed content. Hosts put a prefix on its name, and then cut it to fit."""
    name = name.lower()
    for pattern in map(str.lower, (RETRIEVAL_TOOL, *patterns)):
        if fnmatchcase(name, pattern) or fnmatchcase(name, f"*[_.:/-]{pattern}"):
            return True
        shortest = 4 if len(name) >= _NAME_LIMIT else max(10, len(pattern) * 2 // 3)
        for size in range(shortest, len(pattern)):
            if name == pattern[:size] or name.endswith(f"__{pattern[:size]}"):
                return True
    return False


def is_marker(text: str, markers: tuple[re.Pattern[str], ...] = ()) -> bool:
    head = text[:_EDGE].lstrip()
    tail = text[-_EDGE:]
    return any(marker.match(head) or marker.search(tail) for marker in (MARKER, *markers))


def tool_loop(ask: Ask, _: Contract) -> Finding | None:
    """The same tool calls got the same results four times in a row.

    Cycles of two or three steps count too. Chat's deprecated `function_call` history is not read.
    """
    last = ask.tool_results[-1].message.text
    if [message.text for message in ask.messages[-100:] if message.role == "tool"].count(last) < _REPEATS:
        return None
    rounds = _rounds(ask.messages[-400:])
    for period in range(1, _LONGEST_CYCLE + 1):
        same = period
        while same < len(rounds) and _same(rounds[same], rounds[same - period]):
            same += 1
        if same >= period * _REPEATS:
            names = dict.fromkeys(call.name[:80] for calls, _ in rounds[period - 1 :: -1] for call in calls)
            wording = "the same calls to {tools} got the same result {times} times in a row"
            if len(names) == period == 1:
                wording = "the same call to {tools} got the same result {times} times in a row"
            return Finding(wording, tools=" and ".join([*names][:3]), times=same // period)
    return None


def _rounds(messages: list[Message]) -> list[_CallsAndResults]:
    """The calls and results of each step since the user last spoke, latest first."""
    rounds: list[_CallsAndResults] = []
    after = ""
    for message in reversed(messages):
        if message.role == "tool":
            if not rounds or rounds[-1][0]:
                rounds.append(([], []))
            rounds[-1][1].append(message.holder.get(message.key))  # not its text: it may be a screenshot
        elif message.role == "assistant":
            if after == "user" or not rounds:
                break  # a user message straight after a result is only the agent's reminder
            rounds[-1][0].extend(message.calls)
        after = message.role
    return [(calls, results) for calls, results in rounds if calls]


def _same(one: _CallsAndResults, other: _CallsAndResults) -> bool:
    return one[1] == other[1] and [*map(_meaning, one[0])] == [*map(_meaning, other[0])]


def _meaning(call: PastCall) -> tuple[str, Any]:
    if type(call.input) is str and (value := parse(call.input).value) is not None:
        return call.name, value
    return call.name, call.input
