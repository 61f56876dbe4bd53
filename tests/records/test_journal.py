import gzip
import json
import os
import threading
from pathlib import Path

import pytest

from shim.mitm_addons.flows import read_flows
from shim.records.inputs import exchanges
from tests.builders import PROSE, ask, body
from tests.fake import HEALTHY, says


async def test_a_journal_holds_verdicts_and_a_recording_holds_bodies_too(fake, proxy, post, tmp_path):
    journal, recording = tmp_path / "new" / "journal.jsonl", tmp_path / "recording.jsonl"
    shim = await proxy(await fake(says(text=""), HEALTHY), journal=journal, record=recording)
    response = await post(shim, prompt="private \ud83c", headers={"x-shim-conversation": "c1"})
    line, full = json.loads(journal.read_text()), json.loads(recording.read_text())
    assert (line["version"], line["id"], line["conversation"]) == (1, response.headers["x-shim-id"], "c1")
    assert [attempt["verdict"]["kind"] for attempt in line["attempts"]] == ["empty", "ok"]
    assert "private" not in journal.read_text() and "dormant" not in journal.read_text()
    assert full["request"]["body"]["messages"][0]["content"] == "private \ud83c"
    assert full["response"]["body"].encode() == response.data
    assert full["attempts"][0]["response"]["body"].encode() == body(ask("openai-chat"), text="")
    assert recording.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("name", ["recording.jsonl", "recording.jsonl.gz"])
async def test_a_torn_write_loses_only_its_own_line(fake, proxy, post, tmp_path, name):
    path, upstream = tmp_path / name, await fake()
    first = await proxy(upstream, record=path)
    ids = [(await post(first)).headers["x-shim-id"] for _ in range(2)]
    os.truncate(path, path.stat().st_size - 60)
    ids.append((await post(await proxy(upstream, record=path))).headers["x-shim-id"])
    assert [
        exchange.id for exchange in exchanges(path, on_problem=lambda *_: None, read_flows=read_flows)
    ] == [ids[0], ids[2]]


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
async def test_a_full_disk_does_not_stop_traffic(fake, proxy, post, http, caplog):
    shim = await proxy(await fake(), journal="/dev/full")
    assert [PROSE.encode() in (await post(shim)).data for _ in range(3)] == [True] * 3
    assert caplog.text.count("No space left") == 1
    assert (await (await http.get(f"{shim.url}/_shim/health")).json())["unrecorded"] == 3


def ids_in(path):
    return [exchange.id for exchange in exchanges(path, read_flows=read_flows)]


@pytest.mark.parametrize("name", ["calls.jsonl", "calls.jsonl.gz"])
@pytest.mark.parametrize("then", ["nothing", "create", "delete"])
async def test_a_file_that_is_rotated_by_renaming_is_begun_again(fake, proxy, post, tmp_path, name, then):
    path, old = tmp_path / "log" / name, tmp_path / "old"
    shim = await proxy(await fake(), record=path)
    first = (await post(shim)).headers["x-shim-id"]
    path.rename(old)
    if then == "create":
        path.touch(0o644)
    elif then == "delete":
        path.parent.rmdir()
    later = [(await post(shim)).headers["x-shim-id"] for _ in range(2)]
    assert (ids_in(old), ids_in(path)) == ([first], later)
    assert path.stat().st_mode & 0o777 == 0o600
    assert path.read_bytes().startswith(b"\x1f\x8b") == name.endswith(".gz")


async def test_a_journal_that_cannot_be_begun_again_says_so(fake, proxy, post, http, tmp_path, caplog):
    path, old = tmp_path / "calls.jsonl", tmp_path / "old"
    shim = await proxy(await fake(), journal=path)
    path.rename(old)
    path.mkdir()
    kept = (await post(shim)).headers["x-shim-id"]
    assert ids_in(old) == [kept]
    old.unlink()
    assert (await post(shim)).status == 200
    assert "traffic goes on unrecorded" in caplog.text
    assert (await (await http.get(f"{shim.url}/_shim/health")).json())["unrecorded"] == 1
    path.rmdir()
    last = (await post(shim)).headers["x-shim-id"]
    assert ids_in(path) == [last]


async def test_a_slow_write_of_a_large_call_holds_up_no_other_and_keeps_its_place(
    fake, proxy, post, stack, tmp_path, monkeypatch
):
    path, may_go_on, compress = tmp_path / "calls.jsonl.gz", threading.Event(), gzip.compress

    def slowly(*arguments):
        assert may_go_on.wait(20)
        return compress(*arguments)

    monkeypatch.setattr(gzip, "compress", slowly)
    shim = await proxy(await fake(), record=path)
    ids = [(await post(shim, prompt=prompt)).headers["x-shim-id"] for prompt in (PROSE * 5000, "Short?")]
    may_go_on.set()
    await stack.aclose()
    assert ids_in(path) == ids


async def test_times_are_written_to_a_tenth_of_a_millisecond(fake, proxy, post, tmp_path):
    journal = tmp_path / "calls.jsonl"
    await post(await proxy(await fake(HEALTHY), journal=journal), stream=True)
    call = json.loads(journal.read_text())
    [attempt] = call["attempts"]
    spans = [
        call["duration"],
        call["first_token"],
        attempt["start"],
        attempt["duration"],
        attempt["first_token"],
    ]
    assert spans == [round(span, 4) for span in spans]
