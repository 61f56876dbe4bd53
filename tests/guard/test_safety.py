"""Who may use the proxy, and where credentials may go."""

import io
import json

import pytest

from shim.config.settings import Settings
from shim.errors import UsageError
from shim.guard.routes import Routes
from shim.telemetry.log import CallLines
from tests.builders import request
from tests.fake import ABORT, Answer, fails, says

KEY = "sk-live-0123456789abcdef"
CREDENTIALS = dict.fromkeys(["x-api-key", "api-key", "x-goog-api-key", "Cookie", "x-odd-name"], KEY)
CREDENTIALS["Authorization"] = f"Bearer {KEY}"


@pytest.mark.parametrize("listen", ["0.0.0.0:0", "[::]:0", "proxy.invalid:1"])
async def test_any_address_but_loopback_needs_a_token(proxy, listen):
    with pytest.raises(UsageError, match="SHIM_TOKEN"):
        await proxy(listen=listen)


async def test_the_token_is_checked_and_not_forwarded(fake, proxy, post, http, monkeypatch):
    monkeypatch.setenv("SHIM_TOKEN", "sesame")
    upstream = await fake()
    shim = await proxy(upstream)
    offers = [{}, {"x-shim-token": "wrong"}, {"x-shim-token": "sesame"}]
    assert [(await post(shim, headers=headers)).status for headers in offers] == [401, 401, 200]
    assert "sesame" not in str(upstream.seen[0].headers)
    offers = [
        {},
        {"Authorization": "Bearer sesame", "Host": "shim.internal"},
        {"Authorization": "Basic OnNlc2FtZQ=="},
    ]
    assert [(await http.get(f"{shim.url}/_shim/health", headers=h)).status for h in offers] == [401, 200, 200]


@pytest.mark.parametrize(("path", "challenge"), [("/_shim/", 'Basic realm="shim"'), ("/favicon.ico", None)])
async def test_a_login_is_asked_for_only_where_one_can_work(fake, proxy, http, monkeypatch, path, challenge):
    monkeypatch.setenv("SHIM_TOKEN", "sesame")
    shim = await proxy(await fake())
    refused = await http.get(shim.url + path)
    assert (refused.status, refused.headers.get("WWW-Authenticate")) == (401, challenge)


async def test_own_routes_refuse_other_sites(proxy, http):
    shim = await proxy()
    offers = [
        {"Host": "rebound.invalid"},
        {"Origin": "https://site.invalid"},
        {"Origin": "null"},
        {"Origin": shim.url},
    ]
    assert [(await http.post(f"{shim.url}/_shim/pause", headers=h)).status for h in offers] == [
        403,
        403,
        403,
        200,
    ]
    assert (await http.get(f"{shim.url}/_shim/resume")).status == 405


async def test_a_web_page_cannot_spend_a_key_that_the_proxy_holds(fake, proxy, post, monkeypatch):
    monkeypatch.setenv("HELD", KEY)
    upstream = await fake()
    shim = await proxy(
        "held", upstreams={"held": {"url": upstream.url, "key_env": "HELD", "key_header": "api-key"}}
    )
    assert (await post(shim, headers={"Origin": "https://site.invalid"})).status == 403
    assert (await post(shim, headers={"Authorization": "Bearer placeholder"})).status == 200
    assert upstream.seen[0].headers["api-key"] == KEY and "Authorization" not in upstream.seen[0].headers


async def test_a_target_header_without_the_secret_is_ignored(fake, proxy, post):
    upstream, other = await fake(), await fake()
    await post(await proxy(upstream), headers={"x-shim-hop": "guess", "x-shim-origin": other.url})
    assert (len(upstream.seen), len(other.seen)) == (1, 0)


async def test_credentials_stay_with_the_origin_that_the_client_addressed(fake, proxy, http):
    upstream, spare = await fake(says(text="")), await fake(says(text=""))
    shim = await proxy(upstream, fallback=[spare.url, upstream.url + "/second"])
    path, asked = request("gemini", stream=True)
    await (await http.post(f"{shim.url}{path}&key={KEY}", json=asked, headers=CREDENTIALS)).read()
    assert spare.seen[0].path == path and KEY not in str(spare.seen[0].headers)
    assert [KEY in seen.path and seen.headers["x-odd-name"] == KEY for seen in upstream.seen] == [True, True]


async def test_no_key_is_logged_or_stored(fake, proxy, http, tmp_path, caplog):
    files, log = {"journal": tmp_path / "j.jsonl", "record": tmp_path / "r.jsonl"}, io.StringIO()
    upstream = await fake(Answer([ABORT]), fails(401, f"Incorrect API key: {KEY} \x1b[2J"))
    shim = await proxy(
        upstream.url.replace("//", "//user:hunter2-hunter2@"),
        listeners=[CallLines(log, colour=False)],
        **files,
    )
    path, asked = request("anthropic", mcp_servers=[{"authorization_token": "mcp-token-123"}])
    for headers in ({}, CREDENTIALS):
        await (await http.post(f"{shim.url}{path}?key={KEY}", json=asked, headers=headers)).read()
    kept = log.getvalue() + caplog.text + "".join(file.read_text() for file in files.values())
    assert "Incorrect API key: [redacted]" in kept and json.loads(files["record"].read_text().splitlines()[1])
    assert not any(secret in kept for secret in (KEY, "hunter2", "mcp-token", "\x1b"))


@pytest.mark.parametrize(
    ("upstream", "path", "host"),
    [
        ("https://api.groq.com", "/openai/v1/chat/completions", "api.groq.com"),
        ("https://api.groq.com/openai/v1", "/openai/v1/chat/completions", "api.openai.com"),
        ("https://api.deepseek.com", "/anthropic/v1/messages", "api.deepseek.com"),
        ("https://api.groq.com", "/anthropic/v1/messages", "api.anthropic.com"),
    ],
)
def test_a_providers_own_path_is_not_taken_for_a_built_in_route(upstream, path, host):
    assert Routes(Settings(upstream=upstream)).find(path, {})[0].url.host == host
