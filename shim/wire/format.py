"""What each wire format provides."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, ClassVar

from shim.wire.ask import Ask, Message
from shim.wire.framing import DONE, Event, sse
from shim.wire.jsonish import Json, dumps, obj, objs
from shim.wire.model import Ending, Failure, Reply
from shim.wire.reader import Reader

_PIECE = re.compile(r"(?s).{1,24}")


class Format(ABC):
    name: ClassVar[str]
    suffix: ClassVar[str]
    reader: ClassVar[type[Reader]]
    history_key: ClassVar[str] = "messages"
    choices_key: ClassVar[str] = ""  # of the list in a response, where it can hold several
    spelling: ClassVar[dict[Ending, str]]  # how it writes each ending
    own_endings: ClassVar[frozenset[str]]  # the finish reasons that its clients know
    keep_alive: ClassVar[bytes] = b": keep-alive\n\n"
    key_header: ClassVar[tuple[str, str]] = ("Authorization", "Bearer {}")

    def matches(self, path: str) -> bool:
        return path.endswith(self.suffix)

    def recognises(self, body: Json) -> bool:
        """Whether a request with a matching path is an LLM call. Other APIs have such paths too."""
        return True

    def prompt(self, body: Json) -> Json:
        """The part of a request that is meant for the model, where an envelope holds it."""
        return body

    def endpoint(self, path: str) -> str:
        """The part of a path that follows any host's base URL."""
        return self.suffix

    @abstractmethod
    def ask(self, path: str, query: str, body: Json) -> Ask: ...

    @abstractmethod
    def messages(self, ask: Ask) -> Iterator[Message]: ...

    @abstractmethod
    def signed(self, ask: Ask) -> bool:
        """Whether the history holds reasoning that only its own provider can verify."""

    @abstractmethod
    def whole(self, ask: Ask, reply: Reply) -> Json: ...

    @abstractmethod
    def events(self, ask: Ask, reply: Reply) -> Iterator[Any]: ...

    @abstractmethod
    def error_body(self, failure: Failure) -> Json: ...

    def write(self, ask: Ask, reply: Reply) -> bytes:
        """A reply as the body that `ask` expects, whole or streamed."""
        frames = self._choices(ask, reply) if reply.others else self._frames(ask, reply)
        frames = [*map(self.enveloped, frames)]
        if ask.style == "whole":
            return dumps(frames[0])
        if ask.style == "array":
            return b"[" + b",\r\n".join(map(dumps, frames)) + b"]"
        return b"".join(sse(data, obj(data).get("type", "")) for data in frames)

    def enveloped(self, frame: Any) -> Any:
        return frame

    def _frames(self, ask: Ask, reply: Reply) -> list[Any]:
        return [*self.events(ask, reply)] if ask.stream else [self.whole(ask, reply)]

    def _choices(self, ask: Ask, reply: Reply) -> list[Any]:
        """One choice after another. The usage and the terminator come once, after the last."""
        choices = {0: reply, **reply.others}
        frames: list[Any] = []
        for index, choice in sorted(choices.items()):
            last = index == max(choices)
            choice = replace(choice, envelope=reply.envelope, usage=reply.usage if last else None)
            for frame in self._frames(ask, choice):
                for written in objs(obj(frame).get(self.choices_key)):
                    written["index"] = index
                if last or frame != DONE:
                    frames.append(frame)
        if ask.stream:
            return frames
        return [{**frames[-1], self.choices_key: [frame[self.choices_key][0] for frame in frames]}]

    def error_event(self, ask: Ask, failure: Failure, first: bool = False, sequence: int = 0) -> bytes:
        """The bytes that end a stream and make its SDK raise.

        `first`: no event went before. `sequence`: its number, in a format that numbers its events.
        """
        body = self.error_body(failure)
        if ask.style == "array":
            return (b"[" if first else b",\r\n") + dumps(body) + b"]"
        return sse(body, body.get("type", ""))

    def raises(self, event: Event) -> bool:
        """Whether SDKs raise on this error event as the provider wrote it."""
        return bool(obj(obj(event.data).get("error"))) and not event.problem

    def holds_cut_arguments(self, ask: Ask) -> bool:
        """Whether arguments travel as text, and so can stop midway."""
        return True

    def with_model(self, path: str, body: Json, model: str) -> tuple[str, Json]:
        return path, {**body, "model": model}

    def rewrite_message(self, message: Message, text: str) -> None:
        """Replace a message's text in the request body."""
        message.holder[message.key] = message.text = text


def pieces(text: str) -> list[str]:
    """Text in the sizes that providers stream."""
    return _PIECE.findall(text)


def content_type(ask: Ask) -> str:
    return "text/event-stream" if ask.style == "sse" else "application/json"
