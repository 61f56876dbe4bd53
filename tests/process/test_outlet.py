"""A stream that nobody reads holds nothing up."""

import asyncio
import json
import os
import re
import socket
import sys
from contextlib import suppress

import pytest

from shim.telemetry import batch
from tests.builders import request


@pytest.fixture
def clogged(start, stack, http):
    """Starts `shim serve` with a full pipe for stdout and stderr. Gives it, its URL and the pipe."""

    async def run(*flags):
        outlet, inlet = os.pipe()
        pipe = stack.enter_context(os.fdopen(outlet, "rb", 0))
        stack.callback(os.close, inlet)
        os.set_blocking(inlet, False)
        with suppress(BlockingIOError):
            while True:
                os.write(inlet, b"\n" * 512)
        os.set_blocking(inlet, True)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            address = f"127.0.0.1:{probe.getsockname()[1]}"
        small = "import shim.cli, shim.process.stderr as s; s._CAPACITY = 2000; shim.cli.main()"
        words = ["serve", "--upstream", "simulator", "--listen", address, *flags]
        shim = await start(sys.executable, "-c", small, *words, stdout=inlet, stderr=inlet)
        url = f"http://{address}"
        async with asyncio.timeout(30):
            while True:
                with suppress(OSError):
                    await (await http.get(url + "/_shim/health")).read()
                    break
                await asyncio.sleep(0.05)
            path, asked = request("openai-chat")
            for _ in range(40):
                async with http.post(url + path, json=asked) as response:
                    assert response.status == 200
        assert os.get_blocking(inlet)
        return shim, url, pipe

    return run


async def test_unread_streams_hold_up_neither_traffic_nor_the_exit(clogged, tmp_path):
    os.mkfifo(tmp_path / "fifo")
    shim, _, _ = await clogged("--journal", "/dev/stdout", "--record", "fifo")
    shim.terminate()
    assert await asyncio.wait_for(shim.wait(), 30) == 0


async def test_each_line_is_written_or_counted(clogged, http):
    _, url, pipe = await clogged("--log", "json")
    await asyncio.sleep(2 * batch.WAIT)  # the log's last batch
    dropped = (await (await http.get(url + "/_shim/health")).json())["unlogged"]
    metrics = await (await http.get(url + "/_shim/metrics")).text()
    assert dropped > 0 and f"shim_unlogged_total {dropped}.0" in metrics

    os.set_blocking(pipe.fileno(), False)
    text = b""
    async with asyncio.timeout(30):
        while not re.search(rb"log-dropped.*\n", text):
            text += pipe.read(1 << 20) or b""
            await asyncio.sleep(0.01)
    *entries, gap = map(json.loads, text.strip().splitlines())
    assert gap["lines"] == dropped
    assert sum(entry["event"] == "call" for entry in entries) == 40 - dropped


async def test_a_fifo_gets_the_calls_from_before_it_had_a_reader(fake, proxy, post, tmp_path):
    os.mkfifo(tmp_path / "fifo")
    shim = await proxy(await fake(), journal=tmp_path / "fifo")
    await post(shim)
    with (tmp_path / "fifo").open() as reader:
        assert json.loads(await asyncio.to_thread(reader.readline))["id"] == shim.records[0].id
