"""Notices a history that was replaced by a summary with nothing in it."""

import re

from shim.judge.finding import Finding
from shim.wire import Message

_FRONT = 3  # a summary is one of the first messages
_TAIL = 400
_SUMMARY_SIZE = 200  # a next message this long may be the summary that was announced
_NOTHING = r"(?:none|null|undefined|\[object Object\])?"
_EMPTY = re.compile(
    rf"summary[^\n:.<>]{{0,80}}:\**\s*{_NOTHING}\s*(?:</[\w-]+>\s*)?\Z"
    rf"|(?<![`\w] )(?<!`)<([\w-]{{0,30}}summary)>\s*{_NOTHING}\s*</\1>",
    re.IGNORECASE,
)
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


def empty_summary(messages: list[Message]) -> Finding | None:
    """A summary is announced, and holds nothing."""
    for message in messages[:_FRONT]:
        tail = message.text[-_TAIL:]
        may_announce = "ummary" in tail or "UMMARY" in tail
        if may_announce and _is_empty(message, tail, messages):
            if message.role == "system":
                return Finding("the instructions announce a summary of the conversation, and hold none")
            return Finding(
                "message {message} announces a summary of the conversation, and holds none",
                message=message.index + 1,
            )
    return None


def _is_empty(message: Message, tail: str, messages: list[Message]) -> bool:
    if message.role == "tool" or not _EMPTY.search(tail):
        return False
    if _ASKS.search(tail) or not _HISTORY.search(tail):
        return False
    is_whole = len(message.text) <= _TAIL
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
