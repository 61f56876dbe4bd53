"""Finds the interpreter and the program in a command."""

import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from shim.errors import UsageError

_PYTHON = re.compile(r"python[\d.]*")
_HARMLESS_OPTIONS = ("-u", "-B")
_LONGEST_SHEBANG = 256


class Program(NamedTuple):
    python: list[str]  # with its options
    words: list[str]  # a script or `-m MODULE`, and its arguments


def program_of(command: Sequence[str], folder: Path) -> Program:
    first, *words = command
    if not _is_python(first):
        return _script(first, words, folder)
    python = [first]
    while words and words[0] in _HARMLESS_OPTIONS:
        python.append(words.pop(0))
    is_module = len(words) > 1 and words[0] == "-m"
    is_script = bool(words) and (folder / words[0]).is_file()
    if not (is_module or is_script):
        raise _no_python()
    return Program(python, words)


def _script(name: str, arguments: list[str], folder: Path) -> Program:
    """Such as the `pytest` or `llm` that pip installs."""
    script = shutil.which(str(folder / name) if os.sep in name else name)
    if not script:
        raise _no_python()
    with Path(script).open("rb") as file:
        first_line = os.fsdecode(file.readline(_LONGEST_SHEBANG))
    python = first_line.removeprefix("#!").split()
    if not (first_line.startswith("#!") and python and _is_python(python[-1])):
        raise _no_python()
    return Program(python, [script, *arguments])


def _is_python(word: str) -> bool:
    return bool(_PYTHON.fullmatch(Path(word).name))


def _no_python() -> UsageError:
    return UsageError("--preload needs `python SCRIPT`, `python -m MODULE` or a script that starts #!…python")
