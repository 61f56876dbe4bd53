"""Toxiproxy's own toxics, with its attribute names and units. As there, every attribute defaults to 0."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import replace
from math import inf
from time import monotonic
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from shim.faults import network
from shim.faults.base import Call, Fault, Skip
from shim.guard.upstream import Broken, Response

Amount = Annotated[int, Field(lt=1 << 63), AfterValidator(lambda number: max(number, 0))]


class Toxic(network.NetworkFault):
    """An `upstream` toxic acts on the request, so the provider may never see it."""

    stream: Literal["upstream", "downstream"] = "downstream"

    async def _hold(self, call: Call, seconds: float) -> Response:
        call.fire()
        await call.pause(seconds)
        return await call.forward()


class LatencyToxic(Toxic):
    latency: Amount = 0  # ms
    jitter: Amount = 0  # ms

    async def apply(self, call: Call) -> Response:
        # Delaying every packet shifts the whole exchange once, whichever way they travel.
        return await network.Latency(delay=self.latency / 1000, jitter=self.jitter / 1000).apply(call)


class BandwidthToxic(Toxic):
    rate: Amount = 0  # bytes per ms, which Toxiproxy calls KB/s

    async def apply(self, call: Call) -> Response:
        if not self.rate:
            raise Skip("its rate is 0")
        if self.stream == "upstream":
            return await self._hold(call, len(call.request.body) / self.rate / 1000)
        return await network.Bandwidth(bytes_per_second=self.rate * 1000).apply(call)


class Slicer(Toxic):
    average_size: Amount = 0
    size_variation: Amount = 0
    delay: Amount = 0  # microseconds

    async def apply(self, call: Call) -> Response:
        size = self.average_size
        delay = self.delay / 1e6
        if not size:
            raise Skip("its average_size is 0")
        if self.stream == "upstream":
            return await self._hold(call, len(call.request.body) / size * delay)
        return await network.Slice(size=size, variation=self.size_variation, delay=delay).apply(call)


class SlowClose(Toxic):
    delay: Amount = 0  # ms

    async def apply(self, call: Call) -> Response:
        if self.stream == "upstream":
            raise Skip("a request does not end with a close")

        async def linger() -> None:
            call.fire()
            await call.pause(self.delay / 1000)

        try:
            response = await call.forward()
        except Broken:
            await linger()
            raise

        async def body() -> AsyncIterator[bytes]:
            try:
                async for chunk in response.body:
                    yield chunk
            except Broken:
                await linger()
                raise
            if call.ask.stream:
                await linger()
            else:
                call.skip("a whole response does not end with a close")

        return replace(response, body=body())


class Timeout(Toxic):
    damages = True

    timeout: Amount = 0  # ms; 0 is for ever

    async def apply(self, call: Call) -> Response:
        call.fire()
        deadline = monotonic() + (self.timeout / 1000 or inf)
        if self.stream == "downstream":
            with suppress(TimeoutError, Broken):
                async with asyncio.timeout(self.timeout / 1000 or None):
                    await call.forward()
        while (left := deadline - monotonic()) > 0:
            await call.pause(min(left, 3600))
        raise Broken("the connection closed")


class ResetPeer(Toxic):
    damages = True

    timeout: Amount = 0  # ms

    async def apply(self, call: Call) -> Response:
        if self.stream == "downstream":
            await call.forward()
        call.fire()
        await call.pause(self.timeout / 1000)
        raise Broken("the connection was reset", reset=True)


class LimitData(Toxic):
    damages = True

    bytes: Amount = 0

    async def apply(self, call: Call) -> Response:
        if self.stream == "upstream" and len(call.request.body) > self.bytes:
            raise _closed(call)
        response = await call.forward()
        if self.stream == "upstream":
            return response
        if not self.bytes:
            raise _closed(call)
        return replace(response, body=_limited(call, response, self.bytes))


async def _limited(call: Call, response: Response, left: int) -> AsyncIterator[bytes]:
    async for chunk in response.body:
        if left:
            yield chunk[:left]
        left -= len(chunk)
        if left < 0:
            raise _closed(call)


def _closed(call: Call) -> Broken:
    call.fire()
    return Broken("the connection closed")


class PacketLoss(Toxic):
    damages = True

    loss_rate: float = 0
    correlation: float = 0  # added to the rate after a loss

    async def apply(self, call: Call) -> Response:
        if self.stream == "upstream" and call.random.random() < self.loss_rate:
            return await Timeout(fault=self.fault, stream="upstream").apply(call)
        response = await call.forward()

        async def body() -> AsyncIterator[bytes]:
            lost = False
            async for chunk in response.body:
                chance = self.loss_rate
                if lost:
                    chance += self.correlation
                lost = call.random.random() < chance
                if lost:
                    call.fire()
                else:
                    yield chunk

        if self.stream == "upstream":
            return response
        return replace(response, body=body())


class Noop(Toxic):
    async def apply(self, call: Call) -> Response:
        return await call.forward()


TOXICS: dict[str, type[Fault]] = {
    "latency": LatencyToxic,
    "bandwidth": BandwidthToxic,
    "slow_close": SlowClose,
    "timeout": Timeout,
    "reset_peer": ResetPeer,
    "slicer": Slicer,
    "limit_data": LimitData,
    "packet_loss": PacketLoss,
    "noop": Noop,
}
