"""Tells this machine's lack of descriptors, ports or memory from a provider's failure."""

import errno
import logging
import resource
import socket
from functools import cache

from shim.guard.upstream import Overloaded, OwnTrouble

_SHORTAGES = {
    errno.EMFILE: ("file descriptors", "raise `ulimit -n` (LimitNOFILE under systemd) above {files}"),
    errno.ENFILE: ("file descriptors", "raise the system's fs.file-max"),
    errno.EADDRNOTAVAIL: ("local ports", "widen the system's net.ipv4.ip_local_port_range"),
    errno.ENOBUFS: ("socket buffers", "raise the system's net.ipv4.tcp_mem"),
    errno.ENOMEM: ("memory", "raise the memory limit of its process or container"),
}


def out_of_memory() -> OwnTrouble:
    return OwnTrouble("overloaded", _reported(errno.ENOMEM))


def in_connecting(host: str, number: int | None) -> Overloaded | None:
    """The shortage, if any, for which a connection to this host failed with this errno."""
    if number == errno.EADDRNOTAVAIL and ":" in host:
        return None  # which is also how a machine without IPv6 answers
    if number not in _SHORTAGES:
        number = _probe()  # a resolver that cannot open a file says that the name is unknown
    if number not in _SHORTAGES:
        return None
    return Overloaded("overloaded", _reported(number))


def _probe() -> int | None:
    try:
        socket.socket().close()
    except OSError as error:
        return error.errno
    return None


def _reported(number: int) -> str:
    what, remedy = _SHORTAGES[number]
    files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    message = f"the proxy is out of {what}; {remedy.format(files=files)}"
    _say_once(message)
    return message


@cache
def _say_once(message: str) -> None:
    logging.getLogger("shim").error("%s", message, extra={"event": "overloaded"})
