"""What is past a limit costs little memory: the proxy runs under a cap that the input would burst."""

import resource
import sys
import zlib

import psutil
import pytest

from tests.builders import request
from tests.fake import HEALTHY, Answer

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux caps a running process")
MEGABYTE = 1 << 20


def bomb(megabytes):
    """A gzip file may be many members, so one is made and repeated."""
    return zlib.compress(b" " * MEGABYTE, wbits=31) * megabytes


def cap(process, megabytes):
    used = psutil.Process(process.pid).memory_info().data
    resource.prlimit(process.pid, resource.RLIMIT_DATA, (used + megabytes * MEGABYTE,) * 2)


@pytest.mark.slow
async def test_each_limit_holds_under_a_memory_cap(serve, fake, http):
    endless_frame = Answer([b"data: ", *[b"x" * MEGABYTE] * 500])
    squeezed = Answer(
        zlib.compress(b'{"choices": [', wbits=31) + bomb(500), headers={"Content-Encoding": "gzip"}
    )
    provider = await fake(endless_frame, squeezed, HEALTHY)
    process = await serve("--upstream", provider.url)
    cap(process, 400)
    path, sent = request("openai-chat", stream=True)
    url = process.url + path

    async def never_sent():
        yield b"{"

    refusals = [
        await http.post(url, data=never_sent(), headers={"Content-Length": str(601 * MEGABYTE)}),
        await http.post(url, data=bomb(4000), headers={"Content-Encoding": "gzip"}),
        await http.post(url, data=b"[" * 5_000_000),
    ]
    assert [(await r.json())["error"]["message"] for r in refusals] == [
        "shim: the request is over 600 MiB",
        "shim: the request decompresses to over 128 MiB",
        "shim: the request body is not usable JSON: nested too deeply",
    ]
    for _ in ("frame", "squeezed"):
        async with http.post(url, json=sent) as response:
            size = sum([len(chunk) async for chunk in response.content.iter_any()])
        assert (response.headers["x-shim-verdict"], size // MEGABYTE) == ("unjudged", 500)
    assert (await http.post(url, json=sent)).status == 200


async def test_a_file_past_a_limit_is_refused_under_a_memory_cap(command, tmp_path):
    (tmp_path / "bomb.jsonl.gz").write_bytes(bomb(4000))
    process = await command("check", tmp_path / "bomb.jsonl.gz")
    resource.prlimit(process.pid, resource.RLIMIT_DATA, (400 * MEGABYTE,) * 2)

    _, said = await process.communicate()

    assert process.returncode == 2
    assert b"expands over 500 times" in said
