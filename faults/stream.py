"""Faults in a stream's frames."""

from collections.abc import AsyncIterator
from dataclasses import replace
from typing import Literal

from shim.faults.base import (
    Call,
    Event,
    Fault,
    IndexQuirk,
    Place,
    Response,
    Skip,
    Split,
    Status,
    events,
    usual_failure,
)


async def live_stream(call: Call) -> Response:
    if not call.ask.stream:
        raise Skip("the request is not streamed")
    return await call.accepted()


class CutStream(Fault):
    """The body ends early and cleanly, with no finish reason.

    A response that is not streamed stops in the middle of its JSON.
    """

    kind = "interrupted"
    damages = True

    fault: Literal["cut_stream"] = "cut_stream"
    at: Place = "middle"
    """Before the first token, in the middle of the output, or just before the ending."""

    async def apply(self, call: Call) -> Response:
        response = await call.accepted()
        call.fire()
        return replace(response, body=Split(call.ask, response.body, self.at).before())


class ErrorEvent(Fault):
    """A stream that began with status 200 ends in the provider's error event."""

    kind = "error"
    damages = True
    layer = "frames"

    fault: Literal["error_event"] = "error_event"
    at: Place = "middle"
    """Before the first token, in the middle of the output, or just before the ending."""
    status: Status = 503
    """The HTTP status whose error the event carries."""

    async def apply(self, call: Call) -> Response:
        ask = call.ask
        response = await live_stream(call)

        async def body() -> AsyncIterator[bytes]:
            split = Split(ask, response.body, self.at)
            async for chunk in split.before():
                yield chunk
            call.fire()
            yield ask.format.error_event(ask, usual_failure(ask, self.status), first=not split.started)

        return replace(response, body=body())


class FrameFault(Fault):
    """Changes a stream's frames one by one, as they pass."""

    layer = "frames"

    def frame(self, call: Call, event: Event) -> bytes | None:
        """The bytes to send in place of this frame, or None to leave it."""
        raise NotImplementedError

    async def apply(self, call: Call) -> Response:
        response = await live_stream(call)

        async def body() -> AsyncIterator[bytes]:
            async for event in events(call.ask, response.body):
                if changed := self.frame(call, event):
                    call.fire()
                yield changed or event.raw
            if not call.fired:
                call.skip("the stream has no frame that it could change")

        return replace(response, body=body())


class CorruptFrame(FrameFault):
    """The first frame of output is not JSON. The stream goes on after it."""

    kind = "malformed"
    damages = True

    fault: Literal["corrupt_frame"] = "corrupt_frame"

    def frame(self, call: Call, event: Event) -> bytes | None:
        if call.fired or not event.grew:
            return None
        return event.framing.corrupted(event)


class RepeatedFrame(FrameFault):
    """The first frame of output comes twice. In prose, the guard cannot detect that."""

    fault: Literal["repeated_frame"] = "repeated_frame"

    def frame(self, call: Call, event: Event) -> bytes | None:
        if call.fired or not event.grew:
            return None
        return event.framing.repeated(event)


class ToolIndex(FrameFault):
    """Streamed tool calls are numbered wrongly, which breaks clients that use the index as a position.

    Gemini and Ollama have no such index, and only Chat has one that can be shared or left out.
    """

    fault: Literal["tool_index"] = "tool_index"
    how: IndexQuirk = "shifted"
    """Count from one, give every call index 0, or leave the index out."""

    def frame(self, call: Call, event: Event) -> bytes | None:
        if not event.framing.streams or type(event.data) is not dict:
            return None
        if not call.ask.format.misindex(event, self.how):
            return None
        return event.framing.rewritten(event)
