import json
import sys
from dataclasses import dataclass

import psutil
import pytest

PRELUDE = """
import json, os, sys, time, urllib.request
from pathlib import Path
def ask(prompt="Write.", url=None):
    body = json.dumps({"model": "m", "messages": [{"role": "user", "content": prompt}]}).encode()
    url = (url or os.environ["OPENAI_BASE_URL"]) + "/chat/completions"
    return json.load(urllib.request.urlopen(url, body))["choices"][0]["message"]["content"] or ""
"""


def commands_in(folder):
    """The live processes, but for shim, that work in this folder or in a copy of it."""
    found = []
    for process in psutil.process_iter(["cwd", "cmdline"]):
        if f"{folder}/" in f"{process.info['cwd']}/" and "chaos" not in (process.info["cmdline"] or []):
            found.append(process)
    return found


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """Each run copies part of the home, which must not be the developer's."""
    folder = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("HOME", str(folder))
    for name in ("XDG_CONFIG_HOME", "XDG_CACHE_HOME", "XDG_DATA_HOME"):
        monkeypatch.delenv(name, raising=False)
    return folder


@dataclass
class Ran:
    status: int
    out: str
    err: str
    runs: list

    @property
    def outcomes(self):
        return [run["outcome"] for run in self.runs]


@pytest.fixture
def pipeline(tmp_path):
    """Writes a program that can call `ask()`, and gives the arguments that run it."""

    def write(code):
        (tmp_path / "pipeline.py").write_text(PRELUDE + code)
        return ["--", sys.executable, "-S", "pipeline.py"]

    return write


@pytest.fixture
def scenario(tmp_path):
    def write(name, *faults, calls=None, **more):
        phase = {"faults": list(faults)} | ({"calls": calls} if calls else {})
        (tmp_path / f"{name}.yaml").write_text(json.dumps({"phases": [phase], **more}))
        return f"{name}.yaml"

    return write


@pytest.fixture
def chaos(cli, tmp_path):
    async def run(*arguments):
        result = tmp_path / "result.json"
        result.unlink(missing_ok=True)
        ran = await cli("chaos", "--json", result, *arguments, cwd=tmp_path)
        return Ran(*ran, json.loads(result.read_text())["runs"] if result.exists() else [])

    return run
