"""Clients with no built-in route reach the proxy by their own variables, or are said not to."""

import asyncio
import os
import ssl
import sys

import pytest

from shim.cli.destinations import destinations
from shim.clients.base_urls import adopt_base_urls, base_urls
from shim.clients.environment import environment
from shim.config.flags import load_settings
from shim.config.hosts import ProviderHosts
from shim.guard.routes import Routes
from shim.mitm_addons.lazy import proxied
from tests.fake import Answer

PROXY = "http://127.0.0.1:1"
BOTO = "AWS_ENDPOINT_URL_BEDROCK_RUNTIME"
TOKEN = {"AWS_BEARER_TOKEN_BEDROCK": "t"}


@pytest.fixture
def said(monkeypatch):
    def lines(environ, **flags):
        for name, value in environ.items():
            monkeypatch.setenv(name, value)
        settings = adopt_base_urls(load_settings(flags), os.environ)
        return destinations(PROXY, settings, Routes(settings))

    return lines


@pytest.mark.parametrize(
    ("value", "url"),
    [
        ("box", "http://box:11434"),
        ("0.0.0.0", "http://0.0.0.0:11434"),
        ("box:80", "http://box"),
        (":9000", "http://127.0.0.1:9000"),
        ("[::1]", "http://[::1]:11434"),
        (" box/llm/ ", "http://box:11434/llm"),
        ("http://box", "http://box"),
        ("https://box:8443/", "https://box:8443"),
    ],
)
def test_ollama_host_is_read_as_its_clients_read_it(said, value, url):
    assert said({"OLLAMA_HOST": value}) == [f"ollama calls go to {url}"]


@pytest.mark.parametrize(
    ("environ", "flags", "name", "path"),
    [
        ({"OLLAMA_HOST": "box:port"}, {}, "OLLAMA_HOST", None),
        ({}, {}, "OLLAMA_BASE_URL", None),
        ({"OLLAMA_BASE_URL": "http://box/v1"}, {}, "OLLAMA_BASE_URL", "/ollama-base-url/v1"),
        ({}, {"upstream": ["simulator"]}, "OLLAMA_BASE_URL", "/v1"),
        ({}, {"upstream": ["http://localhost:11434"]}, "OLLAMA_HOST", ""),
        ({}, {"upstream": ["http://localhost:8000/v1"]}, "OLLAMA_HOST", "/ollama-host"),
        ({}, {"upstream": ["ollama=http://box"]}, "OLLAMA_API_BASE", "/ollama"),
        ({}, {"upstream": ["ollama=http://box/v1"]}, "OLLAMA_HOST", "/ollama-host"),
        ({}, {"upstream": ["https://u.invalid"]}, BOTO, None),
        ({}, {"upstream": ["bedrock=https://b.invalid"]}, BOTO, "/bedrock"),
        (TOKEN, {"upstream": ["bedrock=https://b.invalid"]}, BOTO, None),
        (TOKEN, {"upstream": ["bedrock=https://b.invalid"]}, "ANTHROPIC_BEDROCK_BASE_URL", "/bedrock"),
        ({BOTO: "https://vpce.invalid"}, {}, BOTO, None),
        ({BOTO: "http://localhost:4566"}, {}, BOTO, "/aws-endpoint-url-bedrock-runtime"),
        ({}, {}, "ANTHROPIC_VERTEX_BASE_URL", None),
    ],
)
def test_only_what_keeps_working_is_redirected(environ, flags, name, path):
    variables = base_urls(PROXY, adopt_base_urls(load_settings(flags), environ), environ)
    if path is None:
        assert name not in variables
    else:
        assert variables[name] == PROXY + path


def test_an_endpoint_that_is_left_alone_is_named(said):
    environ = TOKEN | {BOTO: "https://vpce.invalid"}
    assert said(environ, intercept=True)[-1] == (
        f"warning: ${BOTO} (https://vpce.invalid) is left as it is, so its calls are not guarded;"
        " add --intercept-host vpce.invalid"
    )
    assert "not guarded" not in " ".join(said(environ, intercept_host=["vpce.invalid"]))


async def test_run_sends_an_inherited_ollama_hosts_calls_on(fake, cli):
    ollama = await fake(Answer(b"{}"))
    program = "import os, urllib.request as r; r.urlopen(os.environ['OLLAMA_HOST'] + '/api/version')"
    environment = os.environ | {"OLLAMA_HOST": ollama.url.removeprefix("http://")}
    status, _, err = await cli("run", "--", sys.executable, "-S", "-c", program, env=environment)
    assert (status, [seen.path for seen in ollama.seen]) == (0, ["/api/version"]), err


async def test_only_an_offline_run_gets_made_up_credentials(proxy, monkeypatch):
    from google.auth.external_account_authorized_user import Credentials
    from google.auth.transport.requests import Request

    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", "t")
    monkeypatch.setenv("AWS_REGION", "eu-west-3")
    offline = await proxy("simulator", parts={"private": True})
    live = await proxy("http://127.0.0.1:1", intercept=True)
    given = environment(offline, offline.app.routes, proxied)
    assert (given["AWS_ACCESS_KEY_ID"], given["AWS_DEFAULT_REGION"]) == ("shim-offline-key", "eu-west-3")
    assert given["AWS_EC2_METADATA_DISABLED"] == "true" and "AWS_BEARER_TOKEN_BEDROCK" not in given
    google = Credentials.from_file(given["GOOGLE_APPLICATION_CREDENTIALS"])
    assert google.token_url.startswith(offline.url)
    await asyncio.to_thread(google.refresh, Request())
    assert google.token == "shim-offline-key"
    given = environment(live, live.app.routes, proxied)
    assert not given.keys() & {"AWS_ACCESS_KEY_ID", "GOOGLE_APPLICATION_CREDENTIALS", BOTO}
    for name in ("AWS_CA_BUNDLE", "CODEX_CA_CERTIFICATE"):
        assert "mitmproxy" in str(ssl.create_default_context(cafile=given[name]).get_ca_certs())


def test_the_clouds_model_hosts_are_intercepted_and_their_others_are_not():
    hosts = ProviderHosts([])
    models = """bedrock-runtime.eu-west-3.amazonaws.com bedrock-runtime-fips.us-east-1.api.aws chatgpt.com
        bedrock-mantle.us-east-1.api.aws eu.api.openai.com us-east5-aiplatform.googleapis.com
        aiplatform.eu.rep.googleapis.com cloudcode-pa.googleapis.com""".split()
    others = "s3.amazonaws.com sts.us-east-1.amazonaws.com oauth2.googleapis.com auth.openai.com".split()
    assert [host for host in models + others if hosts.includes(host, 443)] == models
