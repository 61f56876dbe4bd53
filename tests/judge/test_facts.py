"""A signal's facts: what they hold, and where they go."""

import json

import pytest

import shim
from shim.judge.finding import Finding
from shim.records.redaction import Redactor
from tests.builders import cases
from tests.fake import fails

URL = "http://provider.invalid/v1/chat/completions"
REQUEST = {"model": "m", "messages": [{"role": "user", "content": "Hello"}]}
KEY = "zq7Lm2Xw9Rt4Vb8Nc3Kd6Hf1"


def choice(index, message, finish_reason):
    return {"index": index, "message": {"role": "assistant", **message}, "finish_reason": finish_reason}


def test_a_sentence_is_made_from_the_facts():
    call = {"id": "c", "type": "function", "function": {"name": "save", "arguments": '{"path": "a'}}
    choices = [choice(0, {"content": "Done."}, "stop"), choice(1, {"tool_calls": [call]}, "tool_calls")]
    signal = shim.classify(URL, REQUEST | {"n": 2}, {"choices": choices}).signals[0]
    assert signal.facts == {
        "choice": 2,
        "tool": "save",
        "place": "inside a string",
        "size": 11,
        "claimed": "tool_calls",
    }
    assert signal.detail == (
        "choice 2: arguments of save stop inside a string after 11 characters; "
        "the provider said tool_calls; no usage"
    )


@pytest.mark.parametrize(
    ("size", "words"), [(0, "0 characters"), (1, "1 character"), (1200, "1,200 characters")]
)
def test_sizes_are_worded(size, words):
    assert Finding("{size:characters}", size=size).sentence == words


def test_braces_in_a_provider_s_text_stay_text():
    verdict = shim.classify(URL, REQUEST, {"error": {"message": "bad {status} {0!r} {"}}, 400)
    assert verdict.evidence == "status 400: bad {status} {0!r} {"


def test_facts_change_neither_equality_nor_the_dictionary():
    plain = shim.Signal("stall", "fault", "no output came in time")
    signal = shim.Signal("stall", "fault", "no output came in time", {"size": 0})
    assert signal == plain
    assert hash(signal) == hash(plain)
    assert signal.to_dict() == {"name": "stall", "level": "fault", "detail": "no output came in time"}


def test_facts_hold_no_text_that_the_sentence_does_not_show():
    texts = []
    for case in cases().values():
        asked, answered = case["request"], case["response"]
        for signal in shim.classify(
            asked["url"], asked["body"], answered["body"], answered["status"]
        ).signals:
            texts += [(fact, signal.detail) for fact in signal.facts.values() if isinstance(fact, str)]
    assert len(texts) > 50
    assert [fact for fact, detail in texts if fact not in detail and repr(fact) not in detail] == []


@pytest.mark.parametrize("quoted", [KEY, KEY[:6]])
def test_facts_are_redacted_as_details_are(quoted):
    verdict = shim.classify(URL, REQUEST, {"error": {"message": f"bad key {quoted}"}}, 401)
    (signal,) = Redactor([KEY]).verdict(verdict).signals
    assert signal.facts == {"status": 401, "message": "bad key [redacted]"}


async def test_a_journal_keeps_the_facts(proxy, fake, post, tmp_path):
    journal = tmp_path / "journal.jsonl"
    engine = await proxy(await fake(fails(400)), journal=journal)
    await post(engine)
    await engine.settle(20)
    (signal,) = json.loads(journal.read_text())["verdict"]["signals"]
    assert signal["facts"]["status"] == 400
