"""HAR files, mitmproxy flows and VCR cassettes, through `shim check` and `--replay`."""

import base64
import gzip
import json
from pathlib import Path

import pytest

from tests import builders

FOLDER = Path(__file__).parents[1] / "data/captures"
every_capture = pytest.mark.parametrize("path", sorted(FOLDER.iterdir()), ids=lambda path: path.name)
KINDS = ["ok", "truncated", "empty", "error"]
URL = "https://host/v1/chat/completions"
REPLY = builders.body(builders.ask("openai-chat"), text="")
PACKED = base64.b64encode(gzip.compress(REPLY)).decode()


def kinds(out):
    return [json.loads(row)["kind"] for row in out.splitlines()]


@every_capture
def test_check(check, path):
    status, out, err = check(path, "--json")
    assert (status, kinds(out)) == (1, KINDS)
    assert json.loads(out.splitlines()[0])["id"] == f"{path}#2"
    assert "1 skipped (not LLM calls)" in err
    assert "[redacted]" in out and "made-up-key" not in out
    assert kinds(check("-", "--json", input=gzip.compress(path.read_bytes()))[1]) == KINDS


@every_capture
async def test_replay(proxy, post, path):
    shim = await proxy(replay=path, observe=True)
    replies = [await post(shim, stream=n == 0, prompt=f"call {n}") for n in range(5)]
    assert [reply.status for reply in replies] == [200, 200, 200, 401, 404]
    assert [record.kind for record in shim.records[:4]] == KINDS
    assert "Grüße, 世界".encode() in replies[0].data
    assert b"[redacted]" in replies[3].data


def har(**content):
    request = {"method": "POST", "url": f"{URL}?key=made-up-key-0123456789", "postData": {"text": "{}"}}
    return {"request": request, "response": {"status": 200, "content": content}}


OTHER_TOOLS = {
    "a browser's HAR, on one line": json.dumps({"log": {"entries": [har(text=PACKED, encoding="base64")]}}),
    "Ruby's VCR": f"""---
http_interactions:
- request: {{method: post, uri: "{URL}", body: {{encoding: UTF-8, string: "{{}}"}}}}
  response:
    status: {{code: 200, message: OK}}
    body:
      string: !binary |-
        {PACKED}
""",
    "Betamax": json.dumps(
        {
            "http_interactions": [
                {
                    "request": {"method": "POST", "uri": URL, "body": {"string": "{}"}},
                    "response": {"status": {"code": 200}, "body": {"string": "", "base64_string": PACKED}},
                }
            ]
        }
    ),
    "go-vcr": f"""---
version: 2
interactions:
- request: {{method: POST, url: "{URL}", body: "{{}}"}}
  response: {{status: 200 OK, code: 200, body: '{REPLY.decode()}'}}
""",
    "pydantic-ai": f"""interactions:
- request: {{method: POST, uri: "{URL}", parsed_body: {{model: m}}, headers: {{[odd]: name}}}}
  response: {{status: {{code: 200}}, parsed_body: {REPLY.decode()}}}
""",
}


@pytest.mark.parametrize("tool", OTHER_TOOLS)
def test_other_tools(check, tool):
    assert kinds(check(OTHER_TOOLS[tool].encode(), "--json")[1]) == ["empty"]


def test_a_body_that_was_not_saved_is_no_empty_reply(check):
    entries = [har(size=900), har(text="!", encoding="base64"), 7, har(text=REPLY.decode())]
    _, out, err = check(json.dumps({"log": {"entries": entries}}).encode(), "--json")
    assert kinds(out) == ["empty"]
    assert err.splitlines()[:3] == [
        "shim: f#1: not judged: the response's body was not saved",
        "shim: f#2: a body is not valid base64",
        "shim: f#3: this entry has no request.url or no response.status",
    ]


def test_a_cut_flow_file_is_read_up_to_the_cut(check):
    _, out, err = check((FOLDER / "mitmproxy.flows").read_bytes()[:-100], "--json")
    assert kinds(out) == KINDS[:3]
    assert err.startswith("shim: f#5: the flow file is cut short or damaged from here on\n")


@pytest.mark.parametrize("name", ["mitmproxy.har", "vcrpy-requests.yaml"])
def test_a_cut_document_is_one_message_with_its_line(check, name):
    data = (FOLDER / name).read_bytes()
    start = data[: data.index(b"chatcmpl")]
    status, out, err = check(start)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert err.startswith(f"shim: f:{len(start.splitlines())}:")
