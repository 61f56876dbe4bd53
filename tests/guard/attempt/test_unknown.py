"""What shim does not understand, it passes: one call, and the provider's own bytes."""

import json
from random import Random

import pytest

from tests import builders
from tests.builders import ARGUMENTS, FORMATS, PROSE
from tests.fake import HANG, Answer

NAMES = ["x_vendor", "extension", "glimmer", "answer_v2", "payload", "richBody", "vendor_block", "spoken"]
VALUES = [
    None,
    True,
    7,
    "eu-1",
    "Served from the cache in Dublin.",
    [1, {"a": []}],
    {"deep": {"er": "ü" * 30}},
]
OWN_CONTENT = ("args", "input")  # these hold the model's own JSON, where a new key would be an argument
TEXT_KEYS = {"openai-chat": ("content",), "openai-responses": ("text", "delta")}
REPLIES = [
    ({}, {"text": PROSE}),
    ({}, {"text": PROSE, "reasoning": "They want to plant."}),
    ({"tools": True}, {"call": ARGUMENTS}),
    ({"tools": True}, {"text": "Saving it.", "call": ARGUMENTS}),
    ({"wants_json": True}, {"text": ARGUMENTS}),
]


def parsed(body, stream):
    if not stream:
        return [json.loads(body)]
    payloads = [frame.partition(b"data: ")[2].strip() for frame in builders.frames(body)]
    return ["[DONE]" if payload == b"[DONE]" else json.loads(payload) for payload in payloads]


def written(documents, stream):
    """With spaces, which shim's own writer leaves out, so that any rewriting shows."""
    if not stream:
        return json.dumps(documents[0]).encode()
    frames = []
    for document in documents:
        if isinstance(document, str):
            frames.append(document if document.startswith("event:") else f"data: {document}")
        elif "type" in document:
            frames.append(f"event: {document['type']}\ndata: {json.dumps(document)}")
        else:
            frames.append(f"data: {json.dumps(document)}")
    return "".join(frame + "\n\n" for frame in frames).encode()


def objects(value):
    if isinstance(value, dict):
        yield value
        for key, inner in list(value.items()):
            if key not in (*OWN_CONTENT, *NAMES):
                yield from objects(inner)
    elif isinstance(value, list):
        for item in value:
            yield from objects(item)


def add_fields(random, format, documents, stream):
    for holder in list(objects(documents)):
        if random.random() < 0.3:
            holder[random.choice(NAMES)] = random.choice(VALUES)


def add_events(random, format, documents, stream):
    for _ in range(8 * stream):
        event = random.choice(
            [
                {"type": random.choice(NAMES), "note": random.choice(VALUES)},
                {"type": "response.glimmer", "response": random.choice(VALUES)},
                {random.choice(NAMES): random.choice(VALUES)},
                "event: heartbeat\ndata: still here",
            ]
        )
        documents.insert(random.randrange(len(documents)), event)


def add_block(random, format, documents, stream):
    block = {"type": "glimmer", "glimmer": random.choice(VALUES)}
    if format == "gemini":
        documents[-1]["candidates"][0]["content"]["parts"].append({"glimmer": block})
    elif format == "openai-responses":
        documents[-1].get("response", documents[-1])["output"].append(block)
    elif format == "anthropic" and stream:
        index = sum(document["type"] == "content_block_start" for document in documents)
        start = {"type": "content_block_start", "index": index, "content_block": block}
        documents[-2:-2] = [start, {"type": "content_block_stop", "index": index}]
    elif format == "anthropic":
        documents[0]["content"].append(block)
    elif stream:
        entry = {"index": 1, "id": "g", **block}
        documents.insert(-3, {"choices": [{"index": 0, "delta": {"tool_calls": [entry]}}]})
    else:
        documents[0]["choices"][0]["message"].setdefault("tool_calls", []).append({"id": "g", **block})


def move_to_field(random, format, documents, stream):
    name = random.choice(NAMES)
    for holder in list(objects(documents)):
        for key in TEXT_KEYS.get(format, ("text",)):
            if isinstance(holder.get(key), str):
                holder[name] = holder.pop(key)


def move_to_type(random, format, documents, stream):
    move_to_field(random, format, documents, stream)
    for holder in objects(documents):
        if "text" in holder.get("type", ""):
            holder["type"] = holder["type"].replace("text", "glimmer")


def move_to_wrapper(random, format, documents, stream):
    name = random.choice(NAMES)
    documents[:] = [{name: document} for document in documents if document != "[DONE]"]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("format", FORMATS)
async def test_unknown_things_never_give_a_fault_a_retry_or_a_changed_byte(fake, proxy, post, format, stream):
    provider = await fake()
    engine = await proxy(provider)
    additions = [(change, *reply) for change in (add_fields, add_events, add_block) for reply in REPLIES]
    moves = [
        (change, *REPLIES[n]) for change in (move_to_field, move_to_type, move_to_wrapper) for n in (0, 4)
    ]
    for seed, (change, asked, said) in enumerate((additions + moves) * 4):
        documents = parsed(builders.body(builders.ask(format, stream, **asked), **said), stream)
        change(Random(seed), format, documents, stream)
        body = written(documents, stream)
        provider.answers = [Answer(lambda _, body=body: body)]
        response = await post(engine, format, stream, **asked)
        record = engine.records[seed]
        assert (record.verdict.kind, len(record.attempts)) == ("ok", 1), (
            change.__name__,
            record.verdict,
            body,
        )
        assert (response.status, response.data) == (200, body), change.__name__
        if change.__name__.startswith("move"):
            assert record.verdict.has("unread-content"), (change.__name__, body)


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/api/tickets/7/messages", {"body": "Thanks, that fixed it.", "public": True}),
        ("/api/batch/messages", {"messages": [{"to": "7", "text": "Your parcel has left."}]}),
        ("/api/surveys/3/responses", {"answers": [4, 5], "model": "X200"}),
        ("/api/surveys/3/responses", [{"input": "yes"}]),
    ],
)
async def test_what_is_no_llm_request_is_relayed_once(fake, proxy, http, path, body):
    provider = await fake(Answer(b'{"id": 12}', 201))
    engine = await proxy(provider)
    async with http.post(engine.url + path, json=body) as response:
        assert (response.status, await response.read()) == (201, b'{"id": 12}')
    assert [seen.json for seen in provider.seen] == [body]
    assert not engine.records


async def test_reframing_keeps_every_choice_and_its_logprobs(fake, proxy, post):
    logprobs = [{"content": [{"token": word, "logprob": -0.5}]} for word in ("Yes", "No")]
    choices = [
        {"index": n, "message": {"content": word}, "logprobs": logprobs[n], "finish_reason": "stop"}
        for n, word in enumerate(("Yes", "No"))
    ]
    streamed = await post(
        await proxy(await fake(Answer(written([{"choices": choices}], False)))), stream=True, n=2
    )
    back = await post(await proxy(await fake(Answer(streamed.data))), n=2)
    assert streamed.data.startswith(b"data: ")
    got = json.loads(back.data)["choices"]
    assert [(c["index"], c["message"]["content"], c["logprobs"]) for c in got] == [
        (0, "Yes", logprobs[0]),
        (1, "No", logprobs[1]),
    ]


@pytest.mark.parametrize("stream", [False, True])
async def test_a_cut_second_choice_is_relabelled_and_the_first_is_left_alone(fake, proxy, post, stream):
    key = "delta" if stream else "message"
    choices = [
        {"index": n, key: {"content": text}, "finish_reason": "stop"}
        for n, text in enumerate([ARGUMENTS, ARGUMENTS[:30]])
    ]
    documents = (
        [{"choices": [choice]} for choice in choices] + ["[DONE]"] if stream else [{"choices": choices}]
    )
    engine = await proxy(await fake(Answer(written(documents, stream))))
    response = await post(engine, stream=stream, n=2, wants_json=True)
    got = [
        c for document in parsed(response.data, stream) if document != "[DONE]" for c in document["choices"]
    ]
    assert [choice["finish_reason"] for choice in got] == ["stop", "length"]
    assert engine.records[0].verdict.evidence.startswith("choice 2: the demanded JSON stops")


@pytest.mark.parametrize(("format", "id"), [("anthropic", b"msg_shim"), ("openai-responses", b"resp_shim")])
async def test_a_second_generation_in_a_stream_ends_it_with_an_error(fake, proxy, post, format, id):
    whole = builders.body(builders.ask(format, True), PROSE)
    spliced = b"".join(builders.frames(whole)[:7]) + whole.replace(id, b"second")
    engine = await proxy(await fake(Answer(lambda _: spliced)))
    response = await post(engine, format, stream=True)
    *before, last = parsed(response.data, True)
    assert last["type"] == "error"
    assert b'"second"' not in response.data
    if format == "openai-responses":
        assert last["sequence_number"] > before[-1]["sequence_number"]


async def test_a_loop_in_a_second_choice_is_cut_while_it_runs(fake, proxy, post):
    chunks = [
        {"choices": [{"index": 0, "delta": {"content": "Yes"}}]},
        *[{"choices": [{"index": 1, "delta": {"content": "I will check the rows again. " * 10}}]}] * 40,
    ]
    engine = await proxy(await fake(Answer([written(chunks, True), HANG])))
    await post(engine, stream=True, n=2)
    assert engine.records[0].kind == "degenerate"
