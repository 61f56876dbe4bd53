"""Faults in token counts. The answer itself is left alone."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt

from shim.faults.base import Ask, Reply, ReplyFault, Skip, Usage


class UsageFault(ReplyFault):
    def check(self, ask: Ask) -> None:
        if not ask.wants_usage:
            raise Skip("the request does not ask for usage")


def usage_of(reply: Reply) -> Usage:
    if not reply.usage:
        raise Skip("the reply has no usage")
    return reply.usage


class DropUsage(UsageFault):
    """No token counts come. The guard warns of it."""

    fault: Literal["drop_usage"] = "drop_usage"

    def edit(self, ask: Ask, reply: Reply) -> None:
        usage_of(reply)
        reply.usage = None


class ZeroUsage(UsageFault):
    """Every token count is zero. The guard warns of it."""

    fault: Literal["zero_usage"] = "zero_usage"

    def edit(self, ask: Ask, reply: Reply) -> None:
        usage_of(reply)
        reply.usage = Usage(0, 0)


class FreezeUsage(UsageFault):
    """Every call reports the same counts, however the conversation grows."""

    fault: Literal["freeze_usage"] = "freeze_usage"
    input: NonNegativeInt = 1234
    """The input tokens reported."""
    output: NonNegativeInt = 57
    """The output tokens reported."""

    def edit(self, ask: Ask, reply: Reply) -> None:
        usage_of(reply)
        reply.usage = Usage(self.input, self.output)


class InflateUsage(UsageFault):
    """Token counts are many times too high."""

    fault: Literal["inflate_usage"] = "inflate_usage"
    factor: Annotated[float, Field(gt=1, le=1_000_000)] = 10
    """What each count is multiplied by."""

    def edit(self, ask: Ask, reply: Reply) -> None:
        usage = usage_of(reply)
        counts = [round((count or 0) * self.factor) for count in (usage.input, usage.output, usage.reasoning)]
        reply.usage = Usage(counts[0], counts[1], counts[2])
