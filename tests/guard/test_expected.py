"""--expect-call: a whole call reached the client, and its result came back."""

import json

import pytest

from shim.config.settings import Settings
from shim.faults.scenario import Scenario
from shim.runs.log import CallLog
from tests import sdks
from tests.builders import ARGUMENTS, PROSE, request
from tests.fake import HEALTHY, Answer, says

FORMATS = ["openai-chat", "openai-responses", "anthropic", "gemini", "ollama", "bedrock-converse"]
CALLS = says(call=ARGUMENTS)
OTHER = json.dumps({"path": "other.md", "text": "x"})


def exchange(format, id="call_0", arguments=ARGUMENTS, name="write_file"):
    """A call and its result, as a client puts them in a history."""
    parsed = json.loads(arguments)
    match format:
        case "openai-chat":
            call = {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}
            return [
                {"role": "assistant", "tool_calls": [call]},
                {"role": "tool", "tool_call_id": id, "content": "done"},
            ]
        case "openai-responses":
            return [
                {"type": "function_call", "call_id": id, "name": name, "arguments": arguments},
                {"type": "function_call_output", "call_id": id, "output": "done"},
            ]
        case "anthropic":
            return [
                {
                    "role": "assistant",
                    "content": [{"type": "tool_use", "id": id, "name": name, "input": parsed}],
                },
                {"role": "user", "content": [{"type": "tool_result", "tool_use_id": id, "content": "done"}]},
            ]
        case "gemini":
            return [
                {"role": "model", "parts": [{"functionCall": {"name": name, "args": parsed}}]},
                {"role": "user", "parts": [{"functionResponse": {"name": name, "response": {"r": "done"}}}]},
            ]
        case "ollama":
            return [
                {"role": "assistant", "tool_calls": [{"function": {"name": name, "arguments": parsed}}]},
                {"role": "tool", "content": "done"},
            ]
    return [
        {"role": "assistant", "content": [{"toolUse": {"toolUseId": id, "name": name, "input": parsed}}]},
        {"role": "user", "content": [{"toolResult": {"toolUseId": id, "content": [{"text": "done"}]}}]},
    ]


def with_history(format, turns, stream=False, **options):
    path, body = request(format, stream, tools=True, **options)
    key = next(key for key in ("messages", "contents", "input") if key in body)
    return path, body | {key: body[key] + turns}


@pytest.fixture
def run(fake, proxy, http):
    """Starts a guarded run. `send` makes one call, and gives how far each unmet expectation has come."""

    async def start(*answers, expect=("write_*",), **settings):
        log = CallLog(Settings(expect_call=expect))
        expectations = log.expectations
        upstream = await fake(*answers)
        shim = await proxy(upstream, calls=[log], **settings)

        async def send(format, turns=(), stream=False, **options):
            path, body = with_history(format, list(turns), stream, **options)
            await (await http.post(shim.url + path, json=body)).read()
            return [unmet.reached for unmet in expectations.unmet]

        shim.send = send
        shim.expectations = expectations
        return shim

    return start


@pytest.mark.parametrize("observe", [False, True])
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("format", FORMATS)
async def test_only_the_result_of_the_delivered_call_meets_it(run, format, stream, observe):
    shim = await run(HEALTHY, CALLS, HEALTHY, observe=observe)
    resumed = exchange(format)  # the very same call, made by an earlier run
    assert await shim.send(format, resumed, stream) == ["offered"]
    assert await shim.send(format, resumed, stream) == ["delivered"]
    assert await shim.send(format, resumed, stream) == ["delivered"]
    assert await shim.send(format, resumed + exchange(format, "call_9", OTHER), stream) == ["delivered"]
    assert await shim.send(format, resumed + exchange(format, name="read"), stream) == ["delivered"]
    assert await shim.send(format, resumed + exchange(format)[:1], stream) == ["delivered"]
    assert await shim.send(format, resumed + exchange(format), stream) == []


@pytest.mark.parametrize("format", ["gemini", "ollama"])
async def test_with_no_id_another_conversations_result_does_not_count(run, format):
    shim = await run(CALLS, HEALTHY)
    await shim.send(format)
    assert await shim.send(format, exchange(format), prompt="Something else.") == ["delivered"]
    assert await shim.send(format, exchange(format)) == []


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("format", FORMATS)
async def test_a_cut_call_does_not_count_even_if_it_is_answered(run, format, stream):
    shim = await run(CALLS, observe=True)
    shim.play(Scenario.model_validate({"faults": [{"fault": "truncate"}]}))
    assert await shim.send(format, stream=stream) == ["cut"]
    assert await shim.send(format, exchange(format), stream) == ["cut"]


@pytest.mark.parametrize("attempts", [1, 2])
@pytest.mark.parametrize("stream", [False, True])
async def test_a_call_that_the_guard_kept_back_does_not_count(run, stream, attempts):
    shim = await run(says(call=[ARGUMENTS, "{,}"]), HEALTHY, hold="full", attempts=attempts)
    assert await shim.send("openai-chat", stream=stream) == ["offered"]
    assert await shim.send("openai-chat", exchange("openai-chat"), stream) == ["offered"]
    assert shim.expectations.called == "no tool was called"


async def test_a_result_can_come_alone_in_a_chain_of_responses(run):
    shim = await run(CALLS, HEALTHY)
    await shim.send("openai-responses")
    for id, unmet in (("call_7", ["delivered"]), ("call_0", [])):
        result = exchange("openai-responses", id)[1:]
        assert await shim.send("openai-responses", input=result, previous_response_id="resp_1") == unmet


@pytest.mark.parametrize(("id", "unmet"), [("resp_1:call_0", []), ("call0", []), ("recall_0", ["delivered"])])
async def test_a_client_may_qualify_an_id_or_strip_its_punctuation(run, id, unmet):
    shim = await run(CALLS, HEALTHY)
    await shim.send("openai-chat")
    assert await shim.send("openai-chat", exchange("openai-chat", id)) == unmet


async def test_an_observed_client_may_make_up_the_id_that_the_host_left_out(run):
    call = {"type": "function", "function": {"name": "write_file", "arguments": ARGUMENTS}}
    choice = {"message": {"role": "assistant", "tool_calls": [call]}, "finish_reason": "tool_calls"}
    shim = await run(Answer(json.dumps({"choices": [choice]}).encode()), HEALTHY, observe=True)
    await shim.send("openai-chat")
    assert await shim.send("openai-chat", exchange("openai-chat", "its-own")) == []


async def test_a_long_history_and_a_real_sdk(run):
    shim = await run(CALLS, HEALTHY)
    earlier = [turn for n in range(20) for turn in exchange("anthropic", f"old_{n}", name="read")]
    got = await sdks.call(shim.url, "anthropic", True, with_history("anthropic", earlier)[1])
    later = earlier + exchange("anthropic", got.ids[0])
    await sdks.call(shim.url, "anthropic", True, with_history("anthropic", later)[1])
    assert shim.expectations.unmet == []


async def test_each_pattern_is_told_apart(run):
    shim = await run(CALLS, expect=["WRITE_FILE", "deploy"])
    await shim.send("openai-chat")
    assert [(unmet.missing, unmet.sentence) for unmet in shim.expectations.unmet] == [
        ("result", "a call to WRITE_FILE was delivered, but its result never came back"),
        ("call", "deploy was never called, and no request offered it"),
    ]
    assert shim.expectations.called == "tools called: write_file (1)"


def messages(*blocks, ending="end_turn"):
    return {"type": "message", "content": [*blocks, {"type": "text", "text": PROSE}], "stop_reason": ending}


def response(**item):
    said = {"type": "message", "content": [{"type": "output_text", "text": PROSE}]}
    return {"status": "completed", "output": [item, said]}


def candidate(*parts, **beside):
    return {
        "candidates": [{"content": {"parts": [*parts, {"text": PROSE}]}, "finishReason": "STOP", **beside}]
    }


def converse(*blocks):
    return {"output": {"message": {"content": [*blocks, {"text": PROSE}]}}, "stopReason": "end_turn"}


def groq(**tool):
    return {"choices": [{"message": {"content": PROSE, "executed_tools": [tool]}, "finish_reason": "stop"}]}


SEARCH = {"type": "server_tool_use", "id": "srv_1", "name": "web_search", "input": {}}
FOUND = {"type": "web_search_tool_result", "tool_use_id": "srv_1", "content": []}
CODE = {"executableCode": {"code": "1"}}
NOVA = {"toolUse": {"type": "server_tool_use", "name": "nova_grounding", "toolUseId": "t", "input": {}}}


@pytest.mark.parametrize(
    ("format", "tool", "replies", "unmet"),
    [
        ("anthropic", "web_search", [messages(SEARCH, FOUND)], []),
        ("anthropic", "web_search", [messages(SEARCH, ending="pause_turn")], ["delivered"]),
        ("anthropic", "web_search", [messages(SEARCH, ending="pause_turn"), messages(FOUND)], []),
        ("anthropic", "web_search", [messages(FOUND)], ["not offered"]),
        ("openai-responses", "web_search", [response(type="web_search_call", status="completed")], []),
        (
            "openai-responses",
            "web_search",
            [response(type="web_search_call", status="failed")],
            ["delivered"],
        ),
        ("openai-responses", "check", [response(type="mcp_call", name="check", output="fine")], []),
        ("openai-responses", "check", [response(type="mcp_call", name="check", error="down")], ["delivered"]),
        ("openai-responses", "*", [response(type="mcp_list_tools", tools=[])], ["offered"]),
        ("gemini", "code_execution", [candidate(CODE, {"codeExecutionResult": {"output": "1"}})], []),
        ("gemini", "code_execution", [candidate(CODE)], ["delivered"]),
        ("gemini", "google_search", [candidate(groundingMetadata={"webSearchQueries": ["q"]})], []),
        (
            "bedrock-converse",
            "nova_*",
            [converse(NOVA, {"toolResult": {"toolUseId": "t", "content": []}})],
            [],
        ),
        ("openai-chat", "search", [groq(type="search", output="found")], []),
        ("openai-chat", "search", [groq(type="search")], ["delivered"]),
    ],
)
async def test_a_tool_that_the_provider_runs_has_its_result_in_the_reply(run, format, tool, replies, unmet):
    shim = await run(*[Answer(json.dumps(reply).encode()) for reply in replies], expect=[tool])
    assert [await shim.send(format) for _ in replies][-1] == unmet
