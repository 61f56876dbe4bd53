"""The part of `--preload` that the command's own Python runs, so it uses the standard library alone.

    inside.py watch NOTES PROGRAM...    run the program, and note what it imported
    inside.py serve NOTES PROGRAM...    import that, then fork a run for each request on stdin

PROGRAM is a script or `-m MODULE`, with its arguments.
"""

from __future__ import annotations

import atexit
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
from contextlib import suppress
from pathlib import Path
from typing import Any


def watch(notes: Path) -> None:
    pid = os.getpid()
    began = dict(os.environ)

    def write() -> None:
        if os.getpid() == pid:  # and not in a fork of the program's
            changed = {name: value for name, value in os.environ.items() if began.get(name) != value}
            notes.write_text(json.dumps({"modules": _installed_modules(), "changed": changed}))

    atexit.register(write)


def _installed_modules() -> list[str]:
    """The program's own modules are left to each run, since they may do its work as they load."""
    paths = sysconfig.get_paths()
    places = (paths["stdlib"], site.getusersitepackages(), *site.getsitepackages())
    folders = tuple(place + os.sep for place in places)
    return [name for name, module in list(sys.modules.items()) if _file_of(module).startswith(folders)]


def _file_of(module: object) -> str:
    """Without getattr, which would load a lazy module."""
    with suppress(AttributeError):
        return str(object.__getattribute__(module, "__file__"))
    return ""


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
            _become(request["environment"], request["folder"], streams, began)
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
    read = _import_all(notes["modules"])
    sys.stdout.flush()
    gc.freeze()  # or each run's collector would touch, and so copy, every page
    problems = [f"an import keeps {file} open" for file in sorted(_open_files() - files)]
    if threading.active_count() > 1:
        problems.append("an import starts a thread")
    for name, value in notes["changed"].items():
        if name in read and os.environ.get(name) != value:
            problems.append(f"the program sets ${name}, which an import reads")
    return {"read": sorted(read), "problems": problems}


def _import_all(modules: list[str]) -> set[str]:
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


def _open_files() -> set[str]:
    return {str(link.readlink()) for link in Path("/proc/self/fd").iterdir() if link.is_symlink()}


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


def _become(environment: dict[str, str], folder: str, streams: list[int], began: dict[str, str]) -> None:
    for number, stream in enumerate(streams, 1):
        os.dup2(stream, number)
        os.close(stream)
    # Only the differences, so that what an import has set still stands.
    os.environ.update({name: value for name, value in environment.items() if began.get(name) != value})
    old = Path.cwd()
    for index, place in enumerate(map(Path, sys.path)):
        if place.is_relative_to(old):
            sys.path[index] = str(folder / place.relative_to(old))
    os.chdir(folder)
    importlib.invalidate_caches()


def main(mode: str, notes: str, *program: str) -> None:
    is_module = program[0] == "-m"
    if is_module:
        sys.path[0] = str(Path.cwd())
    else:
        sys.path[0] = str(Path(program[0]).resolve().parent)
    if mode == "watch":
        watch(Path(notes))
    else:
        program = serve(Path(notes))
    if is_module:
        sys.argv = [*program[1:]]
        runpy.run_module(program[1], run_name="__main__", alter_sys=True)
    else:
        sys.argv = [*program]
        runpy.run_path(program[0], run_name="__main__")


if __name__ == "__main__":
    main(*sys.argv[1:])
