"""Tells a server that a run has started from one that was on the machine already."""

import socket
from contextlib import suppress
from typing import Any

import psutil

from shim.chaos.fence.seccomp import Connection
from shim.config.hosts import reaches_loopback


class OwnServers:
    """Of one run. To look takes milliseconds, so one that was found is remembered."""

    def __init__(self) -> None:
        self._found: set[Connection] = set()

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
