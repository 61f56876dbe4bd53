"""When two requests are the same, and in what sense. Nothing else decides that.

| The second request                                           | is identical | retries | resembles |
|--------------------------------------------------------------|--------------|---------|-----------|
| has the same body                                            | yes          | yes     | yes       |
| adds a nudge before or after the question                    |              | yes     |           |
| differs only in a clock or a random id in its instructions   |              | yes     | yes       |
| asks for "page 12" after "page 1"                            |              |         | yes       |
| has another document, and the same last message              |              |         | yes       |

Only a retry can recover a failure. To resemble is to come from the same template, and proves nothing about
the work.

Across two runs of a program, one request alone does not show whether a number or an id names the work or is
noise. So a replay compares `Traits` with those of a whole recording: noise is what no recorded request has.
"""

import re
import zlib
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from hashlib import blake2b
from string import ascii_letters, digits
from typing import Any, NamedTuple

from shim.conversation.summaries import is_summary
from shim.text import WORD, comparable
from shim.wire import Ask, Json
from shim.wire.details import attachments, options, stored_parts
from shim.wire.jsonish import dumps, encode
from shim.wire.terms import Message
from shim.wire.traffic import Traffic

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
        ]
    )
)
_CHAT_TITLE = re.compile(
    r"(?:[^.:]*\. )?(?:please )?(?:you )?(?:generate|write|create|suggest|give) [\w ,-]{0,40}?"
    r"titles? for (?:(?:this|the|a) )?(?:following )?(?:conversation|chat)s?"
    r"(?: ?[.:,(]| in | that |$)"
)
# What differs between two sendings of one request. A date alone or a plain number may name the work.
_CLOCK = re.compile(
    r"""(?<!\d)(?:
        \d\d?:\d\d:\d\d | \d\d:\d\d | \d:\d\d(?=\s?[AaPp][Mm])
        | (?<![a-fA-F])1[6-9]\d{8}(?:\d{3}){0,3}(?![a-fA-F])  # Unix time, and no part of a hex id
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
_LEAST_SAVED = 20  # characters
_LONGEST_OMISSION = 120
_OMISSION = re.compile(
    r"(?:[\[(<]|\.\.\.|…|\n|^\W+).*\b(?:truncated|omitted|elided|snip|cut|trimmed|cleared|pruned|removed|shortened)\b"
    r".*(?:[\])>]|\.\.\.|…)|^\W*(?:\w+ ){0,3}(?:truncated|omitted)\W*$",
    re.IGNORECASE,
)
_ELLIPSIS = re.compile(r"\W*(?:\.\.\.|…)\W*|\s*")
_LONGEST_PROBE = 40  # characters
_PLEA = re.compile(r"\b(?:again|retry|please|attempt|empty|incomplete|valid|reminder)\b", re.IGNORECASE)
_SENTENCE_BREAK = re.compile(r"\n|[.!?:;][\"')\]]?\s|[)\]]\s|\s[(\[]")
_SAMPLES = 9
_SAMPLE = 40  # characters
UNITS = "word|sentence|line|bullet|paragraph|character|char|token"
_INSTRUCTIONS_END = 8000  # of longer instructions, this much of each end counts
_DIGITS_AS_ZERO = bytes.maketrans(digits.encode(), b"0" * 10)
_IN_AN_ID = f"{ascii_letters}_-+:./=".encode()
_CALENDAR = re.compile(
    rb"\b(?:(?:Mon|Tues?|Wed(?:nes)?|Thu(?:rs)?|Fri|Sat(?:ur)?|Sun)(?:day)?|Jan(?:uary)?|Feb(?:ruary)?|Mar(?:ch)?"
    rb"|Apr(?:il)?|May|June?|July?|Aug(?:ust)?|Sep(?:t|tember)?|Oct(?:ober)?|(?:Nov|Dec)(?:ember)?"
    rb"|[AP]M|[A-Z]{1,2}[SD]T)\b"
)
_LENGTH = re.compile(rf"(?<!\d)\d{{1,9}}[ -](?:{UNITS})")
_MAY_GIVE_A_LENGTH = re.compile(rf"\0 (?:{UNITS})".encode())
# A date, a UUID or a path is one chunk, so that its parts are known not to be words of a sentence.
_CHUNK = re.compile(r"\w+(?:[-+/\\.:]+\w+)*")
_DATE_OR_UUID = re.compile(r"\d{4}-\d\d-\d\d|\d\d?[./]\d\d?[./]\d{4}|[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){4}\w*")
_NUMBERED = re.compile(r"([^\W\d]+)(\d+)")  # as in "req3"
_SHORTEST_PART = 4  # letters. Shorter parts of two random ids can be the same by chance.
_CALENDAR_WORD = re.compile(_CALENDAR.pattern.decode())
# What programs call a number or an id that they hand out in the order in which things happen.
_TALLIES = frozenset(
    """attempt call calls completed conv count counter done elapsed finished invocation pid processed progress
    remaining req request requests retry run seq sequence thread threadpoolexecutor try worker""".split()
)
_NO_LABELS = frozenset(["id", "is", "no", "nr", "num", "number", "of"])  # "request number 3" is a request's
_MOST_NEW_WORDS = 0.1  # as a share of a request's. A random id can be all letters.


class ValuePlace(NamedTuple):
    """Where a value stands: in whose message, after which word, and after how many other values."""

    role: str
    label: str
    place: int
    part: int = 0  # within a path or an id

    @property
    def is_tally(self) -> bool:
        return self.label in _TALLIES


class Value(NamedTuple):
    """A number, an id or a date. It may name the work, or be another in each run."""

    slot: ValuePlace
    text: str


@dataclass(frozen=True)
class Traits:
    """What a request is known by in another run. Only `joints` depend on the order of its lines."""

    words: set[str] = field(default_factory=set)  # each with its role, once for each time that it comes
    values: set[Value] = field(default_factory=set)
    pairs: set[str] = field(default_factory=set)  # of words side by side in a line
    joints: set[str] = field(default_factory=set)  # the last word of a line, with the first of the next
    clocks: set[str] = field(default_factory=set)
    roles: str = ""  # of its messages, in order
    length: int = 0  # in runs of characters between spaces, which no id or path changes

    @classmethod
    def of(cls, ask: Ask) -> "Traits":
        fingerprint = Fingerprint.of(ask)
        settings = _settings("", ask.format.unstreamed(fingerprint.options), ask.instructions)
        texts = [("system", ask.instructions), ("settings", "\n".join(settings))]
        texts += [(message.role, message.text) for message in fingerprint.messages]
        roles = " ".join(message.role for message in fingerprint.messages)
        traits = cls(roles=roles, length=sum(len(text.split()) for _, text in texts))
        for role, text in texts:
            own = _traits_of_text(role, text)
            traits.words.update(own.words)
            traits.values.update(own.values)
            traits.pairs.update(own.pairs)
            traits.joints.update(own.joints)
            traits.clocks.update(own.clocks)
        for message in fingerprint.messages:
            traits.words.update(digest.hex() for digest in message.media)
        return traits

    def is_worded_alike(self, shared_words: int) -> bool:
        """Whether a request that has so many of its words can be the same work."""
        return shared_words >= len(self.words) * (1 - _MOST_NEW_WORDS)


class Utterance(NamedTuple):
    role: str
    text: str
    media: tuple[bytes, ...] = ()  # a digest of each image, sound or file

    def extends(self, other: "Utterance") -> bool:
        return (self.role, self.media) == (other.role, other.media) and _adds_to(self.text, other.text)

    def stands_for(self, other: "Utterance") -> bool:
        """In a history, which clients stamp with the time, and prune."""
        if self == other or self.extends(other):
            return True
        if self.role != other.role:
            return False
        if self.role == "tool" and is_cut_from(self.text, other.text):
            return True
        is_as_long = abs(len(self.text) - len(other.text)) <= _CLOCK_DRIFT
        return is_as_long and _CLOCK.sub("#", self.text) == _CLOCK.sub("#", other.text)


@dataclass(frozen=True, eq=False)
class Fingerprint:
    """What a request asks for, in a form that can be compared with another's."""

    traffic: Traffic
    instructions: str
    messages: tuple[Utterance, ...]  # up to the last user or tool message, so never empty
    body: Json = field(default_factory=dict)
    options: Json = field(default_factory=dict)  # all but its messages
    stored: tuple[bytes, ...] = ()  # a digest of each part that the provider holds

    @classmethod
    def of(cls, ask: Ask) -> "Fingerprint":
        if not ask.last:  # such as a request for a list of models
            return cls(ask.traffic, "", (Utterance("", "", (_digest(ask.body),)),), ask.body)
        messages = [_compared(message) for message in ask.messages if message.role != "system"]
        while messages[-1].role == "assistant":
            messages.pop()
        stored = tuple(map(_digest, stored_parts(ask)))
        return cls(ask.traffic, ask.instructions, tuple(messages), ask.body, options(ask), stored)

    @property
    def last(self) -> Utterance:
        return self.messages[-1]

    @property
    def media(self) -> list[bytes]:
        """Of all messages, because an image can stand in a message of its own before the question."""
        return [*self.stored, *(digest for message in self.messages for digest in message.media)]

    @cached_property
    def _steady_instructions(self) -> str:
        return steady(self.instructions)

    @cached_property
    def _text(self) -> str:
        return "\n".join([self._steady_instructions, *(message.text for message in self.messages)])

    @cached_property
    def digest(self) -> bytes:
        """Equal for identical requests."""
        return _digest(self.body)

    @cached_property
    def key(self) -> int:
        """Equal for requests that differ only in a clock or a random id in their instructions."""
        return hash((self.traffic, self._steady_instructions, self.messages, self.stored))

    @cached_property
    def loose_key(self) -> int:
        """Also equal where the question holds a clock or an id, though that id may name other work."""
        ends = steady(self.messages[0].text), steady(self.last.text)
        return hash((self.traffic, self._steady_instructions, ends, len(self.messages), *self.media))

    @cached_property
    def template(self) -> str:
        """Equal for requests that resemble each other."""
        return template_of(f"{self.instructions}\n{self.last.text}")

    def is_identical(self, other: "Fingerprint") -> bool:
        return self.digest == other.digest

    def resembles(self, other: "Fingerprint") -> bool:
        return self.traffic is other.traffic and self.template == other.template

    def retries(self, failed: "Fingerprint") -> bool:
        """Whether it is the failed request again, perhaps with a nudge, or with another clock or id.

        Another document before the same last message is other work, and so is "page 12" after "page 1".
        """
        if (
            self.traffic is not failed.traffic
            or self.media != failed.media
            or not self._has_instructions_of(failed)
        ):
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

    def asks_without(self, refused: "Fingerprint") -> bool:
        """Whether it asks the same with a feature left out, such as an image, a system role or a schema.

        The words may then move to another message, and gain some that stand in for the feature.
        """
        if self.traffic is not refused.traffic or not set(self.media) <= set(refused.media):
            return False
        if (self.options, self.media, self.instructions) == (
            refused.options,
            refused.media,
            refused.instructions,
        ):
            return False  # nothing was left out, so it is another item that holds the same words
        texts = [message.text for message in refused.messages]
        if self.instructions:
            texts.append(refused._steady_instructions)
        return any(texts) and all(_holds(self._text, text) for text in texts)

    def follows_probe(self, refused: "Fingerprint") -> bool:
        """Whether that one only tried a feature on a few words, and this one does without it."""
        is_tiny = len(refused._text) <= _LONGEST_PROBE and not refused.media
        return (
            is_tiny and self.traffic is refused.traffic and bool(refused.options.keys() - self.options.keys())
        )

    def shortens(self, overflowed: "Fingerprint") -> bool:
        """Whether it is what is left of a request that was too long."""
        if self.traffic is not overflowed.traffic or not set(self.media) <= set(overflowed.media):
            return False
        if not self.last.text.strip() and overflowed.last.text.strip():
            return False  # the next item, which is empty
        if not self.traffic.is_in_words:  # its inputs, one to a line, are sent again in smaller pieces
            whole = "".join(overflowed.last.text.split())
            return all("".join(line.split()) in whole for line in self.last.text.splitlines())
        if is_cut_from(self._text, overflowed._text):
            return True
        if len(self._text) >= len(overflowed._text) or not self._has_instructions_of(overflowed):
            return False
        if len(self.messages) == len(overflowed.messages):
            pairs = zip(self.messages, overflowed.messages, strict=True)
            return all(new.stands_for(old) or is_cut_from(new.text, old.text) for new, old in pairs)
        return self._compacts(overflowed) or _is_within(self.messages, overflowed.messages)

    def _has_instructions_of(self, other: "Fingerprint") -> bool:
        return _adds_to(self._steady_instructions, other._steady_instructions)

    def _compacts(self, longer: "Fingerprint") -> bool:
        """Whether it is that conversation in fewer turns. The items of a batch all have as many."""
        has_replies = any(message.role == "assistant" for message in longer.messages)
        if not has_replies or len(self.messages) >= len(longer.messages):
            return False
        if any(is_summary(message.text) for message in self.messages[:2]):
            return True
        if self.last != longer.last and self.messages[0] != longer.messages[0]:
            return False
        # One message may be a summary that does not say so. A new question after an old reply is a branch.
        new = [each for each in self.messages if not any(map(each.stands_for, longer.messages))]
        is_branch = new == [self.last] and len(self.messages) > 1 and self.messages[-2].role == "assistant"
        return len(new) <= 1 and not is_branch

    def holds_any(self, texts: Iterable[str]) -> bool:
        parts = [self.instructions, *(message.text for message in self.messages)]
        return any(_plain(text) in _plain(part) for text in texts for part in parts)

    @property
    def is_housekeeping(self) -> bool:
        """Whether it asks for the title, the summary or the model of an agent's own session."""
        return self.asks_for_a_title or self._opens_as(_HOUSEKEEPING)

    @property
    def asks_for_a_title(self) -> bool:
        """Of a chat, in any program's words. Unlike a known agent's, that may be the program's real work."""
        return self._opens_as(_CHAT_TITLE)

    def _opens_as(self, pattern: re.Pattern[str]) -> bool:
        parts = [self.instructions]
        if self.last.role == "user":
            parts.append(self.last.text)
        return any(pattern.match(_plain(part.lstrip()[:_OPENING])) for part in parts)


def steady(text: str) -> str:
    """The text with a mark in place of each clock and random id."""
    return _RANDOM_ID.sub("#", _CLOCK.sub("#", text))


def _settings(name: str, value: Any, instructions: str) -> Iterator[str]:
    """A line for each value in a request's options. Some formats keep the instructions among them."""
    if type(value) is dict:
        for key, member in value.items():
            yield from _settings(key, member, instructions)
    elif type(value) is list:
        for member in value:
            yield from _settings(name, member, instructions)
    elif type(value) is not str or value not in instructions:
        yield f"{name} {value}"


@lru_cache(maxsize=256)  # instructions and histories come again and again
def _traits_of_text(role: str, text: str) -> Traits:
    traits = Traits()
    words: list[str] = []
    last_word = ""
    for text_of_line in text.replace(":\n", ": ").splitlines():  # a heading labels the line below it
        line = _read_line(role, text_of_line)
        words += line.words
        traits.values.update(line.values)
        traits.pairs.update(line.pairs)
        traits.clocks.update(line.clocks)
        if line.words:
            traits.joints.add(f"{last_word} {line.words[0]}")
            last_word = line.words[-1]
    for word, times in Counter(words).items():
        for nth in range(times):
            traits.words.add(f"{role} {word} {nth}")
    return traits


class _LineTraits(NamedTuple):
    words: list[str]
    values: list[Value]
    pairs: list[str]
    clocks: list[str]


@lru_cache(maxsize=4096)  # and so do a template's lines
def _read_line(role: str, text: str) -> _LineTraits:
    line = _LineTraits([], [], [], _CLOCK.findall(text))
    label = ""
    place = 0
    before = ""  # the chunk before this one, if it was a word
    for chunk in _CHUNK.findall(_CLOCK.sub(" ", text)):
        if _is_word(chunk):
            line.words.append(chunk)
            if before:
                line.pairs.append(f"{before} {chunk}")
            before = chunk
            if chunk.lower() not in _NO_LABELS:
                label = chunk.lower()
                place = 0
        else:
            words, values = _parts(chunk, ValuePlace(role, label, place))
            line.words.extend(words)
            line.values.extend(values)
            before = ""
            place += 1
    return line


def _is_word(chunk: str) -> bool:
    return chunk.isalpha() and bool(WORD.fullmatch(chunk)) and not _CALENDAR_WORD.fullmatch(chunk)


def _parts(chunk: str, slot: ValuePlace) -> tuple[list[str], list[Value]]:
    """The words and the values in a number, an id, a date, a path, or a run of a script without spaces."""
    words = []
    values = [Value(slot, whole) for whole in _DATE_OR_UUID.findall(chunk)]
    parts = WORD.findall(_DATE_OR_UUID.sub(" ", chunk).replace("_", " "))
    for place, part in enumerate(parts):
        # Counted from the end, since a path's folder differs from run to run.
        own = slot._replace(part=len(parts) - place)
        if part.lower() in _TALLIES:  # as in "ThreadPoolExecutor-0_3"
            slot = ValuePlace(slot.role, part.lower(), 0)
        if _is_word(part) and (len(part) >= _SHORTEST_PART or not part.isascii()):
            words.append(part)
        elif numbered := _NUMBERED.fullmatch(part):
            values.append(Value(ValuePlace(slot.role, numbered[1].lower(), 0), part))
        elif place and parts[place - 1].isalpha() and part.isdecimal():  # as in "req-3"
            values.append(Value(ValuePlace(slot.role, parts[place - 1].lower(), 0), part))
        else:
            values.append(Value(own, part))
    return words, values


def turn_of(ask: Ask) -> str:
    """A digest of the last user or tool message, for a journal, which must not hold the prompt."""
    text = ask.last.text if ask.last else ""
    if not ask.traffic.is_in_words:
        text = f"{ask.format.name}\0{text}"  # to embed a question is not to answer it
    return f"{zlib.crc32(encode(text)):08x}{len(text):x}"


def _compared(message: Message) -> Utterance:
    media = [] if message.role == "assistant" else attachments(message)
    return Utterance(message.role, message.text, tuple(map(_digest, media)))


def _is_within(messages: Sequence[Utterance], others: Sequence[Utterance]) -> bool:
    """Whether each message stands for one of the others, in the same order."""
    left = iter(others)
    return all(any(message.stands_for(other) for other in left) for message in messages)


def _digest(value: object) -> bytes:
    return blake2b(dumps(value), digest_size=8).digest()


def _plain(text: str) -> str:
    return " ".join(comparable(text).split())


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
    """Whether it is the original, perhaps with a nudge before or after."""
    if text == original or not original:
        return text == original
    if text.startswith(original):
        return _is_nudge(text[len(original) :], text, len(original))
    joint = len(text) - len(original)
    return text.endswith(original) and _is_nudge(text[:joint], text, joint)


def _is_nudge(added: str, text: str, joint: int) -> bool:
    """It stands apart, or says what it is. "page 12" adds none to "page 1", nor "not good" to "good"."""
    if _is_in_a_word(text, joint):
        return False
    if not added.strip(".!? \n") or _PLEA.search(added):
        return True
    return bool(_SENTENCE_BREAK.search(text, max(0, joint - 3), joint + 2))


def is_cut_from(text: str, original: str) -> bool:
    """Between what the two start and end with, it has nothing, a marker, or a piece of the original."""
    if len(text) > len(original) - _LEAST_SAVED:
        return False
    start = _shared_start(text, original)
    rest = text[start:]
    end = _shared_start(rest[::-1], original[::-1])
    middle = rest[: len(rest) - end]
    if len(middle) <= _LONGEST_OMISSION and _OMISSION.search(middle):
        return True
    if _ELLIPSIS.fullmatch(middle):
        return start + end >= _SAMPLE
    return len(middle) >= 2 * _SAMPLE and _is_piece_of(middle, original)


def _shared_start(text: str, other: str) -> int:
    return bisect_left(range(len(text)), True, key=lambda last: not other.startswith(text[: last + 1]))


def _is_piece_of(text: str, original: str) -> bool:
    """By samples, which leave room for a heading such as "Part 1 of 3", and for one joint."""
    missing = 0
    for number in range(1, _SAMPLES + 1):
        start = (len(text) - _SAMPLE) * number // (_SAMPLES + 1)
        if text[start : start + _SAMPLE] not in original:
            missing += 1
        if missing > 1:
            return False
    return True


def site_of(ask: Ask, variant: str = "") -> str:
    """Names a call site: a model, the template of its instructions, its tools and its output contract.

    It is a digest, so it can be stored where no prompt may be.
    """
    text = ask.instructions
    if len(text) > 2 * _INSTRUCTIONS_END:
        text = _ends(text)
    schema = dumps(ask.schema) if ask.schema else b""
    return _site(ask.model[:1000], text, tuple(ask.tools), ask.wants_json, variant, schema)


@lru_cache(maxsize=64)
def _site(
    model: str, text: str, tools: tuple[str, ...], wants_json: bool, variant: str, schema: bytes
) -> str:
    name = encode(f"{model}\0{text and template_of(text)}\0{sorted(tools) or ''}\0{wants_json}\0{variant}")
    return blake2b(name + schema, digest_size=8).hexdigest()


def _ends(text: str) -> str:
    # Whole lines, so that a longer date does not move the cut.
    return (
        text[:_INSTRUCTIONS_END].rpartition("\n")[0] + text[-_INSTRUCTIONS_END:].partition("\n")[2]
        or text[: 2 * _INSTRUCTIONS_END]
    )


def template_of(text: str) -> str:
    """A digest of the text, less dates and each word with a digit.

    A regular expression would take ten times as long.
    """
    pieces = (b" " + encode(text) + b" ").translate(_DIGITS_AS_ZERO).split(b"0")
    digest, has_length = _template_digest(
        b"\0".join([kept for piece in pieces if (kept := piece.strip(_IN_AN_ID))])
    )
    # "In 50 words" and "in 2000 words" are different sites.
    if has_length:
        return f"{digest}{_LENGTH.findall(text)}"
    return digest


@lru_cache(maxsize=64)
def _template_digest(text: bytes) -> tuple[str, bool]:
    words = _CALENDAR.sub(b"", text).translate(None, b"\0 ,")
    return blake2b(words, digest_size=8).hexdigest(), bool(_MAY_GIVE_A_LENGTH.search(text))
