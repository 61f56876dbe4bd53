"""A finding as a scenario file."""

import json
from collections.abc import Mapping
from itertools import count
from pathlib import Path
from typing import Any

from shim.chaos.search.plot import Script, phases


def text(name: str, about: str, script: Script) -> str:
    """In the library's style."""
    lines = [f"name: {name}", f"about: {json.dumps(about)}", "phases:"]
    for phase in phases(script):
        lines.append(f"  - calls: {phase['calls']}")
        if "only" in phase:
            lines.append(f"    only: {phase['only']}")
        if "faults" in phase:
            lines.append("    faults:")
            lines += [f"      - {_flow(fault)}" for fault in phase["faults"]]
    return "\n".join(lines) + "\n"


def one_line(name: str, script: Script) -> str:
    return _flow({"name": name, "phases": phases(script)})


def _flow(value: Mapping[str, Any]) -> str:
    """Every word in it is the search's own, and needs no quotes."""
    return json.dumps(value).replace('"', "")


def save(folder: Path, name: str, text: str) -> Path:
    """Overwrites nothing. A file that says the same already will do."""
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{name}.yaml"
    numbers = count(2)
    while path.exists() or path.is_symlink():
        if path.is_file() and path.read_bytes() == text.encode():
            return path
        path = folder / f"{name}-{next(numbers)}.yaml"
    with path.open("x", encoding="utf-8") as file:
        file.write(text)
    return path
