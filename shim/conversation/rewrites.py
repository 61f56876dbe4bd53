"""What a client did to a history between two requests, and whether its compactions gain anything.

A pass of compaction fails when the summary grows by at least as much as the pass frees. The summary is
whatever is new among the first messages, or in the instructions, so most of this reads no wording.
"""

import re
from dataclasses import dataclass
from typing import NamedTuple, Self

from shim.conversation.summaries import is_summary
from shim.judge.finding import Finding
from shim.wire import Ask, Message
from shim.wire.model import CHARS_PER_TOKEN

FEWEST_CHARS = 2000  # a shorter request has nothing worth compacting
FIRST_DROP = 4  # a window that slides by a turn drops fewer messages
_LARGE = 40_000  # characters
_NO_SMALLER = 0.9
_FRONT = 5  # messages among which a summary is looked for
_ENDS = 24  # the sizes of this many messages are kept, from each end
_HEAD = 200
_QUOTE = 48
_LEAST_GROWTH = 200
_FEWEST_RESENT = 6  # messages; fewer with the same ending may be another filling of one template
_FEWEST_REWRITTEN = 8
# Strikes: two sure passes give the warning, or three likely ones.
_SURE = 3
_LIKELY = 2
_ENOUGH = 5
_SUMMARY_WITHIN = 3  # a summary is one of the first messages
_TAIL = 400
_SUMMARY_SIZE = 200  # a next message this long may be the summary that was announced
_NOTHING = r"(?:none|null|undefined|\[object Object\])?"
_EMPTY = re.compile(
    rf"summary[^\n:.<>]{{0,80}}:\**\s*{_NOTHING}\s*(?:</[\w-]+>\s*)?\Z"
    rf"|(?<![`\w] )(?<!`)<([\w-]{{0,30}}summary)>\s*{_NOTHING}\s*</\1>",
    re.IGNORECASE,
)
_MOST_MARKUP = 4000  # characters of a message that may be nothing but tags
_TAGS = re.compile(rf"(?:</?[\w:-]+(?: [^<>]{{0,80}})?/?>\s*{_NOTHING}\s*)+", re.IGNORECASE)
_TAG = re.compile(r"<(/?)[^<>]*?(/?)>")
_NAMES_A_SUMMARY = re.compile(r"summary|snapshot|compact", re.IGNORECASE)
_HEADING = re.compile(r"summary[^\n:.<>]{0,80}:\**\s*\Z", re.IGNORECASE)
_HOLLOW = "<summary></summary>"
_HISTORY = re.compile(r"conversation|history|context|session|turns|messages|chat", re.IGNORECASE)
_REPLACED = re.compile(
    r"\b(?:was|were|been|is being) (?:\w+ly )?(?:condensed|compacted|compressed|summari[sz]ed|continued)"
    r"|ran out of context",
    re.IGNORECASE,
)
_ANNOUNCES = re.compile(
    r"\W*(?:(?:here is|here's|this is|below is) (?:a|the) )?"
    r"(?:(?:previous|earlier|prior|conversation|context|history|session|chat)[ _-]){0,2}summary",
    re.IGNORECASE,
)
_ASKS = re.compile(r"\b(?:write|give|provide|create|produce|generate|summari[sz]e|format)\b", re.IGNORECASE)


@dataclass(slots=True)
class Outline:
    """One request, without its text. Instructions are not among its messages."""

    sizes: list[int]  # of the first and the last messages
    heads: list[int]  # how the first ones start
    count: int
    count_with_instructions: int
    chars: int
    instructions: int
    # Of the latest summary, carried from request to request.
    quote: str = ""
    summary: int = 0  # its size, unless it is in the instructions

    @classmethod
    def of(cls, ask: Ask, messages: list[Message]) -> Self:
        ends = messages
        if len(messages) > 2 * _ENDS:
            ends = messages[:_ENDS] + messages[-_ENDS:]
        sizes = [len(message.text) for message in ends]
        heads = [hash(message.text[:_HEAD]) for message in messages[:_FRONT]]
        return cls(sizes, heads, len(messages), len(ask.messages), ask.chars, len(ask.instructions))

    def is_quoted_in(self, messages: list[Message]) -> bool:
        """Whether a new summary repeats this request's."""
        least = max(self.summary, _LEAST_GROWTH)
        return bool(self.quote) and any(
            len(m.text) >= least and self.quote in m.text for m in messages[:_FRONT]
        )


class Rewrite(NamedTuple):
    """One pass of compaction."""

    before: Outline
    after: Outline
    dropped: int  # messages
    growth: int  # of the summary
    freed: int  # characters, with that growth set against them
    is_sure: bool  # the summary repeats the last one, or is plain to see
    is_wholesale: bool  # a large history was written anew at the same length

    @property
    def failed(self) -> bool:
        stays_large = self.after.chars >= max(_LARGE, self.before.chars * _NO_SMALLER)
        if stays_large and (self.is_wholesale or (self.is_sure and self.freed < self.before.chars / 4)):
            return True
        return self.growth >= max(self.freed, _LEAST_GROWTH)


def rewrite_between(old: Outline, new: Outline, kept: int, messages: list[Message]) -> Rewrite | None:
    """None if the history only grew, or a window slid. It also notes the summary in `new`.

    `kept` is where the last message of `old` now stands, or 0 if it is gone.
    """
    new.summary = old.summary
    new.quote = old.quote
    carried = kept or _last_turn(messages)
    front = min(carried, old.count, _FRONT)
    dropped = old.count - (kept or new.count)
    is_same_front = old.heads[:front] == new.heads[:front] and old.sizes[:front] == new.sizes[:front]
    if is_same_front and dropped <= 0:
        return None
    summary = _new_summary(old, messages[: min(carried, _FRONT)])
    growth = new.instructions - old.instructions
    if growth > max(len(summary), _LEAST_GROWTH):
        summary = ""  # most of the instructions are the same for everyone, so a quote proves nothing
    if not summary and abs(growth) < _LEAST_GROWTH:
        return None
    repeats = bool(old.quote) and old.quote in summary
    is_announced = is_summary(summary)
    is_resent = kept == new.count >= _FEWEST_RESENT and len(summary) > old.summary
    is_wholesale = not kept and _is_wholesale(old, new)
    if not (dropped > 0 or (repeats and not kept) or is_announced or is_resent or is_wholesale):
        return None
    if summary:
        new.summary = len(summary)
        growth += new.summary
        if old.summary not in new.sizes[:_FRONT]:  # some compactors keep each summary, and add another
            growth -= old.summary
    new.quote = _quote(summary)
    freed = old.chars - new.chars + _size_of(messages[carried:])
    is_sure = repeats or bool(kept and (is_announced or is_resent))
    return Rewrite(old, new, dropped, growth, freed, is_sure, is_wholesale)


def _new_summary(old: Outline, front: list[Message]) -> str:
    """The longest text that was not there before. One that was rewritten to the same size must say so."""
    longest = ""
    for message in front:
        text = message.text
        if message.role == "tool" or message.calls or len(text) <= len(longest):
            continue
        if len(text) not in old.sizes or (hash(text[:_HEAD]) not in old.heads and is_summary(text)):
            longest = text
    return longest


def _is_wholesale(old: Outline, new: Outline) -> bool:
    if new.count < _FEWEST_REWRITTEN or abs(new.count - old.count) > 1 or new.chars >= old.chars * 1.5:
        return False
    fresh = [size for size in new.sizes if size not in old.sizes]
    return 2 * sum(fresh) > sum(new.sizes)


def _quote(summary: str) -> str:
    """From within a line, because a summariser may indent or escape what it repeats."""
    middle = len(summary) // 2
    line = max(summary[middle : middle + 4 * _QUOTE].split("\n"), key=len)
    if len(line) < _QUOTE // 2:
        return ""
    return line[:_QUOTE]


def _last_turn(messages: list[Message]) -> int:
    """Where the messages start that were added since the request before."""
    for at in range(len(messages) - 1, 0, -1):
        if messages[at].role == "assistant":
            return at
    return len(messages)


def _size_of(messages: list[Message]) -> int:
    size = 0
    for message in messages:
        size += len(message.text) + sum(len(call.arguments) for call in message.calls)
    return size


class Streak(NamedTuple):
    """A conversation's passes that failed in a row."""

    first: Outline | None = None  # the request before them
    passes: int = 0
    strikes: int = 0
    grown: int = 0  # what they added to the summary

    def after(self, rewrite: Rewrite) -> "Streak":
        is_plain = rewrite.dropped >= FIRST_DROP or rewrite.is_sure or rewrite.is_wholesale
        if not (rewrite.failed and (self.passes or is_plain)):
            return Streak()
        strikes = self.strikes + (_SURE if rewrite.is_sure else _LIKELY)
        return Streak(self.first or rewrite.before, self.passes + 1, strikes, self.grown + rewrite.growth)


def not_shrinking(streak: Streak, now: Outline) -> Finding | None:
    """Repeated compactions leave the history no smaller."""
    first = streak.first
    if not first or streak.strikes < _ENOUGH:
        return None
    if now.chars < _LARGE and (streak.grown < FEWEST_CHARS or now.chars <= first.chars):
        return None
    return Finding(
        "the history was rewritten {rewrites} times and got no smaller: {size_before:,} to {size:,} "
        "characters (an estimated {tokens_before} to {tokens} tokens), "
        "{messages_before:,} messages to {messages:,}",
        rewrites=streak.passes,
        size_before=first.chars,
        size=now.chars,
        tokens_before=_tokens(first.chars),
        tokens=_tokens(now.chars),
        messages_before=first.count_with_instructions,
        messages=now.count_with_instructions,
    )


def _tokens(chars: int) -> str:
    tokens = chars // CHARS_PER_TOKEN
    if chars >= _LARGE:
        return f"{tokens / 1000:.0f}K"
    return f"{tokens:,}"


def empty_summary(messages: list[Message]) -> Finding | None:
    """A message in the request announces a summary of the history, and the summary is empty."""
    for message in messages[:_SUMMARY_WITHIN]:
        text = message.text
        if len(text) < _MOST_MARKUP and "<" in text:
            text = _TAGS.sub(_hollowed, text)
        tail = text[-_TAIL:]
        may_announce = "ummary" in tail or "UMMARY" in tail
        if may_announce and _is_empty(message, text, messages):
            if message.role == "system":
                return Finding("the instructions announce a summary of the conversation, and hold none")
            return Finding(
                "message {message} announces a summary of the conversation, and holds none",
                message=message.index + 1,
            )
    return None


def _hollowed(tags: re.Match[str]) -> str:
    """One spelling for elements that stand for a summary, and hold only each other."""
    depth = 0
    for closes, closes_itself in _TAG.findall(tags[0]):
        if closes:
            depth -= 1
        elif not closes_itself:
            depth += 1
        if depth < 0:
            return tags[0]
    before = tags.string[max(0, tags.start() - 100) : tags.start()]
    if depth or not (_NAMES_A_SUMMARY.search(tags[0]) or _HEADING.search(before)):
        return tags[0]
    if _HISTORY.search(tags[0]):
        return "<history-summary></history-summary>"
    return _HOLLOW


def _is_empty(message: Message, text: str, messages: list[Message]) -> bool:
    tail = text[-_TAIL:]
    found = _EMPTY.search(tail)
    if message.role == "tool" or not found:
        return False
    if found[0] == text.strip() and found[1] and message.role != "system":
        return message is not messages[-1]  # a last one may be a form to fill in
    if _ASKS.search(tail) or not _HISTORY.search(tail):
        return False
    is_whole = len(text) <= _TAIL
    if not is_whole and message.role != "system":
        return False  # a transcript, and then the cue to summarise it
    following = messages[messages.index(message) + 1 :]
    if following and tail.endswith(":") and len(following[0].text) >= _SUMMARY_SIZE:
        return False
    if _REPLACED.search(tail):
        return True
    # Instructions keep a slot that is empty until the first compaction, and a last message is a cue.
    if message.role == "system" or not following:
        return False
    was_answered = following[0].role == "assistant" and tail.endswith(":")
    return bool(_ANNOUNCES.match(tail)) and not was_answered
