"""Finds scenarios: the named ones that ship in the package, and the user's own files."""

from difflib import get_close_matches
from functools import cache
from pathlib import Path

from shim import scenarios
from shim.config import yaml
from shim.errors import UsageError
from shim.faults.scenario import Scenario

FOLDER = Path(scenarios.__file__).parent


def names() -> list[str]:
    return sorted(path.stem for path in FOLDER.glob("*.yaml"))


def find(name_or_path: str) -> Path:
    """A library name wins over a file of the same name, which `./name` still reaches."""
    name = name_or_path.strip().lower().replace("_", "-")
    path = Path(name_or_path)
    if name in names():
        return FOLDER / f"{name}.yaml"
    if path.suffix or path.name != name_or_path or _is_file(path):
        return path
    files = [f"{path}{suffix}" for suffix in (".yaml", ".yml") if _is_file(Path(f"{path}{suffix}"))]
    near = files or get_close_matches(name, names(), 1, 0.5)
    if near:
        hint = f"did you mean {near[0]}? "
    else:
        hint = ""
    raise UsageError(f"no scenario is named {name_or_path!r}; {hint}`shim scenario list` shows the library")


def load(name_or_path: str) -> Scenario:
    path = find(str(name_or_path))
    if path.parent == FOLDER:
        return _shipped(path)
    return _read(path)


def _read(path: Path) -> Scenario:
    scenario = yaml.load(path, Scenario)
    if scenario.name:
        return scenario
    return scenario.model_copy(update={"name": path.stem})


_shipped = cache(_read)


def _is_file(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError:  # a name too long for the file system
        return False
