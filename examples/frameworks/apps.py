"""Installs an app of apps.toml, and runs `shim chaos` on it away from the user's files and keys."""

import json
import os
import shlex
import subprocess
import sys
import tempfile
import tomllib
from dataclasses import dataclass, field
from pathlib import Path

HERE = Path(__file__).resolve().parent
FIND_PYTHON = HERE.parents[1] / ".ci/find-python"
NO_TELEMETRY = {"DO_NOT_TRACK": "1", "OTEL_SDK_DISABLED": "true", "ANONYMIZED_TELEMETRY": "false"}


class Untested(Exception):
    """The app could not be installed, or its healthy run failed."""


@dataclass
class App:
    name: str
    command: str
    pip: list[str] = field(default_factory=list)
    npm: list[str] = field(default_factory=list)
    python: str = ""  # the version, for an app that does not run on every one
    env: dict[str, str] = field(default_factory=dict)
    home: dict[str, str] = field(default_factory=dict)  # files in its HOME, by path
    files: dict[str, str] = field(default_factory=dict)  # files in its working folder, by path

    def install(self, environment: Path) -> None:
        stamp = environment / "pins.txt"
        pins = "\n".join(self.pip + self.npm)
        if stamp.exists() and stamp.read_text() == pins:
            return
        if self.npm:
            steps = [["npm", "install", "--no-audit", "--no-fund", "--prefix", environment, *self.npm]]
        else:
            steps = [[self._interpreter(), "-m", "venv", "--clear", environment]]
        if self.pip:
            steps.append([environment / "bin/python", "-m", "pip", "install", "--quiet", *self.pip])
        try:
            for step in steps:
                subprocess.run(step, stdout=sys.stderr, check=True)
        except (OSError, subprocess.CalledProcessError) as error:
            raise Untested(f"it could not be installed: {error}") from None
        stamp.write_text(pins)

    def chaos(self, environment: Path, arguments: list[str]) -> dict:
        """The JSON report of `shim chaos ARGUMENTS -- COMMAND`."""
        command = [word.format(here=HERE) for word in shlex.split(self.command)]
        with tempfile.TemporaryDirectory() as scratch:
            result = subprocess.run(
                [sys.executable, "-m", "shim", "chaos", *arguments, "--json", "-", "--", *command],
                cwd=_folder_of(self.files, Path(scratch, "work")),
                env=self._variables(environment, _folder_of(self.home, Path(scratch, "home"))),
                capture_output=True,
                text=True,
            )
        if not result.stdout:
            raise Untested(result.stderr)
        return json.loads(result.stdout)

    def _interpreter(self) -> str:
        if not self.python:
            return sys.executable
        found = subprocess.run(["sh", FIND_PYTHON, self.python], capture_output=True, text=True)
        if not found.stdout.strip():
            raise Untested(f"it needs Python {self.python}")
        return found.stdout.strip()

    def _variables(self, environment: Path, home: Path) -> dict[str, str]:
        """Built from nothing, so that no real key or base URL reaches the app."""
        modules = environment / "node_modules"
        return {
            "HOME": str(home),
            "LANG": "C.UTF-8",
            "PATH": f"{environment / 'bin'}:{modules / '.bin'}:{os.environ['PATH']}",
            "NODE_PATH": str(modules),
            "PYTHONPATH": os.environ.get("PYTHONPATH", ""),
            **NO_TELEMETRY,
            **self.env,
        }


def _folder_of(files: dict[str, str], folder: Path) -> Path:
    folder.mkdir()
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def load() -> dict[str, App]:
    tables = tomllib.loads((HERE / "apps.toml").read_text())
    return {name: App(name, **table) for name, table in tables.items()}
