"""One line per call, as text or as JSON."""

import atexit
import json
import logging
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache, partial
from typing import TextIO

from shim.records.record import Record, in_words, stamp
from shim.telemetry.batch import Batch
from shim.text import printable

_COLOURS = {"ok": 32, "refused": 33, "cancelled": 33, "unjudged": 33}


def _text_line(record: Record, colour: bool) -> str:
    kind = record.kind.ljust(11)
    if colour:
        kind = f"\x1b[{_COLOURS.get(record.kind, 31)}m{kind}\x1b[0m"
    rest = f"{record.upstream} {record.model}  {record.duration:.2f}s  {record.chars} chars  {record.id}"
    if record.conversation:
        rest += f"  {record.conversation}"
    rest = f"{rest}  {in_words(record)}".rstrip()
    if ids := [attempt.request_id for attempt in record.attempts if attempt.request_id]:
        rest += f"  [{' '.join(ids)}]"
    rest = printable(rest)
    return f"{_clock(int(record.time))} {record.status or '---'} {kind} {rest}"


def _json_line(record: Record) -> str:
    record = record.rounded()
    attempts = record.attempts
    verdict = record.verdict
    fields = {
        "id": record.id,
        "kind": record.kind,
        "silent": verdict.silent,
        "claimed": verdict.claimed,
        "signals": [signal.to_dict() for signal in verdict.signals],
        "action": record.action,
        "status": record.status,
        "upstream": record.upstream,
        "model": record.model,
        "conversation": record.conversation,
        "stream": record.stream,
        "attempts": len(attempts),
        "request_ids": [attempt.request_id or attempt.response_id or None for attempt in attempts],
        "duration": record.duration,
        "first_token": record.first_token,
        "chars": record.chars,
        "input_tokens": sum([attempt.tokens.input for attempt in attempts]),
        "output_tokens": sum([attempt.tokens.output for attempt in attempts]),
        "cache_read_tokens": sum([attempt.tokens.cache_read for attempt in attempts]),
        "cache_write_tokens": sum([attempt.tokens.cache_write for attempt in attempts]),
        "reasoning_tokens": sum([attempt.tokens.reasoning for attempt in attempts]),
        "estimated": any(attempt.tokens.estimated for attempt in attempts),
    }
    if record.failed:
        level = "error"
    elif record.kind == "ok" and len(attempts) == 1:
        level = "info"
    else:
        level = "warning"
    return json_entry(record.time + record.duration, level, "call", in_words(record) or record.kind, fields)


def json_entry(when: float, level: str, event: str, message: str, fields: Mapping[str, object]) -> str:
    entry = {
        "time": stamp(when, "milliseconds"),
        "level": level,
        "event": event,
        "message": message,
        **fields,
    }
    return json.dumps(entry, separators=(",", ":"))  # in ASCII, so it stays JSON under any locale


class JsonFormatter(logging.Formatter):
    """Writes what any logger says, tracebacks included, in the shape of the calls' lines."""

    def format(self, record: logging.LogRecord) -> str:
        fields = dict(getattr(record, "fields", {}))
        if record.exc_info:
            fields["traceback"] = self.formatException(record.exc_info)
        event = getattr(record, "event", "log")
        return json_entry(record.created, record.levelname.lower(), event, record.getMessage(), fields)


class CallLines(Batch):
    def __init__(self, out: TextIO, colour: bool = False, as_json: bool = False) -> None:
        super().__init__(self._write)
        self._out = out
        self._line = _json_line if as_json else partial(_text_line, colour=colour)
        atexit.register(self.flush)

    def _write(self, records: list[Record]) -> None:
        lines = [*map(self._line, records), ""]
        with suppress(OSError, ValueError):  # a closed pipe or a full disk
            self._out.write("\n".join(lines))


@lru_cache(maxsize=1)
def _clock(second: int) -> str:
    """In UTC, like the JSON lines and the pages."""
    return time.strftime("%H:%M:%SZ", time.gmtime(second))
