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
    name = _folded(name_or_path)
    path = Path(name_or_path)
    if name in names():
        return FOLDER / f"{name}.yaml"
    if path.suffix or path.name != name_or_path or _is_file(path):
        return path
    files = [f"{path}{suffix}" for suffix in (".yaml", ".yml") if _is_file(Path(f"{path}{suffix}"))]
    raise _unknown(name_or_path, files)


def named(name: str) -> Scenario:
    """One of the library's. It looks at no other file, so the name may come from anyone."""
    if _folded(name) not in names():
        raise _unknown(name[:200], [])
    return _shipped(FOLDER / f"{_folded(name)}.yaml")


def _folded(name: str) -> str:
    return name.strip().lower().replace("_", "-")


def _unknown(name: str, files: list[str]) -> UsageError:
    near = files or get_close_matches(_folded(name), names(), 1, 0.5)
    if near:
        hint = f"did you mean {near[0]}? "
    else:
        hint = ""
    return UsageError(f"no scenario is named {name!r}; {hint}`shim scenario list` shows the library")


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
