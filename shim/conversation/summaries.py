"""How a request asks for a summary of a history, and how one presents itself. Only English is read."""

import re

from shim.wire import Ask
from shim.wire.details import provider_summaries, sealed_summaries

FRONT = 4  # a summary is one of the first messages
_EDGE = 1000  # characters at each end of a text, where a task is set. A transcript between can say anything
_HEAD = 400
# The last two are the words of gemini-cli and of LangChain.
_TOPICS = "summar compact condens compress recap handoff hand-off checkpoint state_snapshot".split()
_TOPICS.append("context extraction")
_ORDER = re.compile(
    r"\bsummari[sz]e\b|\b(write|create|provide|produce|give|make|generate|extend|update)\b[^.\n]{0,40}summary",
    re.IGNORECASE,
)
_HEADING = re.compile(
    r"""(summary|recap)\ of\ (\w+\ ){0,3}(conversation|session|work|context|history|messages|progress|turns)
    | (conversation|session|context|history|work|progress)[ _-]summary
    | (summary|conversation|session|context|history|work|progress)[ _]so\ far
    | (earlier|previous|prior|older)\ (conversation|session|context|history|messages|turns)
    | ^\W{0,8}(\w+\ )?summar(y|ised|ized)\b\W{0,4}(:|$|\]|>) | \bcompact(ed|ion)\b""",
    re.IGNORECASE | re.VERBOSE | re.MULTILINE,
)
_SECTION = re.compile(r"^\W{0,8}(?:key )?(decisions|next steps|files|artifacts)\b", re.I | re.MULTILINE)
_SEARCHED = 15_000  # characters at each end of a text


def asks_for_summary(ask: Ask, by_instructions: bool = True) -> bool:
    """An agent's own instructions may speak of summaries, so those count only in a call without tools."""
    last = ask.last
    if not last or last.role != "user":
        return False
    orders = ends(last.text, _EDGE)
    if by_instructions and not ask.tools:
        orders += ask.instructions[:_EDGE]
    orders = orders.lower()
    return any(topic in orders for topic in _TOPICS)


def orders_summary(text: str) -> bool:
    """Whether it says so outright."""
    return bool(_ORDER.search(ends(text, _EDGE)))


def is_summary(text: str, is_instructions: bool = False) -> bool:
    """Whether it presents itself as what became of earlier turns. In instructions, that comes last."""
    text = ends(text)
    head = text if is_instructions else text[:_HEAD]
    if _HEADING.search(head) and not _ORDER.search(head):
        return True
    return len({name.lower() for name in _SECTION.findall(text)}) > 1


def holds_summary(ask: Ask) -> bool:
    turns = [message for message in ask.messages if message.role != "system"]
    if any(message.role != "tool" and is_summary(message.text) for message in turns[:FRONT]):
        return True
    return bool(sealed_summaries(ask) or provider_summaries(ask))


def ends(text: str, size: int = _SEARCHED) -> str:
    if len(text) <= 2 * size:
        return text
    return f"{text[:size]}\n{text[-size:]}"
