"""Bytes to events and back, with one file for each framing."""

from shim.wire.framing.base import DONE, Event, Framing, Role, Splitter, TooBig, parsed
from shim.wire.framing.eventstream import EVENT_STREAM
from shim.wire.framing.framer import Framer
from shim.wire.framing.json_framings import ARRAY, WHOLE
from shim.wire.framing.sse import SSE, Sse

__all__ = [
    "ARRAY",
    "DONE",
    "EVENT_STREAM",
    "SSE",
    "WHOLE",
    "Event",
    "Framer",
    "Framing",
    "Role",
    "Splitter",
    "Sse",
    "TooBig",
    "parsed",
]
