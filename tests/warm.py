"""Runs `shim` as a fork of a process that has imported it, since starting is most of a short run's cost.

    python -m tests.warm serve ADDRESS      the server, which ends when its stdin does
    python -IS warm.py ask ADDRESS ARGS...  stands in for `shim ARGS`: same streams, folder, environment

Signals are not passed on. A test of how the process starts, stops or is limited needs a real one.
"""

import gc
import json
import os
import select
import signal
import socket
import sys
import threading
from contextlib import suppress
from importlib import import_module


def stand_in(address, arguments):
    with socket.socket(socket.AF_UNIX) as line:
        line.connect(address)
        socket.send_fds(line, [b"."], [0, 1, 2])
        line.sendall(json.dumps([arguments, os.getcwd(), dict(os.environ)]).encode() + b"\n")  # noqa: PTH109
        status = int(line.makefile().read())
    if status < 0:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(-status)
    sys.exit(status)


def load():
    from shim.cli import COMMANDS
    from shim.faults import library

    for module, _ in COMMANDS.values():
        import_module(f"shim.cli.{module}")
    import_module("shim.mitm_addons.embedded.port")
    library.load("outage")  # pydantic builds its models on first use
    gc.freeze()


def serve(address):
    """Returns in a fork for each stand-in, with the connection to it."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with socket.create_server(address, family=socket.AF_UNIX) as listener:
        print("ready", flush=True)
        while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
            line, _ = listener.accept()
            if not os.fork():
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                return line
            line.close()
    sys.exit()


def watch(pid, line):
    """Tells the stand-in how the run ended, and ends the run if the stand-in goes first."""

    def kill_when_left():
        line.recv(1)
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)

    threading.Thread(target=kill_when_left, daemon=True).start()
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    with suppress(OSError):
        line.sendall(b"%d" % status)
    os._exit(0)


def run(line):
    from shim.cli import main

    streams = socket.recv_fds(line, 1, 3)[1]
    with line.makefile() as request:
        arguments, folder, environment = json.loads(request.readline())
    if pid := os.fork():
        watch(pid, line)
    line.close()
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    sys.path[0] = folder  # as `python -m` has it
    sys.argv[1:] = arguments
    main()


if __name__ == "__main__":
    role, address, *arguments = sys.argv[1:]
    if role == "serve":
        load()
        run(serve(address))
    else:
        stand_in(address, arguments)
