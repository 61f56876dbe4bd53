"""Has the kernel ask us before a process changes a file or connects a socket.

Landlock alone would not do. Its rules name ports and not hosts, so it cannot tell a server that the run
started from the user's database on the same port. It lets `chmod` and Unix sockets through. And it does
not say what it refused, which the user must know in order to allow it.

libseccomp knows each processor's numbers for the system calls. It keeps one listener for a whole process,
and each job needs its own, so the filter is loaded and answered here. See seccomp_unotify(2).
"""

import ctypes
import errno
import fcntl
import logging
import os
import select
import socket
import struct
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from ipaddress import IPv6Address
from typing import Literal, NamedTuple

log = logging.getLogger("shim")

# Whether a call makes its path, changes what is there already, or does whichever applies.
Effect = Literal["makes", "changes", "either", "links-to"]


class Write(NamedTuple):
    path: str  # absolute, and with its links as the process gave them
    effect: Effect
    follows: bool  # a link at the end of the path


class Connection(NamedTuple):
    host: str  # an IP address, a Unix socket's path, or @ and an abstract one's name
    port: int | None = None


# Gives 0 to let the system call go on, or the error number with which it fails.
Decide = Callable[[Write | Connection], int]


class _PathArgument(NamedTuple):
    """A path that a system call writes. The numbers are those of its arguments."""

    folder: int | None  # the descriptor at which a relative path starts; the file itself, with no path
    path: int | None
    effect: Effect
    follows: bool = False
    flags: int | None = None  # which may hold AT_SYMLINK_NOFOLLOW


_OPEN_FLAGS_AT = {"open": 1, "openat": 2}
_WRITES: dict[str, list[_PathArgument]] = {
    "open": [_PathArgument(None, 0, "either", True)],
    "openat": [_PathArgument(0, 1, "either", True)],
    "creat": [_PathArgument(None, 0, "either", True)],
    "rename": [_PathArgument(None, 0, "changes"), _PathArgument(None, 1, "either")],
    "link": [_PathArgument(None, 0, "links-to"), _PathArgument(None, 1, "makes")],
    "linkat": [_PathArgument(0, 1, "links-to"), _PathArgument(2, 3, "makes")],
    "symlink": [_PathArgument(None, 1, "makes")],
    "symlinkat": [_PathArgument(1, 2, "makes")],
    "unlinkat": [_PathArgument(0, 1, "changes")],
    "utimensat": [_PathArgument(0, 1, "changes", True, flags=3)],
    "fchmodat2": [_PathArgument(0, 1, "changes", True, flags=3)],
    "fchownat": [_PathArgument(0, 1, "changes", True, flags=4)],
}
for _names, _targets in [
    ("renameat renameat2", [_PathArgument(0, 1, "changes"), _PathArgument(2, 3, "either")]),
    ("mkdir mknod", [_PathArgument(None, 0, "makes")]),
    ("mkdirat mknodat", [_PathArgument(0, 1, "makes")]),
    ("unlink rmdir lchown lsetxattr lremovexattr", [_PathArgument(None, 0, "changes")]),
    ("truncate chmod chown utime utimes setxattr removexattr", [_PathArgument(None, 0, "changes", True)]),
    ("fchmodat futimesat", [_PathArgument(0, 1, "changes", True)]),
    ("fchmod fchown fsetxattr fremovexattr", [_PathArgument(0, None, "changes", True)]),
]:
    _WRITES |= dict.fromkeys(_names.split(), _targets)

_AT_FDCWD = -100
_AT_SYMLINK_NOFOLLOW = 0x100
_PATH_MAX = 4096
_PR_SET_DUMPABLE = 4
_SET_MODE_FILTER = 1
_SPEC_ALLOW = 4  # or some kernels slow the process down, against attacks on its own memory
_NEW_LISTENER = 8
_WAIT_KILLABLE_RECV = 32  # from Linux 5.19: a signal does not interrupt a call that we are deciding
_RECEIVE = 0xC0502100
_SEND = 0xC0182101
_CONTINUE = 1
_QUESTION = struct.Struct("QIIiIQ6Q")
_ANSWER = struct.Struct("QqiI")
_INSTRUCTION_BYTES = 8


class _FilterProgram(ctypes.Structure):
    _fields_ = [("length", ctypes.c_ushort), ("instructions", ctypes.c_char_p)]


class Filter:
    """Raises OSError where there is no libseccomp."""

    def __init__(self) -> None:
        try:
            import pyseccomp
        except (RuntimeError, AttributeError) as error:  # the library is missing, or is too old
            raise OSError(errno.ENOSYS, str(error)) from None
        rules = pyseccomp.SyscallFilter(pyseccomp.ALLOW)
        rules.set_attr(pyseccomp.Attr.ACT_BADARCH, pyseccomp.ALLOW)
        self._names: dict[int, str] = {}
        for name in (*_WRITES, "connect"):
            number = _number_of(name)
            if number < 0:  # this processor has no such call
                continue
            self._names[number] = name
            if name not in _OPEN_FLAGS_AT:
                rules.add_rule(pyseccomp.NOTIFY, number)
                continue
            for flag in (os.O_WRONLY, os.O_RDWR, os.O_CREAT, os.O_TRUNC):
                has_flag = pyseccomp.Arg(_OPEN_FLAGS_AT[name], pyseccomp.MASKED_EQ, flag, flag)
                rules.add_rule(pyseccomp.NOTIFY, number, has_flag)
        # A ring's calls would go unseen. Docker refuses rings too, so programs can do without.
        rules.add_rule(pyseccomp.ERRNO(errno.ENOSYS), "io_uring_setup")
        # A process that hardens itself in this way would hide its arguments from us.
        rules.add_rule(pyseccomp.ERRNO(0), "prctl", pyseccomp.Arg(0, pyseccomp.EQ, _PR_SET_DUMPABLE))
        with os.fdopen(os.memfd_create("filter"), "w+b") as file:
            rules.export_bpf(file)
            file.seek(0)
            self._instructions = file.read()

    def watch_thread(self, decide: Decide) -> None:
        """From now on, this thread and the processes that it starts wait for `decide`, in another thread.

        If we are killed, each of those calls fails.
        """
        loaded = threading.Event()
        listeners: list[int] = []

        def answer() -> None:
            loaded.wait()
            for listener in listeners:
                self._answer_all(listener, decide)

        threading.Thread(target=answer, daemon=True).start()  # first, or it would be filtered itself
        try:
            listeners.append(self._load())
        finally:
            loaded.set()

    def _load(self) -> int:
        program = _FilterProgram(len(self._instructions) // _INSTRUCTION_BYTES, self._instructions)
        syscall = ctypes.CDLL(None, use_errno=True).syscall
        usual = _NEW_LISTENER | _SPEC_ALLOW
        for flags in (usual | _WAIT_KILLABLE_RECV, usual):
            listener: int = syscall(_number_of("seccomp"), _SET_MODE_FILTER, flags, ctypes.byref(program))
            if listener >= 0:
                return listener
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))

    def _answer_all(self, listener: int, decide: Decide) -> None:
        """Until the last process under the filter has ended."""
        waiting = select.poll()
        waiting.register(listener, select.POLLIN)
        try:
            while waiting.poll()[0][1] & select.POLLIN:
                with suppress(FileNotFoundError, InterruptedError):  # the caller met a signal meanwhile
                    self._answer_one(listener, decide)
        finally:
            os.close(listener)

    def _answer_one(self, listener: int, decide: Decide) -> None:
        question = bytearray(_QUESTION.size)
        fcntl.ioctl(listener, _RECEIVE, question)
        key, pid, _, number, _, _, *arguments = _QUESTION.unpack(question)
        try:
            error = _SystemCall(pid, self._names[number], arguments).error(decide)
        except OSError as unread:
            # Such as a bad descriptor or pointer, for which the kernel would fail it too.
            error = errno.EBADF if unread.errno == errno.ENOENT else errno.EACCES
        except Exception:
            log.exception("the fence could not decide on a system call, and refused it")
            error = errno.EACCES
        fcntl.ioctl(listener, _SEND, bytearray(_ANSWER.pack(key, 0, -error, 0 if error else _CONTINUE)))


@cache
def _number_of(name: str) -> int:
    import pyseccomp

    with suppress(ValueError, OSError):
        return int(pyseccomp.resolve_syscall(pyseccomp.Arch.NATIVE, name))
    return -1


class _SystemCall(NamedTuple):
    """A system call that waits for our answer."""

    pid: int
    name: str
    arguments: list[int]

    def error(self, decide: Decide) -> int:
        if self.name == "connect":
            connection = self._connection()
            return decide(connection) if connection else 0
        for target in _WRITES[self.name]:
            error = decide(self._write(target))
            if error:
                return error
        return 0

    def _write(self, target: _PathArgument) -> Write:
        effect = target.effect
        follows = target.follows
        if target.flags is not None and self.arguments[target.flags] & _AT_SYMLINK_NOFOLLOW:
            follows = False
        if self.name in _OPEN_FLAGS_AT:
            flags = self.arguments[_OPEN_FLAGS_AT[self.name]]
            if not flags & os.O_CREAT:
                effect = "changes"
            elif flags & os.O_EXCL or not flags & (os.O_WRONLY | os.O_RDWR | os.O_TRUNC):
                effect = "makes"
        path = ""
        if target.path is not None and self.arguments[target.path]:
            path = _text(self._memory(self.arguments[target.path], _PATH_MAX))
        return Write(self._absolute(path, target.folder), effect, follows)

    def _absolute(self, path: str, folder: int | None = None) -> str:
        if path.startswith("/"):
            return path
        descriptor = _AT_FDCWD if folder is None else ctypes.c_int(self.arguments[folder]).value
        link = "cwd" if descriptor == _AT_FDCWD else f"fd/{descriptor}"
        start = os.readlink(f"/proc/{self.pid}/{link}")  # noqa: PTH115 - it may be no path
        if not start.startswith("/"):  # a pipe or a socket
            return f"/proc/{self.pid}/{link}"
        return f"{start}/{path}" if path else start

    def _connection(self) -> Connection | None:
        """None for what is not fenced. To connect a UDP socket sends nothing, and name lookups do it."""
        descriptor, pointer, size = self.arguments[:3]
        address = self._memory(pointer, min(ctypes.c_uint(size).value, _PATH_MAX)).ljust(24, b"\0")
        (family,) = struct.unpack_from("H", address)
        if family == socket.AF_UNIX:
            if not address[2]:
                return Connection(f"@{_text(address[3:])}")
            return Connection(self._absolute(_text(address[2:])))
        if family not in (socket.AF_INET, socket.AF_INET6):
            return None
        protocol = os.getxattr(
            f"/proc/{self.pid}/fd/{ctypes.c_int(descriptor).value}", "system.sockprotoname"
        )
        if b"TCP" not in protocol:
            return None
        (port,) = struct.unpack_from("!H", address, 2)
        if family == socket.AF_INET:
            return Connection(socket.inet_ntoa(address[4:8]), port)
        host = IPv6Address(address[8:24])
        return Connection(str(host.ipv4_mapped or host), port)

    def _memory(self, pointer: int, size: int) -> bytes:
        """Less than `size`, where the process's memory ends sooner."""
        handle = os.open(f"/proc/{self.pid}/mem", os.O_RDONLY)
        try:
            return os.pread(handle, size, pointer)
        finally:
            os.close(handle)


def _text(memory: bytes) -> str:
    return os.fsdecode(memory.partition(b"\0")[0])
