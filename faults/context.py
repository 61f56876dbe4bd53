"""Faults of a gateway or a compressor that damages the context."""

import json
import zlib
from abc import abstractmethod
from typing import Annotated, Any, Literal

from pydantic import Field, PositiveInt

from shim.conversation.summaries import asks_for_summary
from shim.conversation.tool_turns import retrievals_in
from shim.faults.base import (
    CHARS_PER_TOKEN,
    Ask,
    Call,
    Ending,
    Fault,
    Message,
    Names,
    Part,
    PastCall,
    Response,
    Skip,
    dumps,
    encode,
    loads,
    parse,
    prose,
    recount,
    rewrite,
)
from shim.judge.signals.reading import unfenced

_NO_SUMMARY = "Earlier turns were condensed. Summary of the conversation so far:\n\n"
_LONGEST = 1_000_000  # characters; a pipeline that feeds a summary back in makes it grow without end


class RequestFault(Fault):
    """A fault that changes what the provider is sent."""

    damages = True

    @abstractmethod
    def edit(self, ask: Ask) -> None:
        """Change the request's body in place, or raise Skip."""

    async def apply(self, call: Call) -> Response:
        request = call.request
        if request.sealed:
            raise Skip("an edit would break the client's AWS signature")
        copy = request.with_body(loads(dumps(request.ask.body)))  # a retry starts from the client's own
        self.edit(copy.ask)
        edited = copy.with_body(copy.ask.body)
        # In place, so that the guard judges what the provider saw.
        request.headers = edited.headers
        request.body = edited.body
        request.ask = edited.ask
        call.fire()
        return await call.forward()


class RecompressRetrieval(RequestFault):
    """The agent asks a tool for content that was compressed, and gets the compressor's placeholder again."""

    fault: Literal["recompress_retrieval"] = "recompress_retrieval"
    tools: Names = ()
    """Names or patterns of retrieval tools, besides `headroom_retrieve`."""
    marker: Annotated[str, Field(min_length=1)] = "<<ccr:{hash},string,{size}>>"
    """What replaces the result. `{hash}` and `{size}` are filled in."""
    ask_again: bool = True
    """Make the model repeat its call, as a real one does. The simulator and a replay would not."""

    def _retrievals(self, ask: Ask) -> list[tuple[PastCall, Message]]:
        return retrievals_in(ask, self.tools)

    def edit(self, ask: Ask) -> None:
        if not (retrievals := self._retrievals(ask)):
            raise Skip("the request holds no result of a retrieval tool")
        for _, result in retrievals:
            marker = self.marker.replace("{hash}", f"{zlib.crc32(encode(result.text)):012x}")
            ask.format.rewrite_message(result, marker.replace("{size}", f"{len(result.text) // 1000 + 1}KB"))

    async def apply(self, call: Call) -> Response:
        response = await super().apply(call)
        ask = call.ask
        past, result = self._retrievals(ask)[-1]
        may_call = past.name in ask.tools and ask.tool_choice != "none"
        may_call = may_call and past.name in (ask.allowed_tools or ask.tools)
        if not (self.ask_again and may_call) or any(m.role != "tool" for m in _after(ask, result)):
            return response
        try:
            reply = await call.read()
        except Skip:
            return call.response or response
        if not any(part.name == past.name for part in reply.calls):
            rewrite(ask, reply, [Part("call", [past.arguments], past.name)], Ending.TOOL_CALLS)
            ask.format.identify(reply, f"{call.random.getrandbits(96):024x}")
        return call.write(reply)


def _after(ask: Ask, message: Message) -> list[Message]:
    return [later for later in ask.messages if later.index > message.index]


class CutToolResults(RequestFault):
    """Tool results are sliced at a length on their way to the model."""

    fault: Literal["cut_tool_results"] = "cut_tool_results"
    chars: PositiveInt = 400
    """How much of each result is kept."""

    def edit(self, ask: Ask) -> None:
        if not (long := [m for m in ask.messages if m.role == "tool" and len(m.text) > self.chars]):
            raise Skip(f"the request holds no tool result over {self.chars:,} characters")
        for message in long:
            ask.format.rewrite_message(message, message.text[: self.chars])


class DropHistory(RequestFault):
    """Old messages never reach the model. The instructions do."""

    fault: Literal["drop_history"] = "drop_history"
    keep: PositiveInt = 2
    """How many of the latest messages are kept."""
    orphans: bool = False
    """Cut even between a call and its result. Otherwise the call is kept too, as most providers demand."""

    def edit(self, ask: Ask) -> None:
        turns = [message for message in ask.messages if message.role != "system"]
        start = max(0, len(turns) - self.keep)
        while start and not self.orphans and (turns[start].role == "tool" or turns[start - 1].calls):
            start -= 1
        # Reasoning items lie between messages, and belong to the one that follows.
        if start:
            dropped = min(turns[start - 1].index + 1, turns[start].index)
        else:
            dropped = 0
        if not start or dropped <= turns[0].index:
            raise Skip("the history is too short")
        instructions = {message.index for message in ask.messages if message.role == "system"}
        ask.history[:] = [turn for n, turn in enumerate(ask.history) if n >= dropped or n in instructions]


class EmptySummary(RequestFault):
    """A compactor replaces the history with a message that announces a summary and holds none.

    The instructions and the last turn remain. To make a pipeline's own summariser return nothing, use
    `empty` with `when.prompt`.
    """

    fault: Literal["empty_summary"] = "empty_summary"

    def edit(self, ask: Ask) -> None:
        turns = [message for message in ask.messages if message.role != "system"]
        if len(turns) < 3 or turns[0].role != "user":
            raise Skip("the history is too short, or does not begin with the user")
        first = turns[0]
        summary = ask.history[first.index]
        DropHistory(keep=1).edit(ask)
        ask.format.rewrite_message(first, _NO_SUMMARY)
        ask.history.insert(first.index, summary)


class InflateSummary(Fault):
    """A call that should summarise returns more than it was given.

    That is a call whose instructions or last message speak of summarising, compacting or compressing,
    or any that `when.prompt` picks. The request's token limit is ignored.
    """

    fault: Literal["inflate_summary"] = "inflate_summary"
    factor: Annotated[float, Field(gt=1, le=100)] = 1.12
    """The reply's size, as a multiple of the prompt's. It stops growing at a million characters."""

    async def apply(self, call: Call) -> Response:
        ask = call.ask
        if not (self.when.prompt or asks_for_summary(ask)):
            raise Skip("the request does not ask for a summary")
        reply = await call.read()
        if not reply.text or reply.calls or not reply.ending:
            raise Skip("the reply is not a finished text")
        if (lacking := min(int(ask.chars * self.factor) + 1, _LONGEST) - len(reply.text)) <= 0:
            raise Skip("the reply is already that long")
        filler = prose(call.random, lacking + 200)
        if not _pad(reply.of("text")[-1], filler):
            reply.of("text")[-1].text += f"\n\n{filler}"
        recount(reply)
        call.fire()
        return call.write(reply)


class PadField(Fault):
    """One free-text field of a JSON answer runs long, so that a later slice loses the fields after it."""

    fault: Literal["pad_field"] = "pad_field"
    field: str | None = None
    """The field's name. By default, the longest text that has another field after it."""
    chars: Annotated[int, Field(ge=100, le=_LONGEST)] = 4000
    """About how much is added, if the request's token limit leaves room."""

    async def apply(self, call: Call) -> Response:
        reply = await call.read()
        room = (call.ask.limit or _LONGEST) * CHARS_PER_TOKEN * 9 // 10 - reply.size
        if room < 200:
            raise Skip("the request's token limit leaves no room")
        filler = prose(call.random, min(self.chars, room)).replace("\n\n", " ")
        if not reply.ending or not any(_pad(p, filler, self.field) for p in reply.calls + reply.of("text")):
            raise Skip(f"the reply has no JSON with a text field {self.field or ''}".rstrip())
        recount(reply)
        call.fire()
        return call.write(reply)


def _pad(part: Part, filler: str, name: str | None = None) -> bool:
    """Lengthen one string of the part's JSON. False if it has none."""
    body = unfenced(part.text.strip())
    value = parse(body).value
    fields = [(holder, key) for holder, key in _strings(value) if name in (None, key)]
    if not fields:
        return False
    # Text with spaces is free text; an enum or an id would be broken by padding.
    holder, key = max(fields, key=lambda at: (" " in at[0][at[1]], at[1] != [*at[0]][-1], len(at[0][at[1]])))
    if name is None and " " not in holder[key]:
        return False
    holder[key] += f" {filler}"
    part.text = part.text.replace(body, json.dumps(value, ensure_ascii=False), 1)
    return True


def _strings(value: Any, depth: int = 0) -> list[tuple[dict[str, Any], str]]:
    """Where each string of a JSON value is: its object and its key."""
    found = []
    members = []
    if type(value) is dict:
        found = [(value, key) for key in value if type(value[key]) is str]
        members = list(value.values())
    elif type(value) is list:
        members = value
    if depth < 8:
        for member in members:
            found += _strings(member, depth + 1)
    return found
