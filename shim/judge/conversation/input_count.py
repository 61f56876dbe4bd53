"""Compares the input tokens that a server counted with the prompt that it was sent."""

import re

from shim.judge.finding import Finding
from shim.wire import Ask, Reply
from shim.wire.details import cached_anyhow, lets_provider_drop_context

_SMALLEST = 4000  # characters; below that, templates and rounding decide the count
_CHARS_PER_TOKEN = 7  # prose and code stay under this
_SAMPLES = 16
_SAMPLE = 256
# No tokenizer makes much less than one token of each of these, while rulers and padding are nearly free.
_PIECE = re.compile(r"[A-Za-z]{1,14}|\d{1,3}|[^\W\d_]{1,4}|[^\w\s]{2,}")


def prompt_truncated(ask: Ask, reply: Reply) -> Finding | None:
    """The server counted far fewer input tokens than were sent."""
    usage = reply.usage
    if ask.chars < _SMALLEST or not usage or not usage.input or ask.chars < usage.input * _CHARS_PER_TOKEN:
        return None
    if lets_provider_drop_context(ask):
        return None
    # Some gateways leave the cache out of the input count.
    cached = cached_anyhow(usage)
    counted = usage.input
    if cached > counted:
        counted += cached
    # Chat templates drop the reasoning of earlier turns.
    texts = [m.text.rpartition("</think>")[2] if m.role == "assistant" else m.text for m in ask.messages]
    text = "\n".join(texts + [call.arguments for message in ask.messages for call in message.calls])
    if len(text) < max(_SMALLEST, counted * _CHARS_PER_TOKEN):
        return None
    starts = range(0, len(text), len(text) // _SAMPLES)[:_SAMPLES]
    pieces = sum(len(_PIECE.findall(text, start, start + _SAMPLE)) for start in starts)
    estimate = pieces * len(text) // (_SAMPLES * _SAMPLE)
    if counted > estimate * 0.6:
        return None
    return Finding(
        "the server counted {counted:,} input tokens, cache included, for {size:,} characters, "
        "which are an estimated {estimate:,} tokens",
        counted=counted,
        size=len(text),
        estimate=round(estimate, -2),
    )
