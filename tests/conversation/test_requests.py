"""The signals that one request is enough for."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

import shim
from shim.conversation.observer import Memory, Observer
from shim.judge import Contract
from shim.judge.table import CONVERSATION_WARNINGS
from shim.wire import Reply, Usage, read_ask
from tests.builders import FORMATS, PROSE, cases
from tests.histories import MARKER, ask, said, text, used, user, warned

RECORD = {
    "id": 7,
    "ok": True,
    "rate": -1.5e-7,
    "rows": [{"n": [n, None], "by": 'Zoë "Z" 🍎}'} for n in range(9)],
}
STEP = json.dumps({"step": 2, "report": PROSE * 3, "action_required": True})
LABELLED = [case for case in cases().values() if {"warning", "no_warning"} & case["expect"].keys()]
START = user("Begin.")


def found(turns, format="openai-chat", contract=None, **options):
    signals = warned(Memory(), ask(turns, format, **options), contract or Contract())
    return {signal.name: signal.detail for signal in signals}


@pytest.mark.parametrize("case", LABELLED, ids=lambda case: case["id"])
def test_classify_gives_the_labelled_warnings(case):
    verdict = shim.classify(case["request"]["url"], case["request"]["body"], case["response"]["body"])
    assert verdict.kind == "ok"
    assert {s.name for s in verdict.signals} & {*CONVERSATION_WARNINGS} == {case["expect"].get("warning")} - {
        None
    }


@pytest.mark.parametrize("format", FORMATS)
def test_a_cut_has_its_place_its_length_and_its_last_key(format):
    turns = START + used("read", {}, STEP[:400]) + said("Read.") + user("And now?")
    detail = "JSON in the tool result in message 3 stops after 400 characters; "
    detail += 'the last key that survived is "report"'
    assert found(turns, format) == {"cut-json-in-prompt": detail}
    assert "the instructions stops after 400" in found(START, format, system=STEP[:400])["cut-json-in-prompt"]
    for arguments in (STEP[:200] + "...[truncated]", {"data": STEP[:200]}):
        detail = found(START + used("save", arguments, "ok"), format)["cut-json-in-prompt"]
        assert "the call to save in message 2 stops after 200" in detail


@pytest.mark.parametrize("indent", [None, 2])
def test_a_result_cut_at_any_length_is_found(indent):
    whole = json.dumps(RECORD, indent=indent)
    assert [n for n in range(40, len(whole) + 1) if not found(START + used("read", {}, whole[:n]))] == [
        len(whole)
    ]


@pytest.mark.parametrize(
    "around",
    ["Data: %s", "Data:\n%s\n\nGo on.", "```json\n%s\n```", "<d>%s</d>\nGo on.", '- %s…\n- {"a": 1}'],
)
def test_a_slice_among_prose_is_found_with_its_length(around):
    for shift in range(45):
        whole = json.dumps({"pad": "x" * shift} | RECORD)
        length = re.search(r"after (\d+)", found(user(around % whole[:200]))["cut-json-in-prompt"])
        assert int(length[1]) in (199, 200), shift  # a last space is not told from the text around it
        assert not found(user(around % whole))


@pytest.mark.parametrize(
    "prompt",
    [
        f'Answer like {{"note": "{PROSE}", "more": ...}}',
        f'Answer like {{\n  "note": "{PROSE}",\n  ...\n}}',
        f'{{"note": "{PROSE}", "score": <0 to 5>}}',
        f'{{"note": "{PROSE}\n{PROSE}", "n": 1}}',
        f'x = {{"note": "{PROSE}",\n     "ok": True, "n": count}}',
        f'{{\n  "note": "{PROSE}", // why\n  "n": 1\n}}',
        f'+{{"note": "{PROSE}",\n+"n": 1}}',
        f"body = ('{{\"note\": \"{PROSE}'\n  ' and so on\"' + rest)",
        'Complete this: {"name": "',
        json.dumps({"old": '{"note": "a piece of a file that an edit replaces, and'}),
    ],
)
def test_code_templates_and_examples_are_not_cuts(prompt):
    assert not found(user(prompt))


@given(
    st.lists(
        st.sampled_from([*'{}[]":,\\\n\t…\ud83c', '{"a": ', '"{\\"', "nul", "...", "x" * 50]), max_size=30
    )
)
def test_any_text_is_read_and_whole_json_is_never_a_cut(pieces):
    assert found(user("".join(pieces))).keys() <= {"cut-json-in-prompt"}
    assert not found(user(f"Data: {json.dumps({'a': ['-' + ''.join(pieces)]}, indent=1)}\nGo on."))


def test_a_prefill_is_not_a_cut():
    assert not found(START + said(STEP[:400]), "anthropic")


def test_a_key_that_is_data_is_not_quoted():
    detail = found(user(json.dumps({"ann@example.com": PROSE})[:100]))["cut-json-in-prompt"]
    assert detail == "JSON in message 1 stops after 100 characters"


@pytest.mark.parametrize(
    "unit",
    ["{", '{"', '{"a":', '{"a":1}\n', '{"a":x\n', '"{\\"a" ', "{" + " " * 39, '{"a":"' + "x" * 9 + '"\t'],
)
def test_hostile_text_does_not_hide_a_cut_in_the_last_message(unit):
    turns = user(unit * (1_000_000 // len(unit))) + said("So?")
    assert found(turns + user("Well?")).keys() <= {"cut-json-in-prompt"}
    assert "message 3" in found(turns + user(STEP[:400]))["cut-json-in-prompt"]


def test_the_end_of_a_very_long_listing_is_read():
    assert "after 400" in found(user('{"a": 1}\n' * 50_000 + STEP[:400]))["cut-json-in-prompt"]


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(
    ("name", "fires"),
    [
        ("headroom_retrieve", True),
        ("mcp__headroom__headroom_retrieve", True),
        ("mcp__a_server__headroom_retr", True),
        (f"mcp__{'s' * 51}__headro", True),
        ("mcp__headroom__headroom_compress", False),
        ("mcp__headroom__head", False),
        ("retrieve", False),
    ],
)
def test_retrieval_tools_are_known_by_name(format, name, fires):
    assert ("retrieval-recompressed" in found(START + used(name, {"hash": "a"}, MARKER), format)) is fires


def test_only_a_retrievals_own_result_counts():
    read, got = used("read", {}, MARKER), used("headroom_retrieve", {"hash": "a"}, PROSE)
    assert not found([*START, read[0], got[0], got[1], read[1]])
    assert not found(START + used("headroom_retrieve", {"hash": "a"}, MARKER) + got)
    assert not found(START + used("headroom_retrieve", {}, text(900) + MARKER + text(900)))
    partly = text(2000) + "\n[100 items compressed to 10. Retrieve more: hash=abcdef012345]"
    assert "retrieval-recompressed" in found(START + used("headroom_retrieve", {}, partly))


def test_markers_and_tools_can_be_added():
    turns = START + used("mcp__docs__expand_ref", {}, "[[ref 12]]")
    contract = Contract(markers=(re.compile(r"\[\[ref \d+\]\]"),), retrieval_tools=("expand_*",))
    assert not found(turns)
    assert "retrieval-recompressed" in found(turns, contract=contract)


@pytest.mark.parametrize("format", FORMATS)
def test_a_loop_is_the_same_call_with_the_same_result(format):
    def loop(step, times=4):
        return found(START + [turn for n in range(times) for turn in step(n)], format).get("tool-loop")

    def stuck(_):
        return used("read", {"path": "a"}, "No such file.")

    assert loop(stuck, 6) == "the same call to read got the same result 6 times in a row"
    assert "calls to read and list" in loop(lambda n: stuck(n) + used("list", {}, "b"))
    assert loop(lambda n: said(f"Try {n}.") + stuck(n) + user("Reminder: be careful."))
    assert not loop(stuck, 3)
    assert not loop(lambda n: used("poll", {}, f"{n}% done"), 9)
    assert not loop(lambda n: used("write", {"path": n}, "ok"), 9)
    assert not loop(lambda n: used("edit", {"line": n}, "ok") + used("test", {}, "1 failed"), 9)
    assert not loop(lambda n: said("Done.") + user("Look again.") + stuck(n), 9)
    assert not loop(lambda n: stuck(n) if n < 8 else used("list", {}, "b"), 9)


def test_screenshots_that_differ_are_not_a_loop():
    shots = [used("look", {}, [{"type": "image", "source": {"data": f"{n}"}}]) for n in range(6)]
    assert not found(START + [turn for shot in shots for turn in shot], "anthropic")


@pytest.mark.parametrize("format", FORMATS)
def test_a_result_needs_its_call(format):
    call, result = used("read", {}, "18 mm")
    assert "message 2 is the result of" in found([*START, result], format)["orphaned-tool-result"]
    assert not found([*START, call, result], format)


def test_a_call_that_the_provider_holds_is_not_missing():
    asked = ask(used("read", {}, "18 mm")[1:], "openai-responses")
    asked.history.insert(0, {"type": "item_reference", "id": "fc_1"})
    assert not warned(Memory(), asked, Contract())


@pytest.mark.parametrize(
    ("turns", "usage", "fires"),
    [
        (user(text(40_000)), Usage(4096), True),
        (user("果樹園の木に水をやる。" * 4000), Usage(2048), True),
        (user(text(40_000)), Usage(8000), False),
        (user(text(40_000)), Usage(0), False),
        (user(text(40_000)), None, False),
        (user(text(40_000)), Usage(20, native={"prompt_tokens_details": {"cached_tokens": 9000}}), False),
        (user(text(40_000)), Usage(2050, native={"prompt_tokens_details": {"cached_tokens": 2048}}), True),
        (user(("name" + " " * 70 + "-" * 60 + "\n") * 300), Usage(1500), False),
        (START + said(f"<think>{text(40_000)}</think>Yes.") + user("Why?"), Usage(30), False),
    ],
)
def test_a_prompt_is_truncated_if_far_fewer_tokens_were_counted(turns, usage, fires):
    signals, _ = Observer(Memory(), ask(turns), Contract(), 0, "c").answered(
        ask(turns), Reply(usage=usage), 0, ()
    )
    assert [signal.name for signal in signals] == ["prompt-truncated"] * fires


@pytest.mark.parametrize("tools", [("read", "read"), ("read", "list")])
def test_results_without_ids_pair_with_their_calls_in_order(tools):
    calls = [{"functionCall": {"name": name, "args": {"n": n}}} for n, name in enumerate(tools)]
    results = [{"functionResponse": {"name": name, "response": {"n": n}}} for n, name in enumerate(tools)]
    turns = [("user", [{"text": "Go."}]), ("model", calls), ("user", results)]
    body = {"contents": [{"role": role, "parts": parts} for role, parts in turns]}
    asked = read_ask("/v1beta/models/m:generateContent", json.dumps(body).encode())
    assert [result.call.input["n"] for result in asked.tool_results] == [0, 1]
