"""Notes what a program has imported by its end, so that later runs can be forked from a process that has."""

from __future__ import annotations

import atexit
import os
import sys


def watch(notes: str) -> None:
    pid = os.getpid()
    began = dict(os.environ)
    variables: set[tuple[str, str | None]] = set()

    def write() -> None:
        if os.getpid() == pid:  # and not in a fork of the program's
            modules = module_files()
            import json

            changed = [(name, value) for name, value in variables if began.get(name) != value]
            with open(notes, "w", encoding="utf-8") as file:
                json.dump({"modules": modules, "changed": changed}, file)

    note_variables(variables)
    atexit.register(write)


def note_variables(variables: set[tuple[str, str | None]]) -> None:
    """From now on, each value that this process sets, or None for a removal."""

    def note(event: str, arguments: tuple[bytes, ...]) -> None:
        if event == "os.putenv":
            variables.add((os.fsdecode(arguments[0]), os.fsdecode(arguments[1])))
        elif event == "os.unsetenv":
            variables.add((os.fsdecode(arguments[0]), None))

    sys.addaudithook(note)


def module_files() -> dict[str, str]:
    """In the order of their import. `__mp_main__` is multiprocessing's second name for the program."""
    files = {name: _file_of(module) for name, module in list(sys.modules.items())}
    return {name: file for name, file in files.items() if file.startswith("/") and name != "__mp_main__"}


def _file_of(module: object) -> str:
    """Without getattr, which would load a lazy module."""
    try:
        return str(object.__getattribute__(module, "__file__"))
    except AttributeError:
        return ""
