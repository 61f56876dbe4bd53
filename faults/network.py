"""Faults in time and in the connection. No byte is changed, though some never arrive."""

from collections.abc import AsyncIterator, Callable
from dataclasses import replace
from math import inf
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from shim.faults.base import Broken, Call, Duration, Fault, Place, Response, Split, events, invalid

At = Literal["headers", "first_token", "middle", "end"]
_WHOLE_DRIPS = 20


class NetworkFault(Fault):
    layer = "network"
    on_embeddings = True


class Stall(NetworkFault):
    """The provider stops sending. With `lasts` it resumes, so a client that waits gets the whole reply."""

    kind = "stalled"
    damages = True

    fault: Literal["stall"] = "stall"
    at: At = "first_token"
    """Before the headers, before the first token, in the middle of the output, or just before the ending."""
    lasts: Duration | None = None
    """How long. Without it, for ever."""
    keep_alive: bool = False
    """Send keep-alives, which defeat a read timeout. If not streaming, they come before the body."""
    every: Annotated[Duration, Field(gt=0)] = 0.25
    """The time between keep-alives."""

    @model_validator(mode="after")
    def _keep_alives_follow_headers(self) -> Self:
        if self.keep_alive and self.at == "headers":
            raise invalid([(("at",), self.at)], "keep-alives cannot come before the headers; use first_token")
        return self

    async def apply(self, call: Call) -> Response:
        if self.at == "headers":
            async for _ in self._wait(call):
                pass
            return await call.forward()
        response = await call.accepted()
        # Whitespace inside a JSON document could land in one of its strings.
        at: Place = self.at
        if self.keep_alive and not call.ask.stream:
            at = "first_token"
        split = Split(call.ask, response.body, at)

        async def body() -> AsyncIterator[bytes]:
            for stage in (split.before(), self._wait(call), split.after()):
                async for chunk in stage:
                    yield chunk

        return replace(response, body=body())

    async def _wait(self, call: Call) -> AsyncIterator[bytes]:
        call.fire(damaged=self.lasts is None)
        if self.lasts is None:
            left = inf
        else:
            left = self.lasts
        while left > 0:
            step = min(left, self.every if self.keep_alive else 3600)
            if self.keep_alive:
                yield call.ask.framing.keep_alive
            await call.pause(step)
            left -= step


class SlowDrip(NetworkFault):
    """Output keeps coming, slowly. A response that is not streamed comes in twenty pieces."""

    fault: Literal["slow_drip"] = "slow_drip"
    every: Duration = 0.1
    """The wait before each frame of output."""

    async def apply(self, call: Call) -> Response:
        response = await call.accepted()
        call.fire()

        async def body() -> AsyncIterator[bytes]:
            async for event in events(call.ask, response.body):
                whole = not event.framing.streams
                if whole:
                    drips = _WHOLE_DRIPS
                else:
                    drips = 1
                size = len(event.raw) // drips + 1
                for start in range(0, len(event.raw), size):
                    if event.grew or whole:
                        await call.pause(self.every)
                    yield event.raw[start : start + size]

        return replace(response, body=body())


class Latency(NetworkFault):
    """The response starts late."""

    fault: Literal["latency"] = "latency"
    delay: Duration = 1.0
    """The added time."""
    jitter: Duration = 0.0
    """Each call's delay is up to this much shorter or longer."""

    async def apply(self, call: Call) -> Response:
        call.fire()
        await call.pause(max(0, self.delay + call.random.uniform(-self.jitter, self.jitter)))
        return await call.forward()


class Bandwidth(NetworkFault):
    """The body arrives no faster than a given rate."""

    fault: Literal["bandwidth"] = "bandwidth"
    bytes_per_second: PositiveInt = 10_000
    """The rate."""

    async def apply(self, call: Call) -> Response:
        rate = self.bytes_per_second
        return await _paced(call, lambda: max(1, rate // 20), lambda size: size / rate)


class Slice(NetworkFault):
    """The body arrives in small packets that split frames and characters. The guard, if on, rejoins them."""

    fault: Literal["slice"] = "slice"
    size: PositiveInt = 16
    """The average packet, in bytes."""
    variation: NonNegativeInt = 0
    """Each packet is up to this many bytes smaller or larger."""
    delay: Duration = 0.001
    """The wait before each packet."""

    async def apply(self, call: Call) -> Response:
        def size() -> int:
            return max(1, self.size + call.random.randint(-self.variation, self.variation))

        return await _paced(call, size, lambda _: self.delay)


async def _paced(call: Call, size: Callable[[], int], wait: Callable[[int], float]) -> Response:
    response = await call.forward()
    call.fire()

    async def body() -> AsyncIterator[bytes]:
        async for chunk in response.body:
            start = 0
            while piece := chunk[start : start + size()]:
                start += len(piece)
                await call.pause(wait(len(piece)))
                yield piece

    return replace(response, body=body())


class Hangup(NetworkFault):
    kind = "interrupted"
    damages = True
    reset: ClassVar[bool] = False

    at: At = "middle"
    """Before the headers, before the first token, in the middle of the output, or just before the ending."""
    after: Duration = 0.0
    """How long the connection is silent before it breaks."""

    async def apply(self, call: Call) -> Response:
        if self.at == "headers":
            raise await self._broken(call)
        response = await call.accepted()
        split = Split(call.ask, response.body, self.at)

        async def body() -> AsyncIterator[bytes]:
            async for chunk in split.before():
                yield chunk
            raise await self._broken(call)

        return replace(response, body=body())

    async def _broken(self, call: Call) -> Broken:
        call.fire()
        await call.pause(self.after)
        if self.reset:
            return Broken("the connection was reset", True)
        return Broken("the connection closed")


class Disconnect(Hangup):
    """The connection closes with the body unfinished. Before the headers, the verdict is `error`."""

    fault: Literal["disconnect"] = "disconnect"


class TcpReset(Hangup):
    """The connection ends in a TCP reset. Before the headers, the verdict is `error`."""

    reset = True

    fault: Literal["tcp_reset"] = "tcp_reset"
