"""One connection to Redis or Valkey. Whatever is asked at the same time shares one round trip."""

import asyncio
from collections.abc import Callable
from typing import Any

from redis.asyncio import ConnectionPool
from redis.exceptions import AuthenticationError, ResponseError

from shim.errors import UsageError
from shim.state.redis_script import SCRIPT

_TIMEOUT = 1.0
Command = tuple[bytes | int, ...]


class RedisLink:
    """Runs the script. Every answer is None while the link is down, and nothing is ever sent twice."""

    def __init__(self, url: str, on_loss: Callable[[str], None]) -> None:
        self.up = False
        self.refused = False  # the server turned down our password
        self._on_loss = on_loss
        self._asked: list[tuple[Command, asyncio.Future[Any]]] = []
        self._pump: asyncio.Task[None] | None = None
        self._script: Any = b""
        try:
            pool = ConnectionPool.from_url(
                url.replace("valkey", "redis", url.startswith("valkey")), protocol=2
            )
            if not pool.connection_kwargs.keys() & {"host", "path"}:
                raise ValueError  # most likely an unset variable, and not a wish for localhost
            self._timeout = float(pool.connection_kwargs.get("socket_timeout") or _TIMEOUT)
            pool.connection_kwargs["socket_timeout"] = None  # one timer for a whole batch is cheaper
            self._connection: Any = pool.make_connection()  # type: ignore[no-untyped-call]
        except (ValueError, TypeError):
            # The library's message may quote a piece of the password.
            raise UsageError("--state: expected a URL such as redis://:PASSWORD@HOST:6379/0") from None

    async def open(self) -> str | None:
        """Connect, and give a name that changes when the server restarts or is replaced."""
        try:
            async with asyncio.timeout(self._timeout):
                await self._connection.connect()
                # A server that cannot write, being full or a read-only replica, is no use.
                probe = (b"SET", b"shim:probe", 1, b"PX", 1000)
                self._script, wrote, info = await self._exchange(
                    [(b"SCRIPT", b"LOAD", SCRIPT), probe, (b"INFO", b"server")]
                )
            _raise_first([self._script, wrote])
        except Exception as error:
            await self._lose(error)
            return None
        self.up = True
        if isinstance(info, ResponseError):
            return ""  # an ACL may forbid INFO
        return str(info.partition(b"run_id:")[2][:40])

    def send(self, keys: list[bytes], *arguments: bytes | int) -> "asyncio.Future[Any]":
        answer = asyncio.get_running_loop().create_future()
        if not self.up:
            answer.set_result(None)
            return answer
        self._asked.append(((b"EVALSHA", self._script, len(keys), *keys, *arguments), answer))
        self._pump = self._pump or asyncio.create_task(self._send_all())
        return answer

    async def _send_all(self) -> None:
        try:
            while batch := self._asked[:500]:
                async with asyncio.timeout(self._timeout):
                    results = await self._exchange([command for command, _ in batch])
                del self._asked[: len(batch)]
                for (_, answer), result in zip(batch, results, strict=True):
                    answer.set_result(None if isinstance(result, ResponseError) else result)
                _raise_first(results)
        except Exception as error:
            await self._lose(error)
        finally:
            unanswered = self._asked
            self._asked = []
            self._pump = None
            for _, answer in unanswered:
                answer.set_result(None)

    async def _exchange(self, commands: list[Command]) -> list[Any]:
        connection = self._connection
        await connection.send_packed_command(connection.pack_commands(commands), check_health=False)
        results = []
        for _ in commands:
            try:
                results.append(await connection.read_response())
            except ResponseError as error:  # the others were carried out, and must not be owed again
                results.append(error)
        return results

    async def _lose(self, error: Exception) -> None:
        self.up = False
        self.refused = isinstance(error, AuthenticationError)
        if isinstance(error, TimeoutError):
            self._on_loss(f"no answer in {self._timeout:g}s")
        else:
            self._on_loss(str(error)[:200].rstrip("."))
        await self._connection.disconnect(nowait=True)

    async def close(self) -> None:
        if self._pump:
            await self._pump
        self.up = False
        await self._connection.disconnect(nowait=True)


def _raise_first(results: list[Any]) -> None:
    for result in results:
        if isinstance(result, ResponseError):
            raise result
