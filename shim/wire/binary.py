"""Bodies that are not text: telling them, and editing or showing the text inside them."""

import re
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterator

from shim.wire.framing import EVENT_STREAM, Event
from shim.wire.framing.eventstream import Frame, is_sound, with_header_texts
from shim.wire.jsonish import as_text, decode

Edit = Callable[[str], str]

_SEPARATOR = "\uffff"  # in no text that was read as Latin-1
# InvokeModel packs each of the model's events in Base64.
_PACKED = re.compile(rb'(?<="bytes":")((?:[A-Za-z0-9+/]{4})*+(?:[A-Za-z0-9+/]{2}[A-Za-z0-9+/=]=)?)')


def is_binary(body: bytes) -> bool:
    """A length at the start of a frame has a zero byte, and no text has."""
    return b"\0" in body[:16]


def with_text(body: bytes, edit: Edit) -> bytes:
    """A body after an edit of its text. Sound frames stay sound, and damaged ones stay damaged.

    `edit` gets all payloads at once, since a stream spreads a word over several. It must keep what is
    not ASCII.
    """
    if not is_binary(body):
        return edit(body.decode("latin-1")).encode("latin-1")
    frames = [event.raw for event in _events(body)]
    texts = [piece.decode("latin-1") for raw in frames for piece in _unpacked(raw)]
    edited = (text.encode("latin-1") for text in edit(_SEPARATOR.join(texts)).split(_SEPARATOR))
    return b"".join([_refilled(raw, edited, edit) for raw in frames])


def as_shown(body: bytes) -> str:
    """A body for people to read. A binary one has a line for each frame."""
    if not is_binary(body):
        return decode(body)
    return "\n".join(map(_line, _events(body)))


def _events(body: bytes) -> list[Event]:
    splitter = EVENT_STREAM.splitter(EVENT_STREAM)
    events = splitter.feed(body)
    if splitter.buffer:
        events += splitter.last(bytes(splitter.buffer))
    return events


def _line(event: Event) -> str:
    if event.problem:
        return f"({event.problem}) {event.raw!r}"
    return f"{event.name} {as_text(event.data)}"


def _payload(raw: bytes) -> bytes:
    if is_sound(raw):
        return Frame.of(raw).payload
    return raw


def _unpacked(raw: bytes) -> list[bytes]:
    """A frame's texts. Every second one was packed."""
    pieces = _PACKED.split(_payload(raw))
    pieces[1::2] = map(b64decode, pieces[1::2])
    return pieces


def _refilled(raw: bytes, edited: Iterator[bytes], edit: Edit) -> bytes:
    before = _unpacked(raw)
    pieces = [next(edited) for _ in before]
    payload = _payload(raw)
    if pieces != before:
        pieces[1::2] = map(b64encode, pieces[1::2])
        payload = b"".join(pieces)
    if not is_sound(raw):
        return payload
    return Frame(with_header_texts(Frame.of(raw).headers, edit), payload).encode()
