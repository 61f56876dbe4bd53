"""Follows conversations from request to request, and notices rewrites that make them no smaller.

A request continues the conversation whose last three messages it still holds. A compaction may keep
none of them; then the same opening, question or header ties the two, which is weaker evidence.
"""

import re
from collections import OrderedDict
from dataclasses import dataclass

from shim.judge.conversation.swelling import FEWEST_CHARS, FIRST_DROP, size_of
from shim.judge.finding import Finding
from shim.wire import Ask, Message
from shim.wire.model import CHARS_PER_TOKEN

_FEWEST_MESSAGES = 4
_LARGE = 40_000  # characters
_NO_SMALLER = 0.9
_NEWEST = 40  # how many messages one turn may add
_FRONT = 4  # a summary is one of the first messages
# What is remembered, in all.
_CONVERSATIONS = 4000
_MESSAGES = 400_000
# Strikes: two sure rewrites fire the signal, or three likely ones.
_SURE = 3
_LIKELY = 2
_ENOUGH = 6
SUMMARY = re.compile(
    r"^\W*(?:\w+ )?summar(?:y|ised|ized)\b|(?:conversation|context|history|session)[ _-]summary"
    r"|compact(?:ed|ion)|summary (?:of|so far)"
    r"|(?:previous|earlier|prior) (?:conversation|context|turns|messages)",
    re.IGNORECASE,
)


@dataclass(slots=True, eq=False)
class History:
    """One request, without its text. Leading instructions are kept apart, as they often hold the time."""

    sizes: list[int]  # these stand for the messages, because hashing each would cost too much
    front: list[int]
    end: int
    chars: int
    instructions: int
    before: int = 0  # the end of the request that it came from
    strikes: int = 0
    rewrites: int = 0
    began: tuple[int, int] = (0, 0)  # characters and messages before the first of those rewrites
    finding: Finding | None = None  # the evidence for compaction-not-shrinking
    clean: bool = False  # no other signal found anything in it
    checked: int = 0  # how many of its messages were in a clean request already


class Histories:
    def __init__(self) -> None:
        self._by_end: OrderedDict[int, History] = OrderedDict()
        self._ties: OrderedDict[int, int] = OrderedDict()
        self._last_sizes: dict[int, int] = {}  # how many end in a message of each size, to rule most out
        self._held = 0

    def follow(self, ask: Ask, name: str = "") -> History | None:
        """Take a conversation's next request. `name` is the client's own for it, if it gave one."""
        messages = ask.messages
        if len(messages) < _FEWEST_MESSAGES or ask.chars < FEWEST_CHARS or ask.remote_history:
            return None
        lead = instructions = 0
        if messages[0].role == "system":
            lead = 1
            instructions = len(messages[0].text)
        messages = messages[lead:]
        sizes = ask.summary.sizes[lead:]
        front = [hash(message.text[:200]) for message in messages[:_FRONT]]
        new = History(sizes, front, _end(name, messages, len(sizes)), ask.chars, instructions)
        ties = [hash((name, front[0], sizes[0])), hash((name, messages[-1].text[:200]))]
        if name:
            ties.append(hash(name))
        old, kept = self._earlier(name, messages, new, ties)
        if old:
            new.strikes = old.strikes
            new.rewrites = old.rewrites
            new.began = old.began
            if kept:
                new.before = old.end
            same = kept or len(sizes) - 1
            grew = kept in (0, len(old.sizes)) and _starts_alike(old, new, same)
            if not grew or instructions > old.instructions + 200:
                _weigh(old, new, kept, messages, lead)
            elif kept == len(sizes):  # a retry
                new.finding = old.finding
                new.before = old.before
            elif old.clean:
                # Arguments are not among the sizes, so only the total shows that none of them changed.
                gain = size_of(messages[same:]) - sum(old.sizes[same:]) + instructions - old.instructions
                if old.chars + gain == new.chars:
                    new.checked = same + lead
            if kept and old.before != new.before:
                self._forget(old.before)  # `old` stays: this may be a side call, such as a summary's
        self._remember(new, ties)
        return new

    def _earlier(
        self, name: str, messages: list[Message], new: History, ties: list[int]
    ) -> tuple[History | None, int]:
        """The request before this one, and where its last message now is, or 0 if that is gone."""
        found: tuple[History | None, int] = (None, 0)
        sizes = new.sizes
        for kept in range(len(messages), max(2, len(messages) - _NEWEST), -1):
            if sizes[kept - 1] in self._last_sizes and (old := self._by_end.get(_end(name, messages, kept))):
                if len(old.sizes) == kept and _starts_alike(old, new, kept):
                    return old, kept
                if found[0]:
                    break
                found = old, kept
        if found[0]:
            return found
        return next(filter(None, (self._by_end.get(self._ties.get(tie, 0)) for tie in ties)), None), 0

    def _remember(self, new: History, ties: list[int]) -> None:
        self._forget(new.end)
        self._by_end[new.end] = new
        self._held += len(new.sizes)
        self._last_sizes[new.sizes[-1]] = self._last_sizes.get(new.sizes[-1], 0) + 1
        while self._held > _MESSAGES or len(self._by_end) > _CONVERSATIONS:
            self._forget(next(iter(self._by_end)))
        for tie in ties:
            self._ties[tie] = new.end
            self._ties.move_to_end(tie)
            if len(self._ties) > 2 * _CONVERSATIONS:
                self._ties.popitem(last=False)

    def _forget(self, end: int) -> None:
        if old := self._by_end.pop(end, None):
            self._held -= len(old.sizes)
            if others := self._last_sizes.pop(old.sizes[-1]) - 1:
                self._last_sizes[old.sizes[-1]] = others


def _end(name: str, messages: list[Message], count: int) -> int:
    first, second, last = messages[count - 3 : count]
    return hash((name, first.text[:64], second.text[:64], last.text[:64], last.text[-32:], last.call_id))


def _starts_alike(old: History, new: History, count: int) -> bool:
    return old.sizes[:count] == new.sizes[:count] and old.front[:count] == new.front[:count]


def _weigh(old: History, new: History, kept: int, messages: list[Message], lead: int) -> None:
    """Count a strike if the change from `old` to `new` was a compaction that gained nothing."""
    if new.chars < old.chars * _NO_SMALLER:
        new.strikes = new.rewrites = 0
        return
    carried = kept or len(messages) - 1
    added = _added(old, new, messages[:carried])
    removed = len(old.sizes) - carried + len(added)
    written = size_of(added) + max(0, new.instructions - old.instructions)
    remains = new.chars - size_of(messages[carried:])
    if removed <= 0 or written < 200 or remains < old.chars * 0.75:
        return
    dropped = old.chars - remains + written
    summary = any(SUMMARY.search(message.text[:200]) for message in added[:_FRONT])
    # Sliding windows and masked results write less than they drop. A refreshed block of retrieved
    # context replaces just itself, and other conversations from the same template have no summary.
    if kept:
        resent = kept == len(messages) > 5 and written > dropped
        failed = written >= dropped * _NO_SMALLER and (
            summary or resent or removed >= len(added) + FIRST_DROP
        )
        failed = failed or (summary and new.chars >= _LARGE)
    else:
        alike = new.chars >= _LARGE and len(messages) >= 8 and abs(len(messages) - len(old.sizes)) <= 1
        failed = new.chars < old.chars * 1.5 and (summary or (alike and written * 2 > new.chars))
    if not failed:
        return
    if not new.rewrites:
        new.began = old.chars, len(old.sizes) + lead
    new.strikes += _SURE if kept else _LIKELY
    new.rewrites += 1
    if new.strikes >= _ENOUGH:
        new.finding = not_shrinking(new.rewrites, new.began, new.chars, len(messages) + lead)


def not_shrinking(rewrites: int, began: tuple[int, int], chars: int, messages: int) -> Finding:
    """Repeated compactions leave the history no smaller."""
    size_before, messages_before = began
    return Finding(
        "the history was rewritten {rewrites} times and got no smaller: {size_before:,} to {size:,} "
        "characters (an estimated {tokens_before} to {tokens} tokens), "
        "{messages_before:,} messages to {messages:,}",
        rewrites=rewrites,
        size_before=size_before,
        size=chars,
        tokens_before=_tokens(size_before),
        tokens=_tokens(chars),
        messages_before=messages_before,
        messages=messages,
    )


def _added(old: History, new: History, messages: list[Message]) -> list[Message]:
    """The messages of a size that was not there before, and a summary that was rewritten to the same size."""
    known = set(old.sizes)
    swapped = [
        messages[n]
        for n in range(min(len(messages), len(old.front), _FRONT))
        if new.sizes[n] in known and new.front[n] not in old.front and SUMMARY.search(messages[n].text[:200])
    ]
    return swapped + [message for message in messages if len(message.text) not in known]


def _tokens(chars: int) -> str:
    tokens = chars // CHARS_PER_TOKEN
    if chars >= _LARGE:
        return f"{tokens / 1000:.0f}K"
    return f"{tokens:,}"
