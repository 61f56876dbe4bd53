"""AWS's binary event stream. All numbers are big-endian, and a frame is:

its length (4) | its headers' length (4) | CRC32 of those (4) | headers | payload | CRC32 of all that (4)
"""

from collections.abc import Callable
from functools import lru_cache
from struct import Struct
from typing import Any, NamedTuple
from zlib import crc32

from shim.wire.framing.base import Event, Framing, Splitter, parsed
from shim.wire.jsonish import decode, dumps, encode, obj

_PRELUDE = Struct(">III")
_LENGTHS = 8
_CRC = 4
_OVERHEAD = _PRELUDE.size + _CRC
# botocore raises above these.
_MAX_HEADERS = 128 << 10
_MAX_PAYLOAD = 24 << 20

# By a header's type: true, false, four sizes of integer, a time and a UUID. The other two give their length.
_VALUE_SIZES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}
_BYTES = 6
_STRING = 7


class Frame(NamedTuple):
    headers: bytes
    payload: bytes

    @classmethod
    def of(cls, raw: bytes) -> "Frame":
        start = _PRELUDE.size + _PRELUDE.unpack_from(raw)[1]
        return cls(raw[_PRELUDE.size : start], raw[start:-_CRC])

    def encode(self) -> bytes:
        size = _OVERHEAD + len(self.headers) + len(self.payload)
        lengths = size.to_bytes(4) + len(self.headers).to_bytes(4)
        start = lengths + crc32(lengths).to_bytes(_CRC) + self.headers + self.payload
        return start + crc32(start).to_bytes(_CRC)


class EventStreamSplitter(Splitter):
    def __init__(self, framing: Framing) -> None:
        super().__init__(framing)
        self._lost = False  # a length was unsound, so no later frame can be found

    def feed(self, chunk: bytes) -> list[Event]:
        # Nearly every chunk is one frame.
        is_aligned = not self.buffer and not self._lost
        if is_aligned and len(chunk) >= _OVERHEAD and _frame_size(chunk) == len(chunk):
            return [self._event(chunk)]
        self.hold(chunk)
        events = []
        while not self._lost and len(self.buffer) >= _PRELUDE.size:
            size = _frame_size(self.buffer)
            if size is None:
                self._lost = True
                events.append(self._unreadable(self._take(_PRELUDE.size)))
            elif size <= len(self.buffer):
                events.append(self._event(self._take(size)))
            else:
                break
        return events

    def last(self, raw: bytes) -> list[Event]:
        event = self._unreadable(raw)
        if not self._lost:
            event.problem = "cut"
        return [event]

    def _take(self, size: int) -> bytes:
        raw = bytes(self.buffer[:size])
        del self.buffer[:size]
        return raw

    def _event(self, raw: bytes) -> Event:
        if not is_sound(raw):
            return self._unreadable(raw)
        start = _PRELUDE.size + _PRELUDE.unpack_from(raw)[1]
        try:
            headers = _text_headers(raw[_PRELUDE.size : start])
        except ValueError:
            return self._unreadable(raw)
        payload = raw[start:-_CRC]
        if headers.get(":message-type") in ("exception", "error"):
            return Event(raw, self.framing, {"error": self._error(headers, payload)}, "error")
        return parsed(Event(raw, self.framing, None, headers.get(":event-type", "")), payload)

    def _error(self, headers: dict[str, str], payload: bytes) -> dict[str, Any]:
        """An exception has its message in the payload, and an error has it in a header."""
        fields = obj(parsed(Event(payload, self.framing), payload).data)
        message = fields.get("Message") or headers.get(":error-message") or decode(payload)
        name = headers.get(":exception-type") or headers.get(":error-code") or "error"
        return {"message": message, **fields, "type": name}

    def _unreadable(self, raw: bytes) -> Event:
        event = Event(raw, self.framing)
        event.problem = "unreadable"
        return event


class EventStream(Framing):
    """An event's name is its `:event-type`.

    An exception is read as other framings spell one: the name is `error`, and the data is
    `{"error": {"type": its :exception-type, "message": ...}}`.
    """

    name = "eventstream"
    content_type = "application/vnd.amazon.eventstream"
    splitter = EventStreamSplitter

    def __init__(self) -> None:
        self.keep_alive = self.frame({}, "ping")  # clients skip an event of a type that they don't know

    def opens(self, head: bytes) -> bool:
        return head[0] <= _MAX_PAYLOAD >> 24  # the top byte of a length

    def frame(self, data: Any, name: str = "") -> bytes:
        return Frame(_headers("event", name), dumps(data)).encode()

    def error(self, data: Any, name: str, first: bool) -> bytes:
        """`name` is the exception's type, such as throttlingException."""
        return Frame(_headers("exception", name), dumps(data)).encode()

    def rewritten(self, event: Event) -> bytes:
        return Frame(Frame.of(event.raw).headers, dumps(event.data)).encode()

    def corrupted(self, event: Event) -> bytes:
        if event.problem:
            return event.raw
        headers, payload = Frame.of(event.raw)
        return Frame(headers, payload.replace(b'":', b'";', 1)).encode()


def is_sound(raw: bytes) -> bool:
    """Whether these bytes are a frame that ends with their own checksum."""
    return len(raw) >= _OVERHEAD and crc32(raw[:-_CRC]) == int.from_bytes(raw[-_CRC:])


def is_sound_start(body: bytes) -> bool:
    return len(body) >= _PRELUDE.size and _frame_size(body) is not None


def with_header_texts(block: bytes, edit: Callable[[str], str]) -> bytes:
    """Headers with their texts edited. If one changes, those of other types are left out."""
    try:
        texts = _text_headers(block)
    except ValueError:
        return edit(block.decode("latin-1")).encode("latin-1")
    edited = {name: edit(text) for name, text in texts.items()}
    if edited == texts:
        return block
    return b"".join([_header(name, text) for name, text in edited.items()])


def _frame_size(start: bytes | bytearray) -> int | None:
    """None if the lengths cannot be trusted."""
    size, headers, checksum = _PRELUDE.unpack_from(start)
    fits = headers <= _MAX_HEADERS and 0 <= size - headers - _OVERHEAD <= _MAX_PAYLOAD
    if fits and crc32(start[:_LENGTHS]) == checksum:
        return int(size)
    return None


@lru_cache(maxsize=32)  # a stream repeats a few
def _text_headers(block: bytes) -> dict[str, str]:
    """The headers whose values are strings. ValueError if the block is not a list of headers."""
    headers = {}
    at = 0
    while at < len(block):
        name_end = at + 1 + block[at]
        if name_end >= len(block):
            raise ValueError("a header has no type")
        kind = block[name_end]
        start = name_end + 1
        if kind in (_BYTES, _STRING):
            size = int.from_bytes(block[start : start + 2])
            start += 2
        elif kind in _VALUE_SIZES:
            size = _VALUE_SIZES[kind]
        else:
            raise ValueError("a header's type is unknown")
        if kind == _STRING:
            headers[decode(block[at + 1 : name_end])] = decode(block[start : start + size])
        at = start + size
    if at > len(block):
        raise ValueError("a header's value is cut")
    return headers


def _headers(message_type: str, name: str) -> bytes:
    return (
        _header(f":{message_type}-type", name)
        + _header(":content-type", "application/json")
        + _header(":message-type", message_type)
    )


def _header(name: str, text: str) -> bytes:
    key = encode(name)[:0xFF]
    value = encode(text)[:0xFFFF]
    return bytes([len(key)]) + key + bytes([_STRING]) + len(value).to_bytes(2) + value


EVENT_STREAM = EventStream()
