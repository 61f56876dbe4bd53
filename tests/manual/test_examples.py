"""Runs the manual.

A block whose first line names a file is written, and each `sh` block is run. Each command of a `console`
block is typed, and must print what the block shows. What a page expects its reader to have comes from the
module of its name in `setups`.
"""

import re
import shutil
from importlib import import_module
from importlib.util import find_spec
from types import SimpleNamespace

import pytest

from shim.chaos import known
from shim.config import yaml
from shim.config.file import read_config
from shim.faults import library
from shim.stats.prices import PriceFile
from tests.builders import request
from tests.manual.pages import PAGES, ROOT, blocks
from tests.manual.terminal import Terminal, session, shows

EXITS_1 = re.compile("shim (chaos|check|scenario validate) ")  # the manual shows these finding something
NEEDS_A_REGISTRY = re.compile("pip install ")
ONLY_PLANNED = re.compile("make test")  # .ci/run runs it
PIPELINE = """
import json, os, signal, urllib.request
signal.alarm(3 if "SHIM_CHAOS" in os.environ else 60)
body = json.dumps({"model": "m", "messages": [{"role": "user", "content": "Write the brief."}]}).encode()
print(urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body).read())
"""


@pytest.fixture
def prepare(stack, tmp_path, proxy, fake, post):
    async def terminal_for(page):
        terminal = Terminal(stack, tmp_path, await proxy("simulator"))
        shutil.copytree(ROOT / "examples", tmp_path / "examples")
        (tmp_path / "pipeline.py").write_text(PIPELINE)
        name = PAGES[page].stem.removeprefix("test-")  # or pytest would collect the module
        setup = "tests.manual.setups." + name.replace("-", "_")
        if find_spec(setup):
            fixtures = SimpleNamespace(stack=stack, proxy=proxy, fake=fake, post=post)
            await import_module(setup).prepare(terminal, fixtures)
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
            assert known.read(file)
        elif file.name == "prices.yaml":
            assert yaml.load(file, PriceFile).prices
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
