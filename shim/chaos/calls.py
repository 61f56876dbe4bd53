"""The calls of a chaos run, read once for all that is asked of them."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from msgspec.structs import replace

from shim.chaos.wording import Wording
from shim.conversation.identity import Fingerprint
from shim.records.record import Asked, Record, ask_of, fingerprint_of
from shim.wire import Ask, Reply, read_reply
from shim.wire.formats.side import read_side, side_of
from shim.wire.formats.side.embeddings import Embeddings
from shim.wire.jsonish import dumps, obj

_PROMPT = 100  # characters that show which call is meant


def request_of(record: Record) -> Ask | None:
    """What a chat call or an embeddings call asked. None if it cannot be read."""
    url = record.request.url
    if side := side_of("POST", url):
        return read_side(side, url, obj(record.request.body))
    return ask_of(record)


def opening_of(ask: Ask | None) -> str:
    if not (ask and ask.last):
        return ""
    return " ".join(ask.last.text[:_PROMPT].split())


@dataclass(eq=False)
class ModelCall:
    number: int  # from 1, in the order in which the run's calls began
    record: Record

    @cached_property
    def ask(self) -> Ask | None:
        return request_of(self.record)

    @cached_property
    def fingerprint(self) -> Fingerprint:
        if self.ask:
            return Fingerprint.of(self.ask)
        return fingerprint_of(self.record)

    @cached_property
    def wording(self) -> Wording:
        return Wording.of(self.ask, self.record.site)

    @cached_property
    def reply(self) -> Reply:
        """As the client was given it. Empty for vectors, and if the record holds no bodies."""
        response = self.record.response
        if not (self.ask and self.is_chat and response.has_body):
            return Reply()
        try:
            return read_reply(self.ask, response.data or b"", response.status, response.end)
        except ValueError:
            return Reply()

    @cached_property
    def answers(self) -> tuple[str, ...]:
        """Its text, and the arguments of each tool call."""
        parts = [part.text for part in self.reply.parts if part.kind in ("call", "refusal")]
        return tuple(text for text in (self.reply.text, *parts) if text)

    @property
    def tools(self) -> list[str]:
        return [part.name for part in self.reply.calls]

    @property
    def inputs(self) -> list[str]:
        """The texts that it asks to have embedded."""
        if self.ask and isinstance(self.ask.format, Embeddings):
            return self.ask.format.inputs(self.ask.body)
        return []

    @property
    def is_chat(self) -> bool:
        return self.record.traffic.is_in_words

    @property
    def is_sound(self) -> bool:
        record = self.record
        if record.damaged or record.failed or not 200 <= record.status < 300:
            return False
        return record.action != "cancelled" or bool(self.answers)


def calls_of(records: Iterable[Record]) -> list[ModelCall]:
    by_start = sorted(records, key=lambda record: record.time)
    return [ModelCall(number, record) for number, record in enumerate(by_start, 1)]


class SharedHistory:
    """An agent sends its whole history with each call, in every run. This keeps each message once."""

    def __init__(self) -> None:
        self._kept: dict[bytes, Any] = {}

    def share(self, record: Record) -> Record:
        body = record.request.body
        if type(body) is not dict:
            return record
        shared = {name: self._shared(value) for name, value in body.items()}
        return replace(record, request=Asked(record.request.url, shared))

    def _shared(self, value: Any) -> Any:
        if type(value) is list:
            return [self._kept.setdefault(dumps(entry), entry) for entry in value]
        return self._kept.setdefault(dumps(value), value)
