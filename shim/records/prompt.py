"""What a recorded call asked for, in a form that can be compared with another call's."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from hashlib import blake2b
from typing import NamedTuple

from shim.records.record import Record
from shim.wire import Ask, read_ask
from shim.wire.jsonish import dumps, objs
from shim.wire.terms import Message

# Agents name and sum up a session for their own lists, and pick a model with a default to fall back on.
# Only how a prompt opens is searched, since an agent's real work can quote any text.
_OPENING = 200
_HOUSEKEEPING = re.compile(
    "|".join(
        [
            r"^you are a title generator\. you output only a thread title",  # opencode
            r"^summarize what was done in this conversation\. write like a pull request",  # opencode
            r"^summarize the user's primary intent or goal in this conversation",  # gemini-cli
            r"^you are a specialized task routing ai\.",  # gemini-cli
            r"^generate a concise, single-line task title",  # Codex
            r"^\*briefly\* summarize this partial conversation about programming",  # aider
            r"^(?:[^.:]*\. )?(?:please )?(?:you )?(?:generate|write|create|suggest|give) [\w ,-]{0,40}?"
            r"titles? for (?:(?:this|the|a) )?(?:following )?(?:conversation|chat)s?"
            r"(?: ?[.:,(]| in | that |$)",
        ]
    )
)


def ask_of(record: Record) -> Ask | None:
    with suppress(ValueError):
        return read_ask(record.request.url, record.request.body or {})
    return None


class PromptMessage(NamedTuple):
    role: str
    text: str
    media: tuple[bytes, ...] = ()  # a digest of each image, sound or file

    def extends(self, other: "PromptMessage") -> bool:
        return (self.role, self.media) == (other.role, other.media) and _adds_to(self.text, other.text)


@dataclass(frozen=True)
class Prompt:
    instructions: str
    messages: tuple[PromptMessage, ...]  # up to the last user or tool message, so never empty

    @classmethod
    def of(cls, record: Record, ask: Ask | None) -> "Prompt":
        if not (ask and ask.last):
            # With no body, the record's digest is all that there is. Some calls have no messages.
            return cls("", (PromptMessage("", record.turn, (_digest(ask and ask.body),)),))
        messages = [_compared(message) for message in ask.messages if message.role != "system"]
        while messages[-1].role == "assistant":
            messages.pop()
        return cls(ask.instructions, tuple(messages))

    @property
    def last(self) -> PromptMessage:
        return self.messages[-1]

    @property
    def media(self) -> list[bytes]:
        """Of all messages, because an image can stand in a message of its own before the question."""
        return [digest for message in self.messages for digest in message.media]

    def asks_again(self, failed: "Prompt") -> bool:
        """Whether it has the same instructions and whole last message, or extends the failed request."""
        if not _adds_to(self.instructions, failed.instructions):
            return False
        if self.last == failed.last and self.media == failed.media:
            return True
        *history, question = failed.messages
        if len(self.messages) <= len(history) or self.media != failed.media:
            return False
        return [*self.messages[: len(history)]] == history and self.messages[len(history)].extends(question)

    def holds_any(self, texts: Iterable[str]) -> bool:
        parts = [self.instructions, *(message.text for message in self.messages)]
        return any(_plain(text) in _plain(part) for text in texts for part in parts)

    @property
    def is_housekeeping(self) -> bool:
        """Whether it asks for the title, the summary or the model of an agent's own session."""
        parts = [self.instructions]
        if self.last.role == "user":
            parts.append(self.last.text)
        return any(_HOUSEKEEPING.match(_plain(part.lstrip()[:_OPENING])) for part in parts)


def _compared(message: Message) -> PromptMessage:
    blocks = objs(message.holder.get(message.key))
    media = [_digest(block) for block in blocks if "text" not in block and message.role != "assistant"]
    return PromptMessage(message.role, message.text, tuple(media))


def _digest(value: object) -> bytes:
    return blake2b(dumps(value), digest_size=8).digest()


def _plain(text: str) -> str:
    return " ".join(text.lower().split())


def _adds_to(text: str, original: str) -> bool:
    """Whether it is the original, perhaps with words before or after. "page 12" does not add to "page 1"."""
    if text == original or not original:
        return text == original
    size = len(original)
    if text.startswith(original):
        return not text[size - 1 : size + 1].isalnum()
    return text.endswith(original) and not text[-size - 1 :][:2].isalnum()
