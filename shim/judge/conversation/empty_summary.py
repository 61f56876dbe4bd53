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


def empty_summary(messages: list[Message]) -> Finding | None:
    """A summary is announced, and holds nothing."""
    for message in messages[:_FRONT]:
        text = message.text
        if len(text) < _MOST_MARKUP and ("</" in text or "/>" in text):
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
