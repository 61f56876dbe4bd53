"""Ends the commands of a `shim chaos` that is killed outright.

A small process waits for its input to close, which only our end can do. It runs this file as a script.
"""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_DISMISSED = "dismissed"


class Keeper:
    """A command is known by its session, and a daemon that left that by a $SHIM_RUN_DIR under `scratch`."""

    def __init__(self, scratch: Path) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", __file__, f"{scratch}/"],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            cwd="/",
            start_new_session=True,  # out of reach of a signal to our whole group
        )

    @contextmanager
    def keeping(self, session: int) -> Iterator[None]:
        self._tell(str(session))
        try:
            yield
        finally:
            self._tell(str(-session))  # its number may be given to another

    def close(self) -> None:
        self._tell(_DISMISSED)
        self._process.communicate()

    def _tell(self, line: str) -> None:
        assert self._process.stdin
        with suppress(BrokenPipeError):
            self._process.stdin.write(f"{line}\n".encode())


def _keep(scratch: str) -> None:
    sessions = set()
    for line in sys.stdin:
        if line.strip() == _DISMISSED:
            return
        if int(line) > 0:
            sessions.add(int(line))
        else:
            sessions.discard(-int(line))
    while _kill_all(sessions, scratch):  # one may have forked meanwhile
        pass


def _kill_all(sessions: set[int], scratch: str) -> bool:
    import psutil

    found = False
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if process.status() == psutil.STATUS_ZOMBIE:
                continue
            is_in_session = os.getsid(process.pid) in sessions
            if is_in_session or process.environ().get("SHIM_RUN_DIR", "").startswith(scratch):
                process.kill()
                found = True
    return found


if __name__ == "__main__":
    _keep(sys.argv[1])
