"""The incremental reader that each format extends.

A reader fills a Reply and gives every event its role. It also repairs what it can as it reads, but
only in `Event.data`: `Event.raw` stays what the provider sent, and the caller picks one.
"""

from collections.abc import Iterable, Iterator
from typing import Any, ClassVar, Self

from shim.wire import endings
from shim.wire.escaping import Escaper, escaped
from shim.wire.framing import DONE, WHOLE, Event, Framer, Role
from shim.wire.jsonish import Json, as_text, decode, obj, objs, parse, string
from shim.wire.model import End, Ending, Failure, Part, PartKind, Reply, Slot
from shim.wire.terms import Terms
from shim.wire.unread import Unread

_MAX_CHOICES = 128  # as at OpenAI


class Reader:
    format_name: ClassVar[str]
    spelling: ClassVar[dict[Ending, str]]  # how the format writes each ending
    own_endings: ClassVar[frozenset[str]]  # the finish reasons that its clients know
    event_names: tuple[str, ...] = ("message", "error")  # how the names of its events start
    # Keys of which a response in this format has at least one.
    marks: tuple[str, ...] = ()
    ends_with_done = False  # elsewhere, [DONE] is a gateway's addition and proves nothing

    def __init__(self, ask: Terms, status: int = 200, keep_text: bool = False) -> None:
        self.ask = ask
        self.reply = Reply(status)
        self.framer = Framer(ask.framing)
        self.latest: Part | None = None  # the part that grew last
        self.started = False  # some output other than whitespace has come
        self.ending_slot: Slot | None = None
        self.others: dict[int, Self] = {}  # the readers of further choices
        # Slots keep their events alive, which prose never needs.
        self.keep_text = keep_text or ask.wants_json
        self._escapers: dict[Part | None, Escaper] = {}  # one for each call, and one for all the text
        self._guardrail = False  # it intervened, which any event may say

    def read(self, event: Event, data: Json) -> None:
        """Read one event, or one whole body."""
        raise NotImplementedError

    def more_text(self, data: Json) -> Any:
        """The text of an event that holds nothing else. Most are such, and `take` is quick with them."""
        return None

    def is_foreign(self, content_type: str = "") -> bool:
        """Whether the response so far is from some other service, which only shares the format's path."""
        return False

    @property
    def next_sequence(self) -> int:
        """A number for an event of our own, which is past all that the client has seen."""
        return 0

    def choice(self, index: int) -> Self:
        """The reader of one choice. It is given that choice's share of each event."""
        if not index:
            return self
        index = min(index, _MAX_CHOICES)
        if index not in self.others:
            other = self.others[index] = type(self)(self.ask, self.reply.status, self.keep_text)
            other.reply.quirks = self.reply.quirks
            other.reply.unread = self.reply.unread
            other.reply.envelope = self.reply.envelope
            self.reply.others[index] = other.reply
        return self.others[index]

    def feed(self, chunk: bytes) -> Iterator[Event]:
        """Yield each event that `chunk` completes, with the reply read up to that event."""
        return map(self.take, self.framer.feed(chunk))

    def close(self, end: End = "complete") -> list[Event]:
        events = [self.take(event) for event in self.framer.close()]
        self.settle(end, events)
        return events

    def settle(self, end: End, events: list[Event]) -> None:
        """Note how the body ended. An error status is a failure even if its body names none."""
        self.reply.end = end
        if self._guardrail and (self.reply.ending or end == "complete"):
            self.reply.ending = Ending.CONTENT_FILTER
        for other in self.reply.others.values():
            other.end = end
            other.terminated = self.reply.terminated
        if self.reply.status >= 300:
            known = self.reply.failure or Failure(0, _excerpt(b"".join(event.raw for event in events)))
            self.reply.failure = Failure(self.reply.status, known.message, known.code, known.native)

    def take(self, event: Event) -> Event:
        reply = self.reply
        data = event.data
        if event.problem and not _is_aside(event, self.event_names):
            self._note_problem(event)
        if reply.terminated or reply.failure:
            self._guardrail |= endings.guardrail_intervened(obj(data))
            return event  # SDKs read no further
        if type(data) is dict:
            if event.framing is WHOLE:
                data = self._document(event, data)
            part = self.latest
            in_prose = part and part.kind == "text" and self.started and not self.keep_text
            text = self.more_text(data) if in_prose else None
            if part and text and type(text) is str:
                part.chunks.append(text)
                reply.size += len(text)
                event.role = Role.OUTPUT
                event.grew = True
                return event
            self.read(event, data)
            self._guardrail |= endings.guardrail_intervened(data)
            if found := endings.failure_in(data):
                self.fail(event, found)
            elif not event.grew or event.role is Role.ENDING:
                self.keep_unread(event, data)
        elif data == DONE:
            event.role = Role.ENDING
            reply.terminated = self.ends_with_done or reply.ending is not None
        elif event.framing is WHOLE and not event.problem and event.raw.strip():
            self.flaw(event, "unreadable-body", f"the body is not an object: {_excerpt(event.raw)}")
        if event.name == "error" and not reply.failure:
            self.fail(event, endings.failure(data or _excerpt(event.raw)))
        return event

    def keep_unread(self, event: Event, data: Json) -> None:
        """An answer that streams in a field unknown to us is progress like any other."""
        if self.reply.unread.keep(data, self.reply.size):
            self.progress(event, Part("opaque"))

    def note_unread(self, event: Event, field: str) -> None:
        self.reply.unread.note(field)
        self.progress(event, Part("opaque"))

    def note_if_not_text(self, event: Event, holder: Json, key: str) -> None:
        """Some hosts give demanded JSON as a value, where its text belongs."""
        value = holder.get(key)
        if type(value) in (int, float) or (value and type(value) is not str):
            self.note_unread(event, key)

    def blocks(self, event: Event, holder: Json, key: str) -> list[Json]:
        """The list in holder[key]. A value of another shape may be the answer itself."""
        value = holder.get(key)
        if type(value) is not list:
            self.note_if_not_text(event, holder, key)
            return []
        blocks = objs(value)
        if len(blocks) < len(value) and any(item and type(item) not in (dict, str) for item in value):
            self.note_unread(event, key)
        return blocks

    def _note_problem(self, event: Event) -> None:
        if event.problem == "framing":
            self.quirk(event, "wrong-framing", "an event is whole, but not framed as clients expect")
        elif self.reply.terminated:
            return
        elif event.problem == "cut" or (event.framing is WHOLE and parse(decode(event.raw)).state == "cut"):
            event.role = Role.BROKEN
        elif event.framing is WHOLE:
            self.flaw(event, "unreadable-body", f"the body is not JSON: {_excerpt(event.raw)}")
        else:
            self.flaw(event, "unreadable-frame", f"a frame is not JSON: {_excerpt(event.raw)}")

    def _document(self, event: Event, data: Json) -> Json:
        if data.keys().isdisjoint(self.marks):
            inner = obj(data.get("data"))
            if any(mark in inner for mark in self.marks):
                event.data = data = inner
                self.quirk(event, "wrapped-body", "the response is wrapped in a data envelope")
            elif not endings.failure_in(data) and not self._may_hold_answer(data):
                detail = f"the body is not in the {self.format_name} format: {_excerpt(event.raw)}"
                self.flaw(event, "unreadable-body", detail)
        return data

    def _may_hold_answer(self, data: Json) -> bool:
        unread = Unread()
        unread.keep(data, 0)
        return bool(unread.answer("", self.ask.tools))

    def finish_document(self, event: Event) -> None:
        """A whole body is its own terminator."""
        self.reply.terminated = True
        if event.role is not Role.BROKEN:
            event.role = Role.ENDING

    def open(self, kind: PartKind, native: Json | None = None, name: Any = "", id: Any = "") -> Part:
        part = Part(kind, [], string(name), string(id), native or {})
        self.reply.parts.append(part)
        return part

    def running(self, kind: PartKind) -> Part:
        """The part that the next piece of this kind belongs to."""
        if self.latest and self.latest.kind == kind:
            return self.latest
        return self.open(kind)

    def add(self, event: Event, part: Part, holder: Json, key: str) -> None:
        """Append holder[key] to a part."""
        text = holder.get(key)
        if type(text) is not str:
            if part.kind == "text":
                self.note_if_not_text(event, holder, key)
            return
        if part.kind == "call" or (self.keep_text and part.kind == "text"):
            part.slots.append(Slot(event, holder, key))
            if self.holds_json(part):
                text = self.escape(event, self._escaper(part), holder, key)
        self.latest = part
        if text:
            part.chunks.append(text)
            self.reply.size += len(text)
            if self.started or not text.isspace():
                self.progress(event, part)

    def holds_json(self, part: Part) -> bool:
        """Whether a part is meant to be JSON from its first character. The rest of an earlier one is not."""
        if self.ask.resumes:
            return False
        if part.kind == "text":
            return self.keep_text and not self.ask.prefill
        return part.kind == "call" and not part.freeform

    def escape(self, event: Event, escaper: Escaper, holder: Json, key: str) -> str:
        """Repair the piece of JSON in holder[key], and give it."""
        piece = string(holder.get(key))
        repaired = escaper.feed(piece)
        if repaired != piece:
            holder[key] = repaired
            self.quirk(event, "unescaped-character", "a JSON string has a raw control character")
        return repaired

    def _escaper(self, part: Part) -> Escaper:
        owner = part if part.kind == "call" else None
        if owner not in self._escapers:
            self._escapers[owner] = Escaper()
        return self._escapers[owner]

    def withdraw(self, part: Part) -> None:
        """The provider took a part back. It keeps its place in the list, which the gate counts by."""
        if part.kind == "text":
            self._escapers.pop(None, None)
        part.kind = "bookkeeping"
        part.native = {}
        self.latest = None

    def whole_input(self, event: Event, part: Part, call: Json) -> None:
        """Read the arguments of a call that holds them as an object, in `input`."""
        part.text = as_text(call.get("input", {}))
        self.reply.size += len(part.text)
        if type(call.get("input")) is str and type(members := parse(escaped(part.text)).value) is dict:
            call["input"] = members
            self.quirk(event, "double-encoded-arguments", f"arguments of {part.name[:64]} came as a string")

    def progress(self, event: Event, part: Part) -> None:
        self.started = event.grew = True
        if part.kind == "call":
            event.role = Role.CALL
        elif event.role is Role.IDLE:
            event.role = Role.OUTPUT

    def end(self, event: Event, holder: Json, key: str) -> None:
        """Read the finish reason in holder[key]."""
        claimed = holder.get(key)
        if type(claimed) is not str or not claimed:
            return
        reply = self.reply
        ending = endings.meaning(claimed)
        event.role = Role.ENDING
        # A gateway may append its own `stop` to the model's more telling reason.
        if ending is Ending.STOP and reply.ending not in (None, Ending.STOP):
            return
        reply.claimed = claimed
        reply.ending = ending
        self.ending_slot = Slot(event, holder, key)
        if ending is Ending.ERROR:
            found = endings.failure({"code": claimed, "message": f"the finish reason is {claimed}"})
            self.fail(event, Failure(found.status, found.message, claimed))
        elif claimed not in self.own_endings and ending in self.spelling:
            holder[key] = self.spelling[ending]
            self.quirk(event, "foreign-finish-reason", f"{claimed} stands for {holder[key]}")

    def pause(self, event: Event, claimed: str) -> None:
        """An ending from which the client can resume, whatever it is called."""
        self.reply.claimed = claimed
        self.reply.ending = Ending.PAUSE
        event.role = Role.ENDING

    def restart(self, event: Event, id: Any) -> None:
        """Take the opening of a generation. A gateway that retries in mid-stream splices in a second."""
        if self.reply.parts and id != self.reply.envelope.get("id"):
            self.spliced(event)

    def spliced(self, event: Event) -> None:
        self.flaw(event, "second-generation", "a second reply began in the middle of the first")

    def fail(self, event: Event, failure: Failure) -> None:
        self.reply.failure = failure
        event.role = Role.BROKEN

    def flaw(self, event: Event, name: str, detail: str) -> None:
        self.reply.flaws.setdefault(name, detail)
        event.role = Role.BROKEN

    def quirk(self, event: Event, name: str, detail: str) -> None:
        """Note a quirk that has just been repaired in `event.data`."""
        self.reply.quirks.setdefault(name, detail)
        event.edited = True

    def rewrite(self, part: Part, text: str) -> bool:
        """Replace a part's text in its held events, unless the client has seen something else."""
        seen = "".join([s.holder[s.key] for s in part.slots if s.event.sent and not s.snapshot])
        if not part.slots or not text.startswith(seen):
            return False
        rest = text[len(seen) :]
        for event, holder, key, snapshot in part.slots:
            if snapshot:
                holder[key] = text
                event.edited = True
            elif not event.sent:
                holder[key] = rest
                event.edited = True
                rest = ""
        part.text = text
        return True

    def relabel(self, ending: Ending) -> bool:
        """Change the ending that the client will see, if it is still held."""
        slot = self.ending_slot
        if not slot or slot.event.sent or ending not in self.spelling:
            return False
        slot.holder[slot.key] = self.spelling[ending]
        slot.event.edited = True
        return True


def read_all(reader: Reader, chunks: Iterable[bytes], end: End = "complete") -> list[Event]:
    return [event for chunk in chunks for event in reader.feed(chunk)] + reader.close(end)


def _is_aside(event: Event, known: tuple[str, ...]) -> bool:
    """A ping, or an event of a name that we don't know which was never meant to be JSON."""
    if event.name == "ping":
        return True
    foreign = event.name and not event.name.startswith(known)
    return bool(foreign) and event.problem == "unreadable" and b"{" not in event.raw


def _excerpt(raw: bytes) -> str:
    text = " ".join(decode(raw[:400]).split())
    if len(text) <= 80:
        return text
    return text[:80] + "…"
