"""Hashes that stand for requests and replies. Only a few messages of a history are read, however long.

Each takes in the client's `label` for the conversation, so that calls under different names never meet.
"""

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

    agent: int  # its head and its tools
    head: str  # how its instructions start
    tools: int
    instructions: int
    opening: int
    count: int
    chars: int
    place: int  # its opening, its length and its last message
    reference: int  # the key of the reply that it goes on from, where it sends no history

    def is_by(self, earlier: "Shape") -> bool:
        """Whether it is the same agent's. Short instructions may have had a summary put after them."""
        if self.agent == earlier.agent:
            return True
        return self.tools == earlier.tools and bool(earlier.head) and self.head.startswith(earlier.head)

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


class Anchor(Struct, gc=False):
    """A point in a history where an earlier request may have ended, and the reply that stands after it."""

    length: int
    place: int
    tail: int
    said: list[int]
    telling: list[int]  # those of `said` that another conversation is unlikely to hold
    calls: list[int]  # those of `said` that stand for a tool call with no id


def shape_of(ask: Ask, messages: Sequence[Message], label: str) -> Shape:
    instructions = ask.instructions
    opening = hash(messages[0].text) if messages else 0
    reference = _reference_in(ask)
    place = _place(messages, len(messages), label) ^ reference
    tools = hash(tuple(ask.tools))
    head = instructions[:_HEAD]
    return Shape(
        hash((head, tools)),
        head,
        tools,
        hash(instructions),
        opening,
        len(messages),
        ask.chars,
        place,
        reference,
    )


def greeting_of(ask: Ask, label: str) -> int:
    """The same for one agent's calls, even if a summary is put into its instructions."""
    return hash((label, ask.model, ask.instructions[:32].partition(".")[0]))


def _place(messages: Sequence[Message], count: int, label: str) -> int:
    if not count:
        return 0
    last = messages[count - 1]
    return hash((label, messages[0].text, count, last.text, last.call_id))


def tail_of(messages: Sequence[Message], count: int, label: str) -> int:
    """The last two of `count` messages, or 0 if they say too little to know a conversation by."""
    if count < 2:
        return 0
    before, last = messages[count - 2 : count]
    if not last.call_id and len(before.text) + len(last.text) < _TELLING_TEXT:
        return 0
    return hash((label, before.text, last.text, last.call_id))


def anchors_of(messages: Sequence[Message], label: str) -> Iterator[Anchor]:
    """The latest first."""
    found = 0
    for count in range(len(messages) - 1, -1, -1):
        if _starts_reply(messages, count):
            yield _anchor(messages, count, label)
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


def _anchor(messages: Sequence[Message], count: int, label: str) -> Anchor:
    anchor = Anchor(count, _place(messages, count, label), tail_of(messages, count, label), [], [], [])

    def hear(text: str, telling: int) -> None:
        if text:
            anchor.said.append(hash((label, text)))
        if len(text) >= telling:
            anchor.telling.append(anchor.said[-1])

    for message in messages[count : count + _LOOK_BACK]:
        if message.role != "assistant":
            hear(message.call_id, TELLING_ID)
            break
        hear(_end_of(message.text), _TELLING_TEXT)
        for call in message.calls[:1]:
            hear(call.id, TELLING_ID)
            anchor.said.append(_call(call.name, call.arguments, label))
            if not call.id:
                anchor.calls.append(anchor.said[-1])
    return anchor


def _end_of(text: str) -> str:
    return text.strip()[-_END:]


def _call(name: str, arguments: str, label: str) -> int:
    """For formats and clients that keep no id. They write the arguments anew, with other spacing."""
    return hash((label, name, "".join(arguments[: 2 * _END].split())[:_END]))


def said_in(reply: Reply, label: str) -> list[int]:
    """The keys by which a later request can show that it holds this reply."""
    said = []
    if text := _end_of(reply.text):
        said.append(hash((label, text)))
    for part in reply.parts:
        if part.kind == "call":
            said.append(_call(part.name, part.text, label))
            if part.id:
                said.append(hash((label, part.id)))
            break
    return said


def _reference_in(ask: Ask) -> int:
    if not ask.remote_history:
        return 0
    body = ask.body
    if id := string(body.get("previous_response_id") or obj(body.get("thread")).get("previous_message_id")):
        return hash(id)
    return _context(body.get("context"))


def reference_to(ask: Ask, reply: Reply) -> int:
    """What `_reference_in` gives for a request that goes on from this reply."""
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
