"""What well-known programs need in order to call the proxy, and to call it again in every run."""

import json
import re
import shutil
import tomllib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from string import Template
from tempfile import TemporaryDirectory
from typing import Any

import tomli_w

from shim.catalogue.clients import CLIENTS, Home, Tree
from shim.config.settings import Settings
from shim.text import decoded

_STRING_OR_COMMENT = re.compile(r'("(?:[^"\\]|\\.)*")|//[^\n]*|/\*.*?\*/', re.DOTALL)
CODEX_NOTICE = "codex is given -c openai_base_url, so its calls go where openai's do"


@contextmanager
def set_up(environment: Mapping[str, str], within: Path) -> Iterator[dict[str, str]]:
    """The environment for one run. Its files are not in $SHIM_RUN_DIR, where they would pass for output."""
    with TemporaryDirectory(prefix="clients-", dir=within, ignore_cleanup_errors=True) as root:
        variables = dict(environment)
        for name, client in CLIENTS.items():
            if client.key and not environment.get(client.key):
                continue
            folder = Path(root, name)
            known = {**environment, "FOLDER": str(folder)}
            variables = client.defaults | variables | _merged({}, client.forced, known)
            if client.home:
                _copy_home(client.home, folder, known)
                variables[client.home.variable] = str(folder)
        yield variables


def _copy_home(home: Home, folder: Path, known: Mapping[str, str]) -> None:
    original = Path(known.get(home.variable) or home.usual).expanduser()
    file = folder / home.file
    file.parent.mkdir(parents=True)
    read, write = _SYNTAX[file.suffix]
    own: Tree = {}
    # CMD may be no such client at all, so a file that cannot be read must not stop it.
    with suppress(OSError, ValueError, TypeError):
        own = dict(read(decoded((original / home.file).read_bytes())))
    file.write_text(write(_merged(own, home.settings, known)), "utf-8")
    for pattern in home.copied:
        with suppress(OSError):
            for path in original.glob(pattern):
                copy = shutil.copytree if path.is_dir() else shutil.copy
                copy(path, folder / path.relative_to(original))


def _merged(own: Tree, ours: Tree, known: Mapping[str, str]) -> Tree:
    merged = dict(own)
    for name, value in ours.items():
        if isinstance(value, dict):
            below = own.get(name)
            merged[name] = _merged(below if isinstance(below, dict) else {}, value, known)
        elif isinstance(value, str):
            merged[name] = Template(value).substitute(known)
        else:
            merged[name] = value
    return merged


def _json_with_comments(text: str) -> Any:
    return json.loads(_STRING_OR_COMMENT.sub(r"\1", text))


_SYNTAX: dict[str, tuple[Callable[[str], Any], Callable[[Tree], str]]] = {
    ".toml": (tomllib.loads, tomli_w.dumps),
    ".json": (_json_with_comments, json.dumps),
}


def is_codex(command: tuple[str, ...]) -> bool:
    return Path(command[0]).name == "codex"


def codex_needs_base_url(settings: Settings) -> bool:
    """Interception alone would leave its calls with OpenAI, though the user named another upstream."""
    return not settings.offline and bool(settings.upstream or "openai" in settings.upstreams)


def codex_with_base_url(command: tuple[str, ...], environment: Mapping[str, str]) -> tuple[str, ...]:
    """For `shim run`. No variable gives it a base URL, and a copy of its home would lose its sessions."""
    return command[0], "-c", f'openai_base_url="{environment["OPENAI_BASE_URL"]}"', *command[1:]
