"""The provider's count of tokens."""

from shim.judge.finding import Finding
from shim.judge.signals.reading import Reading


def usage_missing(reading: Reading) -> Finding | None:
    reply = reading.reply
    has_ended = reply.ending or reply.terminated
    if not (reading.ask.wants_usage and reading.final and has_ended) or reply.failure:
        return None
    if not reply.usage or reply.usage.output is None:
        return Finding("usage was due and did not come", counted_zero=False)
    if reply.size and not reply.usage.output:
        return Finding("usage counts no output tokens, yet there is output", counted_zero=True)
    return None
