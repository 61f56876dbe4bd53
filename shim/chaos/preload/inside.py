"""The part of preloading that the command's own Python runs, so it uses the standard library alone.

    inside.py NOTES PROGRAM...

It imports what NOTES lists, and then forks a run for each request on stdin. PROGRAM is a script or
`-m MODULE`, with its arguments.
"""

from __future__ import annotations

import gc
import importlib
import json
import os
import runpy
import site
import socket
import sys
import sysconfig
import threading
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from shim.chaos.startup.shim_imports import module_files, note_variables
else:
    from shim_imports import module_files, note_variables  # which sitecustomize.py has loaded


class Effects:
    """What this process has done, from now on, that imports in another process could depend on or repeat."""

    def __init__(self) -> None:
        self.variables: set[tuple[str, str | None]] = set()
        self.temporary: list[str] = []
        note_variables(self.variables)
        sys.addaudithook(self._note)

    def _note(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in ("tempfile.mkdtemp", "tempfile.mkstemp"):
            self.temporary.append(os.fsdecode(arguments[0]))


def _installed(modules: dict[str, str]) -> dict[str, str]:
    """The program's own modules are left to each run, since they may do its work as they load."""
    places = (sysconfig.get_paths()["stdlib"], site.getusersitepackages(), *site.getsitepackages())
    folders = tuple(place + os.sep for place in places)
    return {name: file for name, file in modules.items() if file.startswith(folders)}


def serve(notes: Path) -> tuple[str, ...]:
    """Returns in each forked run, with its program, and never in the server."""
    line = socket.socket(fileno=os.dup(0))
    with Path(os.devnull).open() as nothing:
        os.dup2(nothing.fileno(), 0)
    requests = line.makefile("rb")
    began = dict(os.environ)
    _send(line, _preload(json.loads(notes.read_text())))
    while streams := socket.recv_fds(line, 1, 2)[1]:
        request = json.loads(requests.readline())
        pid = _fork_orphan()
        if not pid:
            requests.close()
            line.close()
            _become(request["environment"], streams, began)
            os.chdir(request["folder"])  # it may have been made anew
            importlib.invalidate_caches()
            return tuple(request["program"])
        for stream in streams:
            os.close(stream)
        _send(line, pid)
    os._exit(0)


def _send(line: socket.socket, message: object) -> None:
    line.sendall(json.dumps(message).encode() + b"\n")


def _preload(notes: dict[str, Any]) -> dict[str, Any]:
    """Says which variables the imports read, and what they did that a fork cannot repeat."""
    files = _open_files()
    loaded = module_files()
    effects = Effects()
    read = _import_all(_installed(notes["modules"]))
    sys.stdout.flush()
    gc.freeze()  # or each run's collector would touch, and so copy, every page
    problems = [f"an import keeps {file} open" for _, file in sorted(_open_files() - files)]
    if threading.active_count() > 1:
        problems.append("an import starts a thread")
    if any(map(os.path.lexists, effects.temporary)):
        problems.append("an import makes a temporary file or folder, which all runs would share")
    for name, value in notes["changed"]:
        if name in read and (name, value) not in effects.variables:
            problems.append(f"the program sets ${name}, which an import reads")
    imported = {name: file for name, file in module_files().items() if name not in loaded}
    installed = _installed(imported)
    for name, file in imported.items():
        if name not in installed or notes["modules"].get(name, file) != file:
            problems.append(f"an import loads {name}, which the program has its own version of")
    return {"read": sorted(read), "problems": problems}


def _import_all(modules: Iterable[str]) -> set[str]:
    read = set()
    plain: Any = type(os.environ)

    class Watched(plain):  # type: ignore[misc]
        def __getitem__(self, name: str) -> Any:
            read.add(name)
            return super().__getitem__(name)

    os.environ.__class__ = Watched
    for name in modules:
        with suppress(Exception):  # the run will meet the same error, if it asks for the module
            importlib.import_module(name)
    os.environ.__class__ = plain
    return read


def _open_files() -> set[tuple[str, str]]:
    """With their descriptors, so that a second one for stdout shows."""
    return {
        (link.name, str(link.readlink())) for link in Path("/proc/self/fd").iterdir() if link.is_symlink()
    }


def _fork_orphan() -> int:
    """Like fork, but the child leads a session and falls to shim, which can then wait for it."""
    outlet, inlet = os.pipe()
    middle = os.fork()
    if middle:
        os.close(inlet)
        os.waitpid(middle, 0)
        with os.fdopen(outlet) as told:
            return int(told.read())
    if os.fork():
        os._exit(0)
    os.setsid()
    os.close(outlet)
    with os.fdopen(inlet, "w") as tell:
        tell.write(str(os.getpid()))
    return 0


def _become(environment: dict[str, str], streams: list[int], began: dict[str, str]) -> None:
    for number, stream in enumerate(streams, 1):
        os.dup2(stream, number)
        os.close(stream)
    # Only the differences, so that what an import has set still stands.
    os.environ.update({name: value for name, value in environment.items() if began.get(name) != value})


def _set_arguments(program: tuple[str, ...]) -> None:
    """In place, since an import may hold the list."""
    if program[0] == "-m":
        sys.argv[:] = program[1:]
    else:
        sys.argv[:] = program


def main(notes: str, *program: str) -> None:
    is_module = program[0] == "-m"
    if not getattr(sys.flags, "safe_path", False):  # or else the first entry is not this file's folder
        sys.path[0] = str(Path.cwd() if is_module else Path(program[0]).resolve().parent)
    _set_arguments(program)  # an import may read them
    program = serve(Path(notes))
    _set_arguments(program)
    if is_module:
        runpy.run_module(program[1], run_name="__main__", alter_sys=True)
    else:
        runpy.run_path(str(Path(program[0]).absolute()), run_name="__main__")  # as Python sets __file__


if __name__ == "__main__":
    main(*sys.argv[1:])
