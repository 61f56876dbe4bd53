"""Exchange files: JSON Lines, one request and its response per line. See docs/reference/files.md."""

import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Self

import msgspec

from shim.errors import UsageError
from shim.judge import Verdict
from shim.judge.decide import as_bytes
from shim.records.captures import unbase64
from shim.records.input_file import MAX_LINE, InputFile
from shim.records.record import VERSION, Record
from shim.text import printable
from shim.wire import Ask, End, Json, Reply, format_of, read_ask, read_reply
from shim.wire.jsonish import TooDeep, loads, string

GIVE_UP_AFTER = 1000  # bad lines, if no good one came before them
_JOURNAL_LINE = re.compile(rb'\{"id":"[0-9a-f]{16}","version":')
_JOURNAL_START = b'{"id":"0123456789abcdef","version":'


@dataclass(frozen=True, slots=True)
class Exchange:
    """`request` and `body` are None where they were not kept. `record` is set for a journal's line."""

    id: str
    url: str
    request: Json | None
    status: int = 200
    content_type: str = ""
    body: bytes | None = None
    end: End = "complete"
    record: Record | None = None
    conversation: str = ""  # the name that its client gave to it
    # Where keys were taken out: the exchange as it was, and what takes them out of a verdict on that.
    original: "tuple[Exchange, Callable[[Verdict], Verdict]] | None" = field(default=None, repr=False)

    @property
    def raised_limit(self) -> int:
        """The limit on output tokens that the response had in place of the request's, if any."""
        if self.record:
            return self.record.raised_limit
        return 0

    def read(self) -> tuple[Ask, Reply]:
        """For an exchange whose URL is in one of the formats."""
        ask = read_ask(self.url, self.request or {})
        assert ask
        ask.limit = self.raised_limit or ask.limit
        return ask, read_reply(ask, self.body or b"", self.status, self.end)

    @classmethod
    def from_record(cls, record: Record) -> Self:
        asked = record.request
        answered = record.response
        body = answered.data
        request = request_body(asked.url, asked.body)
        return cls(
            record.id,
            asked.url,
            request,
            answered.status,
            answered.content_type,
            body,
            answered.end,
            record,
            record.given_name,
        )


@dataclass(frozen=True, slots=True)
class Problem:
    """A part of a file that was left out. `torn`: a journal's line that a kill cut short, as is normal."""

    place: str
    message: str
    torn: bool = False

    def __str__(self) -> str:
        return printable(f"{self.place}: {self.message}")


OnProblem = Callable[[Problem], object]


def warn(problem: Problem) -> None:
    print(f"shim: warning: {problem}", file=sys.stderr)


def read_lines(source: InputFile, on_problem: OnProblem) -> Iterator[Exchange]:
    # Problems wait for a first good line, so that a file of another kind gets one message.
    waiting: list[Problem] = []
    usable = False
    for item in _items(source):
        if isinstance(item, Problem):
            waiting.append(item)
        else:
            usable = True
        while usable and waiting:
            on_problem(waiting.pop(0))
        if isinstance(item, Exchange):
            yield item
        elif len(waiting) >= GIVE_UP_AFTER:
            break
    if bad := [problem for problem in waiting if not problem.torn]:
        if len(waiting) > 1:
            raise UsageError(f"{bad[0]}; no other line is usable either")
        raise UsageError(str(bad[0]))
    for problem in waiting:
        on_problem(problem)


def _items(source: InputFile) -> Iterator[Exchange | Problem]:
    journal = bool(_JOURNAL_LINE.search(source.head[:100]))  # later: whether the last good line was one
    for number, line, broke_off in source.lines():
        place = f"{source.name}:{number}"
        if line is None:
            yield Problem(place, f"the line is over {MAX_LINE >> 20} MiB")
            continue
        try:
            data = loads(line)
        except ValueError as error:
            # Any JSON object starts as a record does, so a short stump counts only in a journal.
            if _JOURNAL_LINE.match(line) or (journal and _starts_a_record(line)):
                yield Problem(
                    place, "the journal was cut off in this line, so one call is missing", torn=True
                )
            elif b"}\r{" in line:
                yield Problem(place, "the lines end in CR alone; save the file with LF or CRLF")
            elif broke_off:
                yield Problem(place, "the gzip data is cut short or damaged")
            else:
                yield Problem(place, not_json(error))
        else:
            item = converted(place, from_json, data)
            journal = isinstance(item, Exchange) and item.record is not None
            yield item


def _starts_a_record(line: bytes) -> bool:
    start = line[: len(_JOURNAL_START)]
    return bool(_JOURNAL_LINE.match(start + _JOURNAL_START[len(start) :]))


def not_json(error: ValueError) -> str:
    """Says where, and never what: the text may hold a key."""
    if isinstance(error, TooDeep):
        return "the JSON is nested too deeply"
    why = getattr(error, "msg", "a number is too long").removesuffix(" at").lower()
    if column := getattr(error, "colno", 0):
        why += f" at column {column}"
    return f"not JSON: {why}"


def converted(place: str, convert: Callable[[Any, str], Exchange], data: Any) -> Exchange | Problem:
    try:
        return convert(data, place)
    except RecursionError:
        return Problem(place, "the JSON is nested too deeply")
    except ValueError as error:  # msgspec's errors too
        why = str(error).replace("`", "").replace(" - at $.", " at ").replace("Object missing", "missing")
        return Problem(place, why[:1].lower() + why[1:200])


class _SavedRequest(msgspec.Struct):
    url: str
    body: Any = None


class _WrittenResponse(msgspec.Struct):
    status: int = 200
    content_type: str | None = None
    body: Any = None
    body_base64: str | None = None
    end: End | None = None


class _Line(msgspec.Struct):
    request: _SavedRequest
    response: _WrittenResponse
    id: str | int | None = None
    conversation: Any = None


def from_json(data: Any, place: str) -> Exchange:
    version = data.get("version") if type(data) is dict else None
    if type(version) is int and version > VERSION:
        raise ValueError(f"format version {version} is newer than this shim reads ({VERSION}); upgrade shim")
    if version and "verdict" in data and "attempts" in data:
        return Exchange.from_record(msgspec.convert(data, Record))
    line = msgspec.convert(data, _Line, strict=False)
    url = line.request.url.strip()
    response = line.response
    if response.status and not 100 <= response.status <= 999:
        raise ValueError(f"{response.status} is not an HTTP status")
    return Exchange(
        place if line.id in (None, "") else str(line.id),
        url,
        request_body(url, line.request.body),
        response.status,
        response.content_type or "",
        _response_body(response),
        response.end or "complete",
        conversation=string(line.conversation),
    )


def _response_body(response: _WrittenResponse) -> bytes | None:
    """A body that was not saved differs from an empty one."""
    if response.body_base64 and response.body:
        raise ValueError("the response has both a body and a body_base64")
    if response.body_base64 is not None and not response.body:
        return unbase64(response.body_base64)
    if response.body is None:
        return None
    return as_bytes(response.body)


def request_body(url: str, body: Any) -> Json | None:
    """Only an LLM call's body has to be a JSON object."""
    if body in (None, "", b""):
        return None
    try:
        if isinstance(body, str | bytes):
            body = loads(body)
    except ValueError:
        body = None
    if type(body) is dict:
        return body
    if format_of(url):
        raise ValueError("the request's body is not a JSON object")
    return None
