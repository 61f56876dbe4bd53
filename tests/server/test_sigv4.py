"""AWS signatures, against a mock that checks them as Bedrock does."""

import asyncio
import hmac
import json
import logging
import re
import ssl
import sys
import threading
from hashlib import sha256
from urllib.parse import quote

import anthropic
import boto3
import botocore.session
import pytest
from aiohttp import web
from botocore.config import Config
from botocore.exceptions import ClientError
from multidict import CIMultiDict
from yarl import URL

from shim.guard import sigv4
from shim.mitm_addons.embedded.authority import proxied
from shim.records.redaction import Redactor
from tests.builders import PROSE
from tests.fake import HEALTHY, Answer, Fake, says
from tests.faults import rig

CLIENT, OWN = "AKIACLIENT7Q2M4X9Z3B", "AKIAPROXY5K8W1R6T4VD"
SECRETS = {CLIENT: "made-up-for-the-client", OWN: "made-up-for-the-proxy"}
TOKEN = "FwoGZXIvYXdzEJr8x2Qm7Lk4Vb9Tz"
ARN = "arn:aws:bedrock:us-east-1:123456789012:inference-profile/us.anthropic.claude-v1:0"
MESSAGES = [{"role": "user", "content": "How do I plant?"}]
CLAUDE = json.dumps({"anthropic_version": "bedrock-2023-05-31", "max_tokens": 900, "messages": MESSAGES})
SESSION = boto3.Session(region_name="us-east-1")


class Verifier(Fake):
    """`signers` has the key and the scope of each sound signature. It shares no code with botocore."""

    def __init__(self, *answers):
        super().__init__(*answers)
        self.signers = []
        self.checks_host = True

    async def _play(self, request, seen, answer):
        given = seen.headers.get("Authorization", "")
        if given.startswith("AWS4"):
            credential, names, signature = re.findall(r"=([^,]+)", given)
            key, _, scope = credential.partition("/")
            wrong_host = self.checks_host and not seen.headers["Host"].endswith(f":{self.port}")
            if wrong_host or signature != expected(seen, SECRETS[key], scope, names):
                return web.json_response({"message": "The signature does not match."}, status=403)
            self.signers.append((key, *scope.split("/")[1:3]))
        return await super()._play(request, seen, answer)


def expected(seen, secret, scope, names):
    path, _, query = seen.path.partition("?")
    headers = "".join(f"{name}:{seen.headers.get(name)}\n" for name in names.split(";"))
    query = "&".join(sorted(query.split("&")))
    canonical = "\n".join([seen.method, quote(path), query, headers, names, sha256(seen.body).hexdigest()])
    text = ["AWS4-HMAC-SHA256", seen.headers["X-Amz-Date"], scope, sha256(canonical.encode()).hexdigest()]
    key = f"AWS4{secret}".encode()
    for step in [*scope.split("/"), "\n".join(text)]:
        key = hmac.digest(key, step.encode(), "sha256")
    return key.hex()


@pytest.fixture(autouse=True)
def own_credentials(monkeypatch, tmp_path):
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"):
        monkeypatch.setenv(name, str(tmp_path / "none"))
    for name in ("AWS_PROFILE", "AWS_SESSION_TOKEN", "AWS_BEARER_TOKEN_BEDROCK"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", OWN)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRETS[OWN])


@pytest.fixture
def mock(stack):
    async def start(*answers, ssl=None):
        server = await Verifier(*answers).start(ssl)
        stack.push_async_callback(server.stop)
        return server

    return start


@pytest.fixture
def bedrock(mock, monkeypatch):
    """Starts a mock that the proxy takes for Bedrock in a region."""
    regions = {}
    monkeypatch.setattr(sigv4, "bedrock_scope", lambda url: regions.get(url.port))

    async def start(*answers, region="eu-west-1"):
        server = await mock(*answers)
        regions[server.port] = sigv4.Scope(region, "bedrock")
        return server

    return start


async def invoke(url, key=CLIENT, model=ARN, body=CLAUDE, proxies=None, verify=None):
    config = Config(retries={"total_max_attempts": 1}, proxies=proxies or {})
    keys = {"aws_access_key_id": key, "aws_secret_access_key": SECRETS[key], "aws_session_token": TOKEN}
    client = SESSION.client("bedrock-runtime", endpoint_url=url, config=config, verify=verify, **keys)
    try:
        return await asyncio.to_thread(
            lambda: json.load(client.invoke_model(modelId=model, body=body)["body"])
        )
    finally:
        client.close()


def claims(key=CLIENT):
    """Headers that only look signed, for a proxy that will sign again."""
    credential = f"{key}/20260101/us-east-1/bedrock/aws4_request"
    return {"Authorization": f"AWS4-HMAC-SHA256 Credential={credential}, SignedHeaders=host, Signature=0"}


async def test_boto3s_signature_holds_under_interception_judged_or_relayed(mock, proxy, tls):
    provider = await mock(says(text=""), HEALTHY, Answer(b'{"generation":""}'), ssl=tls)
    engine = await proxy(intercept_host=[f"127.0.0.1:{provider.port}"], upstream_ca=tls.ca)
    way = {"proxies": {"https": engine.url}, "verify": proxied(engine, {})["SSL_CERT_FILE"]}

    assert (await invoke(provider.url, **way))["content"][0]["text"] == PROSE
    assert await invoke(provider.url, model="meta.llama3-v1:0", body='{"prompt":"x"}', **way) == {
        "generation": ""
    }

    assert provider.signers == [(CLIENT, "us-east-1", "bedrock")] * 3
    assert [record.recovered for record in engine.records] == [True]


@pytest.mark.parametrize("stream", [False, True])
async def test_every_header_that_anthropic_signs_is_left_alone(mock, proxy, tls, stream):
    provider = await mock(says(text=""), HEALTHY, ssl=tls)
    engine = await proxy(intercept_host=[f"127.0.0.1:{provider.port}"], upstream_ca=tls.ca)
    client = anthropic.AsyncAnthropicBedrock(
        base_url=provider.url,
        aws_access_key=CLIENT,
        aws_secret_key=SECRETS[CLIENT],
        aws_region="us-east-1",
        default_headers={"Accept-Encoding": "gzip,compress", "x-shim-conversation": "orchard"},
        max_retries=0,
        http_client=anthropic.DefaultAsyncHttpxClient(proxy=engine.url, verify=trusting(engine)),
    )
    async with client:
        answer = await client.messages.create(model=ARN, max_tokens=900, messages=MESSAGES, stream=stream)
        if stream:
            assert [event.type async for event in answer][-1] == "message_stop"

    assert provider.signers == [(CLIENT, "us-east-1", "bedrock")] * 2
    assert provider.seen[1].headers["Accept-Encoding"] == "gzip,compress"


def trusting(engine):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(proxied(engine, {})["SSL_CERT_FILE"])
    return context


async def test_a_fault_does_not_edit_a_request_that_cannot_be_signed_again(mock, proxy):
    provider = await mock()
    provider.checks_host = False
    engine = await proxy(provider)
    engine.play(rig.scenario("drop_history"))

    assert (await invoke(engine.url))["content"][0]["text"] == PROSE
    assert "signature" in engine.records[0].attempts[0].skipped[0]


async def test_behind_a_base_url_every_request_is_signed_again(bedrock, proxy, http, post, caplog):
    provider = await bedrock(says(text=""), HEALTHY, HEALTHY, Answer(b"{}"))
    engine = await proxy(provider)

    assert (await invoke(engine.url))["content"][0]["text"] == PROSE
    assert (await post(engine, headers=claims())).status == 200
    assert await invoke(engine.url, model="amazon.titan-embed-text-v2:0", body='{"inputText":"x"}') == {}
    async with http.get(engine.url + "/async-invoke?sortBy=Time&maxResults=1", headers=claims()) as listed:
        assert listed.status == 200

    assert provider.signers == [(OWN, "eu-west-1", "bedrock")] * 5
    assert not any("X-Amz-Security-Token" in seen.headers for seen in provider.seen)
    warnings = [record.getMessage() for record in caplog.records if record.levelno == logging.WARNING]
    assert sum("another AWS key" in warning for warning in warnings) == 1


async def test_only_the_proxys_own_signature_is_retried_late(mock, proxy, monkeypatch):
    monkeypatch.setattr(sigv4, "LIFETIME", 0)
    provider = await mock(says(text=""))
    provider.checks_host = False
    engine = await proxy(provider, attempts=2)

    for key in (CLIENT, OWN):
        with pytest.raises(ClientError, match="shim: empty"):
            await invoke(engine.url, key=key)

    assert [key for key, _, _ in provider.signers] == [CLIENT, OWN, OWN]


async def test_a_bearer_token_passes_and_an_unsigned_request_stays_so(bedrock, proxy, post):
    provider = await bedrock()
    engine = await proxy(provider)

    await post(engine, headers={"Authorization": "Bearer made-up", "Origin": "https://app.test"})
    await post(engine)

    assert [seen.headers.get("Authorization") for seen in provider.seen] == ["Bearer made-up", None]


async def test_a_local_mock_gets_a_signature_that_holds_by_the_clients_key(mock, proxy):
    provider = await mock()
    engine = await proxy(provider)

    await invoke(engine.url, key=OWN)
    provider.checks_host = False
    await invoke(engine.url, key=CLIENT)

    assert provider.signers == [(OWN, "us-east-1", "bedrock"), (CLIENT, "us-east-1", "bedrock")]


async def test_no_signature_goes_to_another_origin(bedrock, mock, proxy):
    first = await bedrock(says(text=""))
    other = await mock(says(text=""))
    region = await bedrock(region="us-west-2")
    engine = await proxy(first, fallback=[other.url, region.url], attempts=3)

    assert (await invoke(engine.url, key=OWN))["content"][0]["text"] == PROSE

    assert not [name for name in other.seen[0].headers if name.lower().startswith(("x-amz", "auth"))]
    assert region.signers == [(OWN, "us-west-2", "bedrock")]
    assert "X-Amz-Security-Token" not in region.seen[0].headers


@pytest.mark.parametrize("foreign", [{"Origin": "https://app.test"}, {"Host": "app.test"}])
async def test_a_web_page_cannot_spend_the_proxys_credentials(bedrock, proxy, post, foreign):
    provider = await bedrock()
    response = await post(await proxy(provider), headers=claims() | foreign)
    assert (response.status, provider.seen) == (403, [])


@pytest.mark.parametrize("model", [ARN, "meta.llama3-v1:0"])
@pytest.mark.parametrize("lack", ["provider-shim\\[aws\\]", "credentials of its own"])
async def test_a_refusal_names_the_ways(bedrock, proxy, monkeypatch, lack, model):
    provider = await bedrock()
    engine = await proxy(provider)
    monkeypatch.setattr(botocore.session.Session, "get_credentials", lambda self: None)
    if "aws" in lack:
        monkeypatch.setitem(sys.modules, "botocore.session", None)

    with pytest.raises(ClientError, match=f"{lack}.*--intercept"):
        await invoke(engine.url, model=model)
    assert provider.seen == []


async def test_a_slow_look_up_holds_up_only_the_calls_that_need_it(bedrock, proxy, post, monkeypatch):
    began, may_end = threading.Event(), threading.Event()
    look_up = botocore.session.Session.get_credentials

    def slowly(session):
        began.set()
        assert may_end.wait(20)
        return look_up(session)

    monkeypatch.setattr(botocore.session.Session, "get_credentials", slowly)
    engine = await proxy(await bedrock())
    waiting = asyncio.ensure_future(post(engine, headers=claims()))
    await asyncio.to_thread(began.wait, 20)

    assert ((await post(engine)).status, waiting.done()) == (200, False)
    may_end.set()
    assert (await waiting).status == 200


@pytest.mark.parametrize(
    ("host", "scope"),
    [
        ("bedrock-runtime.us-east-1.amazonaws.com", ("us-east-1", "bedrock")),
        ("bedrock-runtime-fips.us-gov-west-1.api.aws", ("us-gov-west-1", "bedrock")),
        ("vpce-0a-b1.bedrock-runtime.eu-west-3.vpce.amazonaws.com", ("eu-west-3", "bedrock")),
        ("bedrock-mantle.us-east-2.api.aws", ("us-east-2", "bedrock-mantle")),
        ("bedrock-runtime.us-east-1.amazonaws.com.example.test", None),
        ("bedrock-notes.s3.us-east-1.amazonaws.com", None),
    ],
)
def test_a_host_gives_the_scope(host, scope):
    assert sigv4.bedrock_scope(URL.build(scheme="https", host=host)) == scope


def test_signatures_and_session_tokens_are_redacted():
    signature = sha256(b"x").hexdigest()
    redactor = Redactor()
    headers = {"Authorization": claims()["Authorization"][:-1] + signature, "X-Amz-Security-Token": TOKEN}
    redactor.learn("/", CIMultiDict(headers))

    shown = redactor.text(f"us-east-1 key {CLIENT} token {TOKEN} signed {signature}")
    assert shown == "us-east-1 key [redacted] token [redacted] signed [redacted]"
