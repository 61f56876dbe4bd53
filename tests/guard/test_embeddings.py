"""Embeddings through the guard and the faults."""

import json
from base64 import b64encode
from math import inf, nan
from struct import pack

import pytest

from shim import classify
from shim.faults import library
from shim.faults.authoring.preview import preview
from shim.faults.scenario import Scenario
from shim.guard.saved import read_saved
from shim.judge import judge
from shim.wire.formats.side import read_side, side_of
from tests.fake import Answer, fails

PATH = "/v1/embeddings"
TWO = {"model": "e", "input": ["one", "two"]}
ONE = {"content": {"parts": [{"text": "one"}]}}
REQUESTS = [
    (PATH, TWO),
    (PATH, TWO | {"encoding_format": "base64"}),
    ("/v1beta/models/e:embedContent", ONE),
    ("/v1beta/models/e:batchEmbedContents", {"requests": [ONE, ONE]}),
]


def rows(*vectors, **more):
    data = [{"object": "embedding", "index": n, "embedding": vector} for n, vector in enumerate(vectors)]
    return json.dumps({"data": data, **more}, indent=1).encode()


def packed(layout, *numbers):
    return b64encode(pack("<" + layout, *numbers)).decode()


FOUR = [0.5, -0.5, 0.25, 0.125]
SOUND = rows([0.0, 0.5], [-0.0, 1e-05])


@pytest.mark.parametrize(
    ("asked", "body", "kind", "signals"),
    [
        ({}, SOUND, "ok", []),
        ({}, rows("AAAAAAAAgD8=", "AACAPwAAAAA=", cost=1), "ok", []),
        ({}, rows([1], [2], [3]), "ok", []),
        ({"input": [5, 6, 7]}, rows([1]), "ok", []),
        ({"input": [{"text": "a cat"}, {"image": "cat.png"}]}, rows([1]), "ok", []),
        ({"input": ["one", " "]}, rows([1]), "ok", []),
        ({"input": ["one", ""]}, rows([1], [0]), "ok", []),
        ({"output_dtype": "ubinary"}, rows([0], [255]), "ok", []),
        ({}, rows({"int8": [1]}), "ok", ["unread-content"]),
        ({}, rows([[1], [2]]), "ok", ["unread-content"]),
        ({}, rows(vectors=[[0.25] * 20] * 2), "ok", ["unread-content"]),
        ({}, b'{"data": [{"embedding": [], "sparse": {"7": 1}}]}', "ok", ["unread-content"]),
        ({}, b'{"job": "queued"}', "ok", ["unread-content"]),
        ({}, b"\x82\xa4data\x00", "ok", ["unread-content"]),
        ({}, b"[[0.5], [0.25]]", "ok", ["unread-content"]),
        ({}, rows([1]), "malformed", ["missing-row"]),
        ({}, rows(), "malformed", ["missing-row"]),
        ({}, rows([1], None), "malformed", ["missing-row"]),
        ({"input": [[5], [6]]}, rows([1]), "malformed", ["missing-row"]),
        ({}, rows([1, 0], [0.0, -0.0]), "malformed", ["zero-vector"]),
        ({}, rows("AACAPw==", "AAAAAA=="), "malformed", ["zero-vector"]),
        ({}, rows([1, 0], [None, None]), "malformed", ["broken-vector"]),
        ({}, rows([1, 0], [0.5, None]), "malformed", ["broken-vector"]),
        ({}, rows([1, 0], [nan, 0.5]), "malformed", ["broken-vector"]),
        ({}, rows([1, 0], [0.5, -inf]), "malformed", ["broken-vector"]),
        ({}, rows([1, 0], ["NaN", "NaN"]), "malformed", ["broken-vector"]),
        ({}, rows(packed("2f", 1, 0), packed("2f", 0.5, nan)), "malformed", ["broken-vector"]),
        ({"dimensions": 8}, rows(packed("8b", 1, 2, -1, -1, 5, 6, 7, -9), packed("8b", *[-7] * 8)), "ok", []),
        ({"input": ["one", ""]}, rows([1], [None]), "ok", []),
        ({}, rows(FOUR, FOUR), "ok", ["same-vector"]),
        ({}, rows(packed("4f", *FOUR), packed("4f", *FOUR)), "ok", ["same-vector"]),
        ({"input": ["One.", "one"]}, rows(FOUR, FOUR), "ok", []),
        ({"input": ["long " * 500 + "a", "long " * 500 + "b"]}, rows(FOUR, FOUR), "ok", []),
        ({"dimensions": 2}, SOUND, "ok", []),
        ({"dimensions": 3}, SOUND, "ok", ["wrong-dimensions"]),
        ({"dimensions": 2}, rows(packed("2f", 1, 0), packed("4f", *FOUR)), "ok", ["wrong-dimensions"]),
        ({}, rows([1], [1, 2]), "ok", ["wrong-dimensions"]),
        ({"dimensions": 16, "output_dtype": "ubinary"}, SOUND, "ok", []),
        ({}, SOUND.replace(b'"index": 1', b'"index": 0'), "ok", ["repeated-index"]),
        ({}, b"<!DOCTYPE html><p>Back soon", "malformed", ["unreadable"]),
        ({}, b'{"error": {"message": "busy"}}', "error", ["provider-error"]),
    ],
)
def test_verdicts(asked, body, kind, signals):
    ask = read_side(side_of("POST", PATH), PATH, TWO | asked)
    verdict = judge(ask, read_saved(ask, body, 200))
    assert (verdict.kind, [signal.name for signal in verdict.signals]) == (kind, signals)


@pytest.mark.parametrize(
    ("path", "asked", "answer"),
    [
        ("/api/embed", {"model": "e", "input": "one"}, {"embeddings": [[None, None]]}),
        ("/v1beta/models/e:embedContent", ONE, {"embedding": {"values": ["NaN", "NaN"]}}),
        ("/v1beta/models/e:batchEmbedContents", {"requests": [ONE]}, {"embeddings": [{"values": [1, None]}]}),
    ],
)
def test_classify_judges_every_provider_s_vectors(path, asked, answer):
    assert classify(path, asked, answer).has("broken-vector")


async def test_a_warning_on_vectors_can_be_enforced(proxy, fake, http):
    provider = await fake(Answer(rows(FOUR, FOUR)), Answer(SOUND))
    shim = await proxy(provider.url, enforce=["same-vector"])
    assert await (await http.post(shim.url + PATH, json=TWO)).read() == SOUND


def test_a_cut_anywhere_is_seen():
    ask = read_side(side_of("POST", PATH), PATH, TWO)
    kinds = {judge(ask, read_saved(ask, SOUND[:size], 200)).kind for size in range(len(SOUND))}
    assert kinds == {"interrupted"}


def test_an_unknown_encoding_that_stalls_is_not_whole():
    ask = read_side(side_of("POST", PATH), PATH, TWO)
    assert judge(ask, read_saved(ask, b"\x82\xa4da", 200, "stalled")).kind == "stalled"


def test_a_preview_shows_their_faults_on_an_embedding_call():
    shown = [degraded.verdict.evidence for *_, degraded in preview(library.load("bad-embeddings"))]
    assert shown == ["vectors came for 1 of 2 inputs", "only zeros in 1 of 2 vectors"]


async def test_settings_for_chat_leave_them_alone(proxy, fake, http):
    provider = await fake(Answer(SOUND), fails(503))
    other = await fake()
    shim = await proxy(
        "main",
        upstreams={"main": {"url": provider.url, "model": "chatty"}},
        fallback=[other.url],
        max_calls=0,
        min_chars=500,
        expect_json=True,
        enforce=["usage-missing"],
    )
    assert await (await http.post(shim.url + PATH, json=TWO)).read() == SOUND
    assert shim.records[0].verdict.signals == ()
    assert (await http.post(shim.url + PATH, json=TWO)).status == 503
    assert [seen.json for seen in provider.seen] == [TWO] * 4
    assert other.seen == []


@pytest.mark.parametrize("body", [b'{"input": "a"}', b'{"model": "e"}', b"text", b"[" * 99_999], ids=len)
async def test_another_api_with_that_path_is_relayed_once(proxy, fake, http, body):
    provider = await fake(fails(503))
    shim = await proxy(provider)
    assert (await http.post(shim.url + "/v2/docs/embeddings", data=body)).status == 503
    assert ([seen.body for seen in provider.seen], shim.records) == ([body], [])


@pytest.mark.parametrize(("path", "body"), REQUESTS)
async def test_the_guard_outlasts_their_own_faults(proxy, http, path, body):
    shim = await proxy("simulator")
    healthy = await (await http.post(shim.url + path, json=body)).read()
    shim.play(library.load("bad-embeddings"))
    assert await (await http.post(shim.url + path, json=body)).read() == healthy
    signals = [[signal.name for signal in attempt.verdict.signals] for attempt in shim.records[1].attempts]
    assert signals == [["missing-row"], ["zero-vector"], []]


@pytest.mark.parametrize(
    ("fault", "status", "kind"),
    [
        ("http_error", 503, "error"),
        ("error_in_200", 502, "error"),
        ("html_page", 502, "malformed"),
        ("disconnect", 502, "interrupted"),
        ("stall", 504, "stalled"),
        ("zero_vector", 502, "malformed"),
        ("empty", 200, "ok"),
    ],
)
async def test_lasting_faults(proxy, http, fault, status, kind):
    limit = 0.05 if fault == "stall" else 20
    shim = await proxy("simulator", attempts=1, stall=limit, first_token=limit)
    shim.play(Scenario(faults=[{"fault": fault}]))
    response = await http.post(shim.url + PATH, json=TWO)
    assert (response.status, shim.records[0].kind) == (status, kind)


async def test_neither_kind_of_call_uses_up_the_others_phase(proxy, http, post):
    shim = await proxy("simulator", observe=True)
    phases = [{"calls": 1, "faults": [{"fault": name}]} for name in ("missing_row", "empty", "http_error")]
    shim.play(Scenario(phases=phases))
    for _ in range(4):
        await (await http.post(shim.url + PATH, json=TWO)).read()
    for _ in range(3):
        await post(shim)
    faults = [record.faults for record in shim.records]
    assert faults == [["missing_row"], [], ["http_error"], [], ["empty"], ["http_error"], []]


async def test_embedding_a_question_is_not_answering_it(proxy, http):
    shim = await proxy("simulator")
    chat = {"model": "m", "messages": [{"role": "user", "content": "Why?"}]}
    await (await http.post(shim.url + "/v1/chat/completions", json=chat)).read()
    await (await http.post(shim.url + PATH, json={"model": "m", "input": "Why?"})).read()
    assert shim.records[0].turn != shim.records[1].turn


async def test_check_counts_them(proxy, fake, http, post, cli, tmp_path):
    journal = tmp_path / "calls.jsonl"
    shim = await proxy("simulator", record=journal, observe=True)
    shim.play(Scenario(phases=[{"calls": 1, "faults": [{"fault": "missing_row"}]}]))
    await post(shim)
    for _ in range(2):
        await (await http.post(shim.url + PATH, json=TWO)).read()
    await (await http.get(shim.url + "/v1/models")).read()
    status, out, _ = await cli("check", journal)
    assert status == 1
    assert "vectors came for 1 of 2 inputs" in out
    assert "3 exchanges: 2 ok, 1 malformed\n1 silent failure, 1 skipped" in out
