"""What a fault is: one class with fields, a docstring and one method. Its author imports only from here."""

import asyncio
from abc import abstractmethod
from dataclasses import dataclass, field, replace
from random import Random
from typing import Annotated, Any, ClassVar, Literal, TypeVar

from pydantic import Field

from shim.config.values import Duration, Model, Names, Share, invalid
from shim.guard.upstream import Broken, Request, Response, Upstream
from shim.judge import Kind
from shim.offline.places import Place, Split, body_of, events
from shim.offline.prose import prose
from shim.offline.when import When
from shim.wire import (
    Ask,
    Ending,
    Event,
    Failure,
    IndexQuirk,
    Message,
    Part,
    PastCall,
    Reply,
    Role,
    Usage,
    content_type,
    read_reply,
    usual_failure,
)
from shim.wire.edits import cut, end, recount, rewrite
from shim.wire.endings import meaning
from shim.wire.jsonish import as_text, complete_members, dumps, encode, loads, obj, parse, string
from shim.wire.model import CHARS_PER_TOKEN
from shim.wire.traffic import CHAT, EMBEDDINGS

__all__ = [
    "CHARS_PER_TOKEN",
    "Ask",
    "Broken",
    "Call",
    "Duration",
    "Ending",
    "Event",
    "Failure",
    "Fault",
    "IndexQuirk",
    "Message",
    "Names",
    "Part",
    "PastCall",
    "Place",
    "Reply",
    "ReplyFault",
    "Request",
    "Response",
    "Role",
    "Share",
    "Skip",
    "Split",
    "Status",
    "Usage",
    "as_text",
    "body_of",
    "complete_members",
    "content_type",
    "cut",
    "dumps",
    "encode",
    "end",
    "events",
    "invalid",
    "loads",
    "meaning",
    "obj",
    "parse",
    "prose",
    "recount",
    "rewrite",
    "string",
    "usual_failure",
]

T = TypeVar("T")
Status = Annotated[int, Field(ge=400, le=599)]

# Faults compose in the order written, within a layer. A later layer always acts on the outcome of an
# earlier one, since rewriting a reply would undo a frame's damage and swallow a delay.
Layer = Literal["reply", "frames", "network"]

# What faults keep from call to call in one run, each under its own name.
FaultMemory = dict[str, Any]


class Skip(Exception):
    """The fault cannot apply, for this reason. The response goes on untouched."""


class Fault(Model):
    """Subclasses name themselves in `fault`. The docstring and the fields become help, schema and docs."""

    kind: ClassVar[Kind] = "ok"  # the judge's verdict on this fault alone, with its default fields
    damages: ClassVar[bool] = False  # it removes content or fails the call
    layer: ClassVar[Layer] = "reply"
    on_chat: ClassVar[bool] = True
    on_embeddings: ClassVar[bool] = False

    fault: str
    chance: Share = 1.0
    """The share of matching calls that get the fault."""
    when: When = When()
    """Which requests get the fault."""

    def suits(self, ask: Ask) -> bool:
        return {CHAT: self.on_chat, EMBEDDINGS: self.on_embeddings}.get(ask.traffic, False)

    @abstractmethod
    async def apply(self, call: "Call") -> Response:
        """Answer the call, and `call.fire()` as soon as the fault takes effect. May raise Skip."""


class ReplyFault(Fault):
    """A fault that changes what a sound reply says, in whatever format and framing."""

    @abstractmethod
    def edit(self, ask: Ask, reply: Reply) -> None:
        """Change the reply in place, or raise Skip."""

    def check(self, ask: Ask) -> None:
        """Raise Skip if the request alone rules the fault out, so that its stream need not be held."""

    async def apply(self, call: "Call") -> Response:
        if call.ask.format.acknowledgement(call.ask):
            raise Skip("the request asks for no reply")
        self.check(call.ask)
        reply = await call.read()
        if not (reply.ending or reply.terminated):
            raise Skip("the response has no ending")
        self.edit(call.ask, reply)
        call.fire()
        return call.write(reply)


@dataclass(slots=True)
class Call:
    """One fault's view of one upstream call. All state lives here, so faults can stay frozen."""

    fault: Fault
    request: Request
    upstream: Upstream
    random: Random
    memory: FaultMemory = field(default_factory=dict)
    response: Response | None = None
    fired: bool = False

    @property
    def ask(self) -> Ask:
        return self.request.ask

    def first(self, value: T) -> T:
        """The value that this fault gave here on its first call of the run."""
        kept: T = self.memory.setdefault(self.fault.fault, value)
        return kept

    def fire(self, damaged: bool | None = None) -> None:
        injected = self.request.injected
        if damaged is None:
            damaged = self.fault.damages
        injected.damaged |= damaged
        if not self.fired:
            injected.fired.append(self.fault.fault)
        self.fired = True

    def skip(self, reason: str) -> None:
        """For a body that is already under way, where it is too late to raise Skip."""
        self.request.injected.skipped.append(f"{self.fault.fault}: {reason}")

    async def pause(self, seconds: float) -> None:
        try:
            await asyncio.sleep(seconds)
        except asyncio.CancelledError:
            self.fire(damaged=True)  # a delay that the caller would not sit out has failed the call
            raise

    async def forward(self, request: Request | None = None) -> Response:
        """Call the upstream, with an edited request if one is given."""
        self.request = request or self.request
        self.response = await self.upstream(self.request)
        return self.response

    async def accepted(self) -> Response:
        """The upstream's response, still live. Skips the fault unless it is a readable 2xx."""
        response = self.response or await self.forward()
        if not 200 <= response.status < 300:
            raise Skip(f"the response has status {response.status}")
        if "Content-Encoding" in response.headers:
            raise Skip("the response is in an unknown encoding")
        return response

    async def read(self) -> Reply:
        """The upstream's whole reply. Its bytes are kept, so the fault can still skip."""
        if self.ask.choices > 1:
            raise Skip("the request asks for several choices")
        response = await self.accepted()
        chunks = []
        broken = None
        try:
            async for chunk in response.body:
                chunks.append(chunk)
        except Broken as error:
            broken = error
        self.response = replace(response, body=body_of(*chunks, broken=broken))
        reply = read_reply(self.ask, b"".join(chunks), response.status)
        if broken or reply.failure or reply.flaws:
            raise Skip("the response has already failed")
        return reply

    def write(self, reply: Reply) -> Response:
        """The response that was read, now saying `reply`."""
        assert self.response
        self.response.headers["Content-Type"] = content_type(self.ask)
        return replace(self.response, body=body_of(self.ask.format.write(self.ask, reply)))
