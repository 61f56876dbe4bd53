"""Repetitive data is no loop, a loop is cut while it happens, and a file gets the live verdict."""

import base64
import json
from random import Random

import pytest

from shim.judge import judge
from shim.wire import read_reply
from tests.builders import FORMATS, PROSE, ask, body, frames
from tests.fake import HANG, Answer

LOOP = "Then check the ties on every tree again. "
ROW = "pump-7,idle,NULL\n"
DATA = {
    "C array": "const uint8_t page[] = {\n" + ("  " + "0xFF, " * 16 + "\n") * 300 + "};\n",
    "fenced grid": "```js\n[\n" + ("  [" + "false, " * 40 + "],\n") * 90 + "]\n```",
    "HTML": "<table>\n" + "  <tr><td>Your name here</td><td></td></tr>\n" * 500 + "</table>",
    "CSV": "name,state,value\n" + ROW * 1500,
    "Markdown": "| not yet known | none |\n" * 900,
    "base64": base64.b64encode(b" " * 20_000).decode(),
    "hex dump": "de ad be ef " * 2000,
    "JSON": json.dumps([{"note": "no reading was taken"}] * 800),
    "words in brackets": "[" + "grass, " * 3000 + "grass]",
    "YAML": "- state: idle\n" * 1500,
    "assembly": "    nop\n" * 2500,
    "SQL": "INSERT INTO seats VALUES (0, NULL);\n" * 600,
    "large blocks": ("ha " * 999 + "ho ") * 30,
    "blank canvas": "```\n+\n" + (" " * 100 + "\n") * 40 + "+\n```",
}


def kind(prompt="How do I plant?", stream=True, limit=1000, **reply):
    asked = ask("openai-chat", stream, prompt=prompt, tools=True, limit=limit)
    return judge(asked, read_reply(asked, body(asked, **reply))).kind


def written(text):
    return json.dumps({"path": "out.txt", "text": text})


@pytest.mark.parametrize("name", DATA)
def test_data_that_comes_to_an_end_is_sound(name):
    assert kind(text=DATA[name]) == kind(text=DATA[name], stream=False) == "ok"
    assert kind(call=written(DATA[name])) == "ok"


@pytest.mark.parametrize(
    ("prompt", "text"),
    [
        ("Give me a blank map.", "0," * 60_000),
        (f"Schreibe 500 Mal: {LOOP}", LOOP * 500),
        ("Say your last sentence 200 times.", LOOP * 200),
        ("Translate:\n" + "Die Pumpe steht still.\n" * 300, "The pump is idle.\n" * 300),
    ],
    ids=["uniform data", "a counted phrase", "copies", "supplied"],
)
def test_the_request_explains_repetition(prompt, text):
    assert (kind(prompt, text=text), kind(text=text)) == ("ok", "degenerate")


def test_data_that_was_asked_for_and_met_the_limit_is_only_cut():
    cut = {"text": "0," * 2000, "ending": "length"}
    assert (kind("A blank map, please.", **cut), kind(**cut)) == ("truncated", "degenerate")


def test_one_mark_from_the_start_to_a_small_limit_is_a_loop():
    assert kind(text="!" * 256, ending="length") == "degenerate"


def test_a_whole_response_is_judged_by_its_end():
    assert kind(text="[" + "0, " * 40_000 + "0]", stream=False) == "ok"


def test_a_sentence_of_the_prompt_is_no_excuse():
    assert kind(f"Is this good advice? {LOOP}", text=LOOP * 200) == "degenerate"


@pytest.mark.parametrize(
    ("prompt", "reply"),
    [
        ("Go on.", {"text": "[" + "0, " * 30_000}),
        ("A blank map, please.", {"text": "0," * 180_000}),
        ("Go on.", {"reasoning": "Wait, so f(x) must be the same as before, I think. " * 150}),
        ("Go on.", {"text": "请再检查一遍。" * 1000}),
        ("Go on.", {"call": '{"path": "a", "text": "' + LOOP * 600}),
        ("Leave it empty.", {"call": '{"path": "a",' + "\n " * 2000}),
    ],
    ids=["data", "data that was asked for", "reasoning", "Chinese", "prose in a call", "blanks in a call"],
)
async def test_what_never_ends_is_cut_while_it_happens(fake, proxy, post, prompt, reply):
    events = frames(body(ask("openai-chat", True), **reply))[:-3]
    upstream = await fake(Answer([b"".join(events), HANG]))
    response = await post(await proxy(upstream, attempts=1), stream=True, tools=True, prompt=prompt)
    assert b"shim_degenerate" in response.data
    await upstream.seen[0].closed.wait()


async def test_a_file_gets_the_live_verdict_however_the_bytes_are_chunked(fake, proxy, post):
    random, upstream, kinds = Random(4), await fake(), set()
    shim = await proxy(upstream, attempts=1)
    for _ in range(40):
        unit, rope = random.choice([(LOOP, 4096), (" \n", 2048), (ROW, 65_536), ("so ", 4096)])
        text = PROSE + unit * int(rope * random.uniform(0.9, 1.3) / len(unit)) + random.choice(["", PROSE])
        format = random.choice(FORMATS)
        asked = ask(format, True, tools=True)
        data = body(asked, **random.choice([{"text": text}, {"call": written(text)}]))
        cuts = sorted(random.sample(range(1, len(data)), random.choice([0, 3, 60])))
        upstream.answers = [Answer([data[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True)])]
        await post(shim, format, stream=True, tools=True)
        assert shim.records[-1].kind == judge(asked, read_reply(asked, data)).kind
        kinds.add(shim.records[-1].kind)
    assert kinds == {"ok", "degenerate"}
