"""Keeps a Python project's installation working in a copy, where its path is another."""

import os
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

_PROJECT_FILES = ("pyproject.toml", "setup.py")
# These name an environment after the project's path, so in a copy they would make a new, empty one.
_ASKS_FOR_ENVIRONMENT = {"poetry": ["env", "info", "--path"], "pipenv": ["--venv"]}


def project_variables(command: Sequence[str]) -> dict[str, str]:
    """For the command, unless the user has set them."""
    project = _project()
    variables = {"SHIM_PROJECT": str(project)}  # see startup/sitecustomize.py
    if (project / ".venv").exists():
        variables["UV_NO_SYNC"] = "1"  # or `uv run` builds and installs the copy, in every run
    if words := _ASKS_FOR_ENVIRONMENT.get(Path(command[0]).name):
        with suppress(OSError, subprocess.CalledProcessError):  # the healthy run then says what is wrong
            asked = subprocess.run(
                [command[0], *words], stdin=subprocess.DEVNULL, capture_output=True, check=True
            )
            variables["VIRTUAL_ENV"] = os.fsdecode(asked.stdout).strip()
    return variables


def _project() -> Path:
    """The folder of which an editable install would be made."""
    here = Path.cwd()
    for folder in (here, *here.parents):
        if any(os.path.isfile(folder / name) for name in _PROJECT_FILES):  # noqa: PTH113 - a Path may raise
            return folder
    return here
