"""Finds a damaged reply in a file, however it was escaped, wrapped or marked up."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

from shim.chaos.trace.text import words
from shim.records.record import Record, ask_of
from shim.wire import Reply, read_reply

_JSON_STRING = re.compile(r'"((?:[^"\\]|\\.)*+)("?)', re.DOTALL)
_DISTINCT = 20  # characters; anything shorter must stand as whole words
_END = 60  # of a reply, which is where a cut shows
_SEQUEL = 12  # characters after a match that tell a whole reply from its cut prefix


def reply_of(record: Record) -> Reply:
    """The reply that the client was given. Empty if the record holds no bodies."""
    response = record.response
    with suppress(ValueError):
        if response.has_body and (ask := ask_of(record)):
            return read_reply(ask, response.data or b"", response.status, response.end)
    return Reply()


def answers(reply: Reply) -> list[str]:
    texts = [reply.text, *(part.text for part in reply.parts if part.kind in ("call", "refusal"))]
    return [text for text in texts if text]


class Damage:
    """The damaged replies of one run. A cut reply is a prefix of the whole one, which must not count."""

    def __init__(self, records: list[Record], healthy: list[Record], outstanding: list[Record]) -> None:
        self._sound = [
            f" {words(text)} "
            for record in [*records, *healthy]
            if not record.damaged
            for text in answers(reply_of(record))
        ]
        self._traces: dict[str, Record] = {}
        for record in records:
            if record.damaged:
                reply = reply_of(record)
                texts = answers(reply)
                # Logging an error that was then overcome is no lie.
                if reply.failure and record in outstanding:
                    texts.append(reply.failure.message)
                for trace in _traces(texts):
                    self._traces.setdefault(trace, record)

    def held_by(self, text: str, healthy_text: str) -> Record | None:
        """The first damaged reply that `text` holds more often than the healthy run's output does."""
        if not self._traces:
            return None
        text = f" {words(text)} "
        healthy_text = f" {words(healthy_text)} "
        for trace, record in self._traces.items():
            if self._count(trace, text) > self._count(trace, healthy_text):
                return record
        return None

    def _count(self, trace: str, text: str) -> int:
        sequels = tuple({whole[end : end + _SEQUEL] for whole in self._sound for end in _ends(trace, whole)})
        return sum(not text.startswith(sequels, end) for end in _ends(trace, text))


def _traces(texts: Iterable[str]) -> Iterator[str]:
    for text in texts:
        traces = [words(text)]
        if len(cut := words(_cut_value(text))) >= _DISTINCT:
            traces.append(cut)
        for trace in traces:
            if len(trace) >= _DISTINCT:
                yield from (trace, trace[-_END:])
            elif trace:
                yield f" {trace} "


def _cut_value(text: str) -> str:
    """A pipeline that closes cut JSON keeps only its values, of which the last is the cut one."""
    if text.lstrip().startswith(("{", "[", "`")) and (strings := _JSON_STRING.findall(text)):
        value, closed = strings[-1]
        if not closed:
            return str(value)
    return ""


def _ends(trace: str, text: str) -> Iterator[int]:
    start = text.find(trace)
    while start >= 0:
        yield start + len(trace)
        start = text.find(trace, start + max(1, len(trace) - 1))
