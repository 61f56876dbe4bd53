"""The text that can hold a contract, and the difference between an order and a mention."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from shim.wire import Ask

_ENDS = 20_000  # characters read at each end of a message; its middle is material, not orders
_MANUAL = 6_000  # an agent's instructions past this size are advice for many cases, not one contract
_OPENING = 800  # characters of the instructions that say what the task is
_LEAD = 300  # characters between a verb and what it orders
_REST = 4_000
_MOST_MENTIONS = 200

_VERB = re.compile(
    r"""(?:^\W*|[,:;(]\s*|\b(?:please|always|only|just|simply|strictly|and|then|now|finally|first|you
        |help\ me(?:\ to)?|(?:sure|need|have|you|are|is)\ to|must|should|shall|will|be)\W+)
    (?:respond|reply|answer|return(?:ed)?|output|give|provide|produce|format(?:ted)?|emit|print|say|write|put
        |place|wrap(?:ped)?|enclosed?|use|follow|generate|extract|convert|contain|include|end|start|think|send
        |classify|categori[sz]e|label|choose|pick|select|decide|rate|score|grade|structured?|opened|conform
        |translate|proofread|rewrite|fix|correct|paraphrase|rephrase|create|suggest|draft|compose
        |prepare|assign|list)\b
    |\b(?:response|reply|answer|output|result)s?\ (?:format|(?:must|should|will|has\ to)\b)""",
    re.IGNORECASE | re.VERBOSE,
)
_SENTENCE_END = re.compile(r"[.!?]\s+|\n\s*\n|\n(?=\s*[-*#\dA-Z])")
_DENIAL = re.compile(r"(?i)\b(not|never|no|without|avoid|instead of|rather than|more than)\b|n't\b")
_TOPIC = re.compile(
    r"(?i)\b(about|why|how (to|a|an|the|do|does)|explain\w*|explanation of|describing|discussing|comparing"
    r"|essay|story|poem|article|tutorial|guide|history of|advice|tips|(that|which) \w+s)\b"
)
_MANNER = re.compile(r"(?i)\b(as|in|inside|within|with|using|on)( (an?|valid|strict|only|just|single))*\W*$")
_NUDGE = re.compile(
    r"(?i)\b(again|retry|invalid|valid|errors?|problems?|missing|fail\w*|format|parse\w*|cut|empty|incomplete)\b"
)
# All that may stand between a verb and its own object.
_FILLER = re.compile(
    r"(?i)(?: (?:this|the) \w+(?= an? ))?"
    r"(?:\W+(?:with|only|just|me|it|an?|the|one|single|your|be|short|brief|concise|exactly))*(?:\W+\w+)?\W*"
)
_COMPOSITION = (
    r"\b(?:letter|e-?mail|essay|story|poem|article|post|report|memo|notice|announcement|speech|summary"
    r"|paragraph|overview|plan|guide)\b(?! (?:title|subject|headline|for each|of each))"
)
_COMPOSING = "write|draft|compose|create|generate|produce|prepare"
_NUMBERS = "one two three four five six seven eight nine ten eleven twelve".split()
COUNT = rf"\d{{1,4}}|{'|'.join(_NUMBERS)}"


@dataclass(frozen=True)
class PromptText:
    ask: Ask
    text: str  # the instructions, then what the user said that still stands

    @classmethod
    def of(cls, ask: Ask) -> "PromptText":
        system = [message.text for message in ask.messages if message.role == "system"]
        if ask.tools and sum(map(len, system)) > _MANUAL:
            system = [text for text in system if '"properties"' in text]
        return cls(ask, "\n\n".join(_ends(text) for text in [*system, *_standing(ask)]))

    def said(self, role: str) -> list[str]:
        return [_ends(message.text) for message in self.ask.messages if message.role == role]

    @property
    def turn(self) -> list[str]:
        """The user's messages that still stand, whole."""
        return _standing(self.ask)

    @property
    def task(self) -> "PromptText":
        """Long instructions begin with the task. What they order later is about a part of the answer."""
        system = "\n\n".join(self.said("system"))
        if not self.text.startswith(system):
            return self
        return PromptText(self.ask, f"{system[:_OPENING]}{self.text[len(system) :]}")

    @property
    def composes(self) -> bool:
        """Whether it orders a piece of writing. Numbers, choices and lists are then what that is about."""
        return bool(self.order(_COMPOSITION, directly=True, verbs=_COMPOSING))

    def orders(self, pattern: str, directly: bool = False, verbs: str = "") -> Iterator[str]:
        """The text from each match on, where a verb orders it. The latest comes first.

        `directly`: the match is the verb, or the verb's own object. `verbs`: only these count.
        """
        mentions = list(re.finditer(pattern, self.text, re.IGNORECASE))[-_MOST_MENTIONS:]
        for found in reversed(mentions):
            before = self.text[max(0, found.start() - _LEAD) : found.start()]
            if _orders(_SENTENCE_END.split(before)[-1], found[0], directly, verbs):
                yield self.text[found.start() : found.start() + _REST]

    def order(self, pattern: str, directly: bool = False, verbs: str = "") -> str:
        return next(self.orders(pattern, directly, verbs), "")


def value_of_count(count: str) -> int:
    """The value of a `COUNT`. Any other word, such as "a", is one."""
    if count.isdecimal():
        return int(count)
    if count.lower() in _NUMBERS:
        return _NUMBERS.index(count.lower()) + 1
    return 1


def first_sentence(text: str) -> str:
    return _SENTENCE_END.split(text, maxsplit=1)[0]


def _orders(lead: str, subject: str, directly: bool, wanted: str) -> bool:
    verbs = [verb for verb in _VERB.finditer(lead + subject) if verb.start() <= len(lead)]
    if not verbs or not re.search(rf"(?i)(?:{wanted})$", verbs[-1][0]):
        return False
    clause = re.split(r"[,;:]", lead[: verbs[-1].end()])[-1]
    between = lead[verbs[-1].end() :]
    if _DENIAL.search(clause) or _DENIAL.search(re.split(r"[,;:]", between)[-1]):
        return False
    if directly:
        return bool(_FILLER.fullmatch(between))
    return not _TOPIC.search(between) or bool(_MANNER.search(between))


def _standing(ask: Ask) -> list[str]:
    """The user's last turn. One that only complains of a reply leaves the turn before it in force."""
    standing: list[str] = []
    for message in reversed(ask.messages):
        if message.role == "user":
            standing.insert(0, message.text)
        is_reply = message.role == "assistant" and not message.calls
        if is_reply and standing and not _NUDGE.search(standing[0][:_LEAD]):
            break
    return standing[-20:]


def _ends(text: str) -> str:
    if len(text) <= 2 * _ENDS:
        return text
    return f"{text[:_ENDS]}\n\n{text[-_ENDS:]}"
