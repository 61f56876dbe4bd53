"""A key goes only to a host that it is for."""

import base64
import os

import pytest
from multidict import CIMultiDict

from shim.catalogue.keys import issuer_of, without_keys
from shim.cli.destinations import routes_taken
from shim.clients.base_urls import adopt_base_urls
from shim.config.flags import load_settings
from shim.config.settings import BUILT_IN
from shim.guard.detours import Detours
from shim.guard.routes import Routes

TAIL = "madeUp0123456789madeUp0123456789"
ANTHROPIC, OPENAI, GOOGLE = f"sk-ant-api03-{TAIL}", f"sk-proj-{TAIL}", f"AIza{TAIL}"
GROQ, LOGIN = f"gsk_{TAIL}", f"sk-ant-oat01-{TAIL}"
HOST = "https://u.invalid"
CHAT, MESSAGES = "/v1/chat/completions", "/v1/messages"


def jwt(issuer):
    claims = base64.urlsafe_b64encode(b'{"iss":"%s"}' % issuer.encode()).decode().rstrip("=")
    return f"eyJhbGciOiJub25lIn0.{claims}.{TAIL}"


CHATGPT = jwt("https://auth.openai.com")


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


@pytest.mark.parametrize(
    ("key", "owner"),
    [
        (ANTHROPIC, "Anthropic"),
        (OPENAI, "OpenAI"),
        (f"sk-{TAIL}T3BlbkFJ{TAIL}", "OpenAI"),
        (CHATGPT, "OpenAI"),
        (GOOGLE, "Google"),
        (f"sk-or-v1-{TAIL}", "OpenRouter"),
        (GROQ, "Groq"),
        (f"sk-{TAIL}", None),
        (jwt("https://sts.windows.net/x"), None),
        (f"eyJ{TAIL}", None),
        (f"eyJ.é{TAIL}", None),
    ],
)
def test_whose_a_key_plainly_is(key, owner):
    assert getattr(issuer_of(key), "name", None) == owner
    if owner:
        assert without_keys(f"key {key} failed") == "key [redacted] failed"


def test_a_name_that_begins_like_a_key_is_shown():
    assert without_keys("hf_hub_download_timeout_seconds") == "hf_hub_download_timeout_seconds"


@pytest.mark.parametrize(
    ("upstream", "environ", "path", "headers", "fate"),
    [
        ([HOST], {}, MESSAGES, {"x-api-key": ANTHROPIC}, "withheld"),
        ([HOST], {}, CHAT, bearer(OPENAI) | {"x-copy": OPENAI}, "withheld"),
        ([HOST], {}, "/v1beta/models", {"x-goog-api-key": GOOGLE}, "withheld"),
        ([HOST], {}, f"/v1beta/models?key={GOOGLE}&alt=sse", {}, "withheld"),
        (
            [HOST],
            {},
            "/v1/realtime",
            {"Sec-WebSocket-Protocol": f"a, openai-insecure-api-key.{OPENAI}"},
            "withheld",
        ),
        ([HOST], {}, CHAT, bearer(GROQ), "sent"),
        ([HOST], {}, CHAT, bearer(f"sk-{TAIL}"), "sent"),
        ([HOST], {"ANTHROPIC_BASE_URL": HOST}, MESSAGES, {"x-api-key": ANTHROPIC}, "sent"),
        ([HOST], {"OPENAI_BASE_URL": HOST}, MESSAGES, {"x-api-key": ANTHROPIC}, "withheld"),
        ([HOST], {"OPENAI_API_BASE": HOST}, CHAT, bearer(OPENAI), "sent"),
        ([f"anthropic={HOST}"], {}, f"/anthropic{MESSAGES}", {"x-api-key": ANTHROPIC}, "sent"),
        (["anthropic"], {}, MESSAGES, {"x-api-key": ANTHROPIC}, "sent"),
        (["https://eu.api.openai.com"], {}, CHAT, bearer(OPENAI), "sent"),
        (["https://notopenai.com"], {}, CHAT, bearer(OPENAI), "withheld"),
        # Logins
        ([HOST], {}, MESSAGES, bearer(LOGIN), "withheld"),
        ([HOST, f"anthropic={HOST}"], {}, f"/anthropic{MESSAGES}", bearer(LOGIN), "withheld"),
        ([f"openai={HOST}"], {}, "/openai/v1/responses", bearer(CHATGPT), "withheld"),
        ([f"code-assist={HOST}"], {}, "/code-assist/v1internal:x", bearer(f"ya29.{TAIL}"), "withheld"),
        ([f"google-vertex={HOST}"], {}, "/google-vertex/v1/x", bearer(f"ya29.{TAIL}"), "sent"),
        ([], {}, f"/anthropic{MESSAGES}", bearer(LOGIN), "sent"),
        ([], {"ANTHROPIC_BASE_URL": HOST}, f"/anthropic{MESSAGES}", bearer(LOGIN), "sent"),
        # Default hosts
        ([], {}, f"/openai{CHAT}", bearer(OPENAI), "sent"),
        ([], {}, f"/openai{CHAT}", bearer(OPENAI) | {"x-groq-key": GROQ}, "sent"),
        ([], {}, f"/openai{CHAT}", bearer(GROQ), "refused"),
        ([], {}, f"/openai{CHAT}", bearer(ANTHROPIC), "refused"),
        ([], {}, f"/anthropic{MESSAGES}", bearer(f"sk-or-v1-{TAIL}"), "refused"),
        ([], {}, f"/anthropic{MESSAGES}", bearer(GROQ) | {"x-api-key": "sk-ant-own"}, "withheld"),
        ([], {}, f"/gemini/v1beta/models?key={OPENAI}", {}, "refused"),
        (["simulator"], {}, f"/openai{CHAT}", bearer(GROQ), "sent"),
    ],
)
def test_the_fate_of_a_key_under_run(monkeypatch, upstream, environ, path, headers, fate):
    for name, value in environ.items():
        monkeypatch.setenv(name, value)
    settings = adopt_base_urls(load_settings({"upstream": upstream}), os.environ)
    routes = Routes(settings, detours=Detours([]))
    headers = CIMultiDict(headers)
    target, rest = routes.find(path, headers)
    target = routes.screened(target, rest, headers)
    admitted = str(target.admit(rest, headers))
    assert (TAIL in admitted, bool(target.refusal)) == (fate == "sent", fate == "refused")
    assert len(routes.withheld) == (fate != "sent") and TAIL not in str(routes.withheld)
    assert ("alt=sse" in admitted) == ("alt=sse" in path)


async def test_run_says_once_what_it_withheld_and_how_to_allow_it(fake, proxy, post):
    upstream = await fake()
    server = await proxy(upstream, parts={"command": ["job"]})
    for _ in range(2):
        assert (await post(server, "anthropic", headers={"x-api-key": ANTHROPIC})).status == 200
    assert ["x-api-key" in seen.headers for seen in upstream.seen] == [False, False]
    assert routes_taken(server.app.routes) == [
        f"warning: a key of Anthropic's was withheld from 127.0.0.1:{upstream.port}."
        f" To allow it, add --upstream anthropic={upstream.url}"
    ]


async def test_serve_passes_a_key_on_but_a_login_only_if_told_to(fake, proxy, post, caplog):
    upstream = await fake()
    server = await proxy(upstream, upstreams={"mine": {"url": upstream.url, "forward_login": True}})
    await post(server, "anthropic", headers=bearer(ANTHROPIC))
    await post(server, "anthropic", headers=bearer(LOGIN))
    await post(server, "anthropic", headers=bearer(LOGIN), prefix="/mine")
    assert ["Authorization" in seen.headers for seen in upstream.seen] == [True, False, True]
    assert "login token was withheld" in caplog.text and "forward_login: true" in caplog.text


async def test_a_call_with_anothers_key_fails_and_is_not_sent(fake, proxy, post, http, monkeypatch):
    openai = await fake()
    monkeypatch.setitem(BUILT_IN, "openai", openai.url)
    monkeypatch.setattr("shim.guard.routes._DEFAULT_HOSTS", {"127.0.0.1"})
    server = await proxy(parts={"command": ["job"]})
    response = await post(server, headers=bearer(GROQ), prefix="/openai")
    assert response.status == 401 and b"--upstream openai=URL" in response.data
    async with http.get(f"{server.url}/openai/v1/files", headers=bearer(GROQ)) as relayed:
        assert relayed.status == 401
    assert openai.seen == [] and server.records[0].kind != "ok"
    assert len(routes_taken(server.app.routes)) == 1
    await post(server, headers=bearer("opaque"), prefix="/openai")
    assert routes_taken(server.app.routes)[0] == f"openai calls went to {openai.url}"
