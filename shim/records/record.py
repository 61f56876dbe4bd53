"""One line of a journal: an exchange, plus what the proxy found and did. See docs/reference/files.md."""

from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, Literal, Self

from msgspec import Struct
from msgspec.structs import replace

from shim.conversation.identity import Fingerprint, Utterance
from shim.judge import Verdict
from shim.wire import Ask, End, read_ask
from shim.wire.binary import is_binary
from shim.wire.formats.side import SIDE_NAMED
from shim.wire.jsonish import decode, encode
from shim.wire.traffic import CHAT, Traffic

VERSION = 1
LONGEST_MODEL = 200  # characters of its name
_DIGITS = 4  # of a second, where a span of time is written
_CLOCK_DIGITS = 6  # enough to tell the order in which calls began

Action = Literal[
    "forwarded", "repaired", "relabelled", "failed", "rejected", "cancelled", "unjudged", "observed"
]
NO_VERDICT = ("cancelled", "unjudged")  # the call was never judged to its end
# The signals of an attempt that the proxy itself could not finish, or had no time for.
OWN_TROUBLE = ("shutdown", "overloaded", "late-start")
NOT_THE_PROVIDERS = (*NO_VERDICT, *OWN_TROUBLE)


def stamp(time: float, timespec: str = "seconds") -> str:
    """A Unix time as ISO 8601, in UTC like all that shim shows."""
    return datetime.fromtimestamp(time, UTC).isoformat(timespec=timespec).replace("+00:00", "Z")


def is_own_trouble(verdict: Verdict) -> bool:
    """Such a verdict says nothing about the provider."""
    return any(signal.name in OWN_TROUBLE for signal in verdict.signals)


class Asked(Struct, omit_defaults=True):
    url: str
    body: Any = None


class Answered(Struct, omit_defaults=True):
    """A response as the upstream sent it, decompressed. The status is 0 if no headers came."""

    status: int
    content_type: str = ""
    body: str | None = None
    end: End = "complete"
    body_base64: bytes | None = None  # in place of `body`, if that is binary; msgspec does the Base64

    @property
    def data(self) -> bytes | None:
        """The body, whichever way it is kept."""
        if self.body is None:
            return self.body_base64
        return encode(self.body)

    @property
    def has_body(self) -> bool:
        return self.body is not None or self.body_base64 is not None

    def with_data(self, data: bytes | None) -> Self:
        if data is None or is_binary(data):
            return replace(self, body=None, body_base64=data)
        return replace(self, body=decode(data), body_base64=None)


class Tokens(Struct, omit_defaults=True):
    """`input` includes the cache's reads and writes, and `output` includes `reasoning`."""

    input: int
    output: int
    estimated: bool = False
    cache_read: int = 0
    cache_write: int = 0
    cache_write_1h: int = 0  # of those written, the dearer ones that are kept for an hour
    reasoning: int = 0


class Try(Struct, omit_defaults=True):
    """One upstream call. Times are seconds; `start` counts from the start of the client's call."""

    upstream: str
    model: str
    verdict: Verdict
    response: Answered
    tokens: Tokens
    start: float
    duration: float
    first_token: float | None = None
    chars: int = 0
    fallback: bool = False
    faults: tuple[str, ...] = ()  # injected faults that fired
    skipped: tuple[str, ...] = ()  # those that could not apply, each with the reason
    damaged: bool = False  # a fault removed content or failed the call
    raised_limit: int = 0  # the limit on output tokens that it had in place of the client's
    request_id: str = ""  # the provider's, from a header
    response_id: str = ""  # the id in the body, where no header gave one
    answer_chars: int | None = None  # what `min_chars` is held against, or 0. Older journals lack it

    @property
    def kind(self) -> str:
        """The verdict's kind, or what kept the provider from being judged."""
        kind: str = self.verdict.kind
        for signal in self.verdict.signals:
            if signal.name in NOT_THE_PROVIDERS:
                kind = signal.name
        return kind

    @property
    def warnings(self) -> list[str]:
        """The names of those that say something of the provider or the request."""
        return [signal.name for signal in self.verdict.warnings if signal.name not in NOT_THE_PROVIDERS]

    @property
    def is_failure(self) -> bool:
        """Whether the provider's response was judged, and was not ok."""
        return self.kind not in ("ok", *NOT_THE_PROVIDERS)

    @property
    def answered(self) -> bool:
        """Whether it got a 2xx, and was followed to its end."""
        return 200 <= self.response.status < 300 and self.kind not in NOT_THE_PROVIDERS

    def rounded(self) -> "Try":
        return replace(
            self,
            start=round(self.start, _DIGITS),
            duration=round(self.duration, _DIGITS),
            first_token=self.first_token and round(self.first_token, _DIGITS),
        )


class Record(Struct, omit_defaults=True, kw_only=True):
    """One client call. `response` and `verdict` are those of the attempt that the client was given."""

    id: str
    version: int
    time: float
    request: Asked
    response: Answered
    verdict: Verdict
    action: Action
    status: int  # what the client got; 0 if it got no headers
    format: str
    model: str
    upstream: str
    duration: float
    attempts: list[Try]
    stream: bool = False
    failed: bool = False  # the work was not done, whoever was to blame; refusals and honest limits aside
    cause: str = ""  # of an error that no repeat can help: see wire/causes.py
    damaged: bool = False  # an injected fault's damage reached the client
    first_token: float | None = None
    chars: int = 0
    prompt_chars: int = 0
    turn: str = ""  # a digest of the last user or tool message
    conversation: str = ""  # its x-shim-conversation, or the name under which it was recognised
    recognised: bool = False  # no header gave that name
    compacted: bool = False  # the first call of its conversation since the history was compacted
    retry_after: float | None = None  # the seconds that the error given to the client asked it to wait
    raised_limit: int = 0  # that of the attempt that was given
    site: str = ""  # under chaos, the lines of the program that made it: see chaos/sites.py
    # A digest of the call site, and the sample that this reply added to its usual sizes. It stays the
    # last field, so that a restart can find it without parsing the line.
    baseline: tuple[str, int] | None = None

    @property
    def kind(self) -> str:
        """The verdict's kind, unless the call was never judged to its end."""
        # A client that timed out has left too.
        if self.action in NO_VERDICT and self.verdict.kind != "stalled":
            return self.action
        return self.verdict.kind

    @property
    def stopped_by(self) -> str:
        """The signal of the budget or pause that turned the call away, if one did."""
        if self.action != "rejected":
            return ""
        return next(filter(self.verdict.has, ("budget", "paused")), "")

    @property
    def given(self) -> Try | None:
        """The attempt that the client was given. It is the last, unless an earlier one was more use."""
        if len(self.attempts) == 1:
            return self.attempts[0]
        alike = [attempt for attempt in reversed(self.attempts) if attempt.verdict == self.verdict]
        for attempt in alike:
            if attempt.upstream == self.upstream and attempt.response.status == self.response.status:
                return attempt
        return next(iter(alike), None)  # a late start is put down to the client's own upstream

    @property
    def given_name(self) -> str:
        """Its x-shim-conversation. A recognised name is a guess, which must not keep calls apart."""
        if self.recognised:
            return ""
        return self.conversation

    @property
    def traffic(self) -> Traffic:
        side = SIDE_NAMED.get(self.format)
        return side.traffic if side else CHAT

    @property
    def recovered(self) -> bool:
        return len(self.attempts) > 1 and self.kind == "ok"

    @property
    def faults(self) -> list[str]:
        return [fault for attempt in self.attempts for fault in attempt.faults]

    @property
    def has_bodies(self) -> bool:
        """A proxy keeps all or none, but a file that someone has edited may hold any of them."""
        responses = [self.response, *[attempt.response for attempt in self.attempts]]
        return self.request.body is not None or any(response.has_body for response in responses)

    def without_bodies(self) -> "Record":
        if not self.has_bodies:
            return self
        attempts = [replace(a, response=a.response.with_data(None)) for a in self.attempts]
        response = self.response.with_data(None)
        return replace(self, request=Asked(self.request.url), response=response, attempts=attempts)

    def rounded(self) -> "Record":
        """With its times as they are written. Most records never are, and keep them as measured."""
        return replace(
            self,
            time=round(self.time, _CLOCK_DIGITS),
            duration=round(self.duration, _DIGITS),
            first_token=self.first_token and round(self.first_token, _DIGITS),
            attempts=[attempt.rounded() for attempt in self.attempts],
        )


def ask_of(record: Record) -> Ask | None:
    with suppress(ValueError):
        return read_ask(record.request.url, record.request.body or {})
    return None


def fingerprint_of(record: Record) -> Fingerprint:
    if ask := ask_of(record):
        return Fingerprint.of(ask)
    # Only chat is read again. Of any other request, the record has the body and a digest of its input.
    body = {"url": record.request.url, "body": record.request.body}
    return Fingerprint(record.traffic, "", (Utterance("", record.turn),), body)


def in_words(record: Record) -> str:
    """What was found and done, in one phrase."""
    notes = []
    if len(record.attempts) > 1:
        notes += _of_retries(record)
    if record.action == "repaired":
        repairs = ", ".join(signal.name for signal in record.verdict.signals if signal.level == "note")
        notes.append(f"repaired {repairs or 'the envelope'}")
    elif record.action == "relabelled":
        notes.append("relabelled")
    if record.verdict.signals and (evidence := record.verdict.evidence):
        if record.verdict.silent:
            evidence = f"silent: {evidence}"
        notes.append(evidence)
    if faults := record.faults:
        notes.append(f"injected {', '.join(dict.fromkeys(faults))}")
    notes += [f"not injected: {why}" for attempt in record.attempts for why in attempt.skipped]
    return "; ".join(notes)


def _of_retries(record: Record) -> list[str]:
    attempts = record.attempts
    notes = [f"after {len(attempts)} attempts"]
    if record.recovered:
        first = attempts[0].verdict
        notes = [f"recovered on attempt {len(attempts)} from {first.kind}: {first.evidence}"]
    if raised := max(attempt.raised_limit for attempt in attempts):
        notes.append(_raising(raised, record))
    return notes


def _raising(limit: int, record: Record) -> str:
    last = record.attempts[-1].verdict
    if record.raised_limit:
        return f"limit raised to {limit:,} tokens"
    return f"limit raised to {limit:,} tokens in vain ({last.kind}: {last.evidence})"
