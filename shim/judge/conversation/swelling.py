"""Follows the size after each compaction, and notices a summary that swells. No wording is read.

A pass fails when the summary grows by at least as much as the pass frees. The summary is whatever is new
among the first messages, or in the instructions.
"""

from collections import OrderedDict
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from shim.wire import Ask, Message

FEWEST_CHARS = 2000
_REQUESTS = 2000  # how many are remembered
_NEIGHBOURS = 4  # conversations with the same instructions that can be told apart by their summaries
_FRONT = 6  # a summary is one of the first messages
_NEWEST = 12  # how many messages one turn may add
_ENDS = 24  # the sizes of this many messages are kept, from each end
_QUOTE = 48
_LEAST_GROWTH = 200
FIRST_DROP = 4  # a window that slides by a turn drops fewer messages
# Strikes: two passes fire if a summary repeats what it replaced, and otherwise three.
_SURE = 3
_LIKELY = 2
_ENOUGH = 5

_Value = TypeVar("_Value")


class Streak(NamedTuple):
    """The passes that failed in a row."""

    rewrites: int = 0
    strikes: int = 0
    grown: int = 0  # what they added to the summary
    began: tuple[int, int] = (0, 0)  # characters and messages before the first


_NO_RUN = Streak()


@dataclass(slots=True)
class _Request:
    sizes: list[int]  # of the first and the last messages
    count: int
    chars: int
    instructions: int
    opening: int
    quote: str = ""  # from the middle of the summary
    summary: int = 0  # its size, unless it is in the instructions
    run: Streak = _NO_RUN
    fired: bool = False


class Swellings:
    def __init__(self) -> None:
        self._by_end: OrderedDict[int, _Request] = OrderedDict()
        self._by_site: OrderedDict[int, list[_Request]] = OrderedDict()

    def follow(self, ask: Ask, name: str) -> Streak | None:
        """Take a conversation's next request, and give the run if this is one more pass of a runaway."""
        messages = ask.messages
        count = len(messages)
        while count and messages[count - 1].role == "system":
            count -= 1  # a closing reminder is the same in every request
        if count < 2:
            return None
        messages = messages[:count]
        new = _outline(messages, ask.chars)
        site = hash((name, ask.model, _greeting(messages[0])))
        neighbours = self._by_site.get(site, [])
        old, kept = self._continued(name, messages)
        if not old:
            old = _neighbour(neighbours, new, messages, named=bool(name))
        if old:
            _weigh(old, new, kept, messages)
        others = [other for other in neighbours if other is not old]
        _remember(self._by_site, site, [new, *others][:_NEIGHBOURS])
        _remember(self._by_end, _end(name, messages, count), new)
        if new.fired:
            return new.run
        return None

    def _continued(self, name: str, messages: list[Message]) -> tuple[_Request | None, int]:
        """The request whose last two messages are still here, and how many messages end with them."""
        count = len(messages)
        for kept in range(count - 1, max(1, count - _NEWEST), -1):
            if messages[kept].role == "assistant" and (old := self._by_end.get(_end(name, messages, kept))):
                return old, kept
        return None, 0


def _remember(known: OrderedDict[int, _Value], key: int, value: _Value) -> None:
    known[key] = value
    known.move_to_end(key)
    if len(known) > _REQUESTS:
        known.popitem(last=False)


def _end(name: str, messages: list[Message], count: int) -> int:
    before, last = messages[count - 2 : count]
    call = before.calls[0].name if before.calls else ""
    return hash(
        (name, before.text[:64], len(before.text), call, last.text[:64], len(last.text), last.call_id)
    )


def _greeting(first: Message) -> str:
    """The start of the instructions, which a summary inside them leaves alone."""
    if first.role != "system":
        return ""
    return first.text[:32].partition(".")[0]


def _outline(messages: list[Message], chars: int) -> _Request:
    ends = messages
    if len(messages) > 2 * _ENDS:
        ends = messages[:_ENDS] + messages[-_ENDS:]
    sizes = [len(message.text) for message in ends]
    if messages[0].role == "system":
        return _Request(sizes, len(messages), chars, sizes[0], hash(messages[1].text[:200]))
    return _Request(sizes, len(messages), chars, 0, hash(messages[0].text[:200]))


def _neighbour(
    others: list[_Request], new: _Request, messages: list[Message], named: bool
) -> _Request | None:
    """The request before one that kept none of its last messages. Latest first."""
    for old in others:
        if old.quote and _quotes(old, messages):
            return old
    if named:
        return next(iter(others), None)
    if not any(message.role == "assistant" for message in messages[:_FRONT]):
        return None  # a new conversation
    for old in others:
        if old.opening == new.opening:
            return old
    # A first summary may replace the opening too. Only passes that follow it can make this guess count.
    return next((old for old in others if old.count >= new.count + FIRST_DROP and not old.quote), None)


def _quotes(old: _Request, messages: list[Message]) -> bool:
    return any(
        len(m.text) >= max(old.summary, _LEAST_GROWTH) and old.quote in m.text for m in messages[:_FRONT]
    )


def _weigh(old: _Request, new: _Request, kept: int, messages: list[Message]) -> None:
    new.run = old.run
    new.summary = old.summary
    new.quote = old.quote
    if kept == old.count and not old.run.rewrites:
        return  # plain growth
    if new.sizes == old.sizes:
        new.fired = old.fired  # a retry
        return
    carried = kept or _last_turn(messages)
    dropped = old.count - (kept or new.count)
    growth, summary = _written(old, new, messages[: min(carried, _FRONT)])
    repeats = bool(old.quote) and old.quote in summary
    is_pass = dropped > 0 or (repeats and not kept)
    if not is_pass or (not summary and abs(growth) < _LEAST_GROWTH):
        return
    freed = old.chars - new.chars + size_of(messages[carried:])
    new.quote = _quote(summary)
    run = old.run
    new.run = _NO_RUN
    if growth < max(freed, _LEAST_GROWTH):
        return
    if not run.rewrites:
        if dropped < FIRST_DROP:
            return
        run = Streak(began=(old.chars, old.count))
    strike = _SURE if repeats else _LIKELY
    new.run = Streak(run.rewrites + 1, run.strikes + strike, run.grown + growth, run.began)
    is_larger = new.run.grown >= FEWEST_CHARS and new.chars > run.began[0]
    new.fired = new.run.strikes >= _ENOUGH and is_larger


def _written(old: _Request, new: _Request, front: list[Message]) -> tuple[int, str]:
    """How much the summary grew, and its text if it is a message. Notes its size in `new`."""
    growth = new.instructions - old.instructions
    turns = front[1:] if new.instructions else front
    fresh = [m.text for m in turns if m.role != "tool" and not m.calls and len(m.text) not in old.sizes]
    summary = max(fresh, key=len, default="")
    if growth > max(len(summary), _LEAST_GROWTH):
        return growth, ""  # most of the instructions are the same for everyone, so a quote proves nothing
    if summary:
        new.summary = len(summary)
        growth += new.summary
        if old.summary not in new.sizes[:_FRONT]:  # some compactors keep each summary, and add another
            growth -= old.summary
    return growth, summary


def _quote(summary: str) -> str:
    """From within a line, because a summariser may indent or escape what it repeats."""
    middle = len(summary) // 2
    line = max(summary[middle : middle + 4 * _QUOTE].split("\n"), key=len)
    if len(line) < _QUOTE // 2:
        return ""
    return line[:_QUOTE]


def _last_turn(messages: list[Message]) -> int:
    """Where the messages start that were added since the request before."""
    at = len(messages) - 1
    while at and messages[at].role != "assistant":
        at -= 1
    if at:
        return at
    return len(messages)


def size_of(messages: list[Message]) -> int:
    arguments = [len(call.arguments) for message in messages if message.calls for call in message.calls]
    return sum([len(message.text) for message in messages]) + sum(arguments)
