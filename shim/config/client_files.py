"""The files in which a command may keep its own base URLs: `.env` files and Anthropic's profiles."""

import io
import json
import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from pathlib import Path

from dotenv.main import resolve_variables
from dotenv.parser import parse_stream

from shim.catalogue.providers import NAMED
from shim.text import decoded

_ENV_FILE = re.compile(r"\.env([.-].+)?|.+\.env")
_EXAMPLE = re.compile("example|sample|template")  # dotenv-safe opens one, only to compare the names
_NODE_LINE = re.compile(r"\s*(?:export\s+)?([\w.-]+):\s+(\S+)")  # Node's dotenv also takes NAME: VALUE
_NOT_THE_APPS = ("node_modules", "venv", "site-packages", "__pycache__")
_DEPTH = 3
# These keep the start quick in a folder of data.
_MOST_FOLDERS = 300
_MOST_ENTRIES = 2000
_LARGEST = 1 << 20


@dataclass(frozen=True)
class ClientFile:
    path: Path
    variables: Mapping[str, str]
    is_usual: bool  # a client that is told of no file reads this one
    tokens: Path | None = None  # where a profile keeps its login

    @property
    def is_profile(self) -> bool:
        return self.tokens is not None

    def holds(self, key: str) -> bool:
        if self.tokens:
            return f'"{key}"' in _text(self.tokens)
        return key in self.variables.values()

    def is_another_programs(self, key: str, variable: str) -> bool:
        """Whether it has a key of its own in `variable`, and a client got `key` from somewhere else."""
        if variable not in self.variables or os.environ.get(variable) == key:
            return False
        return not _is_kept_in(self.path.parent, key) and not self.holds(key)


def env_files(command: Sequence[str], names: Collection[str]) -> list[ClientFile]:
    """Those that set any of `names`. The likeliest to be read comes first."""
    named = list(_named_in(command))
    starts = [path.parent for path in named] + [Path.cwd()]
    usual = [path for path in named if _ENV_FILE.fullmatch(path.name)]
    usual += _after_env_flag(command)
    folders: list[Path] = []
    for start in starts:
        upwards = [start, *start.parents]  # as python-dotenv looks, from the script's folder
        folders += upwards
        nearest = (folder / ".env" for folder in upwards if os.path.isfile(folder / ".env"))  # noqa: PTH113
        usual += islice(nearest, 1)
    paths = list(usual)
    for folder in dict.fromkeys([*folders, *_below(Path.cwd()), *_of_programs()]):
        paths += _env_files_in(folder)
    files = []
    for path in dict.fromkeys(paths):
        text = _text(path)
        if any(name in text for name in names):
            files.append(ClientFile(path, _variables(text), path in usual))
    return files


def anthropic_profiles(environ: Mapping[str, str]) -> list[ClientFile]:
    """Each with its `base_url` as $ANTHROPIC_BASE_URL. None, unless some profile names a gateway."""
    anthropic = NAMED["anthropic"]
    folder = Path(environ.get("ANTHROPIC_CONFIG_DIR") or os.path.expanduser("~/.config/anthropic"))  # noqa: PTH111
    active = environ.get("ANTHROPIC_PROFILE") or _text(folder / "active_config").strip() or "default"
    has_key = any(map(environ.get, anthropic.keys + anthropic.other_keys))
    profiles = []
    for entry in _entries(folder / "configs"):
        path = Path(entry.path).absolute()
        try:
            url = json.loads(_text(path)).get("base_url") or anthropic.url
        except (ValueError, AttributeError, RecursionError):
            continue  # the SDK cannot use it either
        is_usual = path.name == f"{active}.json" and not has_key
        tokens = folder / "credentials" / path.name
        profiles.append(ClientFile(path, {"ANTHROPIC_BASE_URL": str(url)}, is_usual, tokens))
    if all(profile.variables["ANTHROPIC_BASE_URL"] == anthropic.url for profile in profiles):
        return []
    return sorted(profiles, key=lambda profile: not profile.is_usual)


def _named_in(command: Sequence[str]) -> Iterator[Path]:
    """The files among a command's arguments, also inside `sh -c`, and the modules of `python -m`."""
    program = [word for word in command[:1] if not os.path.isabs(word)]  # noqa: PTH117 - not an interpreter
    for word in re.split(r"[\s=;]+", " ".join([*program, *command[1:]]))[:_MOST_FOLDERS]:
        module = word.partition(":")[0].replace(".", "/")
        for name in (word, f"{module}.py", f"{module}/__main__.py"):
            if os.path.isfile(name):  # noqa: PTH113 - Path would raise on a long prompt
                yield Path(os.path.abspath(name))  # noqa: PTH100 - as python-dotenv, it follows no link
    for word in command[1:]:
        if " " in word and os.path.isfile(word):  # noqa: PTH113
            yield Path(word).absolute()


def _after_env_flag(command: Sequence[str]) -> list[Path]:
    """Node, uv and others take a file of any name."""
    names = re.findall(r"--env-file(?:-if-exists)?[=\0]([^\0]+)", "\0".join(command))
    return [Path(name).absolute() for name in reversed(names)]  # the last one wins


def _below(top: Path) -> list[Path]:
    found: list[Path] = []
    level = [top]
    for _ in range(_DEPTH):
        deeper = []
        for folder in level:
            for entry in _entries(folder):
                is_passed_over = entry.name.startswith(".") or entry.name in _NOT_THE_APPS
                if not is_passed_over and entry.is_dir(follow_symlinks=False):
                    deeper.append(Path(entry.path))
        level = deeper[: _MOST_FOLDERS - len(found)]
        found += level
    return found


def _of_programs() -> list[Path]:
    """Where installed programs keep their settings, as in ~/.gemini and ~/.config/fabric."""
    home = Path(os.path.expanduser("~"))  # noqa: PTH111 - Path would raise for a user with no home
    hidden = [entry for entry in _entries(Path.cwd()) + _entries(home) if entry.name.startswith(".")]
    entries = hidden + _entries(Path(os.environ.get("XDG_CONFIG_HOME") or home / ".config"))
    folders = [Path(entry.path) for entry in entries if os.path.isdir(entry)]  # noqa: PTH112 - never raises
    return [home, *folders[:_MOST_FOLDERS]]


def _env_files_in(folder: Path) -> list[Path]:
    names = [".env", ".env.local"]  # even if the folder is too large to list
    for entry in _entries(folder):
        if _ENV_FILE.fullmatch(entry.name) and not _EXAMPLE.search(entry.name):
            names.append(entry.name)
    return [folder / name for name in names]


@lru_cache(maxsize=64)
def _is_kept_in(folder: Path, key: str) -> bool:
    return any(key in _text(path) for path in _env_files_in(folder))


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return sorted(islice(entries, _MOST_ENTRIES), key=lambda entry: entry.name)
    except OSError:
        return []  # nor can the command list it


def _text(path: Path) -> str:
    """Empty for what the command cannot read either, and for a pipe, whose text we would take from it."""
    try:
        if not path.is_file():
            return ""
        with path.open("rb") as file:
            return decoded(file.read(_LARGEST))
    except (OSError, ValueError):
        return ""


def _variables(text: str) -> dict[str, str]:
    """As `load_dotenv()` reads them, but with no complaint about a line that it cannot."""
    pairs: list[tuple[str, str | None]] = []
    for binding in parse_stream(io.StringIO(text)):
        if binding.key:
            pairs.append((binding.key, binding.value))
        elif binding.error and (line := _NODE_LINE.match(binding.original.string)):
            pairs.append((line[1], line[2].strip("\"'")))
    variables = {}
    for name, value in resolve_variables(pairs, override=False).items():
        if value and value.strip():
            variables[name] = value.strip().strip("`")  # Node's third kind of quote
    return variables
