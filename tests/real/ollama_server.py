"""shim between the ollama client and a real Ollama server. `make test-ollama` runs it, and sets OLLAMA."""

import json
import os
import shutil
import signal
import subprocess
import time
from contextlib import contextmanager, suppress
from types import SimpleNamespace

import ollama
import pytest
from huggingface_hub import snapshot_download

from tests.bench.targets import free_port, listening

MODEL = "smol"
# With one thread it stays quick on a machine whose cores are busy.
MODELFILE = "FROM ./weights\nPARAMETER num_thread 1\nPARAMETER temperature 0\nPARAMETER num_ctx 1024\n"
SHORT = "What is the capital of France? Answer in one short sentence."
LONG = "Write a long story about an orchard."

both_ways = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
both_endpoints = pytest.mark.parametrize("endpoint", ["chat", "generate"])


@contextmanager
def serving(home):
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    env = {"PATH": os.environ["PATH"], "HOME": str(home), "OLLAMA_HOST": url, "OLLAMA_NO_CLOUD": "1"}
    log = home / f"{port}.log"
    with log.open("wb") as out:
        command = [os.environ["OLLAMA"], "serve"]
        process = subprocess.Popen(command, env=env, stdout=out, stderr=out, start_new_session=True)

    def kill():
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)  # its own group, which holds the model's runner

    try:
        deadline = time.monotonic() + 60
        while not listening(port):
            assert process.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.05)
        yield SimpleNamespace(url=url, env=env, kill=kill)
    finally:
        kill()
        process.wait()


@pytest.fixture(scope="session")
def no_real_roots():
    """Replaces the suite's, since the model comes over HTTPS."""


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("ollama")
    yield home
    shutil.rmtree(home)  # it holds the model twice


@pytest.fixture(scope="module")
def server(home):
    files = ["*.json", "model.safetensors", "merges.txt"]
    weights = snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=files)
    shutil.copytree(weights, home / "weights")  # Ollama refuses the cache's links
    (home / "Modelfile").write_text(MODELFILE)
    with serving(home) as server:
        subprocess.run([os.environ["OLLAMA"], "create", MODEL], cwd=home, env=server.env, check=True)
        yield server


@pytest.fixture
async def engine(proxy, server):
    return await proxy(server)


async def ask(server, endpoint, prompt, stream, model=MODEL, earlier=(), **more):
    """The text that the client got, and the last line."""
    async with ollama.AsyncClient(server.url, timeout=300) as client:
        if endpoint == "chat":
            messages = [*earlier, {"role": "user", "content": prompt}] if prompt else []
            answer = await client.chat(model, messages, stream=stream, **more)
        else:
            answer = await client.generate(model, prompt, stream=stream, **more)
        lines = [line async for line in answer] if stream else [answer]
    if endpoint == "chat":
        return "".join(line.message.content for line in lines), lines[-1]
    return "".join(line.response for line in lines), lines[-1]


async def outcome(engine):
    await engine.settle(5)
    (record,) = engine.records
    return record.kind, record.action, len(record.attempts)


@both_ways
@both_endpoints
async def test_a_healthy_reply_passes(engine, endpoint, stream):
    text, last = await ask(engine, endpoint, SHORT, stream)
    assert "Paris" in text
    assert last.done_reason == "stop"
    assert await outcome(engine) == ("ok", "forwarded", 1)
    assert engine.records[0].verdict.signals == ()


@both_ways
@both_endpoints
async def test_a_reply_cut_by_num_predict_says_so(engine, endpoint, stream):
    text, last = await ask(engine, endpoint, LONG, stream, options={"num_predict": 6})
    assert text
    assert (last.done_reason, last.eval_count) == ("length", 6)
    assert await outcome(engine) == ("truncated", "forwarded", 1)


@both_ways
@pytest.mark.parametrize(
    "format",
    ["json", {"type": "object", "properties": {"city": {"enum": ["Paris", "Rome"]}}, "required": ["city"]}],
    ids=["json", "schema"],
)
async def test_demanded_json_passes(engine, format, stream):
    earlier = []  # without examples, so small a model never closes its object
    for country, city in (("Italy", "Rome"), ("Spain", "Madrid"), ("Peru", "Lima")):
        earlier.append({"role": "user", "content": f"Capital of {country}?"})
        earlier.append({"role": "assistant", "content": json.dumps({"city": city})})
    terms = {"format": format, "options": {"num_predict": 100}}
    text, _ = await ask(engine, "chat", "Capital of France?", stream, earlier=earlier, **terms)
    assert type(json.loads(text)) is dict
    assert await outcome(engine) == ("ok", "forwarded", 1)


@both_ways
@both_endpoints
@pytest.mark.parametrize(("keep_alive", "reason"), [("5m", "load"), (0, "unload")])
async def test_loading_and_unloading_are_healthy_and_empty(engine, keep_alive, reason, endpoint, stream):
    text, last = await ask(engine, endpoint, "", stream, keep_alive=keep_alive)
    assert (text, last.done_reason) == ("", reason)
    assert await outcome(engine) == ("ok", "forwarded", 1)


@both_ways
async def test_a_missing_model_is_ollamas_own_error(engine, stream):
    with pytest.raises(ollama.ResponseError, match="'absent' not found") as raised:
        await ask(engine, "chat", SHORT, stream, model="absent")
    assert raised.value.status_code == 404
    assert await outcome(engine) == ("error", "forwarded", 1)


async def test_the_list_and_the_details_are_relayed(engine):
    async with ollama.AsyncClient(engine.url) as client:
        assert [model.model for model in (await client.list()).models] == [f"{MODEL}:latest"]
        assert (await client.show(MODEL)).details.family == "llama"


async def test_a_server_killed_in_mid_stream_makes_the_client_raise(proxy, server, home):
    with serving(home) as doomed:
        engine = await proxy(doomed)
        async with ollama.AsyncClient(engine.url, timeout=300) as client:
            lines = await client.generate(MODEL, LONG, stream=True)
            assert (await anext(lines)).response
            doomed.kill()
            with pytest.raises(ollama.ResponseError, match="shim: interrupted"):
                async for line in lines:
                    assert not line.done
    assert await outcome(engine) == ("interrupted", "failed", 1)
