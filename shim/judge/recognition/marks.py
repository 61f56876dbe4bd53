"""Hashes that stand for requests and replies. Only a few messages of a history are read, however long."""

from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import Struct

from shim.wire import Ask, Message, Reply
from shim.wire.jsonish import obj, string

_HEAD = 200  # instructions often end in the time, or in the state of the work
_END = 200  # clients cut reasoning from the start of a reply, and add their own prefill
_TELLING_TEXT = 40  # characters; any conversation may hold a shorter reply
TELLING_ID = 8  # some servers only number their calls
_LOOK_BACK = 4  # a client can add turns of its own making after the model's
_SMALLER = 0.9


class Shape(Struct, gc=False):
    """One request. Instructions are not among its messages."""

    agent: int  # how its instructions start, and its tools
    instructions: int
    opening: int
    count: int
    chars: int
    place: int  # its opening, its length and its last message

    def repeats(self, other: "Shape") -> bool:
        return self.place == other.place and self.agent == other.agent

    def is_compaction_of(self, before: "Shape") -> bool:
        """Turns were dropped, replaced or cut down. A request that only takes back its last turn is none."""
        if before.count < 3 or self.place == before.place:
            return False
        if self.opening != before.opening:
            return self.count <= before.count or self.chars < before.chars
        if self.count > before.count:
            return self.chars < before.chars * _SMALLER
        return self.count < before.count - 1


class Seam(Struct, gc=False):
    """A point in a history where an earlier request may have ended, and the reply that stands after it."""

    length: int
    place: int
    tail: int
    said: list[int]
    telling: list[int]  # those of `said` that another conversation is unlikely to hold


def shape_of(ask: Ask, messages: Sequence[Message], reference: int) -> Shape:
    instructions = ask.instructions
    opening = hash(messages[0].text) if messages else 0
    place = _place(messages, len(messages)) ^ reference
    agent = hash((instructions[:_HEAD], *ask.tools))
    return Shape(agent, hash(instructions), opening, len(messages), ask.chars, place)


def _place(messages: Sequence[Message], count: int) -> int:
    if not count:
        return 0
    last = messages[count - 1]
    return hash((messages[0].text, count, last.text, last.call_id))


def tail_of(messages: Sequence[Message], count: int) -> int:
    """The last two of `count` messages, or 0 if they say too little to know a conversation by."""
    if count < 2:
        return 0
    before, last = messages[count - 2 : count]
    if not last.call_id and len(before.text) + len(last.text) < _TELLING_TEXT:
        return 0
    return hash((before.text, last.text, last.call_id))


def seams_of(messages: Sequence[Message]) -> Iterator[Seam]:
    """The latest first."""
    found = 0
    for count in range(len(messages) - 1, -1, -1):
        if _starts_reply(messages, count):
            yield _seam(messages, count)
            found += 1
            if found == _LOOK_BACK:
                return


def _starts_reply(messages: Sequence[Message], count: int) -> bool:
    message = messages[count]
    if not count:
        return message.role == "assistant"
    before = messages[count - 1]
    # Responses lets a client send a reference in place of a reply, which leaves a gap.
    return before.role != "assistant" and (message.role == "assistant" or message.index > before.index + 1)


def _seam(messages: Sequence[Message], count: int) -> Seam:
    seam = Seam(count, _place(messages, count), tail_of(messages, count), [], [])
    for message in messages[count : count + _LOOK_BACK]:
        if message.role != "assistant":
            _hear(seam, message.call_id, TELLING_ID)
            break
        _hear(seam, _end_of(message.text), _TELLING_TEXT)
        for call in message.calls[:1]:
            _hear(seam, call.id, TELLING_ID)
            seam.said.append(_call(call.name, call.arguments))
    return seam


def _hear(seam: Seam, text: str, telling: int) -> None:
    if text:
        seam.said.append(hash(text))
    if len(text) >= telling:
        seam.telling.append(hash(text))


def _end_of(text: str) -> str:
    return text.strip()[-_END:]


def _call(name: str, arguments: str) -> int:
    """For formats and clients that keep no id. They write the arguments anew, with other spacing."""
    return hash((name, "".join(arguments[: 2 * _END].split())[:_END]))


def said_in(reply: Reply) -> list[int]:
    """The marks by which a later request can show that it holds this reply."""
    said = []
    if text := _end_of(reply.text):
        said.append(hash(text))
    for part in reply.parts:
        if part.kind == "call":
            said.append(_call(part.name, part.text))
            if part.id:
                said.append(hash(part.id))
            break
    return said


def reference_in(ask: Ask) -> int:
    """The mark of the reply that a request goes on from, where it sends no history. Otherwise 0."""
    if not ask.remote_history:
        return 0
    body = ask.body
    if id := string(body.get("previous_response_id") or obj(body.get("thread")).get("previous_message_id")):
        return hash(id)
    return _context(body.get("context"))


def reference_to(ask: Ask, reply: Reply) -> int:
    """What `reference_in` gives for a request that goes on from this reply."""
    envelope = reply.envelope
    if "context" in envelope:
        return _context(envelope["context"])
    if ask.remote_history or ask.format.name == "openai-responses":
        return hash(string(envelope.get("id")))
    return 0


def _context(tokens: Any) -> int:
    """Ollama's /api/generate hands the history to the client as tokens."""
    if tokens and type(tokens) is list:
        return hash((len(tokens), str(tokens[-_END:])))
    return 0
