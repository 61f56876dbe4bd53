"""Calls as a page's script takes them: a short row for each, and details that it unpacks on demand."""

import base64
import json
import sys
import zlib
from typing import Any, Literal, NamedTuple

from shim.bounded import BoundedMap
from shim.records.record import NO_VERDICT, Answered, Record, Try, in_words
from shim.wire import read_ask, read_reply
from shim.wire.binary import as_shown
from shim.wire.jsonish import Json, as_text, dumps, obj

MAX_TEXT = 60_000  # characters of one body; the middle of a longer one is left out
_MAX_NOTE = 300
_PACK = 250

# What became of a call in which something failed. For any other call it is "".
#   recovered  a later attempt got a sound reply, whether or not the failure was silent
#   stopped    the failure was silent, and the client was told
#   through    the failure was silent, and the client saw a success
#   loud       the provider admitted the failure
CallFate = Literal["recovered", "stopped", "through", "loud", ""]


class RefusedCalls(NamedTuple):
    first: Record
    calls: int
    latest: float
    conversation: str  # empty if they came from several


class Refusals:
    """The calls that were turned away, in one row for each budget or pause."""

    def __init__(self, room: int = sys.maxsize) -> None:
        """Past `room` reasons, the one that has been given least lately is forgotten."""
        self.calls = 0
        self._by_reason: BoundedMap[str, RefusedCalls] = BoundedMap(room)

    def add(self, record: Record) -> None:
        self.calls += 1
        # What is paused or spent. The rest of the sentence counts tokens, which calls under way add to.
        reason = record.verdict.evidence.rpartition(" is ")[0]
        known = self._by_reason.get(reason) or RefusedCalls(record, 0, record.time, record.conversation)
        conversation = known.conversation
        if conversation != record.conversation:
            conversation = ""
        self._by_reason.put(reason, RefusedCalls(known.first, known.calls + 1, record.time, conversation))

    def rows(self) -> list[RefusedCalls]:
        return list(self._by_reason.values())


def kind_of(attempt: Try) -> str:
    """The verdict's kind, unless the attempt was never judged to its end."""
    verdict = attempt.verdict
    return next((s.name for s in verdict.signals if s.name in NO_VERDICT), verdict.kind)


def had_silent_failure(record: Record) -> bool:
    """In any attempt, whatever the guard then did."""
    return any(attempt.verdict.silent for attempt in record.attempts)


def fate_of(record: Record) -> CallFate:
    """The headline, the list's filters and `shim stats` all go by this, so that they agree."""
    if record.stopped_by:
        return ""
    if record.recovered:
        return "recovered"
    if not had_silent_failure(record):
        return "" if record.kind in ("ok", *NO_VERDICT) else "loud"
    if record.verdict.silent and record.action in ("observed", "forwarded"):
        return "through"
    return "stopped"


class Rows:
    """What the charts, the list and the filters need. calls.js names the columns."""

    def __init__(self) -> None:
        self._rows: list[tuple[Any, ...]] = []
        self._words: dict[str, int] = {}

    def add(self, record: Record) -> None:
        self._add(record, record.time, record.conversation, refused=0)

    def add_refused(self, refused: RefusedCalls) -> None:
        """One row for them all, which stands where the latest would."""
        self._add(refused.first, refused.latest, refused.conversation, refused.calls)

    def _add(self, record: Record, time: float, conversation: str, refused: int) -> None:
        record = record.rounded()
        word = self._word
        chosen = record.given
        attempts = record.attempts
        self._rows.append(
            (
                record.id,
                time,
                record.duration,
                record.chars,
                record.prompt_chars,
                word(record.kind),
                word(record.upstream),
                word(record.model),
                word(conversation),
                word(in_words(record)[:_MAX_NOTE]),
                word(fate_of(record)),
                int(had_silent_failure(record)),
                [word(signal.name) for signal in record.verdict.warnings],
                [(word(kind_of(a)), a.chars) for a in attempts if a is not chosen],
                sum(attempt.tokens.input + attempt.tokens.output for attempt in attempts),
                int(any(attempt.tokens.estimated for attempt in attempts)),
                int(record.compacted),
                refused,
            )
        )

    def _word(self, text: str) -> int:
        return self._words.setdefault(text, len(self._words))

    def data(self) -> Json:
        return {"rows": self._rows, "words": list(self._words)}


class Packs:
    """Details, gzipped a few hundred at a time, so that a browser reads only those that are opened."""

    def __init__(self) -> None:
        self.count = 0
        self._packs: list[str] = []
        self._waiting: list[Json] = []

    def add(self, details: Json) -> None:
        self.count += 1
        self._waiting.append(details)
        if len(self._waiting) == _PACK:
            self._pack()

    def _pack(self) -> None:
        packed = zlib.compress(dumps(self._waiting), 4, zlib.MAX_WBITS | 16)
        self._packs.append(base64.b64encode(packed).decode())
        self._waiting = []

    def data(self) -> Json:
        if self._waiting:
            self._pack()
        return {"size": _PACK, "packs": self._packs}


def details(record: Record, bodies: list[tuple[str, str]] | str) -> Json:
    """`bodies` is the result of `bodies_of`, or a sentence on why they are not there."""
    chosen = record.given
    return {
        "call": record.without_bodies().rounded(),
        "kind": record.kind,
        "kinds": [kind_of(attempt) for attempt in record.attempts],
        "given": next((n for n, attempt in enumerate(record.attempts) if attempt is chosen), None),
        "bodies": bodies,
    }


def bodies_of(record: Record) -> list[tuple[str, str]]:
    """Titles and texts: what the model said in each attempt, and then what was on the wire."""
    chosen = record.given
    said = []
    raw = []
    if record.request.body is not None:
        raw.append(("Request", _indented(record.request.body)))
    for number, attempt in enumerate(record.attempts, 1):
        response = record.response if attempt is chosen else attempt.response
        which = f" of attempt {number}" if len(record.attempts) > 1 else ""
        if (data := response.data) is not None:
            if output := _output(record, response):
                said.append((f"Output{which}", output))
            raw.append((f"Response{which}", as_shown(data)))
    return [(title, _clipped(text)) for title, text in said + raw]


def _output(record: Record, response: Answered) -> str:
    try:
        ask = read_ask(record.request.url, obj(record.request.body))
        if not ask:
            return ""
        parts = read_reply(ask, response.data or b"", response.status, response.end).parts
    except (ValueError, RecursionError):
        return ""  # the raw body is shown all the same
    paragraphs = []
    for part in parts:
        if part.kind == "text":
            paragraphs.append(part.text)
        else:
            label = f"{part.kind} {part.name}".strip()
            paragraphs.append(f"[{label}] {part.text}")
    return "\n\n".join(paragraphs)


def _indented(body: Any) -> str:
    text = as_text(body)
    if len(text) >= MAX_TEXT:
        return text
    try:
        return json.dumps(body, indent=2, ensure_ascii=False)
    except RecursionError:
        return text


def _clipped(text: str) -> str:
    if len(text) <= MAX_TEXT:
        return text
    half = MAX_TEXT // 2
    return f"{text[:half]}\n\n[… {len(text) - MAX_TEXT:,} characters left out …]\n\n{text[-half:]}"
