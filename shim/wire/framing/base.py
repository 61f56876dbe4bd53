"""What a framing is: how a body is split into events, and how events are joined into a body."""

from abc import ABC, abstractmethod
from enum import Enum
from typing import Any, Literal

from shim.wire.jsonish import in_ascii, loads

MAX_FRAME = 64 << 20
DONE = "[DONE]"
BOM = b"\xef\xbb\xbf"


class TooBig(Exception):
    """Too much to hold in memory. The bytes are still in `Framer.pending`."""


class Role(Enum):
    """What an event means to whoever decides when to pass it on."""

    IDLE = "idle"  # keep-alives, metadata, a role with no content
    OUTPUT = "output"
    CALL = "call"
    ENDING = "ending"
    BROKEN = "broken"  # an error, or bytes that cannot be read


class Event:
    """One frame. `data` is its parsed payload, DONE, or None if it has none or it is unreadable."""

    __slots__ = ("data", "edited", "framing", "grew", "name", "problem", "raw", "role", "sent")

    def __init__(self, raw: bytes, framing: "Framing", data: Any = None, name: str = "") -> None:
        self.raw = raw
        self.framing = framing
        self.data = data
        self.name = name
        self.role = Role.IDLE
        self.grew = False  # it added output
        self.problem: Literal["", "cut", "unreadable", "framing"] = ""
        self.edited = False
        self.sent = False

    @property
    def is_keep_alive(self) -> bool:
        """A client may see any number of these, and still get another attempt's stream from its start."""
        return self.role is Role.IDLE and (self.data is None or self.name == "ping")

    def encode(self) -> bytes:
        """The provider's own bytes, unless `data` was edited."""
        if self.edited:
            return self.framing.rewritten(self)
        return self.raw


class Splitter(ABC):
    """Splits one body into events whose `raw` parts add up to it, wherever its chunks end."""

    def __init__(self, framing: "Framing") -> None:
        self.framing = framing
        self.buffer = bytearray()  # the bytes that are in no event yet

    @abstractmethod
    def feed(self, chunk: bytes) -> list[Event]:
        """The events that this chunk completes."""

    @abstractmethod
    def last(self, raw: bytes) -> list[Event]:
        """The events in what was left over when the body ended."""

    def hold(self, chunk: bytes) -> None:
        self.buffer += chunk
        if len(self.buffer) > MAX_FRAME and len(self.buffer) > len(chunk):
            raise TooBig(f"one frame is over {MAX_FRAME >> 20} MiB")


class Framing(ABC):
    """A framing keeps no state, so one object serves every call, and framings are compared with `is`."""

    name: str
    content_type: str
    splitter: type[Splitter]
    streams = True
    keep_alive = b""  # what clients skip between two frames; empty where any stray byte is fatal
    relays_errors = True  # a provider's error frame can be passed on by itself, as the end of a stream

    @abstractmethod
    def opens(self, head: bytes) -> bool | None:
        """Whether a body is in this framing, or None if it is too soon to say.

        `head` is up to 16 bytes, from the first that is not blank.
        """

    @abstractmethod
    def frame(self, data: Any, name: str = "") -> bytes:
        """One frame, as it is written after another."""

    def body(self, frames: list[tuple[Any, str]]) -> bytes:
        """A complete body, from the data and the name of each frame."""
        return b"".join([self.frame(data, name) for data, name in frames])

    def error(self, data: Any, name: str, first: bool) -> bytes:
        """An error that ends a stream. `first`: no frame went before."""
        return self.frame(data, name)

    def closing(self, events: list[Event]) -> bytes:
        """What a stream still lacks to be well formed, when these are its last events."""
        return b""

    def rewritten(self, event: Event) -> bytes:
        """An event whose data was edited."""
        return escaped_like(event, self.frame(event.data, event.name))

    def repeated(self, event: Event) -> bytes:
        """An event twice over."""
        return event.raw + event.raw

    def corrupted(self, event: Event) -> bytes:
        """An event that is framed soundly, and whose payload is not JSON."""
        return event.raw.replace(b'":', b'";', 1)

    def mislabelled(self, content_type: str) -> bool:
        """Whether a Content-Type would make a client expect another framing."""
        return "event-stream" in content_type and "event-stream" not in self.content_type


def escaped_like(event: Event, frame: bytes) -> bytes:
    """A provider that writes only ASCII has clients that need it: `requests` takes a stream for Latin-1."""
    if event.raw.isascii():
        return in_ascii(frame)
    return frame


def parsed(event: Event, payload: bytes) -> Event:
    """The event, with its JSON payload read into `data`, or with a `problem`."""
    try:
        event.data = loads(payload)
    except ValueError:
        if payload.strip() == b"[DONE]":
            event.data = DONE
        elif payload.strip():
            event.problem = "unreadable"
    return event
