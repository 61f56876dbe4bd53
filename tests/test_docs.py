"""Runs the manual.

A block whose first line names a file is written, and each `sh` block is run. Each command of a `console`
block is typed, and must print what the block shows.
"""

import re
import shutil
from pathlib import Path

import pytest

from shim.chaos import known_file
from shim.config.file import read_config
from shim.config.flags import OPTIONS
from shim.config.settings import NamedUpstream, Policy, Settings
from shim.faults import library
from shim.guard.routes import Routes, joined
from shim.judge.table import FAULTS, SIDE_FAULTS, WARNINGS
from tests import manual
from tests.audit.test_command import sensible
from tests.bench.targets import free_port
from tests.builders import request
from tests.fake import HEALTHY, Answer, fails, says
from tests.terminal import Terminal, session, shows
from tests.tools import Redis

ROOT = Path(__file__).parents[1]
PAGES = {path.stem: path for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)
DATA = ROOT / "tests/data"

EXITS_1 = re.compile("shim (chaos|check|scenario validate) ")  # the manual shows these finding something
NEEDS_A_REGISTRY = re.compile("pip install |npm install |make frameworks|python -m tests.bench.library")
ONLY_PLANNED = re.compile("make (test|bench)")  # .ci/run runs both
PIPELINE = """
import json, os, signal, urllib.request
signal.alarm(3 if "SHIM_CHAOS" in os.environ else 60)
body = json.dumps({"model": "m", "messages": [{"role": "user", "content": "Write the brief."}]}).encode()
print(urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body).read())
"""


def blocks(page):
    return BLOCK.findall(PAGES[page].read_text())


@pytest.fixture
def prepare(stack, tmp_path, proxy, fake, post):
    """Gives a terminal, with the files and servers that a page expects its reader to have."""

    async def terminal_for(page):
        terminal = Terminal(stack, tmp_path, await proxy("simulator"))
        shutil.copytree(ROOT / "examples", tmp_path / "examples")
        (tmp_path / "pipeline.py").write_text(PIPELINE)
        if page == "README":
            shutil.copy(DATA / "v1/journal.jsonl", tmp_path / "calls.jsonl")
            shutil.copy(DATA / "captures/mitmproxy.har", tmp_path / "traffic.har")
        elif page == "mitmproxy":
            shutil.copy(DATA / "captures/mitmproxy.flows", tmp_path / "saved.flows")
        elif page == "files":
            (tmp_path / "typo.yaml").write_text(
                "faults:\n  - fault: trunkate\n  - chance: 150%\n    fault: empty"
            )
        elif page == "audit":
            terminal.swaps["https://api.openai.com"] = (await fake(Answer(sensible))).url
        elif page == "scenarios":
            provider = await fake(HEALTHY, says(text=""), says(text=""), fails(529))
            recorder = await proxy(provider, observe=True, journal=tmp_path / "journal.jsonl")
            for _ in range(4):
                await post(recorder)
        elif page == "operating":
            redis = Redis(tmp_path)
            await redis.start("--requirepass", "PASSWORD")
            stack.push_async_callback(redis.stop)
            terminal.swaps["redis.internal:6379"] = f"127.0.0.1:{redis.port}"
            terminal.swaps["^redis-cli"] = f"redis-cli -e -p {redis.port} -a PASSWORD"
        elif page == "nightly":
            terminal.swaps["8799"] = str(free_port())
        elif page == "toxiproxy":
            point = f'Toxiproxy().update_api_consumer("127.0.0.1", {terminal.swaps["8474"]})'
            code = f'from toxiproxy import Toxiproxy; {point}; exec(open("toxics.py").read())'
            terminal.swaps["python toxics.py"] = f"python -c '{code}'"
        return terminal

    return terminal_for


def write(folder, kind, text):
    named = re.match(r"# ([\w./-]+\.\w+)\n", text)
    assert named or kind != "yaml", f"this block needs a file name:\n{text}"
    if named:
        file = folder / named[1]
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        if file.name == "shim.yaml":
            read_config(file)
        elif file.name == "known.yaml":
            assert known_file.read(file)
        elif kind == "yaml" and not re.search(r"\.github|alerts|prometheus|compose", named[1]):
            library.load(file)


@pytest.mark.slow
@pytest.mark.parametrize("page", [p for p in PAGES if {"sh", "yaml", "console"} & dict(blocks(p)).keys()])
async def test_a_pages_commands_and_yaml_work(page, prepare, http):
    terminal = await prepare(page)
    for kind, text in blocks(page):
        if kind == "sh":
            # A command that is shown failing must fail with status 1, not by being unusable.
            status, output = await terminal.run(text.replace("|| true", "|| [ $? = 1 ]"))
            assert status == 0, text + output
        elif kind != "console":
            write(terminal.folder, kind, text)
        for command, shown in session(text) if kind == "console" else ():
            if NEEDS_A_REGISTRY.match(command):
                continue
            if command.startswith("export "):
                terminal.environment.update([command.removeprefix("export ").split("=")])
                continue
            if ONLY_PLANNED.match(command):
                command += " --dry-run"
            status, output = await terminal.type(command)
            assert status == bool(EXITS_1.match(command)), f"{command}\n{output}"
            assert shows(shown, output), f"{command}\n{output}"
            if command.startswith("mitm") and "-nr" not in command:
                path, sent = request("openai-chat")
                provider = terminal.proxy.url
                response = await http.post(provider + path, json=sent, proxy=terminal.server)
                assert response.headers["x-shim-id"] != terminal.proxy.records[-1].id, "the addon is idle"


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    text = BLOCK.sub("", PAGES[page].read_text())
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        path = PAGES[page].parent / target if target else PAGES[page]
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings], target
    assert page == "README" or f"](docs/{page}.md" in PAGES["README"].read_text()


def test_each_fault_has_a_row_under_its_kind():
    documented = set()
    kind = None
    for kinds, signals, _ in manual.rows(manual.section("verdicts", "Kinds and their faults"), "Kind"):
        kind = kinds.strip("`") or kind
        documented |= {(kind, name) for name in manual.names(signals)}
    # The guard makes these with no reply to judge, so the judge's table lacks them.
    without_a_reply = ["unreachable", "disconnected", "budget", "paused", "shutdown", "overloaded"]
    judged = {(kind, name) for kind, name, _ in FAULTS + SIDE_FAULTS}
    assert documented == judged | {("error", name) for name in without_a_reply}


def test_each_warning_has_a_row():
    of_a_reply = manual.defined(manual.section("verdicts", "Warnings"), "Warning")
    of_a_conversation = manual.defined(PAGES["conversations"].read_text(), "Warning")
    assert of_a_reply | of_a_conversation == set(WARNINGS)


def test_each_key_of_a_rule_has_a_row_or_is_shown_on_the_page_for_conversations():
    in_the_table = manual.defined(manual.section("configuration", "Keys that a rule can set"), "Key")
    (example,) = [text for _, text in blocks("conversations") if text.startswith("# shim.yaml")]
    shown = set(re.findall(r"^(\w+):", example, re.MULTILINE)) - {"rules"}
    assert in_the_table | shown == set(Policy.model_fields)


def test_each_key_of_the_proxy_has_a_row_or_is_explained_with_the_upstreams():
    in_the_table = manual.defined(manual.section("configuration", "Keys for the whole proxy"), "Key")
    in_prose = {"fallback_key_env", "fallback_model"}
    assert in_prose <= manual.names(manual.section("configuration", "Upstreams"))
    assert in_the_table | in_prose == Settings.model_fields.keys() - Policy.model_fields.keys()


def test_each_key_of_an_upstream_has_a_row():
    assert manual.defined(manual.section("configuration", "Upstreams"), "Key") == set(
        NamedUpstream.model_fields
    )


def test_each_shared_flag_is_a_setting():
    assert {flag.replace("-", "_") for flag in OPTIONS} - {"config"} <= set(Settings.model_fields)


def test_each_recipe_reaches_the_url_that_it_promises(tmp_path):
    (tmp_path / "shim.yaml").write_text(
        [text for kind, text in blocks("configuration") if kind == "yaml"][-1]
    )
    routes = Routes(Settings(**read_config(tmp_path / "shim.yaml")))
    rows = re.findall(
        r"`(\w+)_BASE_URL=http://127.0.0.1:8787(\S+)` \| `(\S+)`", PAGES["configuration"].read_text()
    )

    assert len(rows) == 7
    for sdk, base, promised in rows:
        target, rest = routes.find(base + ("/chat/completions" if sdk == "OPENAI" else "/v1/messages"), {})
        assert str(joined(target.url, rest)) == promised
