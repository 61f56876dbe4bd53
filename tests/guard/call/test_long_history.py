"""A long history is let go while the provider works, and read again by whoever needs it."""

import gzip
import json

import pytest

from shim.wire import read_ask
from tests.builders import FORMATS, PROSE, request
from tests.fake import fails, says


def long_request(format, stream=False):
    path, sent = request(format, stream, prompt=PROSE * 3)
    sent[read_ask(path, sent).format.history_key] *= 30
    return path, sent


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("format", FORMATS)
async def test_a_sound_call_does_without_it(fake, proxy, http, format, stream):
    calls = []
    shim = await proxy(
        await fake(says(text="{}", input_tokens=4000)), expect_json=True, starts=[calls.append]
    )
    path, sent = long_request(format, stream)

    await (await http.post(shim.url + path, json=sent)).read()

    assert (shim.records[0].kind, shim.records[0].prompt_chars) == ("ok", len(PROSE) * 90)
    assert type(calls[0].asked.ask.source) is bytes
    assert calls[0].asked.ask.body == sent


@pytest.mark.parametrize("encoding", ["identity", "gzip"])
async def test_a_fallback_and_a_signal_get_all_of_it(fake, proxy, http, encoding):
    spare = await fake(says(text=PROSE, input_tokens=100))
    shim = await proxy(await fake(fails(503)), fallback=spare.url, fallback_model="other")
    path, sent = long_request("openai-chat")
    data = (gzip.compress if encoding == "gzip" else bytes)(json.dumps(sent).encode())

    await http.post(shim.url + path, data=data, headers={"Content-Encoding": encoding})

    assert spare.seen[0].json == sent | {"model": "other"}
    assert shim.records[0].verdict.has("prompt-truncated")
