"""Decides which events of a stream the client may see yet. No I/O.

Whatever is still held can be repaired, and while nothing has been released the call can be retried.
An ending waits for the verdict, unless the provider keeps the client waiting for what follows it.
"""

from collections.abc import Sequence
from math import inf
from typing import TYPE_CHECKING, NamedTuple

from msgspec import Struct

from shim.judge import Contract, Kind, Verdict
from shim.judge.decide import judge_choice
from shim.judge.signals.reading import arguments, unfenced
from shim.wire import Ask, Ending, Event, Part, Reader, Role
from shim.wire.framing import DONE
from shim.wire.jsonish import loads, obj
from shim.wire.model import Overdue

if TYPE_CHECKING:  # `shim.classify` does without the settings, which are slow to import
    from shim.config.settings import Hold


class Handling(Struct, frozen=True):
    """What the machine needs to know of a policy."""

    hold: "Hold" = "calls"
    stall: float = inf
    observe: bool = False
    forwarded: Sequence[Kind] = ()  # failures that the client is to get whole, so they are not cut short
    keep_text: bool = False
    keep_body: bool = False
    max_bytes: float = inf  # a longer response is relayed unjudged
    first_token: float | None = None  # in place of `stall`, until there is output

    def silence_passed(self, had_output: bool) -> Overdue:
        if self.first_token and not had_output:
            return Overdue("first-token", self.first_token)
        return Overdue("stall", self.stall)


class Deadline(NamedTuple):
    """The end of the whole call, as one of its attempts sees it."""

    at: float
    overdue: Overdue  # what is said of the attempt if it runs that long


NO_DEADLINE = Deadline(inf, Overdue("deadline", inf))


def repair_calls(reader: Reader, parts: list[Part]) -> None:
    for call in parts:
        if call.kind != "call" or call.freeform:
            continue
        text = call.text.strip()
        tool = reader.ask.tools.get(call.name)
        if text.startswith('"') and type(arguments(call).value) is dict:
            if reader.rewrite(call, loads(text)):
                reader.reply.quirks["double-encoded-arguments"] = (
                    f"arguments of {call.name} are encoded twice"
                )
        elif not text and tool and tool.strict and not tool.required:
            reader.rewrite(call, "{}")  # SDKs parse a strict tool's arguments, and fail on none


def relabel_cut(ask: Ask, reader: Reader) -> bool:
    """Make each choice that was cut say so. False if one of them cannot be relabelled any more."""
    if not reader.others:
        return reader.relabel(Ending.LENGTH)
    unsound = [(choice, verdict) for choice, verdict in _choices(ask, reader) if verdict.silent]
    if any(verdict.kind != "truncated" for _, verdict in unsound):
        return False
    return bool(unsound) and all(choice.relabel(Ending.LENGTH) for choice, _ in unsound)


def _choices(ask: Ask, reader: Reader) -> list[tuple[Reader, Verdict]]:
    contract = Contract(expect_json=reader.keep_text)
    choices = [reader, *reader.others.values()]
    return [(choice, judge_choice(ask, choice.reply, contract)) for choice in choices]


def repair_reply(ask: Ask, reader: Reader, verdict: Verdict) -> None:
    if not reader.others:
        _repair_choice(reader, verdict)
        return
    for choice, its_verdict in _choices(ask, reader):
        _repair_choice(choice, its_verdict)


def _repair_choice(reader: Reader, verdict: Verdict) -> None:
    reply = reader.reply
    repair_calls(reader, reply.parts)
    if verdict.kind != "ok" or not verdict.signals:
        return
    if verdict.has("call-labelled-stop"):
        reader.relabel(Ending.TOOL_CALLS)
    if verdict.has("fenced-json"):
        texts = [part for part in reply.of("text") if part.text]
        if len(texts) == 1:
            reader.rewrite(texts[0], unfenced(texts[0].text.strip()))


def remainder(reader: Reader, held: list[Event]) -> tuple[bytes, bool]:
    """The held events as the client should get them, and whether that differs from what came."""
    if len(held) == 1 and not held[0].framing.streams and not held[0].problem:
        return held[0].encode(), held[0].edited
    kept = [event for event in held if not (event.problem == "cut" and event.role is Role.BROKEN)]
    data = b"".join([event.encode() for event in kept])
    framing = reader.framer.framing
    if framing and (closing := framing.closing(kept)):
        return data + closing, True
    return data, len(kept) < len(held) or any(event.edited for event in kept)


class Gate:
    def __init__(self, reader: Reader, hold: "Hold") -> None:
        self.held: list[Event] = []
        self.opened = False  # the client has seen an event
        self.freed_at = -inf  # when it last saw one
        self.waiting_since = inf  # when the oldest held event came
        self._ending_since = inf  # when the oldest held ending came
        self._unready = False  # a call or a fence is being held
        self._reader = reader
        self._hold = hold
        self._checked = self._repaired = 0  # how many parts are known to be whole, and were repaired
        self._unfinished: tuple[Part, int, bool] | None = None
        self._fenced: bool | None = False
        if reader.keep_text:
            self._fenced = None  # until the text begins

    def take(self, event: Event, now: float) -> bytes:
        """The bytes that this event sets free."""
        role = event.role
        held = self.held
        if role is Role.OUTPUT and self.opened and not held and self._fenced is False:
            event.sent = True
            self.freed_at = now
            return event.encode() if event.edited else event.raw
        held.append(event)
        if not self.opened and self._names_a_job(event):
            return self._release(len(held), now)
        if self._hold == "full" or event.framing is not self._reader.ask.framing:
            return b""
        self.waiting_since = min(self.waiting_since, now)
        if role is Role.BROKEN:
            return b""
        if role is Role.IDLE:
            if self.opened and len(held) == 1:
                return self._release(1, now)
            return b""
        if role is Role.ENDING:
            # Some hosts put a finish reason on every chunk; all but the newest are plain output.
            chatty = event.grew and len(held) > 1 and held[-2].role is Role.ENDING and held[-2].grew
            freed = b""
            if chatty and not self._unready:
                freed = self._release(len(held) - 1, now)
            self._ending_since = min(self._ending_since, now)
            return freed
        if self._hold == "first":
            return self._release(len(held), now)
        freed = b""
        if ready := self._ready():
            freed = self._release(ready, now)
        self._unready = bool(self.held)
        return freed

    def due(self, patience: float, began: float) -> float:
        """When the oldest held event must go to a client that has been waiting since `began`."""
        if not self.held or self.held[0].data == DONE:
            return inf
        latest = self.waiting_since + patience
        if self.held[0].role is Role.ENDING:
            return latest
        # The client's timer has run since its last event, so the provider's own silence counts too.
        # A moment is still allowed, in which a failure that comes in one burst shows itself.
        starved = max(self.freed_at, began) + patience
        return min(latest, max(starved, self.waiting_since + patience / 16))

    def give_up_waiting(self, now: float) -> bytes:
        """Release what is due. An ending behind other events gets its own time."""
        held = self.held
        ending_since = self._ending_since
        if self._unready:
            self._hold = "first"  # the rest of the call or the fence flows as it comes
        if held[0].role is Role.ENDING:
            kept = (n for n, event in enumerate(held) if event.data == DONE)
        else:
            kept = (n for n, event in enumerate(held) if event.role is Role.ENDING)
        freed = self._release(next(kept, len(held)), now)
        if self.held:
            self.waiting_since = self._ending_since = ending_since
        return freed

    def _names_a_job(self, event: Event) -> bool:
        """The client needs a background job's id to cancel it, or to find it again if the stream drops."""
        ask = self._reader.ask
        if not ask.background or event.role is not Role.IDLE or event.framing is not ask.framing:
            return False
        reply = self._reader.reply
        return reply.status < 300 and not reply.parts and bool(reply.envelope.get("id"))

    def _ready(self) -> int:
        """How many of the held events come before the first thing that is not whole yet."""
        reader = self._reader
        parts = reader.reply.parts
        if self._fenced is None and reader.latest and reader.latest.kind == "text":
            start = reader.latest.text.lstrip()[:1]
            if start:
                self._fenced = start == "`"
        if self._fenced:
            return 0  # demanded JSON in a code fence is no use to the client until it is unwrapped
        before = self._checked
        while self._checked < len(parts) and self._whole(
            parts[self._checked], self._checked == len(parts) - 1
        ):
            self._checked += 1
        if self._checked == len(parts):
            return len(self.held)
        if any(part.kind == "call" for part in parts[before : self._checked]):
            # The newest event opened the next call, and so showed that the ones before it are whole.
            return len(self.held) - 1
        return 0

    def _whole(self, part: Part, last: bool) -> bool:
        if part.kind != "call":
            return True
        if not part.closed and self._may_grow(part, last):
            return part.freeform and not last
        if part.freeform:
            return True
        state = (part, len(part.text), last)
        if self._unfinished == state:
            return False  # parsing it again at every later event would be quadratic
        self._unfinished = state
        parsed = arguments(part)
        tool = self._reader.ask.tools.get(part.name)
        may_be_cut = last or parsed.value is None
        if tool and may_be_cut and set(tool.required) - obj(parsed.value).keys():
            return False
        return parsed.state == "whole"

    def _may_grow(self, call: Part, last: bool) -> bool:
        return last or call is self._reader.latest or call.tail(16).rstrip()[-1:] not in '}"'

    def _release(self, count: int, now: float) -> bytes:
        events = self.held[:count]
        self.held = self.held[count:]
        repair_calls(self._reader, self._reader.reply.parts[self._repaired : self._checked])
        self._repaired = self._checked
        self.waiting_since = now if self.held else inf
        self._ending_since = inf
        self._unready = False
        if not all(event.is_keep_alive for event in events):
            self.opened = True
            self.freed_at = now
        for event in events:
            event.sent = True
        return b"".join([event.encode() for event in events])
