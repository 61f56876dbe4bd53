"""Redaction takes out credentials, and changes nothing else. Every key here is made up."""

import asyncio
import json
import string
import threading
import uuid
from random import Random

import pytest

from shim.records import credentials
from shim.records.redaction import Redactor
from tests import builders
from tests.builders import PROSE
from tests.fake import Answer, says

KEY = "q7Zp2Lm9Xc4Vb8Nn3Kd6Jf1Hg5Ts0RyW"
FORMATS = ["openai-chat", "openai-responses", "anthropic", "gemini", "ollama", "bedrock-converse"]
LABEL_HEADERS = [
    "X-Issue-Key",
    "X-Session-Key",
    "Idempotency-Key",
    "X-Author",
    "X-Request-Id",
    "X-Page-Token",
]
LABEL_COOKIES = ["theme", "last_reply", "conversation", "seen", "_ga"]
LABEL_FIELDS = ["issue_key", "order_key", "key", "doc_token", "cache_key"]


def token(random, size=32):
    return "".join(random.choices(string.ascii_letters + string.digits, k=size))


def made_up_call(random):
    """A reply's text and time, and a request's and a response's headers that share much with them."""
    now = random.randrange(1_700_000_000, 1_900_000_000)
    labels = [
        f"PLATFORM-{random.randrange(9999)}",
        str(now),
        str(uuid.UUID(int=random.getrandbits(128))),
        f"{random.getrandbits(128):032x}",
        f"chatcmpl-{token(random, 29)}",
        "gpt-4o-mini-2024-07-18",
        "jane.doe@example.com",
    ]
    keys = [
        f"sk-ant-api03-{token(random, 90)}",
        f"gpt-4o-mini-{now}-{token(random)}",
        "not-needed-for-local-models",
        str(now * 7),
    ]
    text = f"{PROSE} A key such as sk-ant-api03-XXXX is not needed for local models: {', '.join(labels)}."
    text += " Connect to postgres://user:password@localhost or redis://:${PASSWORD}@cache."
    cookies = [f"{name}={random.choice(labels)}" for name in LABEL_COOKIES]
    cookies.append(f"session={labels[6]}|{now}|{token(random)}")
    cookies.append(f"__cf_bm={token(random, 43)}-{now}{random.choice(['', '736'])}-1.0.1.1-{token(random)}")
    headers = {name: random.choice(labels) for name in LABEL_HEADERS}
    headers |= {"Authorization": f"Bearer {random.choice(keys)}", "Cookie": "; ".join(cookies)}
    headers["X-Tenant-Key"] = random.choice(labels[:3])
    metadata = {name: random.choice(labels) for name in LABEL_FIELDS}
    return text, now, headers, metadata, {"Set-Cookie": f"{random.choice(cookies)}; Path=/; HttpOnly"}


async def test_a_call_with_no_credential_in_its_bodies_replays_byte_for_byte(fake, proxy, post, tmp_path):
    random, recording, upstream = Random(26), tmp_path / "calls.jsonl", await fake()
    live = await proxy(upstream, record=recording)
    calls = []
    for number in range(120):
        text, now, headers, metadata, returned = made_up_call(random)

        def reply(ask, text=text, now=now):
            body = builders.body(ask, text=text)
            if b"\0" in body:
                return body
            return body.replace(b'{"', b'{"at":%d,"seed":%d,"' % (now, now * 7), 1)

        upstream.answers = [Answer(reply, headers=returned)]
        call = {"format": FORMATS[number % 6], "stream": random.random() < 0.5, "headers": headers}
        call |= {"prompt": text, "metadata": metadata}
        response = await post(live, **call)
        assert response.headers["x-shim-verdict"] == "ok" or call["stream"]
        calls.append((call, response.data))
    assert [record.request.body for record in live.records] == [seen.json for seen in upstream.seen]
    replay = await proxy(replay=recording)
    random.shuffle(calls)
    for call, data in calls:
        assert (await post(replay, **call)).data == data


def test_only_the_text_of_strings_changes():
    random = Random(4)
    pieces = ['"', "\\", "\n", "\u2028", "é", "/", " ", "n", "u00", "%", "{", ": ", "🙂"]
    for _ in range(400):
        key = random.choice([KEY, "1798695641", 'pa"ss\\w0rd/9', "n0t-a-key-77", "0.123456789e-12"])
        around = ["".join(random.choices(pieces, k=random.randrange(4))) for _ in range(2)]
        rest = {"created": 1798695641, "row": [0.123456789e-12, 1798695641, None], "s": "\n0t-a-key-77"}
        document = {"text": f"{around[0]} {key} {around[1]}", "rest": rest, "list": [key]}
        text = json.dumps(document, ensure_ascii=random.random() < 0.5, indent=random.choice([None, 1]))
        clean = json.loads(Redactor([key]).body(f"data: {text}\n\n").removeprefix("data: "))
        assert clean["rest"] == rest
        assert clean["list"][0].strip('"') == "[redacted]"
        assert clean["text"].startswith(f"{around[0]} [redacted]") and clean["text"].endswith(around[1])


def test_a_key_that_a_stream_repeats_whole_is_marked_each_time():
    events = f'data: {{"text":"{KEY}"}}\n\n' * 2
    assert Redactor([KEY]).body(events) == 'data: {"text":"[redacted]"}\n\n' * 2


@pytest.mark.parametrize(
    "url", ["postgres://app:{}@db:5432/x", "redis://:{}@cache", "https:\\/\\/me:{}@host\\/v1"]
)
@pytest.mark.parametrize("password", ["hunter2", "open-sesame", "p%40ss9", "a@b9", KEY])
def test_a_password_in_a_url_goes_though_it_was_never_seen(url, password):
    for redact in (Redactor().text, Redactor().body, Redactor().name):
        assert redact(f'"see {url.format(password)}"') == f'"see {url.format("[redacted]")}"'


@pytest.mark.parametrize(
    "text", ["http://host:8080/@me", "https://host:8080?to=a@b.c", "ssh://git@host:22/x"]
)
def test_a_url_without_a_password_stays(text):
    assert Redactor().text(text) == text


def test_a_process_has_keys_and_passwords_beside_its_labels():
    environment = {"DATABASE_URL": "postgres://app:Tr0ub4dor%2B3@db/x", "ISSUE_KEY": "PLATFORM-1234"}
    environment |= {"GATEWAY_KEY": KEY, "DB_PASSWORD": "Summer2024"}
    command = ["app", "--sort-key", "created_at_2024", "--broker=amqp://me:rabbit-77@mq"]
    redactor = Redactor(credentials.in_process(environment, command))
    shown = redactor.text(f"Tr0ub4dor+3 {KEY} Summer2024 rabbit-77 PLATFORM-1234 created_at_2024")
    assert shown == "[redacted] " * 4 + "PLATFORM-1234 created_at_2024"


async def test_a_pause_does_not_erase_its_conversations_name(fake, proxy, post, http):
    shim = await proxy(await fake())
    for name in ("9f86d081884c4d659a2feaa0c55ad015", KEY):
        for action in ("pause", "resume"):
            await http.post(f"{shim.url}/_shim/{action}?conversation={name}")
        await post(shim, headers={"x-shim-conversation": name})
        assert shim.records[-1].conversation == name


async def test_check_judges_what_was_said_and_shows_no_key(cli, tmp_path):
    path, asked = builders.request("openai-chat", api_key=KEY)
    replies = [builders.body(builders.ask("openai-chat"), text=f"Use {KEY}."), f"bad {KEY}".encode()]
    lines = [{"request": {"url": path, "body": asked}, "response": {"body": r.decode()}} for r in replies]
    (tmp_path / "calls.jsonl").write_text("\n".join(map(json.dumps, lines)))
    _, out, _ = await cli("check", tmp_path / "calls.jsonl", "--json", "--min-chars", 30)
    assert [json.loads(line)["kind"] for line in out.splitlines()] == ["ok", "malformed"]
    assert "bad [redacted]" in out


async def test_calls_flow_while_a_large_one_is_redacted_and_its_client_may_leave(
    fake, proxy, post, tmp_path, monkeypatch
):
    began, may_go_on, redact = threading.Event(), threading.Event(), Redactor._body

    def slowly(redactor, body):
        if len(body) > 100_000:
            began.set()
            assert may_go_on.wait(20)
        return redact(redactor, body)

    monkeypatch.setattr(Redactor, "_body", slowly)
    recorded = asyncio.Queue()
    upstream = await fake(says(text=PROSE))
    shim = await proxy(upstream, record=tmp_path / "calls.jsonl", listeners=[recorded.put_nowait])
    large = asyncio.create_task(post(shim, prompt=PROSE * 2000 + KEY, headers={"api-key": KEY}))
    assert await asyncio.to_thread(began.wait, 20)
    large.cancel()
    assert (await post(shim)).status == 200
    assert recorded.get_nowait().prompt_chars < 100 and recorded.empty()
    may_go_on.set()
    record = await asyncio.wait_for(recorded.get(), 20)
    assert record.request.body["messages"][0]["content"] == PROSE * 2000 + "[redacted]"
