"""With one line in the registry, a new format gets verdicts, the guard, the simulator and the faults."""

import json
from random import Random

import pytest
from multidict import CIMultiDict
from yarl import URL

from shim import classify
from shim.faults.inject import inject
from shim.guard.upstream import Request
from shim.offline.simulator import Simulator
from shim.wire import formats, read_all, read_ask
from tests.fake import HANG, Answer
from tests.faults import rig
from tests.wire.toy import Boxed, Toy

WHOLE = {"lines": [{"say": "Any news?"}]}
STREAMED = WHOLE | {"stream": True}
HELLO = b'\0\0\0\x0f{"say":"Hello"}'
THERE = b'\0\0\0\x11{"say":" there."}'
STOP = b'\0\0\0\x1c{"why":"stop","spent":[5,3]}'
PACKETS = {"Content-Type": "application/x-packets"}


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setattr(formats, "REGISTRY", [*formats.REGISTRY, Toy(), Boxed()])
    formats.locate.cache_clear()
    yield
    formats.locate.cache_clear()


def frames(data):
    """Reads packets as a strict client would, without shim's help."""
    found = []
    while data:
        end = 4 + int.from_bytes(data[:4])
        assert end <= len(data)
        found.append(json.loads(data[4:end]))
        data = data[end:]
    return found


@pytest.mark.parametrize(
    ("request_body", "response", "kind"),
    [
        (WHOLE, b'{"say": "Hello there.", "why": "stop"}', "ok"),
        (WHOLE, b'{"say": "Hello th", "why": "length"}', "truncated"),
        (WHOLE, b"<html>", "malformed"),
        (STREAMED, HELLO + THERE + STOP, "ok"),
        (STREAMED, HELLO + THERE[:9], "interrupted"),
        (STREAMED, STOP, "empty"),
    ],
)
def test_it_gets_verdicts(request_body, response, kind):
    assert classify("/talk", request_body, response).kind == kind


def test_its_events_are_the_same_at_every_split():
    ask = read_ask("/talk", STREAMED)
    body = HELLO + THERE + STOP
    for at in range(len(body)):
        events = read_all(ask.format.reader(ask), [body[:at], body[at:]])
        assert [event.raw for event in events] == [HELLO, THERE, STOP]


async def test_the_guard_retries_an_empty_stream_unseen(fake, proxy, http):
    upstream = await fake(Answer(STOP, headers=PACKETS), Answer([HELLO, THERE, STOP], headers=PACKETS))
    shim = await proxy(upstream)

    response = await http.post(shim.url + "/talk", json=STREAMED)

    assert await response.read() == HELLO + THERE + STOP
    assert len(upstream.seen) == 2


async def test_the_guard_ends_a_stalled_stream_with_an_error_and_no_stray_byte(fake, proxy, http):
    shim = await proxy(await fake(Answer([HELLO, HANG], headers=PACKETS)), stall=0.3, patience=0.05)

    response = await http.post(shim.url + "/talk", json=STREAMED)

    said, failed = frames(await response.read())
    assert said == {"say": "Hello"}
    assert failed["error"]["code"] == 504


async def test_the_guard_reframes_a_whole_reply_for_a_client_that_streams(fake, proxy, http):
    shim = await proxy(await fake(Answer(b'{"say": "Hello", "why": "stop", "spent": [5, 3]}')))

    response = await http.post(shim.url + "/talk", json=STREAMED)

    assert await response.read() == HELLO + STOP
    assert response.content_type == "application/x-packets"


async def simulated(path, body, *faults):
    asked = Request(URL("https://toy.test" + path), CIMultiDict(), b"", read_ask(path, body))
    chosen = rig.scenario(*faults).faults if faults else []
    response = await inject(chosen, asked, Simulator(), Random(0))
    return response.status, b"".join([chunk async for chunk in response.body])


async def test_the_simulator_speaks_it_in_either_envelope():
    _, plain = await simulated("/talk", STREAMED)
    _, boxed = await simulated("/boxed/talk", {"box": STREAMED})

    assert frames(plain)[-1]["why"] == "stop"
    assert frames(boxed)[-1]["box"]["why"] == "stop"
    assert classify("/talk", STREAMED, plain).kind == "ok"
    assert classify("/boxed/talk", {"box": STREAMED}, boxed).kind == "ok"


@pytest.mark.parametrize(("path", "body"), [("/talk", STREAMED), ("/boxed/talk", {"box": STREAMED})])
@pytest.mark.parametrize(
    ("fault", "kind"),
    [
        ("truncate", "truncated"),
        ("empty", "empty"),
        ("refusal", "refused"),
        ("repetition", "degenerate"),
        ("cut_stream", "interrupted"),
        ("corrupt_frame", "malformed"),
        ("error_event", "error"),
        ("error_in_200", "error"),
        ({"fault": "stall", "at": "middle", "keep_alive": True, "lasts": "1ms"}, "ok"),
    ],
)
async def test_the_faults_apply_to_it(path, body, fault, kind):
    status, data = await simulated(path, body, fault)
    assert classify(path, body, data, status).kind == kind


async def test_an_injected_error_is_in_its_own_words():
    status, data = await simulated("/talk", WHOLE, "http_error")
    assert (status, data) == (503, b'{"error":{"code":503,"message":"The toy is asleep."}}')
