"""AWS's binary framing. The frames here are built apart from the code that reads them."""

import struct
from zlib import crc32

import pytest

from shim.wire.framing import EVENT_STREAM, Framer


def header(name, kind, value=b""):
    if kind in (6, 7):
        value = struct.pack(">H", len(value)) + value
    return bytes([len(name)]) + name + bytes([kind]) + value


def prelude(size, headers):
    lengths = struct.pack(">II", size, headers)
    return lengths + struct.pack(">I", crc32(lengths))


def frame(headers, payload):
    start = prelude(16 + len(headers) + len(payload), len(headers)) + headers + payload
    return start + struct.pack(">I", crc32(start))


def event(name, payload, more=b""):
    return frame(more + header(b":event-type", 7, name) + header(b":message-type", 7, b"event"), payload)


def flipped(raw, at):
    damaged = bytearray(raw)
    damaged[at] ^= 0x10
    return bytes(damaged)


def split(*chunks):
    framer = Framer(EVENT_STREAM)
    events = [event for chunk in chunks for event in framer.feed(chunk)] + framer.close()
    assert b"".join(event.raw for event in events) == b"".join(chunks)
    return [(event.name, event.data, event.problem) for event in events]


FIRST = event(b"first", '{"text":"é\\n"}'.encode())
READ = ("first", {"text": "é\n"}, "")
UNREADABLE = ("", None, "unreadable")
VALUES = [b"", b"", b"\7", b"\7" * 2, b"\7" * 4, b"\7" * 8, b"\xff\0", b"text", b"\7" * 8, b"\7" * 16]
EVERY_TYPE = b"".join(header(b"h%d" % kind, kind, value) for kind, value in enumerate(VALUES))
EXCEPTION = header(b":exception-type", 7, b"throttlingException") + header(b":message-type", 7, b"exception")
ERROR = header(b":error-code", 7, b"Oops") + header(b":error-message", 7, b"Sorry")
CASES = {
    "sound": (FIRST, [READ]),
    "every header type": (event(b"b", b"{}", EVERY_TYPE), [("b", {}, "")]),
    "no headers or payload": (frame(b"", b""), [("", None, "")]),
    "not JSON": (event(b"b", b"{;"), [("b", None, "unreadable")]),
    "exception": (
        frame(EXCEPTION, b'{"message":"Slow"}'),
        [("error", {"error": {"type": "throttlingException", "message": "Slow"}}, "")],
    ),
    "error": (
        frame(ERROR + header(b":message-type", 7, b"error"), b""),
        [("error", {"error": {"type": "Oops", "message": "Sorry"}}, "")],
    ),
    "cut in the prelude": (FIRST[:7], [("", None, "cut")]),
    "cut in the checksum": (FIRST[:-1], [("", None, "cut")]),
    "bad checksum": (flipped(FIRST, -1) + FIRST, [UNREADABLE, READ]),
    "bad checksum of the lengths": (flipped(FIRST, 9) + FIRST, [UNREADABLE, UNREADABLE]),
    "a stray newline": (b"\n" + FIRST, [UNREADABLE, UNREADABLE]),
    "oversized payload": (prelude(2**32 - 1, 0), [UNREADABLE]),
    "oversized headers": (prelude(200_000, 140_000), [UNREADABLE]),
    "headers longer than the frame": (prelude(20, 5), [UNREADABLE]),
    "no length": (prelude(0, 0), [UNREADABLE]),
    "unknown header type": (frame(header(b"h", 10), b"{}"), [UNREADABLE]),
    "header without a type": (frame(b"\1h", b"{}"), [UNREADABLE]),
    "header cut short": (frame(header(b"h", 7, b"text")[:-1], b"{}"), [UNREADABLE]),
}


@pytest.mark.parametrize("case", CASES)
def test_a_stream_reads_alike_whole_byte_by_byte_and_at_every_split(case):
    rest, events = CASES[case]
    body = FIRST + rest
    expected = [READ, *events]
    assert split(body) == expected
    assert split(*[body[at : at + 1] for at in range(len(body))]) == expected
    for at in range(len(body)):
        assert split(body[:at], body[at:]) == expected


def test_an_edit_keeps_the_headers_and_renews_the_checksums():
    [edited] = Framer(EVENT_STREAM).feed(event(b"b", b'{"a": 1}', EVERY_TYPE))
    assert EVENT_STREAM.corrupted(edited) == event(b"b", b'{"a"; 1}', EVERY_TYPE)
    edited.data["a"] = 22
    edited.edited = True
    assert edited.encode() == event(b"b", b'{"a":22}', EVERY_TYPE)
