import asyncio
import os
import re
import shutil
import signal
import ssl
import sys
import time
from pathlib import Path

import pytest
from mitmproxy import io
from mitmproxy.test import tflow

from shim.mitm_addons.stock import addon
from tests import sdks
from tests.bench.targets import free_port
from tests.builders import ARGUMENTS, PROSE, request
from tests.fake import HANG, HEALTHY, Answer, says

ADDONS = Path(__file__).parents[2] / "mitm_addons"
GUARD, CHAOS = ["-s", ADDONS / "normalize.py"], ["-s", ADDONS / "chaos.py"]


@pytest.fixture
def mitm(stack, tmp_path, tmp_path_factory):
    """Starts a stock mitmproxy tool. `stop()` gives its output and the flows that it saved."""
    confdir = tmp_path_factory.getbasetemp() / "mitmproxy"

    async def start(*arguments, tool="mitmdump", listens=True, confdir=confdir):
        saved = tmp_path / ("flows" if listens else "judged")
        usual = ["--listen-host", "127.0.0.1", "-p", "0", "--set", f"confdir={confdir}", "-w", saved]
        process = await asyncio.create_subprocess_exec(
            Path(sys.executable).with_name(tool),
            *usual,
            *arguments,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
        )

        async def stop():
            if listens and process.returncode is None:
                process.send_signal(signal.SIGTERM)
            output = (await asyncio.wait_for(process.communicate(), 60))[0].decode()
            with saved.open("ab+") as file:
                file.seek(0)
                return output, list(io.FlowReader(file).stream())

        stack.push_async_callback(stop)
        process.stop, process.ca, said = stop, confdir / "mitmproxy-ca-cert.pem", ""
        while listens and not (port := re.search(r"proxy.* listening at \S+:(\d+)", said)):
            line = await asyncio.wait_for(process.stdout.readline(), 60)
            assert line, said
            said += line.decode()
        process.url = listens and f"http://127.0.0.1:{port[1]}"
        return process

    return start


@pytest.fixture(autouse=True)
def unbuffered(monkeypatch):
    monkeypatch.setenv("PYTHONUNBUFFERED", "1")


async def test_the_guard_recovers_an_sdks_call_over_tls_and_marks_the_flow(
    mitm, fake, tls, http, monkeypatch
):
    provider = await fake(says(call=ARGUMENTS[:31]), says(call=ARGUMENTS), HEALTHY, Answer(b"sent"), ssl=tls)
    process = await mitm(*GUARD, "--set", f"ssl_verify_upstream_trusted_ca={tls.ca}")
    monkeypatch.setenv("HTTPS_PROXY", process.url)
    monkeypatch.setenv("SSL_CERT_FILE", str(process.ca))

    got = await sdks.call(provider.url, "openai-chat", stream=True, tools=True)
    await sdks.call(provider.url, "anthropic")
    way = {"proxy": process.url, "ssl": ssl.create_default_context(cafile=process.ca)}
    await http.post(f"{provider.url}/channels/1/messages", json={"content": "hello"}, **way)
    await http.close()
    output, (recovered, healthy, unrelated) = await process.stop()

    assert got.calls[0][1]["text"] == PROSE
    assert recovered.marked
    assert "recovered on attempt 2 from truncated: arguments of write_file stop" in recovered.comment
    assert recovered.request.url == f"{provider.url}/v1/chat/completions"
    assert "x-shim-hop" not in recovered.request.headers
    assert recovered.response.content.endswith(b"data: [DONE]\n\n")
    assert (healthy.marked, healthy.comment, unrelated.comment) == ("", "shim: ok", "")
    assert "Traceback" not in output


@pytest.mark.slow
async def test_chaos_alone_injects_and_its_saved_flows_are_judged_later(mitm, fake, http, tmp_path):
    provider = await fake()
    process = await mitm(*CHAOS, "--set", "scenario=empty-replies")
    path, sent = request("openai-chat")

    response = await http.post(provider.url + path, json=sent, proxy=process.url)
    assert not (await response.json())["choices"][0]["message"]["content"]
    await process.stop()
    output, (flow,) = await (await mitm(*GUARD, "-nr", tmp_path / "flows", listens=False)).stop()

    assert flow.comment == "shim: empty: silent: no text and no call; the provider said stop"
    assert flow.marked
    assert flow.comment in output
    assert len(provider.seen) == 1


@pytest.mark.slow
@pytest.mark.parametrize("scripts", [GUARD + CHAOS, CHAOS + GUARD], ids=["guard first", "chaos first"])
async def test_together_the_guard_meets_the_faults(mitm, http, scripts, tmp_path):
    (tmp_path / "once.yaml").write_text("phases: [{calls: 1, faults: [{fault: empty}]}]")
    options = ["--set", f"scenario={tmp_path}/once.yaml", "--set", "shim_upstream=simulator"]
    process = await mitm(*scripts, *options)
    path, sent = request("gemini", stream=True)

    trusting = ssl.create_default_context(cafile=process.ca)
    response = await http.post(f"https://llm.invalid{path}", json=sent, proxy=process.url, ssl=trusting)

    assert (response.headers["x-shim-attempts"], b"STOP" in await response.read()) == ("2", True)


@pytest.mark.slow
async def test_a_wrong_scenario_stops_the_start(mitm):
    process = await mitm(*CHAOS, "--set", "scenario=bad-mourning", listens=False)

    output, _ = await process.stop()

    assert process.returncode == 1
    assert "did you mean bad-morning" in output


@pytest.mark.slow
async def test_calls_obey_the_upstream_mode(mitm, fake, http):
    provider, corporate = await fake(), await fake()
    process = await mitm(*GUARD, "--mode", f"upstream:{corporate.url}", "--upstream-auth", "u:p")
    path, sent = request("openai-chat")

    response = await http.post(provider.url + path, json=sent, proxy=process.url)

    assert (response.headers["x-shim-verdict"], provider.seen) == ("ok", [])
    assert corporate.seen[0].headers["Proxy-Authorization"] == "Basic dTpw"


@pytest.mark.slow
@pytest.mark.parametrize("stream", [False, True])
async def test_other_addons_edit_the_request_first(mitm, fake, http, stream):
    old, new = await fake(), await fake(says(text=""), HEALTHY)
    process = await mitm(*GUARD, "--map-remote", f"|{old.url}|{new.url}", "--modify-body", "|~q|plant|prune")
    path, sent = request("openai-chat", stream)

    response = await http.post(old.url + path, json=sent, proxy=process.url)

    assert (response.headers["x-shim-attempts"], old.seen) == ("2", [])
    assert b"How do I prune?" in new.seen[1].body


@pytest.mark.slow
async def test_a_client_that_leaves_cancels_its_call(mitm, fake, http):
    provider = await fake(Answer([HANG]))
    process = await mitm(*GUARD)
    path, sent = request("openai-chat")

    call = asyncio.ensure_future(http.post(provider.url + path, json=sent, proxy=process.url))
    await provider.called()
    call.cancel()
    await asyncio.wait_for(provider.seen[0].closed.wait(), 20)
    _, (flow,) = await process.stop()

    assert (flow.comment, flow.marked) == ("shim: cancelled: the client left", "")
    assert flow.request.url == provider.url + path


@pytest.mark.slow
async def test_open_calls_are_saved_as_addressed_after_a_reload_and_an_exit(mitm, fake, http, tmp_path):
    script, reloaded = Path(shutil.copy(GUARD[1], tmp_path)), asyncio.Event()
    slow = Answer(lambda ask: [reloaded, HEALTHY.steps(ask)])
    provider, process = await fake(slow, slow, Answer([HANG])), await mitm("-s", script)

    def both():
        asked = [request("openai-chat", stream) for stream in (False, True)]
        posts = [http.post(provider.url + path, json=sent, proxy=process.url) for path, sent in asked]
        return asyncio.gather(*posts, return_exceptions=True)

    calls = both()
    await provider.called(2)
    os.utime(script, (time.time() + 5,) * 2)
    await asyncio.wait_for(process.stdout.readuntil(b"Loading script"), 60)
    reloaded.set()
    for response in await calls:
        await response.read()
    calls = both()
    await provider.called(4)
    _, flows = await process.stop()
    await calls

    assert [flow.comment for flow in flows] == ["shim: ok", "shim: ok", "", ""]
    assert {(flow.request.port, "x-shim-hop" in flow.request.headers) for flow in flows} == {
        (provider.port, False)
    }


STEERING = """
from mitmproxy import ctx, http

def request(flow):
    if flow.request.path == "/set":
        ctx.options.update(**flow.request.json())
        flow.response = http.Response.make()
"""


@pytest.mark.slow
async def test_options_change_while_it_runs(mitm, fake, tls, http, tmp_path):
    (tmp_path / "steering.py").write_text(STEERING)
    control = f"shim_toxiproxy_api=127.0.0.1:{free_port()}"
    provider = await fake(ssl=tls)
    process = await mitm(
        *GUARD, "-s", tmp_path / "steering.py", "--set", control, "--set", "shim_attempts=1", "--ssl-insecure"
    )
    way = {"proxy": process.url, "ssl": ssl.create_default_context(cafile=process.ca)}
    path, sent = request("openai-chat")

    async def after(**options):
        await http.post(f"{provider.url}/set", json=options, **way)
        response = await http.post(provider.url + path, json=sent, **way)
        return response.status, await response.text()

    assert (await after(ssl_verify_upstream_trusted_ca=str(tls.ca)))[0] == 200
    status, text = await after(shim_journal=str(tmp_path))
    assert (status, "Is a directory" in text) == (503, True)
    assert (await after(shim_journal=""))[0] == 200
    status, text = await after(ssl_verify_upstream_trusted_ca=None)
    assert (status, "is not trusted" in text) == (502, True)
    assert len(provider.seen) == 2


def test_a_replayed_flow_loses_its_old_mark():
    flow = tflow.tflow()
    addon.mark(flow, "empty", "", True)
    assert flow.marked

    addon.mark(flow, "ok", "", False)

    assert (flow.marked, flow.comment) == ("", "shim: ok")


@pytest.mark.slow
@pytest.mark.parametrize("source", ["flags", "config.yaml"])
async def test_the_upstream_option_takes_a_list_or_one_value(mitm, fake, http, tmp_path, source):
    provider, spare = await fake(says(text="")), await fake()
    (tmp_path / "config.yaml").write_text(f"shim_upstream: spare={spare.url}")
    guard = [*GUARD, "--set", "shim_fallback=spare"]
    if source == "flags":
        process = await mitm(
            *guard, "--set", f"shim_upstream=spare={spare.url}", "--set", f"shim_upstream={provider.url}"
        )
    else:
        process = await mitm(*guard, confdir=tmp_path)
    path, sent = request("openai-chat")
    response = await http.post(provider.url + path, json=sent, proxy=process.url)
    assert (response.status, len(spare.seen)) == (200, 1)
