"""`shim scenario`, and the files that it generates."""

import json
import os
import re
from pathlib import Path

import jsonschema
import pytest
from click.testing import CliRunner
from ruamel.yaml import YAML

from shim.cli.scenario import scenario
from shim.errors import UsageError
from shim.faults import library
from shim.faults.authoring import reference
from shim.faults.registry import registry

ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "120")


def run(*arguments):
    return CliRunner().invoke(scenario, arguments, catch_exceptions=False)


@pytest.fixture(scope="module")
def editor():
    schema = reference.schema()
    validator = jsonschema.validators.validator_for(schema)
    validator.check_schema(schema)
    return lambda text: validator(schema).is_valid(YAML(typ="safe").load(text))


@pytest.mark.parametrize(
    ("arguments", "file"),
    [("schema", "scenarios/scenario.schema.json"), ("faults --markdown", "docs/reference/faults.md")],
)
def test_committed_copies_are_current(arguments, file):
    current = run(*arguments.split()).stdout == (ROOT / file).read_text()
    assert current, f"{file} is out of date; run: shim scenario {arguments} > {file}"


def test_an_editor_accepts_the_library_and_every_fault(editor):
    assert [name for name in library.names() if not editor(library.find(name).read_text())] == []
    assert editor(json.dumps({"faults": [{"fault": name} for name in registry()]}))
    assert editor("faults: [{fault: stall, lasts: 1.5 s, every: 2, chance: 50%}]")


@pytest.mark.parametrize(
    "text",
    [
        "name: nothing",
        "faults: [{fault: emtpy}]",
        "faults: [{keep: 0.5}]",
        "faults: [{fault: empty, keep: 0.5}]",
        "faults: [{fault: truncate, keep: 1}]",
        "faults: [{fault: stall, lasts: soon}]",
        "faults: [{fault: stall, when: {modle: a}}]",
        "phases: [{calls: 0}]",
    ],
)
def test_an_editor_and_validate_refuse_the_same_mistakes(editor, text):
    Path("a.yaml").write_text(text)
    result = run("validate", "a.yaml")
    assert not editor(text) and result.exit_code == 1 and result.stderr.startswith("a.yaml:1:")


def test_validate_reports_every_file():
    Path("mine").mkdir()
    Path("mine/a.yaml").write_text("faults:\n  - {fault: emtpy}")
    Path("mine/b.yml").write_text("faults: [{fault: empty}]")
    result = run("validate", "mine", "outage")
    assert result.stdout == "mine/b.yml: valid, 1 phase, 1 fault\noutage: valid, 1 phase, 1 fault\n"
    assert result.exit_code == 1 and re.fullmatch(
        r"mine/a.yaml:2:13: .*did you mean empty\?\n", result.stderr
    )
    assert (run("validate", "mine/b.yml").exit_code, run("validate", "gone.yaml", "mine").exit_code) == (0, 2)


def test_new_writes_a_file_that_works_with_its_schema_beside_it(editor):
    assert "shim chaos tests/mine.yaml --" in run("new", "tests/mine").stderr
    text = Path("tests/mine.yaml").read_text()
    schema = Path("tests", re.match(r"# yaml-language-server: \$schema=(\S+)", text)[1])
    assert json.loads(schema.read_text()) == reference.schema()
    assert editor(text) and library.load("tests/mine.yaml").name == "mine"
    Path("all.yaml").write_text(re.sub(r"# (?=when:|replies:|  +(- when|text))", "", text))
    uncommented = library.load("all.yaml")
    assert uncommented.replies[0].text == "yes" and uncommented.phases[1].faults[0].when.stream


@pytest.mark.parametrize(
    ("name", "words"), [("mine", "exists already"), ("mine.yaml/a", "cannot write"), ("", "expected a name")]
)
def test_new_never_overwrites(name, words):
    files = [Path("mine.yaml"), Path(reference.SCHEMA_FILE)]
    for file in files:
        file.write_text("precious")
    with pytest.raises(UsageError, match=words):
        run("new", name)
    assert run("new", "other.yml").stderr.startswith("Wrote other.yml. ")
    assert [file.read_text() for file in files] == ["precious"] * 2


def test_list_and_show():
    rows = [line.split(None, 1) for line in run("list").stdout.splitlines()]
    assert rows == [[name, library.load(name).about] for name in library.names()]
    assert run("show", "stalls").stdout == library.find("stalls").read_text()


def test_the_listing_has_every_fault_and_field():
    listing = run("faults").stdout
    for name, fault in registry().items():
        assert f"\n  {name} " in listing and fault.__doc__
        for key in fault.model_fields.keys() - {"fault", "chance", "when"}:
            assert f"{key}: " in listing and fault.model_fields[key].description
    assert "(duration; default 250ms)" in run("faults", "Stall").stdout
    with pytest.raises(UsageError, match="did you mean truncate"):
        run("faults", "trunkate")


def test_a_preview_works_in_an_ascii_locale():
    Path("a.yaml").write_text("{about: Zoë, faults: [{fault: empty}]}", encoding="utf-8")
    shown = CliRunner(charset="ascii").invoke(scenario, ["show", "--preview", "a.yaml"])
    assert (shown.exit_code, shown.stdout[:6]) == (0, "a: Zo?")


def test_a_preview_puts_the_healthy_reply_beside_the_degraded_one():
    Path("a.yaml").write_text("""
        phases:
          - calls: 1
          - {lasts: 1h, faults: [{fault: tiny, text: "[b]Fine.", chance: 1%}, {fault: latency, delay: 5m}]}
          - {calls: 2, faults: [{fault: leaked_call}, {fault: lost_call}]}
          - faults: [{fault: stall, keep_alive: true}]""")
    _, first, second, third, fourth = run("show", "--preview", "a.yaml").stdout.split("\nPhase ")
    assert first == "1, 1 call: healthy\n"
    assert re.search(r"reply +\w.{40,}  \[b\]Fine\.", second) and re.search(r"time +0s +300s", second)
    assert re.search(r"reply +save_note\(.* <tool_call>", third) and re.search(
        r"ok +malformed, silent", third
    )
    assert "lost_call: the reply has no tool call" in third and re.search(r"ok +stalled", fourth)


@pytest.mark.parametrize("name", library.names())
def test_the_library_can_be_previewed(name):
    assert "Degraded" in run("show", "--preview", name).stdout


async def test_the_documented_plug_in_works_once_installed(cli, serve, post):
    page = (ROOT / "docs/explanation/extending.md").read_text()
    code = re.search(r"```python\n# (\w+\.py)\n(.*?)```", page, re.DOTALL)
    group, entry = re.search(r'\[project\.entry-points\."(.+)"\]\n(.+)', page).groups()
    assert len([line for line in code[2].splitlines() if line]) <= 10
    Path(code[1]).write_text(code[2])
    (info := Path("my_faults-1.0.dist-info")).mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: my-faults\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(f"[{group}]\n" + entry.replace('"', ""))
    Path("a.yaml").write_text("replies: [{text: quiet}]\nfaults: [{fault: shout}]")
    env = os.environ | {"PYTHONPATH": str(Path.cwd())}

    server = await serve("--upstream", "simulator", "--scenario", "a.yaml", env=env)
    assert json.loads((await post(server, "anthropic")).data)["content"][0]["text"] == "QUIET"
    with (info / "entry_points.txt").open("a") as file:
        file.write("\nbroken = nowhere:Nothing\n")
    status, out, err = await cli("scenario", "faults", env=env)
    assert status == 0 and re.search(r"From installed packages\n  shout +The answer comes in capitals", out)
    assert "the fault broken (nowhere:Nothing) is left out" in err
