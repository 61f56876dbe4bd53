"""Writes a `replies` file with an entry for each stage whose answer the simulator could not guess."""

import io
import re
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from ruamel.yaml import YAML

from shim.chaos.calls import ModelCall
from shim.chaos.doubts import Doubt
from shim.chaos.stages import Stage
from shim.text import printable
from shim.wire.jsonish import loads

_HEAD = """\
# Put an answer that your command accepts in place of each one here, and give this file to --replies.
# A reply has `text`, `json` or a `call`. The first whose `when` fits the request is used.
replies:
"""
_PHRASE = 60  # characters that tell one prompt from another
_PROSE = 200
_SAMPLE = 20  # calls of each stage that a phrase is tried on
_LINES = 200  # of a prompt, among which a phrase is looked for
_DESCRIBED = 8  # lines of a prompt
_LINE = 160  # characters
_OF_THE_ANSWER = re.compile(r"(?i)\b(?:format|respond|reply|return|output|answer|json|yaml|xml|schema)\b")


def starter(doubts: Sequence[Doubt], stages: Sequence[Stage]) -> str:
    """Records are redacted, so this holds no key."""
    text = _HEAD
    for doubt in doubts:
        call = doubt.stage.items[0]
        others = [each for stage in stages if stage is not doubt.stage for each in stage.items[:_SAMPLE]]
        remarks = [f"{doubt.stage.name}: {doubt.why}.", "Its prompt says:"]
        remarks += [f"  {line}" for line in _description(call)]
        entry = io.StringIO()
        YAML().dump([{"when": _when(doubt.stage.items[:_SAMPLE], others)} | _answer(call)], entry)
        text += "\n" + "".join(f"# {printable(remark)}\n" for remark in remarks) + entry.getvalue()
    return text


def saved(text: str) -> str:
    """The name of a new file that holds the text, outside the user's project. Empty if none can be made."""
    with (
        suppress(OSError),
        tempfile.NamedTemporaryFile(
            "w", encoding="utf-8", prefix="shim-replies-", suffix=".yaml", delete=False
        ) as file,
    ):
        file.write(text)
        return file.name
    return ""


def _when(own: list[ModelCall], others: list[ModelCall]) -> dict[str, object]:
    """A later call may hold this one's whole prompt as history, and then only the last message tells."""
    readings: dict[str, Callable[[ModelCall], list[str]]] = {"prompt": _messages, "last": _last}
    for key, read in readings.items():
        ours = ["\n".join(read(call)).lower() for call in own]
        theirs = "\n".join(text for call in others if call.is_chat for text in read(call)).lower()
        for phrase in _phrases(read(own[0]), ours):
            if phrase.lower() not in theirs:
                return {key: phrase}
    model = own[0].record.model
    if all(call.record.model != model for call in others):
        return {"model": model}
    return {"call": own[0].number}


def _messages(call: ModelCall) -> list[str]:
    """Instructions come first: they stay the same when an earlier stage's answer changes."""
    messages = sorted(call.ask.messages if call.ask else [], key=lambda message: message.role == "assistant")
    return [message.text for message in messages]


def _last(call: ModelCall) -> list[str]:
    return [call.fingerprint.last.text]


def _phrases(texts: list[str], ours: list[str]) -> Iterator[str]:
    """The start of each line, as far as all of the stage's prompts have it."""
    lines = [line for text in texts for line in text.splitlines() if line.strip()]
    for line in lines[:_LINES]:
        phrase = line.partition("[redacted]")[0].strip()[:_PHRASE]
        while not all(phrase.lower() in text for text in ours):
            phrase = phrase.rpartition(" ")[0]
        if any(map(str.isalpha, phrase)):
            yield phrase


def _description(call: ModelCall) -> list[str]:
    """The lines that speak most of the answer, or else the first."""
    texts = [call.fingerprint.instructions, call.fingerprint.last.text]
    lines = [line.strip()[:_LINE] for text in texts for line in text.splitlines() if line.strip()]
    marks = [bool(_OF_THE_ANSWER.search(line)) for line in lines]
    starts = [index for index, is_marked in enumerate(marks) if is_marked]
    start = max(starts, key=lambda index: sum(marks[index : index + _DESCRIBED]), default=0)
    return lines[start : start + _DESCRIBED]


def _answer(asked: ModelCall) -> dict[str, Any]:
    reply = asked.reply
    if reply.calls:
        call: dict[str, Any] = {"name": reply.calls[0].name}
        with suppress(ValueError, TypeError):
            call["arguments"] = dict(loads(reply.calls[0].text))
        return {"call": call}
    with suppress(ValueError):
        if data := loads(reply.text):
            return {"json": data}
    return {"text": reply.text[:_PROSE]}
