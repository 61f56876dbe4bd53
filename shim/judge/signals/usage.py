"""The provider's count of tokens."""

from shim.judge.finding import Finding
from shim.judge.signals.reading import Reading
from shim.wire.details import asks_for_reasoning, unwritten_tokens
from shim.wire.jsonish import encode

_UNSEEN = 400  # tokens that a template, a call's wrapping or a short hidden thought may take
_UNSEEN_WORK = frozenset(["reasoning_details", "thinking_blocks", "executed_tools", "groundingMetadata"])
_COUNTABLE = frozenset(["text", "call", "reasoning"])


def usage_missing(reading: Reading) -> Finding | None:
    """Usage is absent, or counts no output."""
    reply = reading.reply
    has_ended = reply.ending or reply.terminated
    if not (reading.ask.wants_usage and reading.final and has_ended) or reply.failure:
        return None
    if not reply.usage or reply.usage.output is None:
        return Finding("usage was due and did not come", counted_zero=False)
    if reply.size and not reply.usage.output:
        return Finding("usage counts no output tokens, yet there is output", counted_zero=True)
    return None


def output_missing(reading: Reading) -> Finding | None:
    """Far more output was billed than came."""
    reply = reading.reply
    usage = reply.usage
    if not usage or not usage.output or usage.output < _UNSEEN:
        return None
    billed = usage.output - usage.reasoning
    if billed < _UNSEEN + reply.chars or not reply.chars or not reading.final:
        return None
    ask = reading.ask
    if ask.choices > 1 or reading.kinds - _COUNTABLE or _UNSEEN_WORK & reply.extras.keys() or reading.unread:
        return None
    # Reasoning is often summarised or withheld, and not every host counts it apart.
    if not usage.reasoning and ("reasoning" in reading.kinds or asks_for_reasoning(ask)):
        return None
    # No token is shorter than a byte.
    delivered = sum(len(encode(part.text)) for part in reply.parts if part.kind != "reasoning")
    if billed - unwritten_tokens(usage) < _UNSEEN + delivered:
        return None
    return Finding(
        "{billed:,} output tokens were billed, and {size:characters} came", billed=billed, size=reply.chars
    )
