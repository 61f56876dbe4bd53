"""What a live proxy has to record for an audit."""

import json

from shim.audit.measure import measure
from shim.cli.check import CheckPrinter
from shim.config.settings import Settings
from shim.records.inputs import exchanges
from tests.fake import Answer, says

KEY = "sk-live-0123456789abcdefghijklmn"


def audited(path):
    return measure("test", exchanges(str(path), print, read_flows=None))


async def test_a_compact_call_is_recorded_counted_and_replayed(fake, proxy, post, http, tmp_path):
    answer = {"object": "response.compaction", "usage": {"input_tokens": 50_000, "output_tokens": 300}}
    provider = await fake(says(text="Hello."), Answer(json.dumps(answer).encode()))
    recording = tmp_path / "calls.jsonl"
    engine = await proxy(provider, record=recording)
    await post(engine, "openai-responses")
    chat = audited(recording).tokens.total

    async def compact(server):
        async with http.post(server.url + "/v1/responses/compact", json={"model": "m", "input": "Hi"}) as got:
            return await got.json(content_type=None)

    assert await compact(engine) == answer
    assert audited(recording).tokens.total == chat + 50_300
    assert await compact(await proxy(replay=recording)) == answer
    assert (await compact(await proxy("simulator")))["output"][-1]["type"] == "compaction"


async def test_a_refused_request_is_recorded_with_its_body(fake, proxy, http, tmp_path):
    recording = tmp_path / "calls.jsonl"
    journal = tmp_path / "journal.jsonl"
    provider = await fake(says(text="Hello."))
    policy = {"must_survive": ["action_required"], "enforce": ["must-survive"]}
    engine = await proxy(provider, record=recording, journal=journal, **policy)

    async def send(server, text):
        body = {"model": "m", "messages": [{"role": "user", "content": text}]}
        headers = {"Authorization": f"Bearer {KEY}", "x-shim-conversation": "one"}
        async with http.post(server.url + "/v1/chat/completions", json=body, headers=headers) as response:
            return response.status

    assert await send(engine, "action_required: call") == 200
    assert await send(engine, f"Evidence {KEY}") == 502
    refused = json.loads(recording.read_text().splitlines()[-1])
    assert refused["action"] == "rejected"
    assert refused["request"]["body"]["messages"][0]["content"] == "Evidence [redacted]"
    assert "Evidence" not in journal.read_text()
    assert audited(recording).without_bodies == 0
    check = CheckPrinter(Settings(), as_json=True, everything=False)
    check.read(str(recording))
    assert (check.kinds, check.unusable) == ({"ok": 1, "malformed": 1}, 0)
    assert await send(await proxy(replay=recording), "action_required: call") == 200
