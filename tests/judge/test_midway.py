"""`ends-midway`: prose that is cut below the limit and given a normal ending."""

from random import Random

import pytest

import shim
from shim.offline.prose import prose
from tests import builders
from tests.builders import FORMATS, PROSE
from tests.fake import HEALTHY, says
from tests.faults import rig
from tests.faults.test_incident import derived

CUT = PROSE[:-11]
STEPS = "Here is the plan for the first spring in the orchard:\n\n"
TABLE = STEPS + "| Tree | Gap |\n|---|---|\n| Apple | 4 m |\n"
CHINESE = (
    "果树最好在休眠期栽种，嫁接口要高出地面一掌。第一个夏天每周要浇透一次水。"
    "浇水太浅会让根系停留在土壤表层附近，到了旱季就很容易"
)
MASKED_CUT = [{"fault": "truncate", "keep": 0.6}, {"fault": "finish_reason", "to": "stop"}]


def warned(text, format="openai-chat", stream=False, claimed=None, **asking):
    path, request = builders.request(format, stream, **asking)
    body = builders.body(builders.ask(format, stream, **asking), text, claimed=claimed)
    verdict = shim.classify(path, request, body)
    assert verdict.kind == "ok"
    return verdict.has("ends-midway")


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("format", [*FORMATS, "ollama", "bedrock-converse"])
def test_a_cut_is_a_warning_in_every_format(format, stream):
    assert warned(CUT, format, stream)
    assert not warned(PROSE, format, stream)


@pytest.mark.parametrize(
    "text",
    [
        PROSE + "\n\nPrune in late winter, before the",
        PROSE + "\n\nThe second summer needs much le",
        PROSE + "\n\n**Pruning and Trai",
        STEPS + "1. Dig a wide hole.\n2. Spread the roots.\n3. **",
        STEPS + "- Dig a wide hole.\n- Spread the roots.\n- Fill it with the soil that you took o",
        STEPS + "```python\nfor tree in orchard:\n    tree.wat",
        STEPS + "\\[\nn = 40 \\times",
        TABLE + "| Pear | 5",
        CHINESE,
        "Die Bäume werden im Winter gepflanzt. Im ersten Sommer brauchen sie jede Woche sehr viel Wass",
    ],
)
def test_cuts(text):
    assert warned(text)


@pytest.mark.parametrize(
    "text",
    [
        "A Practical Guide to Planting and Watering Young Fruit Trees in Dry Regions",
        "How to plant and water young fruit trees when the summers are long and dry",
        "apple, pear, quince, medlar, plum, damson, cherry, apricot, peach, walnut, hazel",
        "yeah just plant them in winter and water once a week, that's what the mulch is for",
        PROSE + "\n\nFinal Answer: plant them in the winter",
        PROSE + "\n\nThe number of trees that fit on the plot is 42",
        PROSE + "\n\nBest regards,\nAnna from the nursery",
        PROSE + "\n\n— The orchard team at the old mill by the river",
        PROSE + " Hope this helps you get the trees off to a good start",
        PROSE + " Now go and get your hands dirty in the garden 🌳",
        PROSE + " You can read more about it at https://example.com/trees",
        PROSE + " Share a picture of your own first tree #orchard",
        PROSE + ' As growers say, "plant pears for your heirs."',
        PROSE + " DONE",
        PROSE + "\n\nA good subject would be:\n\nThe trees that you ordered are ready to plant",
        STEPS + "- Dig a wide hole\n- Spread the roots\n- Fill it with the soil that you took out",
        STEPS + "```python\nfor tree in orchard:\n    tree.water()\n```",
        TABLE + "| Pear | 5 m |",
        "def water(trees):\n    # Deeply. Once a week is enough.\n    return count if count else none_left",
        "SELECT name, planted FROM trees WHERE kind = 'apple' ORDER BY planted DESC",
        "The orchard sleeps in snow,\nThe roots hold fast in dark below,\nAnd wait for spring to come",
        CHINESE + "枯死。",
        "ควรปลูกต้นไม้ในช่วงพักตัว และรดน้ำให้ชุ่มสัปดาห์ละครั้งในฤดูร้อนแรก เพื่อให้รากหยั่งลึกลงไปในดิน",
    ],
)
def test_whole_texts_with_no_full_stop(text):
    assert not warned(text)


@pytest.mark.parametrize(
    "prompt", ["Explain planting, and stop mid-sentence.", "Don't end with a period.", "Write a poem."]
)
def test_the_request_can_explain_it(prompt):
    assert not warned(PROSE[:-1], prompt=prompt)
    assert warned(PROSE[:-1])


def test_a_stop_sequence_explains_it_if_it_could_have_struck_there():
    assert not warned(CUT, stop=["surface"])
    assert warned(CUT, stop=["\nObservation:"])
    assert not warned(CUT, "anthropic", claimed="stop_sequence", stop_sequences=["surface"])
    assert warned(CUT, "anthropic", stop_sequences=["surface"])


def test_a_prefill_is_part_of_the_text():
    rest = 'shallow watering keeps the roots of a young tree near the surface"'
    turns = [{"role": "user", "content": "A motto?"}, {"role": "assistant", "content": '"Remember that '}]
    assert not warned(rest, "anthropic", messages=turns)
    assert warned(rest, "anthropic")


def test_the_simulators_prose_is_whole():
    assert not any(warned(prose(Random(length), length)) for length in range(0, 2000, 50))


@pytest.mark.parametrize("stream", [False, True])
async def test_it_changes_nothing_unless_enforced(fake, proxy, post, stream):
    engine = await proxy(await fake(says(text=CUT), HEALTHY))
    response = await post(engine, stream=stream)
    assert response.data == builders.body(builders.ask("openai-chat", stream), CUT)
    assert engine.records[0].verdict.has("ends-midway")


async def test_enforced_a_whole_reply_is_retried(fake, proxy, post):
    engine = await proxy(await fake(says(text=CUT), HEALTHY), enforce="ends-midway")
    assert PROSE.encode() in (await post(engine)).data
    assert [attempt.verdict.kind for attempt in engine.records[0].attempts] == ["truncated", "ok"]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("format", FORMATS)
async def test_enforced_a_lasting_cut_is_admitted(fake, proxy, post, format, stream):
    engine = await proxy(await fake(says(text=CUT)), enforce="ends-midway")
    response = await post(engine, format, stream)
    got = shim.classify(*builders.request(format, stream), response.data, response.status)
    assert (got.kind, got.silent) == ("truncated", False)


@pytest.mark.parametrize(("enforce", "kind"), [((), "ok"), ("ends-midway", "truncated")])
async def test_chaos_plays_it_and_a_journal_gives_it_again(proxy, post, tmp_path, enforce, kind):
    async def verdict(scenario, **options):
        engine = await proxy("simulator", observe=True, enforce=enforce, **options)
        engine.play(scenario)
        await post(engine)
        return engine.records[0].kind, engine.records[0].verdict.has("ends-midway")

    journal = tmp_path / "journal.jsonl"
    assert await verdict(rig.scenario(*MASKED_CUT), journal=journal) == (kind, True)
    assert await verdict(derived(journal)) == (kind, True)
