"""Scenarios and shim.yaml: what a mistake is called, and what is no mistake."""

import codecs
import re
from pathlib import Path

import pytest

from shim.config.hosts import ProviderHosts
from shim.config.settings import Settings
from shim.config.yaml import MAX_BYTES, load, validate
from shim.errors import UsageError
from shim.faults.scenario import Scenario
from shim.stats.prices import PriceFile


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(text, model=Scenario):
        Path("f.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return load(Path("f.yaml"), model)

    return read


@pytest.fixture
def mistakes(read):
    def mistakes(text, model=Scenario):
        with pytest.raises(UsageError) as raised:
            read(text, model)
        return str(raised.value).splitlines()

    return mistakes


def test_a_scenarios_mistakes_come_all_at_once(mistakes):
    text = """\
seed: 1
seed: seven
phases:
  - faults:
      - fault: trunkate
        kep: 0.4
      - {fault: stall, at: midle, lasts: soon, chance: 150%}
\t- calls: 1
"""
    assert mistakes(text) == [
        'f.yaml:2:1: duplicate key "seed"; it is also on line 1',
        'f.yaml:2:7: seed: "seven": expected a whole number',
        'f.yaml:5:16: unknown fault "trunkate"; did you mean truncate?',
        'f.yaml:6:9: unknown key "kep"; did you mean keep?',
        'f.yaml:7:28: at: "midle": did you mean middle?',
        'f.yaml:7:42: lasts: "soon": expected a duration, such as 500ms, 2s or 1.5m',
        'f.yaml:7:56: chance: "150%": expected a number from 0 to 1 or a percentage',
        'f.yaml:8:1: a tab indents "- calls: 1"; YAML needs spaces',
        'f.yaml:8:4: phases: "calls: 1": never reached, because phase 1 has neither calls nor lasts',
    ]


def test_a_configs_mistakes_come_all_at_once(mistakes):
    text = """\
atempts: 200
hold: ful
listen: nine
min_chars:
upstream: mian
upstreams: {main: "https://llm.example.com"}
"""
    assert mistakes(text, Settings) == [
        'f.yaml:1:1: unknown key "atempts"; did you mean attempts?',
        'f.yaml:1:10: attempts: "200": expected a whole number from 1 to 100',
        'f.yaml:2:7: hold: "ful": did you mean full?',
        'f.yaml:3:9: listen: "nine": expected HOST:PORT, such as 127.0.0.1:8787',
        "f.yaml:4:1: min_chars is empty; expected a whole number, at least 0",
        'f.yaml:5:11: upstream: "mian": expected an http or https URL, or one of main, openai, anthropic,'
        " gemini, simulator; did you mean main?",
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "1:1: the file is empty, or holds only comments"),
        ("# later\n", "1:1: the file is empty, or holds only comments"),
        ("name: x", "1:1: a scenario needs phases or faults"),
        ("- fault: empty", "1:1: expected `key: value` pairs"),
        ("faults: [empty]", '1:10: faults: "empty": a fault is a mapping, such as {fault: empty}'),
        ("faults:\n- truncate: {}", "2:3: this needs a fault key; did you mean `fault: truncate`?"),
        ("faults: [{fault:empty}]", "1:10: this needs a fault key; put a space after the colon"),
        ("faults: [\n", "2:1: a value is missing here, or a [ or { above is not closed"),
        ("faults: [a\n", '1:9: this [ is not closed, or a comma is missing inside it: "faults: [a"'),
        ("about: 'a\nseed: 1", '1:8: this quote is never closed: "about: \'a"'),
        ("```yaml\nfaults: []\n```", '1:1: this is a Markdown fence; take it out: "```yaml"'),
        ("faults: []\n---\nseed: 1", '3:1: a second document starts here; a file holds one: "seed: 1"'),
        ("version: 2\nfaults: []", '1:10: version: "2": this shim reads version 1; upgrade shim'),
        ("phases: [{calls: 0}, {}]", '1:18: calls: "0": expected a whole number, over 0'),
        ("phases: [{calls: 1, lasts: 2s}]", '1:28: lasts: "2s": a phase has calls or lasts, not both'),
        ("faults: !!python/name:len []", "1:9: the tag !!python/name:len is not allowed"),
        ("seed: \x1b[2J", r'1:7: the character U+001B is not allowed in YAML: "seed: \x1b[2J"'),
    ],
)
def test_one_mistake_gets_one_message(mistakes, text, message):
    assert mistakes(text) == [f"f.yaml:{message}"]


@pytest.mark.parametrize(
    "line",
    [
        "upstream: llm.example.com/v1?key=hunter2hunter2",
        "upstream: htps://me:hunter2hunter2@llm.example.com",
        "attempts: sk-hunter2hunter2",
        'upstream: "https://llm.example.com/?key=hunter2hunter2',
    ],
)
def test_a_message_does_not_quote_a_key(mistakes, line):
    assert "hunter2" not in "".join(mistakes(line, Settings))


CLEAN = """\
about: café
faults:
  - {fault: drop_usage, chance: 0.5}
  - fault: stall
    at: middle
    lasts: 1.5
    keep_alive: true
    chance: 0.5
"""
SAME = {
    "bom": codecs.BOM_UTF8 + CLEAN.encode(),
    "utf-16": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 without a bom": CLEAN.encode("utf-16-be"),
    "ansi": CLEAN.encode("cp1252"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "case": CLEAN.upper().replace("CAFÉ", "café"),
    "hyphens": CLEAN.replace("_", "-"),
    "fullwidth": CLEAN.replace("stall", "ｓｔａｌｌ"),
    "percent": CLEAN.replace("0.5", "50%"),
    "seconds": CLEAN.replace("1.5", "1.5 s"),
    "milliseconds": CLEAN.replace("1.5", "1500ms"),
    "yes": CLEAN.replace("true", "yes"),
    "anchor": CLEAN.replace("0.5}", "&half 0.5}").replace(": 0.5", ": *half"),
    "merge": CLEAN.replace("- {", "- &first {").replace("    chance: 0.5", "    <<: *first"),
    "pasted": CLEAN.replace("  ", "\xa0\xa0"),
    "tabs after colons": CLEAN.replace(": ", ":\t"),
    "document marks": f"---\n{CLEAN}...\n",
    "an empty section": f"{CLEAN}replies:\n  # - text: hi\n",
}


@pytest.mark.parametrize("form", SAME)
def test_files_as_people_save_and_type_them(read, form):
    stall = {"fault": "stall", "at": "middle", "lasts": 1.5, "keep_alive": True, "chance": 0.5}
    expected = Scenario(about="café", faults=[{"fault": "drop_usage", "chance": 0.5}, stall])
    assert read(SAME[form]) == expected


def test_the_users_own_words_stay_as_typed(read):
    scenario = read("name: 1.10\nabout: no\nreplies: [{json: {Top-Score: 3}}]")
    assert (scenario.name, scenario.about, scenario.replies[0].data) == ("1.10", "no", {"Top-Score": 3})
    settings = read("Min-Chars: 5\nHOLD: Full\nupstreams: {My-Host: simulator}", Settings)
    assert (settings.min_chars, settings.hold, [*settings.upstreams]) == (5, "full", ["My-Host"])


@pytest.mark.parametrize("quotes", ["“”", "‘’", "„“", "””"])
@pytest.mark.parametrize(
    ("model", "text"),
    [
        (Settings, 'rules: [{when: {model: "glm-*", host: "*.test"}}]'),
        (Settings, 'side_call: "Write a title"\nmust_survive: ["order 12"]\nexpect_call: "run_*"'),
        (Settings, 'intercept_host: "*.test"\nallow_host: "*"'),
        (Scenario, 'faults: [{fault: empty, when: {model: "glm-*", tool: "*", prompt: "it’s late"}}]'),
        (PriceFile, 'prices: [{upstream: "zai", model: "glm-*", input: 1, output: 2}]'),
    ],
)
def test_curled_quotes_are_no_part_of_what_is_sought(read, model, text, quotes):
    curled = re.sub('"(.*?)"', rf"{quotes[0]}\1{quotes[1]}", text)
    assert read(curled, model) == read(text, model)


def test_curled_quotes_stay_in_a_reply_and_in_a_regular_expression(read):
    (reply,) = read("replies: [{text: “Hello”, when: {regex: “.*”, prompt: “a” or “b”}}]").replies
    assert (reply.text, reply.when.regex, reply.when.prompt) == ("“Hello”", "“.*”", "“a” or “b”")


def test_a_merge_conflict_is_named(mistakes):
    text = "faults:\n<<<<<<< HEAD\n  - fault: empty\n=======\n  - fault: tiny\n>>>>>>> theirs\n"
    assert mistakes(text) == ['f.yaml:2:1: this is a merge conflict; resolve it: "<<<<<<< HEAD"']


@pytest.mark.parametrize("hosts", ["a.test, b.test", "a.test,b.test", "a.test b.test", "a.test;b.test"])
def test_several_hosts_in_one_value_are_refused(read, hosts):
    with pytest.raises(UsageError, match=f"{hosts}: expected a host, such as"):
        ProviderHosts(read(f"intercept_host: {hosts}", Settings).intercept_host)


LAUGHS = "a: &a [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"{name}: &{name} [{', '.join([f'*{last}'] * 9)}]\n"
    for last, name in zip("abcdefgh", "bcdefghi", strict=True)
)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("#" * (MAX_BYTES + 1), "1:1: the file is over 256 KiB"),
        ("- " * 5000, "1:65: this is nested over 32 levels deep"),
        (LAUGHS, "5:12: the file has over 20,000 values, counting aliases"),
        ("a: &a [*a]", "1:8: no anchor above has this name"),
    ],
    ids=["size", "depth", "aliases", "cycle"],
)
def test_limits(mistakes, text, message):
    (said,) = mistakes(text)
    assert said.startswith(f"f.yaml:{message}")


def test_a_flood_of_mistakes_is_cut_short(mistakes):
    said = mistakes("faults:\n" + "- fault: emty\n" * 60)
    assert (len(said), said[-1]) == (51, "and 10 more")


def test_a_missing_file(tmp_path):
    with pytest.raises(UsageError, match=r"cannot read .*none.yaml: No such file"):
        load(tmp_path / "none.yaml", Scenario)


def test_values_from_code_get_the_same_help():
    assert validate({"Min-Chars": 5}, Settings, "marker").min_chars == 5
    with pytest.raises(UsageError, match=r'^marker: unknown key "hld"; did you mean hold\?$'):
        validate({"hld": "full"}, Settings, "marker")
