"""What a repeated unit is (prose or data), and whether the request accounts for it."""

import re
from functools import cached_property

from shim.judge.signals.reading import given, task
from shim.wire import Ask

_REPEATS = 8  # fewer is no loop, however long
_LONGEST_UNIT = 2048  # larger blocks that repeat are a document's structure
_PROBE = 32
_SUPPLIED = 800  # characters of repetition in a request that account for repetition in its reply
_NEAR = 60  # letters between a phrase and the count that asks for it

_WORD = re.compile(r"[^\W\d_]+")
_NOT_ALPHANUMERIC = re.compile(r"[\W_]+")
_VALUE = re.compile(r"true|false|null|none|nil|nan|undefined|nop|n|x?[a-f]*|(.)\1*")
_MARKUP = re.compile(r'</?\w[^<>]*>|[{}|\t]|,[^\s\d]|;\r?\n|":|", ?"')
_CODE = re.compile(r"\w[(_=]|[\[\]]|\w: |[,;]\w")  # which a long sentence may hold too
_LONG_SENTENCE = re.compile(r"(?: [^\W\d_]+,?){6}")

_COUNT = re.compile(r"\d\d|repeat|times|copies|hundred|thousand|overandover")
_ASKS_FOR_COPIES = re.compile(r"\d,?\d\s*(?:times|copies|identical)\b|lorem ipsum", re.IGNORECASE)
_ASKS_FOR_UNIFORM_DATA = re.compile(
    r"\b(?:zero|blank|empty|identical|uniform|repeat|duplicate|placeholder|padd|fill(?:ed|er))"
    r"|\ball[- ](?:white|black)"
    r"|\d\s*(?:x|\N{MULTIPLICATION SIGN}|by)\s*\d|\d\d\s*(?:rows|lines|entries|elements|items|bytes)\b",
    re.IGNORECASE,
)
_ASKS_FOR_A_RUN = re.compile(
    r"\b(?:repeat|times|copies|characters?|letters?|symbols?|marks|signs|divider|separator|ruler?|underline"
    r"|(?:line|row|string|run|wall) of|mask|redact|censor|scream|spam|base64|encode|decode|unary)",
    re.IGNORECASE,
)


def unit_of(text: str, start: int, end: int) -> str | None:
    """The unit that text[start:end] repeats from its first character to its last."""
    longest = min((end - start) // _REPEATS, _LONGEST_UNIT)
    if text.rfind(text[end - _PROBE : end], end - _PROBE - longest, end - 1) < 0:
        return None  # healthy text leaves here, with nothing long copied or compared
    window = text[start:end]
    half = len(window) // 2
    period = window.find(window[:half], 1, half + longest)
    if period > 0 and window[period:] == window[:-period]:
        return window[-period:]
    return None


def is_prose(unit: str) -> bool:
    """Whether a unit reads as words, and not as values, markup or code."""
    twice = unit * 2  # a unit starts anywhere, perhaps inside a word
    if _MARKUP.search(twice) or (_CODE.search(twice) and not _LONG_SENTENCE.search(twice)):
        return False
    is_encoded = unit.isascii() and " " not in unit and not unit.islower()  # base64, or a sequence of bases
    if is_encoded or all(_VALUE.fullmatch(word) for word in _words(unit)):
        return False
    letters = sum(map(len, _WORD.findall(unit)))
    return letters >= 0.6 * len("".join(unit.split()))


def is_sentence(unit: str) -> bool:
    return len(_words(unit)) >= 3


def is_fenced(text: str, at: int) -> bool:
    return text.count("```", 0, at) % 2 == 1


def _words(unit: str) -> set[str]:
    words = _WORD.findall(unit.lower() * 3)
    return set(words[1:-1] or words)


def _bare(text: str) -> str:
    """Letters and digits alone, which survive a change of case, separators or escaping."""
    return _NOT_ALPHANUMERIC.sub("", text.replace("\\n", "").lower())


class RequestedRepetition:
    """Read only once a loop is suspected, because a long history is slow to read again."""

    def __init__(self, ask: Ask) -> None:
        self._ask = ask
        self._holds: dict[str, bool] = {}

    def explains(self, unit: str, as_data: bool) -> bool:
        if _ASKS_FOR_COPIES.search(self._task) or (as_data and _ASKS_FOR_UNIFORM_DATA.search(self._task)):
            return True
        key = "".join(sorted(unit))  # the same wherever the unit starts
        if key not in self._holds:
            self._holds[key] = self._supplies_repetition or self._holds_phrase(_bare(unit))
        return self._holds[key]

    def explains_run(self, character: str, length: int) -> bool:
        """Whether a run of one character, which the model ended by itself, may be the answer."""
        if _ASKS_FOR_A_RUN.search(self._task) or str(length) in self._task.replace(",", ""):
            return True
        if any(character * _REPEATS in text for text in given(self._ask)):
            return True
        return self.explains(character, as_data=True)

    @cached_property
    def supplies_whitespace(self) -> bool:
        return any(unit.isspace() for unit in self._supplied_units)

    @cached_property
    def _supplies_repetition(self) -> bool:
        """Of any unit, because a reply may translate or convert it."""
        return any(not unit.isspace() for unit in self._supplied_units)

    @cached_property
    def _supplied_units(self) -> set[str]:
        if not self._ask.last:
            return set()
        text = self._ask.last.text
        ends = range(_SUPPLIED, len(text) + 1, _SUPPLIED // 2)
        return {unit for end in ends if (unit := unit_of(text, end - _SUPPLIED, end))}

    @cached_property
    def _task(self) -> str:
        return task(self._ask)

    @cached_property
    def _given(self) -> str:
        return " ".join(map(_bare, given(self._ask)))

    def _holds_phrase(self, phrase: str) -> bool:
        """Whether the request repeats the phrase itself, or has it beside a count."""
        text = self._given
        half = len(phrase) // 2
        if not phrase or not (phrase[:half] in text or phrase[half:] in text):
            return False
        if phrase * max(_REPEATS // 2, 2 * _PROBE // len(phrase)) in text:
            return True
        if not _WORD.search(phrase):
            return False  # a digit or two can be found in any request
        for shift in range(min(len(phrase), 200)):
            at = text.rfind(phrase[shift:] + phrase[:shift])
            if at < 0:
                continue
            around = text[max(0, at - _NEAR) : at] + " " + text[at + len(phrase) : at + len(phrase) + _NEAR]
            if _COUNT.search(around):
                return True
        return False
