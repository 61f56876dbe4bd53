"""The same request again, and what a program that copes sends in its place."""

from random import Random

import pytest

from shim.conversation.identity import Fingerprint, Utterance
from shim.guard.saved import read_judged
from shim.wire.traffic import CHAT as CHAT_TRAFFIC


def prompt(*texts, instructions="", media=()):
    """A text that starts with `>` is the assistant's."""
    messages = [Utterance("assistant" if text.startswith(">") else "user", text) for text in texts]
    messages[-1] = messages[-1]._replace(media=media)
    return Fingerprint(CHAT_TRAFFIC, instructions, tuple(messages))


def document(seed, words):
    return " ".join(Random(seed).choices("oak ash elm fir yew pear plum bark root leaf".split(), k=words))


LONG = document(1, 2000)
ORDER = "Summarise the above."
CHAT = ("Fix the parser.", f">{LONG}", "And the tests.", ">Done.", "Go on.")


@pytest.mark.parametrize(
    ("failed", "later", "is_retry"),
    [
        (["On pears.", ORDER], ["On pears.", ORDER], True),
        (["On pears.", ORDER], ["On pears.", ORDER, ">", "Answer, please."], True),
        (["On pears.", ORDER], ["On pears.", f"{ORDER} Be brief."], True),
        (["It is 10:00:01.", ORDER], ["It is 10:00:04.", ORDER], True),
        (CHAT, CHAT[2:], True),
        (CHAT, ["The parser is fixed.", "Go on."], True),
        (["On pears.", ORDER], ["On plums.", ORDER], False),
        ([LONG, ORDER], ["Well... it was removed.", ORDER], False),
        (["An example.", ">Yes.", "On pears.", ORDER], ["An example.", ">Yes.", "On plums.", ORDER], False),
        (["Read page 1"], ["Read page 12"], False),
        (["ticket 17", ORDER], ["ticket 18", ORDER], False),
        (["A blurb about Apple"], ["A blurb about Apple, and please try again"], True),
        (["A blurb about Apple"], ["A blurb about Apple\nKeep it whole"], True),
        (["A blurb about Apple"], ["A blurb about Apple Watch"], False),
        (["good"], ["not good"], False),
        (["Notes for release 1.2"], ["Notes for release 1.2.1"], False),
        (
            ["A refund.", ">Noted.", "More.", ">Yes.", "Grade it."],
            ["A parcel?", ">In Lyon.", "Grade it."],
            False,
        ),
    ],
)
def test_messages(failed, later, is_retry):
    assert prompt(*later).retries(prompt(*failed)) is is_retry


@pytest.mark.parametrize(
    ("failed", "later", "is_retry"),
    [
        ("Now: 2026-03-01T09:59:59.120Z.", "Now: 2026-03-01T10:00:02.007Z.", True),
        ("Now: 1772359199.12", "Now: 1772359202.5", True),
        ("Run 0b9e1c52-7d1f-4a55-9c1e-2f6a8d3b7e10", "Run 55aa01fe-1111-4bcd-8def-001122334455", True),
        ("Trace req_a8Xk29dLq1.", "Trace req_Zp4m7Tt0vb.", True),
        ("You work on ticket 17.", "You work on ticket 18.", False),
        ("Report on 2026-03-01.", "Report on 2026-03-02.", False),
        ("Read invoice2026001.pdf", "Read invoice2026002.pdf", False),
    ],
)
def test_instructions(failed, later, is_retry):
    assert prompt(ORDER, instructions=later).retries(prompt(ORDER, instructions=failed)) is is_retry


def test_a_feature_is_left_out():
    refused = prompt("Describe it.", instructions="Be brief.", media=(b"pear",))
    assert prompt("Describe it.", instructions="Be brief.").asks_without(refused)
    assert prompt("Be brief.\n\nDescribe it.\nReply in JSON.", media=(b"pear",)).asks_without(refused)
    assert not prompt("Describe it.", instructions="Be brief.", media=(b"plum",)).asks_without(refused)
    assert not prompt("Describe it.", instructions="Be rude.").asks_without(refused)
    assert not prompt("Brief 12").asks_without(prompt("Brief 1"))


@pytest.mark.parametrize(
    ("overflowed", "later", "copes"),
    [
        ([LONG, ORDER], [LONG[:500], ORDER], True),
        ([f"Summarise: {LONG}"], [f"Summarise: {LONG[:300]}\n[… truncated]\n{LONG[-300:]}"], True),
        ([f"Summarise: {LONG}"], [f"Part 2 of 5: {LONG[2000:4000]}"], True),
        ([LONG, LONG[::-1], ORDER], [LONG[:200], LONG[::-1][:200], ORDER], True),
        (CHAT, ["Summary of the conversation: the parser is fixed."], True),
        (CHAT, ["Fix the parser.", "The tests are left."], True),
        ([LONG, ORDER], ["On plums.", ORDER], False),
        ([f"{document(3, 300)}: {LONG}"], [f"{document(3, 300)}: {document(2, 100)}"], False),
        (["An example.", ">Yes.", LONG], ["An example.", ">Yes.", "On plums."], False),
        (CHAT, ["Fix the docs."], False),
        (["Hi", ">Hello!", LONG, ">Noted.", "And?"], ["Hi", ">Hello!", "Where is my parcel?"], False),
        *(
            ([f"Sum up: {LONG}"], [f"Sum up: {next}"], False)
            for next in ("It omitted the tax.", "👍", ".", "")
        ),
    ],
)
def test_after_an_overflow(overflowed, later, copes):
    assert prompt(*later).shortens(prompt(*overflowed)) is copes


def sent(path, **body):
    return Fingerprint.of(read_judged(path, {"model": "m", **body}))


@pytest.mark.parametrize(
    "about",
    [
        lambda item: sent(
            "/api/chat", messages=[{"role": "user", "content": "Caption it.", "images": [item]}]
        ),
        lambda item: sent("/api/generate", prompt="Caption it.", images=[item]),
        lambda item: sent("/v1/responses", input="Sum it up.", previous_response_id=item),
        lambda item: sent("/v1/responses", input="Go.", prompt={"id": "p", "variables": {"doc": item}}),
        lambda item: sent(
            "/v1beta/models/m:generateContent", contents=[{"parts": [{"text": "Go."}]}], cachedContent=item
        ),
    ],
)
def test_an_item_outside_the_text_is_part_of_the_request(about):
    assert about("a").retries(about("a")) and about("a").is_identical(about("a"))
    assert not about("b").retries(about("a")) and not about("b").is_identical(about("a"))
    assert about("b").resembles(about("a"))


def test_a_probe_and_the_pieces_of_an_input_cope():
    def chat(text, **more):
        return sent("/v1/chat/completions", messages=[{"role": "user", "content": text}], **more)

    assert chat("The real work.").follows_probe(chat("ping", think=True))
    assert not chat("The real work.").follows_probe(chat("ping"))
    assert not chat("The real work.").follows_probe(chat(LONG, think=True))
    assert not chat("I want a refund, sadly.").asks_without(chat("refund"))
    whole = sent("/v1/embeddings", input=LONG)
    assert sent("/v1/embeddings", input=[LONG[:4000], LONG[3900:]]).shortens(whole)
    assert not sent("/v1/embeddings", input=[LONG[:4000], "Something else."]).shortens(whole)
