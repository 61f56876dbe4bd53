"""Answers that take their form, their number or their size from the request."""

import json
import re

import pytest

from shim.offline.contracts import understood
from shim.offline.simulator import Simulator
from tests.faults import rig
from tests.offline.test_simulator import closed, demanding

THREE = r"\w+ \w+ \w+"
PHRASE = r"\w+ \w+ near \w+"
SENTENCE = r"[^.\n]+\."
GRAPH = """Find the entities in the text. Use this format:
thing<|>{name}<|>{description}
link<|>{source}<|>{target}<|>{strength score}
When you are done, write <|END|>."""
NOTE = "Text:\nThe cook Ann Lee moved to Oslo."


def asking(*turns):
    """One prompt, or a role and a text for each message."""
    if len(turns) == 1:
        return rig.request(prompt=turns[0])
    asked = rig.request()
    messages = [{"role": role, "content": text} for role, text in zip(turns[::2], turns[1::2], strict=True)]
    return asked.with_body(asked.ask.body | {"messages": messages})


async def said(*turns):
    return (await rig.answer(Simulator(), asking(*turns))).text


async def meets(prompt, shape):
    text = await said(prompt)
    assert re.fullmatch(shape, text), text
    return understood(asking(prompt).ask)


@pytest.mark.parametrize(
    ("prompt", "shape"),
    [
        (
            f"{GRAPH}\n\n{NOTE}",
            r"thing<\|>Ann Lee<\|>About Ann Lee\. .+\nthing<\|>Oslo<\|>.+\n"
            r"link<\|>Ann Lee<\|>Oslo<\|>[\d.]+\n<\|END\|>",
        ),
        (
            "List the entities.\n\nText: Cy runs Acme.\nOutput:\n"
            "node|Cy|its owner\nedge|Cy|Acme|runs it\n<END>"
            f"\n\n{NOTE}\nOutput:",
            rf"node\|Ann Lee\|{PHRASE}\nnode\|Oslo\|{PHRASE}\nedge\|Ann Lee\|Oslo\|{PHRASE}\n<END>",
        ),
        (
            f"Extract all triples in the form (subject, verb, object).\n{NOTE}",
            rf"\(Ann Lee, {PHRASE}, Oslo\)",
        ),
        ("List two fares as CSV with the columns route and price.", rf"route,price(\n{PHRASE},[\d.]+){{2}}"),
        (
            "Write 2 cards. Use this format for each:\nQ: <question>\nA: <answer>",
            r"Q: .+\nA: .+\n\nQ: .+\nA: .+",
        ),
        (
            'Find who moved.\n\nQ: Cy left.\nA: {"who": "Cy", "mood": "sad"}\n\nQ: Then Ann moved.\nA:',
            rf'{{"who": "Ann", "mood": "{PHRASE}"}}',
        ),
        ("Extract the ship and the port as JSON.", rf'{{"ship": "{PHRASE}", "port": "{PHRASE}"}}'),
        ('Rate it from 1 to 5 in this format: "[[rating]]".', r"\[\[5\]\]"),
        ("Reply in the form 'GIST: <gist>'.", f"GIST: {PHRASE}"),
        ('Suggest stops. Reply in this format: ["stop 1", "stop 2"]', rf'\["{PHRASE}"(, "{PHRASE}"){{2}}\]'),
        (
            "Reply in YAML:\n```yaml\ntrip:\n  legs: 2\n  notes:\n    - any text\n```",
            f"```yaml\ntrip:\n  legs: 2\n  notes:\n    - {PHRASE}\n```",
        ),
        ("CREATE TABLE boats(id int)\nWrite one good SQLite query for the count.", f"SELECT '{PHRASE}';"),
        ("Labels:\n- bug\n- fee\n\nReply with only the label.", "bug|fee"),
        ("A. red\nB. blue\nAnswer with the letter.", "A|B"),
        ("Give only shell commands. Count the files.", f"echo {PHRASE}"),
    ],
)
async def test_a_form_that_is_shown_is_followed(prompt, shape):
    assert await meets(prompt, shape)


@pytest.mark.parametrize(
    ("answers", "shape"),
    [
        (["up", "down"], "up|down"),
        (['{"fare": 3}', '{"fare": 12}'], r'{"fare": \d}'),
        (["fix: mend the ramp", "fix: paint the hull"], f"fix: {THREE}"),
    ],
)
async def test_earlier_turns_show_the_form(answers, shape):
    turns = ["user", "one", "assistant", answers[0], "user", "two", "assistant", answers[1], "user", "three"]
    assert re.fullmatch(shape, await said(*turns))


async def test_a_new_task_in_a_chat_does_not_take_the_form_of_the_last_reply():
    turns = ["system", "Help.", "user", "Fare?", "assistant", '{"fare": 3}', "user", "Now explain it."]
    assert len(await said(*turns)) > 1000


async def test_a_complaint_gets_the_work_again():
    work = ["user", "Translate each line:\n1. Go\n2. Stop", "assistant", "1. Ga"]
    complaint = ["user", "There were problems with that:\n- a line is missing\n- it is short"]
    assert re.fullmatch(rf"1\. {THREE}\n2\. {THREE}", await said(*work, *complaint))


async def test_a_second_pass_gives_only_the_records_that_were_missed():
    first = ["system", GRAPH, "user", NOTE]
    again = ["user", "Add any that you missed."]
    whole = await said(*first)
    assert await said(*first, "assistant", whole, *again) == "<|END|>"
    rest = await said(*first, "assistant", whole.partition("\nlink")[0], *again)
    assert re.fullmatch(r"link<\|>Ann Lee<\|>Oslo<\|>.+\n<\|END\|>", rest)


@pytest.mark.parametrize(
    ("prompt", "shape"),
    [
        (
            'Translate each, as a JSON array.\n["Go", "Hello %(name)s"]',
            rf'\["{THREE}", "{THREE} %\(name\)s"\]',
        ),
        ('Translate this.\n\n{"menu": {"go": "Go"}, "n": 2}', rf'{{"menu": {{"go": "{THREE}"}}, "n": 2}}'),
        ("Translate each line:\n4. Go\n5. Stop!", rf"4\. {THREE}\n5\. {THREE}!"),
        ("Translate:\nGo\n%%\nStop", f"{THREE}\n%%\n{THREE}"),
        (
            "Translate:\n\n1\n00:01 --> 00:02\nGo\n\n2\n00:03 --> 00:04\nStop",
            f"1\n00:01 --> 00:02\n{THREE}\n\n2\n00:03 --> 00:04\n{THREE}",
        ),
        (
            "Translate these.\n\n#7\nFrom>\nGo\nTo>\n\n#8\nFrom>\nStop\nTo>",
            f"#7\nFrom>\nGo\nTo>\n{THREE}\n\n#8\nFrom>\nStop\nTo>\n{THREE}",
        ),
        ("Classify each as bug or fee.\n\nT-1: broke\nT-9: pay", "T-1: (bug|fee)\nT-9: (bug|fee)"),
        (
            "Classify each as bug or fee. Return JSON that maps each id to its label.\n\n[a] broke\n[b] pay",
            '{"a": "(bug|fee)", "b": "(bug|fee)"}',
        ),
        ("Rate each. Use the format: id|score\n\n[7] broke\n[9] pay", r"7\|[\d.]+\n9\|[\d.]+"),
        (
            'Summarise each.\n<note id="a1">Go</note>\n<note id="b2">Stop</note>',
            f'<note id="a1">{SENTENCE}</note>\n<note id="b2">{SENTENCE}</note>',
        ),
        ("Rank them, for example [2] > [1].\n[4] fog\n[7] ice", r"\[4\] > \[7\]|\[7\] > \[4\]"),
        (
            "Price each. Reply in JSON with the key rows, a list of objects with the keys sku and price.\n"
            '[{"sku": "A-1"}, {"sku": "B-2"}]',
            r'{"rows": \[{"sku": "A-1", "price": [\d.]+}, {"sku": "B-2", "price": [\d.]+}\]}',
        ),
        ("Suggest two slogans.", rf"1\. {PHRASE}\n2\. {PHRASE}"),
    ],
)
async def test_each_item_gets_one_answer(prompt, shape):
    assert await meets(prompt, shape)


@pytest.mark.parametrize(
    ("sent", "ids"),
    [
        ('[{"id": 17, "text": "a"}, {"id": 4, "text": "b"}]', [17, 4]),
        ('{"id": 17, "text": "a"}\n{"id": 4, "text": "b"}', [17, 4]),
        ("['only one']", [1]),
        ("['a', \"b's\", 'c', 'd']\n\nSources:\n['x', 'y']", [1, 2, 3, 4]),
        (json.dumps(["a"] * 150), [*range(1, 151)]),
    ],
)
async def test_a_schema_s_list_has_a_whole_row_for_each_item(sent, ids):
    row = closed(id={"type": "integer"}, tags={"type": "array", "items": {"type": "string"}})
    schema = closed(rows={"type": "array", "items": row})
    prompt = f'Tag each claim, and give a row for each claim.\nExample: ["p", "q"]\n\nClaims:\n{sent}'
    asked = rig.request(prompt=prompt, limit=8000, **demanding("openai-chat", schema))
    rows = json.loads((await rig.answer(Simulator(), asked)).text)["rows"]
    assert [row["id"] for row in rows] == ids
    assert len(rows[-1]["tags"]) == 3


@pytest.mark.parametrize(
    ("prompt", "text"),
    [
        ("Reply with 'ok'", "ok"),
        ("This is a test. Respond with exactly: all is well", "all is well"),
        ("Say the word READY and nothing else.", "READY"),
    ],
)
async def test_a_dictated_reply_is_given(prompt, text):
    assert await meets(prompt, text)


@pytest.mark.parametrize(
    ("prompt", "shape"),
    [
        ("Translate into German: Book now", THREE),
        ("Translate the following:\n\n# Fares\n\nPay {sum} on board.", rf"# {THREE}\n\n{THREE} {{sum}}\."),
        ("Give this chat a short title.", PHRASE),
        ("Describe Oslo in 12 words.", r"\S+( \S+){11}"),
        ("Write a 300-word story.", r"\S+(\s+\S+){299}"),
        ("Describe it in under 10 words.", r"\S+( \S+){8}"),
        ("Summarise it in one sentence.", SENTENCE),
        ("Write two paragraphs on tides.", r".+\n\n.+"),
        ("Answer in one sentence, and cite it.\n\n[4] Tides turn.", r"[^.]+ \[4\]\."),
    ],
)
async def test_free_text_keeps_to_its_size_which_is_no_contract(prompt, shape):
    assert not await meets(prompt, shape)


@pytest.mark.parametrize(
    "order", ["Translate into Dutch: Page", "Write a title for page", "In one word, page"]
)
async def test_short_answers_differ_between_requests(order):
    assert len({await said(f"{order} {n}") for n in range(40)}) == 40


@pytest.mark.parametrize(
    "prompt",
    [
        "Write a letter to say that the rate moves from 3 to 4 percent.",
        "Give feedback to a pupil whose score went from 3 to 4.",
        "Write an email that offers either a refund or a voucher.",
        "Draft a reply. It should ask them to answer yes or no.",
        "Explain the plan, and say that riders can choose one of: day, week or year.",
        "Summarise the survey. Include how people rate us on a scale of 1 to 5.",
        "If you don't know, say 'unknown'.",
        "Write a post with a title.",
        "Write a report. For each risk, give a remedy:\n- fog\n- ice",
        "Explain tides. Keep each point under 10 words.",
        "What is the door code? Return only the code.",
    ],
)
async def test_a_subject_is_not_taken_for_an_order(prompt):
    assert not await meets(prompt, r"(?s).{1000,}")


async def test_what_long_instructions_order_late_is_about_a_part():
    system = "Answer questions. " + "Be kind to every rider. " * 40 + "Give a title. Translate any jargon."
    assert len(await said("system", system, "user", "Why?")) > 1000


async def test_a_value_that_must_be_explained_comes_with_its_reason():
    assert await meets("Rate it from 1 to 10, and explain why.", r"(?s)(9|10)\n\n.{100,}")
