"""A service that runs for as long as the command does, which drives it."""

import asyncio
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress

import psutil

from shim.chaos.command import Exit, Family
from shim.chaos.run import last_lines
from shim.errors import UsageError

PORT = "{port}"
GRACE = 5.0  # seconds in which it can save its state once it is told to stop

_STARTING = 120.0  # seconds
_LOOK = 0.05
_OTHER_PORT = 1.0  # seconds for which a port that we did not give may be only its first


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


@asynccontextmanager
async def serving(
    run: Callable[[asyncio.Event], Awaitable[Exit]], family: Family, port: int, is_told: bool
) -> AsyncIterator[set[int]]:
    """Gives the ports on which it listens. `is_told`: its command names `port`, so no other will do."""
    stop = asyncio.Event()
    running = asyncio.ensure_future(run(stop))
    try:
        yield await _listening(running, family, port, is_told)
    finally:
        stop.set()
        await running


async def _listening(running: "asyncio.Future[Exit]", family: Family, port: int, is_told: bool) -> set[int]:
    loop = asyncio.get_running_loop()
    deadline = loop.time() + _STARTING
    ports: set[int] = set()
    while port not in ports and loop.time() < deadline:
        await asyncio.wait([running], timeout=_LOOK)
        if running.done():
            ended = running.result()
            output = "".join(f"\n  | {line}" for line in last_lines(ended.output))
            raise UsageError(f"the service exited {ended.code} before it listened on a port{output}")
        ports = await asyncio.to_thread(_ports_of, family)
        if ports and not is_told:
            deadline = min(deadline, loop.time() + _OTHER_PORT)
    if not ports or (is_told and port not in ports):
        raise UsageError(
            f"the service did not listen on {'$PORT' if is_told else 'a port'} in {_STARTING:g}s"
        )
    return ports


def _ports_of(family: Family) -> set[int]:
    ports = set()
    for process in filter(family.has, psutil.Process().children(recursive=True)):
        with suppress(psutil.Error):
            sockets = process.net_connections("tcp")
            ports |= {each.laddr.port for each in sockets if each.status == psutil.CONN_LISTEN}
    return ports
