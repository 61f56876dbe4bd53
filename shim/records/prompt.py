"""What a recorded call asked for, in a form that can be compared with another call's."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from hashlib import blake2b
from typing import NamedTuple

from shim.judge.conversation.compaction import SUMMARY
from shim.records.record import Record
from shim.records.shortened import is_cut_from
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
# What differs between two sendings of one request. A date alone or a plain number may name the work.
_CLOCK = re.compile(
    r"""(?<!\d)(?:
        \d\d?:\d\d:\d\d | \d\d:\d\d | \d:\d\d(?=\s?[AaPp][Mm])
        | 1[6-9]\d{8}(?:\d{3}){0,3}  # Unix time
    )(?:\.\d+)?(?!\d)""",
    re.VERBOSE,
)
_CLOCK_DRIFT = 8  # characters by which two readings of a clock can differ in length
_RANDOM_ID = re.compile(
    r"""(?<![a-z0-9])(?:
        [0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}
        | (?=\d*[a-f])[0-9a-f]{8,}
        | (?=[a-z0-9]{8})[a-z]*(?:\d+[a-z]+){2,}\d*
        | 0\.\d{8,}
    )(?![a-z0-9])""",
    re.IGNORECASE | re.VERBOSE,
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

    def stands_for(self, other: "PromptMessage") -> bool:
        """In a history, which clients stamp with the time, and prune."""
        if self == other or self.extends(other):
            return True
        if self.role != other.role:
            return False
        if self.role == "tool" and is_cut_from(self.text, other.text):
            return True
        is_as_long = abs(len(self.text) - len(other.text)) <= _CLOCK_DRIFT
        return is_as_long and _CLOCK.sub("#", self.text) == _CLOCK.sub("#", other.text)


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

    @cached_property
    def _steady_instructions(self) -> str:
        return _RANDOM_ID.sub("#", _CLOCK.sub("#", self.instructions))

    @cached_property
    def _text(self) -> str:
        return "\n".join([self._steady_instructions, *(message.text for message in self.messages)])

    def asks_again(self, failed: "Prompt") -> bool:
        """Whether it is the failed request again, perhaps with a nudge, or with another clock or id.

        Another document before the same last message is other work, and so is "page 12" after "page 1".
        """
        if self.media != failed.media or not self._has_instructions_of(failed):
            return False
        *history, question = failed.messages
        size = len(history)
        goes_on = len(self.messages) > size and self.messages[size].extends(question)
        if goes_on and _is_within(self.messages[:size], history):
            return True
        if self.last != question:
            return False
        earlier = self.messages[:-1]
        return _is_within(earlier, history) or _is_within(history, earlier) or self._compacts(failed)

    def asks_without(self, refused: "Prompt") -> bool:
        """Whether it asks the same with a feature left out, such as an image, a system role or a schema.

        The words may then move to another message, and gain some that stand in for the feature.
        """
        if not set(self.media) <= set(refused.media):
            return False
        texts = [message.text for message in refused.messages]
        if self.instructions:
            texts.append(refused._steady_instructions)
        return any(texts) and all(_holds(self._text, text) for text in texts)

    def shortens(self, overflowed: "Prompt") -> bool:
        """Whether it is what is left of a request that was too long."""
        if not set(self.media) <= set(overflowed.media):
            return False
        if is_cut_from(self._text, overflowed._text):
            return True
        if len(self._text) >= len(overflowed._text) or not self._has_instructions_of(overflowed):
            return False
        if len(self.messages) == len(overflowed.messages):
            pairs = zip(self.messages, overflowed.messages, strict=True)
            return all(new.stands_for(old) or is_cut_from(new.text, old.text) for new, old in pairs)
        return self._compacts(overflowed) or _is_within(self.messages, overflowed.messages)

    def _has_instructions_of(self, other: "Prompt") -> bool:
        return _adds_to(self._steady_instructions, other._steady_instructions)

    def _compacts(self, longer: "Prompt") -> bool:
        """Whether it is that conversation in fewer turns. The items of a batch all have as many."""
        has_replies = any(message.role == "assistant" for message in longer.messages)
        if not has_replies or len(self.messages) >= len(longer.messages):
            return False
        if self.last == longer.last or self.messages[0] == longer.messages[0]:
            return True
        return any(SUMMARY.search(message.text[:_OPENING]) for message in self.messages[:2])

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


def _is_within(messages: Sequence[PromptMessage], others: Sequence[PromptMessage]) -> bool:
    """Whether each message stands for one of the others, in the same order."""
    left = iter(others)
    return all(any(message.stands_for(other) for other in left) for message in messages)


def _digest(value: object) -> bytes:
    return blake2b(dumps(value), digest_size=8).digest()


def _plain(text: str) -> str:
    return " ".join(text.lower().split())


def _holds(text: str, part: str) -> bool:
    """As whole words."""
    start = text.find(part)
    while part and start >= 0:
        end = start + len(part)
        if not (_is_in_a_word(text, start) or _is_in_a_word(text, end)):
            return True
        start = text.find(part, start + 1)
    return not part


def _is_in_a_word(text: str, place: int) -> bool:
    return 0 < place < len(text) and text[place - 1 : place + 1].isalnum()


def _adds_to(text: str, original: str) -> bool:
    """Whether it is the original, perhaps with words before or after. "page 12" does not add to "page 1"."""
    if text == original or not original:
        return text == original
    if text.startswith(original):
        return not _is_in_a_word(text, len(original))
    return text.endswith(original) and not _is_in_a_word(text, len(text) - len(original))
