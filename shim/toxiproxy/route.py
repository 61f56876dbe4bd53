"""A route as Toxiproxy sees it: up or down, with a chain of toxics."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable
from dataclasses import dataclass, field, replace
from random import Random
from typing import Any, Self, TypeVar

from shim.config.yaml import validate
from shim.config.yaml_guide import advice
from shim.errors import UsageError
from shim.faults.base import Fault, FaultMemory
from shim.faults.inject import inject
from shim.faults.registry import folded, registry
from shim.guard.upstream import Broken, Request, Response, Unreachable, Upstream
from shim.toxiproxy.toxics import TOXICS, Toxic
from shim.wire import Json

T = TypeVar("T")

_HOLD_FOR_EVER = ("timeout", "packet_loss", "stall")

log = logging.getLogger("shim")


@dataclass(frozen=True)
class AddedToxic:
    """A fault that a client of the API has put on a route."""

    name: str
    stream: str
    fault: Fault
    given: Json  # the attributes as they were sent

    @classmethod
    def of(cls, name: str, type: str, stream: str, toxicity: float, attributes: Json) -> Self:
        """Raises UsageError. Where a name is both Toxiproxy's and ours, Toxiproxy's meaning wins."""
        if stream.lower() not in ("upstream", "downstream"):
            raise UsageError("stream was invalid, can be either upstream or downstream")
        types = registry() | TOXICS
        if not (model := types.get(folded(type))):
            raise UsageError(f"invalid toxic type; {advice(type, [*types])}")
        fixed: Json = {"fault": folded(type), "chance": min(max(toxicity, 0), 1)}
        attributes = {key.lower(): value for key, value in attributes.items()}
        if issubclass(model, Toxic):
            fixed["stream"] = stream.lower()
            attributes = {key: value for key, value in attributes.items() if value is not None}
            for key in attributes.keys() - model.model_fields.keys():
                log.warning(
                    "the toxic %s has no attribute %r; it is ignored, as in Toxiproxy", folded(type), key
                )
                del attributes[key]
        if "chance" in attributes:
            raise UsageError("bad request body: give toxicity in place of chance")
        fault = validate(attributes | fixed, model, "bad request body")
        return cls(name or f"{type}_{stream}", stream, fault, attributes)

    def changed(self, toxicity: float | None, attributes: Json) -> Self:
        if toxicity is None:
            toxicity = self.fault.chance
        return self.of(self.name, self.fault.fault, self.stream, toxicity, self.given | attributes)

    def to_json(self) -> Json:
        fault = self.fault
        hidden = {"fault", "chance"}
        if isinstance(fault, Toxic):
            hidden.add("stream")
        attributes = fault.model_dump(mode="json", by_alias=True, exclude=hidden)
        attributes["when"] = fault.when.model_dump(exclude_none=True)
        if not attributes["when"]:
            del attributes["when"]  # typed clients read Toxiproxy's attributes as numbers
        own = {"name": self.name, "type": fault.fault, "stream": self.stream, "toxicity": fault.chance}
        return own | {"attributes": attributes}


@dataclass(eq=False)
class _Link:
    """One open upstream call, which can be dropped wherever it is waiting."""

    request: Request
    toxics: list[str]
    dropped: bool = False
    waiting: asyncio.Timeout | None = None

    def drop(self) -> None:
        if self.waiting and not self.dropped:
            self.waiting.reschedule(0)
        self.dropped = True

    async def unless_dropped(self, step: Awaitable[T]) -> T:
        try:
            async with asyncio.timeout(0 if self.dropped else None) as self.waiting:
                return await step
        except TimeoutError:
            if not self.dropped:
                raise
            raise Broken("the connection closed") from None
        finally:
            self.waiting = None


@dataclass
class Route:
    name: str
    upstream: str
    observing: bool
    enabled: bool = True
    toxics: dict[str, AddedToxic] = field(default_factory=dict)
    _links: set[_Link] = field(default_factory=set)
    _random: Random = field(default_factory=lambda: Random(0))
    _memory: FaultMemory = field(default_factory=dict)

    def enable(self, enabled: bool) -> None:
        self.enabled = enabled
        if enabled:
            return
        for link in self._links:
            _mark_disabled(link.request)
            link.drop()

    def remove(self, name: str) -> None:
        fault = self.toxics.pop(name).fault.fault
        self._memory.pop(fault, None)
        if fault not in _HOLD_FOR_EVER:
            return
        for link in self._links:
            if name in link.toxics and fault in link.request.injected.fired:
                link.drop()

    def reset(self) -> None:
        self.enable(True)
        self._random.seed(0)
        for name in list(self.toxics):
            self.remove(name)

    async def call(self, request: Request, upstream: Upstream) -> Response:
        if not self.enabled:
            _mark_disabled(request)
            # A guard may safely repeat what was never sent. Without one, the client's connection breaks.
            message = f"the route {self.name} is disabled"
            if self.observing:
                raise Broken(message)
            raise Unreachable(message)
        # A request passes its toxics before the provider, so they go outside those of the response.
        chain = sorted(self.toxics.values(), key=lambda toxic: toxic.stream.lower() == "upstream")
        link = _Link(request, [*self.toxics])
        self._links.add(link)
        try:
            faults = [toxic.fault for toxic in chain]
            response = await link.unless_dropped(
                inject(faults, request, upstream, self._random, self._memory)
            )
        except BaseException:
            self._links.discard(link)
            raise

        async def body() -> AsyncIterator[bytes]:
            chunks = aiter(response.body)
            while (chunk := await link.unless_dropped(anext(chunks, None))) is not None:
                if link.dropped:
                    raise Broken("the connection closed")
                yield chunk

        def close() -> Any:
            self._links.discard(link)
            return response.close()

        return replace(response, body=body(), close=close)


def _mark_disabled(request: Request) -> None:
    request.injected.fired.append("disabled")
    request.injected.damaged = True
