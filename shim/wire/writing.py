"""What the formats share when they write a reply: streamed text, and several choices in one body."""

import re
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from shim.wire.framing import DONE
from shim.wire.jsonish import obj, objs
from shim.wire.model import Reply, Usage

_PIECE = re.compile(r"(?s).{1,24}")


def pieces(text: str) -> list[str]:
    """Text in the sizes that providers stream."""
    return _PIECE.findall(text)


def as_choices(replies: list[Reply]) -> Reply:
    """The first reply, holding the others and the usage of all."""
    first, *others = replies
    if not others:
        return first
    counts = [reply.usage or Usage() for reply in replies]
    usage = Usage(counts[0].input, sum(count.output or 0 for count in counts))
    return replace(first, usage=usage, others=dict(enumerate(others, 1)))


def choice_frames(reply: Reply, frames_of: Callable[[Reply], list[Any]], key: str, stream: bool) -> list[Any]:
    """One choice after another, in the list at `key`. The usage and the terminator come once, at the end."""
    choices = {0: reply, **reply.others}
    frames: list[Any] = []
    for index, choice in sorted(choices.items()):
        last = index == max(choices)
        choice = replace(choice, envelope=reply.envelope, usage=reply.usage if last else None)
        for frame in frames_of(choice):
            for written in objs(obj(frame).get(key)):
                written["index"] = index
            if last or frame != DONE:
                frames.append(frame)
    if stream:
        return frames
    return [{**frames[-1], key: [frame[key][0] for frame in frames]}]
