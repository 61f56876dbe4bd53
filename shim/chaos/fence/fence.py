"""Starts commands behind the fence, and decides what they may write and where they may connect.

Both of the kernel's means restrict one thread and all that it starts. So a thread is made for each command,
restricts itself, starts the command and ends.
"""

import ctypes
import errno
import os
import socket
import subprocess
import sys
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import psutil
import py_landlock
from py_landlock import AccessFs

from shim.chaos.command import Launch, spawn
from shim.chaos.fence.seccomp import Connection, Decide, Filter, Write
from shim.chaos.workspace.tree import remove, way_to
from shim.config.hosts import AllowedHosts, reaches_loopback

# The first version refuses every rename between folders, and the second lets any file be truncated.
_FIRST_USABLE = 3
_TO_A_FILE = AccessFs.WRITE_FILE | AccessFs.TRUNCATE
_READS = AccessFs.EXECUTE | AccessFs.READ_FILE | AccessFs.READ_DIR | AccessFs.IOCTL_DEV
_WRITES = ~_READS
_PR_SET_NO_NEW_PRIVS = 38
_DNS = 53
_SHARED_MEMORY = Path("/dev/shm")
# These name the caller's own descriptors and threads, which we would take for ours.
_OWN_STREAMS = ("/dev/stdout", "/dev/stderr", "/dev/stdin", "/dev/fd/", "/proc/self/", "/proc/thread-self/")
# The C library asks these for the names of hosts and users.
_NAME_SERVICES = (
    "/run/nscd/",
    "/run/nslcd/",
    "/run/systemd/resolve/",
    "/run/systemd/userdb/",
    "/run/systemd/machine/",
    "/run/avahi-daemon/",
    "/var/lib/sss/pipes/nss",
)


@cache
def is_available() -> bool:
    try:
        return py_landlock.get_abi_version() >= _FIRST_USABLE
    except py_landlock.LandlockError:
        return False


def restrict_thread(writable: Iterable[Path]) -> None:
    """From now on, this thread and the processes that it starts can write only there."""
    ruleset = py_landlock.create_ruleset(py_landlock.RulesetAttr(handled_access_fs=_WRITES))
    try:
        for path in writable:
            with suppress(FileNotFoundError):
                _allow(ruleset, path, _WRITES if path.is_dir() else _TO_A_FILE)
        for devices in ("/dev", "/proc"):  # such as /dev/null, a terminal, or the name of a thread
            with suppress(FileNotFoundError):
                _allow(ruleset, Path(devices), _TO_A_FILE)
        py_landlock.restrict_self(ruleset, None)
    finally:
        os.close(ruleset)


def _allow(ruleset: py_landlock.RulesetFd, path: Path, access: AccessFs) -> None:
    handle = os.open(path, os.O_PATH)
    try:
        py_landlock.add_rule(ruleset, py_landlock.PathBeneathAttr(allowed_access=access, parent_fd=handle))
    finally:
        os.close(handle)


class OwnServers:
    """The servers that one run has started. To look takes milliseconds, so each is remembered."""

    def __init__(self) -> None:
        self._found: set[Connection] = set()

    @property
    def ports(self) -> set[int]:
        """The ports of those that were called."""
        return {connection.port for connection in self._found if connection.port}

    def knows(self, connection: Connection) -> bool:
        return connection in self._found

    def includes(self, host: str, port: int | None) -> bool:
        connection = Connection(host, port)
        if self.knows(connection):
            return True
        if not is_this_machine(connection):
            return False
        for process in psutil.Process().children(recursive=True):  # during a run, its daemons fall to us
            with suppress(psutil.Error):
                if _listens(process.net_connections(_kind(connection)), connection):
                    self._found.add(connection)
                    return True
        return False


def is_this_machine(connection: Connection) -> bool:
    host = connection.host
    if connection.port is None or reaches_loopback(host) or host == socket.gethostname():
        return True
    for addresses in psutil.net_if_addrs().values():
        if any(each.address == host for each in addresses):
            return True
    return False


def anybody_listens(connection: Connection) -> bool:
    return _listens(psutil.net_connections(_kind(connection)), connection)


def _kind(connection: Connection) -> Any:
    return "unix" if connection.port is None else "tcp"


def _listens(sockets: list[Any], connection: Connection) -> bool:
    if connection.port is None:
        return any(each.laddr == connection.host for each in sockets)
    return any(each.status == psutil.CONN_LISTEN and each.laddr.port == connection.port for each in sockets)


@dataclass(frozen=True)
class Kernel:
    """What this machine can do."""

    has_landlock: bool
    filter: Filter | None  # with it, we are asked about each write and connection

    @property
    def refuses_writes(self) -> bool:
        return self.has_landlock or bool(self.filter)

    @property
    def unprotected(self) -> str:
        """A line for the user, if the fence is not whole."""
        if self.has_landlock and self.filter:
            return ""
        if self.filter:
            return (
                "the fence lacks Landlock (Linux 6.2), so files outside the copies are unprotected"
                " from writes by unusual system calls"
            )
        if self.has_landlock:
            return (
                "the fence lacks a seccomp listener (Linux 5.8 and libseccomp), so connections that go"
                " around shim are unprotected, as are files' modes and times"
            )
        return (
            "this system has no fence: runs have their copies, but files outside those, large folders of"
            " your home and connections that go around shim are unprotected"
        )


@cache
def this_kernel() -> Kernel:
    if sys.platform != "linux":
        return Kernel(False, None)
    return Kernel(is_available(), _working_filter())


def _working_filter() -> Filter | None:
    """It is tried, since a container, another listener or Yama can each stand in its way."""
    asked: list[Write | Connection] = []

    def decide(about: Write | Connection) -> int:
        asked.append(about)
        return 0

    nowhere = subprocess.DEVNULL
    with suppress(OSError):
        filter = Filter()
        probe = Launch(["/bin/sh", "-c", ": > /dev/zero"], {}, Path("/"), nowhere, nowhere)
        if _spawn(probe, None, filter, decide).wait() == 0 and Write("/dev/zero", "either", True) in asked:
            return filter
    return None


def _spawn(
    launch: Launch, writable: list[Path] | None, filter: Filter | None, decide: Decide
) -> "subprocess.Popen[bytes]":
    def restricted() -> "subprocess.Popen[bytes]":
        ctypes.CDLL(None).prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
        if filter:
            filter.watch_thread(decide)
        if writable:
            restrict_thread(writable)
        return spawn(launch)

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(restricted).result()


@dataclass
class FenceRefusals:
    """What the fence refused in one run."""

    writes: dict[Path, bool] = field(default_factory=dict)  # by real path: was it reached from the copy?
    connections: list[str] = field(default_factory=list)  # as --allow-host takes them
    bytecode: int = 0  # writes to Python's caches, which no program depends on


class Fence:
    """Of one job, for one run after another. `own` is where they may always write, and `port` is shim's."""

    def __init__(self, kernel: Kernel, own: Sequence[Path], port: int, allowed: AllowedHosts) -> None:
        self._kernel = kernel
        self._own = own
        self._own_prefixes = tuple(f"{folder}/" for folder in own)
        self._port = port
        self._allowed = allowed
        self._doors: Sequence[Path] = ()
        # multiprocessing needs shared memory, and a file is replaced by making another beside it.
        self._may_be_added_to: set[Path] = set()
        self._made: set[Path] = set()  # in those, and removed after the run
        self.refused = FenceRefusals()
        self.servers = OwnServers()

    def begin(self, doors: Sequence[Path]) -> None:
        """A new run, which may also write at and under these real paths."""
        self._doors = doors
        self._may_be_added_to = {_SHARED_MEMORY, *(door.parent for door in doors if not door.is_dir())}
        self.refused = FenceRefusals()
        self.servers = OwnServers()

    def end(self) -> None:
        while self._made:
            remove(self._made.pop())

    def spawn(self, launch: Launch) -> "subprocess.Popen[bytes]":
        kernel = self._kernel
        if not kernel.refuses_writes:
            return spawn(launch)
        return _spawn(launch, self._writable() if kernel.has_landlock else None, kernel.filter, self._decide)

    def _writable(self) -> list[Path]:
        """To make or replace a file is a write to its folder, where only the filter can spare the rest."""
        paths = [*self._own, _SHARED_MEMORY]
        for door in self._doors:
            needs_folder = self._kernel.filter or not door.exists()
            paths.append(door.parent if needs_folder else door)
        return paths

    def _decide(self, about: Write | Connection) -> int:
        if isinstance(about, Write):
            return self._decide_write(about)
        return self._decide_connection(about)

    def _decide_write(self, write: Write) -> int:
        if write.path.startswith(_OWN_STREAMS):
            return 0
        given = Path(write.path)
        if write.follows or given.name == "..":
            real = Path(os.path.realpath(given))
        else:
            real = Path(os.path.realpath(given.parent), given.name)
        if self._is_open(real) or _leads_to_a_device(given, real, write):
            return 0
        if write.effect == "links-to":
            return errno.EXDEV  # a write to the new name would change the original; programs then copy it
        exists = os.path.lexists(real)
        would_fail = write.effect == ("makes" if exists else "changes") or not real.parent.is_dir()
        if would_fail:
            return 0  # the kernel's own error says more
        if not exists and real.parent in self._may_be_added_to:
            self._made.add(real)
            return 0
        if "__pycache__" in real.parts:
            self.refused.bytecode += 1
        else:
            self.refused.writes[real] = write.path.startswith(self._own_prefixes)
        return errno.EACCES

    def _is_open(self, real: Path) -> bool:
        if f"{real}/".startswith(self._own_prefixes):
            return True
        return any(map(real.is_relative_to, self._doors)) or not self._made.isdisjoint([real, *real.parents])

    def _decide_connection(self, connection: Connection) -> int:
        if self._allowed.everything or self.servers.knows(connection):
            return 0
        if connection.port is None:
            return self._decide_unix_socket(connection.host)
        is_shim = connection.port == self._port and reaches_loopback(connection.host)
        if is_shim or connection.port == _DNS or self._is_allowed(connection.host, connection.port):
            return 0
        if is_this_machine(connection) and not anybody_listens(connection):
            return errno.ECONNREFUSED  # as for a server that is still starting
        if self.servers.includes(*connection):
            return 0
        host = f"[{connection.host}]" if ":" in connection.host else connection.host
        return self._refuse(f"{host}:{connection.port}")

    def _decide_unix_socket(self, name: str) -> int:
        if name.startswith("@"):
            is_harmless = not anybody_listens(Connection(name))
        else:
            name = os.path.realpath(name)
            is_harmless = (
                self._is_open(Path(name))
                or not os.path.lexists(name)
                or name.startswith(_NAME_SERVICES)
                or name in map(os.path.realpath, self._allowed.sockets)
            )
        if is_harmless or self.servers.includes(name, None):
            return 0
        return self._refuse(name)

    def _is_allowed(self, address: str, port: int) -> bool:
        """The user named hosts, and we see only the address that the command found for one."""
        if self._allowed.includes(address, port):
            return True
        for host, its_port in self._allowed.hosts:
            if its_port in (None, port) and "*" not in host:
                with suppress(OSError, UnicodeError):
                    if any(found[4][0] == address for found in socket.getaddrinfo(host, port)):
                        return True
        return False

    def _refuse(self, destination: str) -> int:
        if destination not in self.refused.connections:
            self.refused.connections.append(destination)
        return errno.EACCES


def _leads_to_a_device(given: Path, real: Path, write: Write) -> bool:
    """Such as /dev/null or a terminal, also by a link such as `app.log -> /dev/stdout`."""
    if not write.follows:
        return False
    if real.is_relative_to("/proc"):
        return not real.is_relative_to("/proc/sys")
    return real.is_char_device() or any(str(step).startswith(_OWN_STREAMS) for step in way_to(given))
