"""What a response says, in terms that all formats share."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal, NamedTuple

import msgspec

from shim.wire.causes import final_status, retry_delay
from shim.wire.framing import Event
from shim.wire.jsonish import Json
from shim.wire.unread import Unread

End = Literal["complete", "aborted", "stalled"]
CHARS_PER_TOKEN = 4  # where a provider gave no count

# `hosted` is a tool that the provider ran itself. `opaque` is output that we cannot read, such as
# an image or a block type from the future; it counts as an answer.
# `bookkeeping`, such as a compaction, does not.
PartKind = Literal["text", "reasoning", "refusal", "call", "hosted", "opaque", "bookkeeping"]
Row = Literal["sound", "zero", "not-numbers", "absent"]  # what an embedding call gave for one input


class Ending(StrEnum):
    STOP = "stop"
    TOOL_CALLS = "tool_calls"
    LENGTH = "length"
    CONTENT_FILTER = "content_filter"
    ERROR = "error"
    PAUSE = "pause"
    UNKNOWN = "unknown"


class Slot(NamedTuple):
    """A place in an event that holds a piece of a value, or a snapshot of all of it."""

    event: Event
    holder: Json
    key: str
    snapshot: bool = False


class Overdue(NamedTuple):
    """The time limit that a reply passed."""

    limit: Literal["stall", "first-token", "deadline"]
    seconds: float
    taken: float = 0.0  # by earlier attempts, of a deadline


class Vector(NamedTuple):
    """One row of an embedding call, without its numbers."""

    state: Row
    size: int = 0  # its dimensions; 0 if its encoding does not tell
    digest: int = 0
    place: int | None = None  # the index that the provider gave it


@dataclass(slots=True, eq=False)
class Part:
    """One block of output. A call's text is its arguments."""

    kind: PartKind
    chunks: list[str] = field(default_factory=list)
    name: str = ""
    id: str = ""
    native: Json = field(default_factory=dict)  # the provider's own block: signatures, unknown fields
    freeform: bool = False  # a call whose input is not meant to be JSON
    media: bool = False  # opaque, but of a known sort: an image or a sound
    closed: bool = False  # the stream has said that no more of it will come
    slots: list[Slot] = field(default_factory=list)

    @property
    def text(self) -> str:
        if len(self.chunks) > 1:
            self.chunks = ["".join(self.chunks)]
        if self.chunks:
            return self.chunks[0]
        return ""

    @text.setter
    def text(self, text: str) -> None:
        self.chunks = [text]

    def tail(self, length: int) -> str:
        """The last `length` characters, at a cost that does not grow with the whole."""
        start = len(self.chunks)
        size = 0
        while start and size < length:
            start -= 1
            size += len(self.chunks[start])
        if start == len(self.chunks):
            return ""
        return (self.chunks[start][-length:] + "".join(self.chunks[start + 1 :]))[-length:]


@dataclass(slots=True)
class Usage:
    """Token counts. `input` includes the cache, and `output` includes `reasoning`.

    The extra tokens were reported for work beside the prompt and the reply, such as a hosted tool's results
    or a compaction. They are spent like any others, but say nothing of a limit or of the prompt's size.
    """

    input: int | None = None
    output: int | None = None
    reasoning: int = 0
    native: Json | None = None
    extra_input: int = 0
    extra_output: int = 0
    cache_read: int = 0  # these count the extra tokens too
    cache_write: int = 0
    cache_write_1h: int = 0  # of those written, the ones that are kept for an hour

    @property
    def spent_input(self) -> int:
        return (self.input or 0) + self.extra_input

    @property
    def spent_output(self) -> int:
        return (self.output or 0) + self.extra_output

    @property
    def total(self) -> int:
        return self.spent_input + self.spent_output

    def reach(self, total: int | None) -> "Usage":
        """Count what a provider reports only in its total. Beside a prompt, that is hidden reasoning."""
        rest = (total or 0) - self.total
        if rest <= 0:
            return self
        if self.input is None:
            self.extra_input += rest
        else:
            self.extra_output += rest
        return self


@dataclass(frozen=True, slots=True)
class Failure:
    """An error, with the HTTP status that it deserves. `native` is the provider's error object."""

    status: int
    message: str
    code: str = ""
    native: Json | None = None

    @property
    def transient(self) -> bool:
        if self.final:
            return False
        if self.status >= 500:
            return self.status not in (501, 505)
        return self.status in (408, 409, 429, 498)  # 498 is Groq's, for a tier that is full just now

    @property
    def final(self) -> bool:
        """Whether the error names a cause that waiting does not change, whatever its status."""
        return final_status(self.code, self.native, self.message) is not None

    @property
    def retry_after(self) -> float:
        """The seconds to wait, where the error itself says so."""
        return retry_delay(self.native)


class Reply(msgspec.Struct, eq=False):
    """One choice of a response, as far as it has been read. The first holds the others, and the usage."""

    status: int = 200
    parts: list[Part] = []
    claimed: str | None = None
    ending: Ending | None = None
    terminated: bool = False  # the format's terminator came, or the JSON document closed
    end: End = "complete"
    overdue: Overdue | None = None  # why the end is `stalled`; a file does not say
    usage: Usage | None = None
    failure: Failure | None = None
    size: int = 0  # characters in all parts
    flaws: dict[str, str] = {}  # what could not be read, by signal name
    quirks: dict[str, str] = {}  # what was odd but readable
    envelope: Json = {}  # the provider's top-level fields
    extras: Json = {}  # its message-level fields that we do not read
    beside: Json = {}  # those beside the message, such as logprobs
    unread: Unread = msgspec.field(default_factory=Unread)
    others: dict[int, "Reply"] = {}  # by index
    vectors: list[Vector] | None = None  # of embeddings, if they could be read

    @property
    def rows(self) -> list[Row]:
        return [vector.state for vector in self.vectors or ()]

    def of(self, kind: PartKind) -> list[Part]:
        return [part for part in self.parts if part.kind == kind]

    @property
    def calls(self) -> list[Part]:
        return self.of("call")

    @property
    def text(self) -> str:
        return "".join([part.text for part in self.parts if part.kind == "text"])

    @property
    def reasoning(self) -> str:
        return "".join([part.text for part in self.parts if part.kind == "reasoning"])

    @property
    def chars(self) -> int:
        """The size of the answer: text and arguments, without reasoning."""
        return sum([len(part.text) for part in self.parts if part.kind in ("text", "call")])
