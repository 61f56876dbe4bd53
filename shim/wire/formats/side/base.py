"""What a side endpoint is: a format with no conversation, whose answer is one JSON document."""

import re
from abc import abstractmethod
from collections.abc import Container, Iterator
from typing import Any, ClassVar

from shim.wire import endings
from shim.wire.format import Ask, Format
from shim.wire.framing import Event
from shim.wire.jsonish import Json, string
from shim.wire.model import CHARS_PER_TOKEN, Failure, Reply
from shim.wire.reader import Reader
from shim.wire.terms import Message
from shim.wire.traffic import LOOKUP

_MODEL_IN_PATH = re.compile(r"/(?:deployments|models)/([^/:]+)(?:/\w+|:\w+)$")


class SideReader(Reader):
    format_name = "side"
    spelling: ClassVar = {}
    own_endings = frozenset()

    def take(self, event: Event) -> Event:
        """Only an error means anything to us."""
        if type(event.data) is dict and (failure := endings.failure_in(event.data)):
            self.fail(event, failure)
        elif not event.problem:
            self.finish_document(event)
        return event


class Side(Format):
    """A subclass gives `name`, `suffix`, `family` and `made_up`."""

    traffic = LOOKUP
    reader: ClassVar[type[Reader]] = SideReader
    family: ClassVar[Format]  # the chat format whose errors and keys it shares

    def __init_subclass__(cls) -> None:
        if "family" in vars(cls):
            cls.key_header = cls.family.key_header
            cls.provider = cls.family.provider

    @abstractmethod
    def made_up(self, ask: Ask) -> Json:
        """The simulator's answer. Raises ValueError for a request that a provider would refuse."""

    def is_meant(self, path: str, query: Json, headers: Container[str]) -> bool:
        """Tells providers apart where they share a path."""
        return True

    def understands(self, ask: Ask) -> bool:
        """Other APIs have such paths too."""
        return True

    def ask(self, path: str, query: str, body: Json) -> Ask:
        ask = Ask(self, body, model=string(body.get("model")).removeprefix("models/"), wants_usage=False)
        if not ask.model and (named := _MODEL_IN_PATH.search(path[-300:])):
            ask.model = named[1]
        return ask

    def messages(self, ask: Ask) -> Iterator[Message]:
        return iter(())

    def signed(self, ask: Ask) -> bool:
        """No other upstream can stand in: its vectors, tokens and models are its own."""
        return True

    def whole(self, ask: Ask, reply: Reply) -> Json:
        return reply.envelope

    def events(self, ask: Ask, reply: Reply) -> Iterator[Any]:
        yield reply.envelope

    def error_body(self, failure: Failure) -> Json:
        return self.family.error_body(failure)

    def usual_failure(self, status: int, message: str | None, code: str | None) -> Failure:
        return self.family.usual_failure(status, message, code)

    def error_headers(self, status: int) -> dict[str, str]:
        return self.family.error_headers(status)

    def with_wait(self, failure: Failure, seconds: float) -> Failure:
        return self.family.with_wait(failure, seconds)

    def retired(self, ask: Ask, path: str) -> Failure:
        return self.family.retired(ask, path)


def estimated_tokens(chars: int) -> int:
    return chars // CHARS_PER_TOKEN + 1
