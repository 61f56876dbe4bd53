"""`run` and `chaos` say where calls go, and the calls go there."""

import asyncio
import json
import os
import sys

import pytest

from shim.cli.destinations import destinations
from shim.clients.base_urls import adopt_base_urls
from shim.config.flags import load_settings
from shim.guard.routes import Routes
from tests.fake import HEALTHY, Answer

KEY = "sk-client-0123456789"
# POSTs to each argument, with variables expanded.
CALLER = f"""
import json, os, sys, urllib.request
for url in map(os.path.expandvars, sys.argv[1:]):
    body = json.dumps({{"model": "m", "messages": [{{"role": "user", "content": url[-30:]}}]}}).encode()
    headers = {{"Authorization": "Bearer {KEY}", "x-odd-name": "{KEY}"}}
    print(urllib.request.urlopen(urllib.request.Request(url, body, headers)).read())
"""
CALL = ["--", sys.executable, "-S", "-c", CALLER]
OPENAI, ANTHROPIC = "$OPENAI_API_BASE/chat/completions", "$ANTHROPIC_BASE_URL/v1/messages"


@pytest.fixture
async def sealed(stack):
    """An environment whose only way off loopback is a proxy that hangs up. The test fails if it is used."""
    escaped = []

    async def refuse(reader, writer):
        escaped.append(await reader.readline())
        writer.close()

    server = await stack.enter_async_context(await asyncio.start_server(refuse, "127.0.0.1", 0))
    url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    yield os.environ | {"HTTPS_PROXY": url, "HTTP_PROXY": url, "NO_PROXY": "127.0.0.1"}
    assert escaped == []


@pytest.mark.parametrize(
    ("flags", "environ", "chaos", "lines"),
    [
        (
            {"intercept": True},
            {"ANTHROPIC_BASE_URL": "https://me:pw@z.invalid/api/", "OPENAI_API_BASE": "https://y.invalid/v1"},
            False,
            [
                "anthropic calls go to https://z.invalid/api",
                "openai-api-base calls go to https://y.invalid",
            ],
        ),
        ({}, {"OPENAI_API_KEY": KEY}, False, []),
        (
            {},
            {"CLAUDE_CODE_USE_BEDROCK": "1", "CLAUDE_CODE_USE_VERTEX": "0"},
            False,
            ["bedrock calls are not guarded without --intercept"],
        ),
        (
            {"upstream": ["https://u.invalid/v1?key=secret", "gemini=https://g.invalid", "x=simulator"]},
            {"ANTHROPIC_BASE_URL": "https://z.invalid", "OPENAI_BASE_URL": "https://u.invalid/v1"},
            False,
            [
                "openai, anthropic calls go to https://u.invalid/v1",
                "gemini calls go to https://g.invalid",
                "/x calls go to the simulator",
                "warning: $ANTHROPIC_BASE_URL (https://z.invalid) is overridden:"
                " its calls and their key go to https://u.invalid/v1",
            ],
        ),
        (
            {"replay": "calls.jsonl", "intercept": True, "fallback": ["https://f.invalid?key=secret"]},
            {},
            True,
            [
                "calls go to the recording calls.jsonl",
                "a failed call can fall back to https://f.invalid",
            ],
        ),
        (
            {"upstream": ["openai=https://api.openai.com"], "intercept": True},
            {"AZURE_OPENAI_ENDPOINT": "https://a.invalid"},
            True,
            [
                "openai, intercepted api.openai.com calls go to https://api.openai.com",
                "other calls go to the simulator",
                "warning: $AZURE_OPENAI_ENDPOINT (https://a.invalid) is overridden:"
                " its calls go to the simulator",
            ],
        ),
    ],
)
def test_what_is_said(monkeypatch, flags, environ, chaos, lines):
    for name, value in environ.items():
        monkeypatch.setenv(name, value)
    settings = adopt_base_urls(load_settings(flags), os.environ)
    assert destinations("http://127.0.0.1:8787", settings, Routes(settings, confined=chaos)) == lines


def test_a_routes_flag_changes_only_its_url(tmp_path):
    (tmp_path / "shim.yaml").write_text("upstreams: {a: {url: simulator, model: m}, b: simulator}")
    words = ["a=http://a.invalid?x=y", "http://u.invalid/?x=y"]
    settings = load_settings({"config": tmp_path / "shim.yaml", "upstream": words})
    assert settings.upstream == "http://u.invalid/?x=y"
    assert {name: (upstream.url, upstream.model) for name, upstream in settings.upstreams.items()} == {
        "a": ("http://a.invalid?x=y", "m"),
        "b": ("simulator", None),
    }


async def test_run_leaves_the_other_routes_alone(fake, cli, sealed):
    named, old = await fake(), await fake()
    environment = sealed | dict.fromkeys(["OPENAI_API_BASE", "ANTHROPIC_BASE_URL"], old.url + "/old")
    status, _, err = await cli(
        "run", "--upstream", f"openai={named.url}", *CALL, OPENAI, ANTHROPIC, env=environment
    )
    assert status == 0, err
    assert [seen.path for seen in named.seen + old.seen] == ["/v1/chat/completions", "/old/v1/messages"]
    assert "$OPENAI_API_BASE" in err and "$ANTHROPIC_BASE_URL" not in err


async def test_chaos_sends_intercepted_calls_to_a_loopback_upstream_without_their_keys(
    fake, cli, sealed, tmp_path
):
    local = await fake(HEALTHY, HEALTHY, Answer(b"{}"))
    urls = [
        f"https://api.groq.com/openai/v1/chat/completions?key={KEY}",
        "https://api.anthropic.com/v1/messages",
        "https://api.openai.com/v1/embeddings",
    ]
    _, out, err = await cli(
        "chaos", "empty-replies", "--upstream", local.url, *CALL, *urls, env=sealed, cwd=tmp_path
    )
    paths = [seen.path for seen in local.seen[:3]]
    assert paths == ["/v1/chat/completions", "/v1/messages", "/v1/embeddings"], out + err
    assert not any(KEY in str(seen.headers) for seen in local.seen)
    assert f"other calls go to {local.url}, without the client's key" in " ".join(err.split())


async def test_chaos_simulates_the_routes_that_were_not_named(fake, cli, sealed, tmp_path):
    named, old = await fake(), await fake()
    urls = [
        OPENAI,
        ANTHROPIC,
        "https://api.openai.com/v1/chat/completions",
        "https://api.x.ai/v1/chat/completions",
    ]
    flags = ["--upstream", f"openai={named.url}?key=secret", "--json", "-", "--max-calls", 4]
    environment = sealed | {"ANTHROPIC_BASE_URL": old.url}
    _, out, err = await cli("chaos", "empty-replies", *flags, *CALL, *urls, env=environment, cwd=tmp_path)
    assert [KEY in str(seen.headers) for seen in named.seen] == [True, False], err
    assert old.seen == [] and "secret" not in out + err
    assert f"--upstream openai={named.url}/ " in json.loads(out)["runs"][0]["reproduce"]
