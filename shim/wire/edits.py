"""Changes to a reply that keep its ending and its usage consistent."""

from math import ceil

from shim.wire.format import Ask
from shim.wire.model import CHARS_PER_TOKEN, Ending, Part, Reply, Usage


def tokens(parts: list[Part]) -> int:
    return ceil(sum(len(part.text) for part in parts) / CHARS_PER_TOKEN)


def end(ask: Ask, reply: Reply, ending: Ending) -> None:
    reply.ending = ending
    reply.claimed = ask.format.spelling[ending]


def rewrite(ask: Ask, reply: Reply, parts: list[Part], ending: Ending) -> None:
    """Make the reply say something else, as if the model had."""
    reply.parts = parts
    reply.extras = {}
    reply.beside = {}
    end(ask, reply, ending)
    recount(reply)


def recount(reply: Reply) -> None:
    if reply.usage:
        reply.usage = Usage(reply.usage.input, tokens(reply.parts), tokens(reply.of("reasoning")))


def cut(reply: Reply, part: Part, length: int) -> None:
    """End the reply `length` characters into one of its parts."""
    part.text = part.text[:length]
    del reply.parts[reply.parts.index(part) + 1 :]
