"""The call that a failed healthy run choked on, and a `replies` file that starts from it."""

import io
import tempfile
from contextlib import suppress
from typing import Any

from ruamel.yaml import YAML

from shim.chaos.trace.damage import ask_of, reply_of
from shim.records.record import Record
from shim.wire.jsonish import loads

_HEAD = """\
# Put an answer that your command accepts in place of the simulator's, and give this file to --replies.
# A reply has `text`, `json` or a `call`. The first whose `when` fits the request is used.
"""
_QUOTE = 60  # characters that tell one prompt or reply from another
_PROSE = 200


def choked_on(records: list[Record], error: str) -> Record:
    """The reply that the error quotes, or else the one that came last."""
    for record in reversed(records):
        start = reply_of(record).text[: _QUOTE // 2]
        if len(start) == _QUOTE // 2 and start in error:
            return record
    return records[-1]


def replies_for(record: Record, records: list[Record]) -> str:
    """Records are redacted, so this holds no key."""
    entry: dict[str, Any] = {}
    if phrase := _phrase(record, records):
        entry["when"] = {"prompt": phrase}
    text = io.StringIO()
    YAML().dump({"replies": [entry | _answer(record)]}, text)
    return _HEAD + text.getvalue()


def saved(text: str) -> str:
    """The name of a new file that holds the text, outside the user's project."""
    with tempfile.NamedTemporaryFile(
        "w", encoding="utf-8", prefix="shim-replies-", suffix=".yaml", delete=False
    ) as file:
        file.write(text)
    return file.name


def _phrase(record: Record, records: list[Record]) -> str:
    """Words of this call's prompt, and where there are any, words that no earlier stage has."""
    earlier = [other for other in records[: records.index(record)] if other.turn != record.turn]
    taken = "\n".join(text for other in earlier for text in _prompts(other)).lower()
    lines = [line for text in _prompts(record) for line in text.splitlines()]
    starts = [line.partition("[redacted]")[0].strip()[:_QUOTE] for line in lines]
    phrases = [start for start in starts if any(map(str.isalpha, start))]
    own = (phrase for phrase in phrases if phrase.lower() not in taken)
    return next(own, None) or next(iter(phrases), "")


def _prompts(record: Record) -> list[str]:
    """Instructions come first: they stay the same when an earlier stage's answer changes."""
    ask = ask_of(record)
    if not ask:
        return []
    return [message.text for message in ask.messages if message.role in ("system", "user")]


def _answer(record: Record) -> dict[str, Any]:
    reply = reply_of(record)
    if reply.calls:
        call: dict[str, Any] = {"name": reply.calls[0].name}
        with suppress(ValueError, TypeError):
            call["arguments"] = dict(loads(reply.calls[0].text))
        return {"call": call}
    with suppress(ValueError):
        if data := loads(reply.text):
            return {"json": data}
    return {"text": reply.text[:_PROSE]}
