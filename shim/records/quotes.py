"""Takes the request's own words out of a provider's error. Validation errors echo their input."""

import html
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

from shim.judge import Signal
from shim.wire import Ask
from shim.wire.details import CONTENT_KEYS
from shim.wire.jsonish import encode

MARK = "[prompt]"

# Errors name these, and they say nothing of what was asked.
_VOCABULARY = re.compile(r"role|type|name|model|format|required|id|.*(?:_id|Id|_type|Type|Level|effort)")
_ESCAPE = r"\\+(?:u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|x[0-9a-fA-F]{2}|[nrt])|&#?\w{2,6};"
# Some scripts have no spaces, so each character beyond ASCII is a word.
_WORD = re.compile(rf"(?:{_ESCAPE})+|[A-Za-z0-9]+|[^\x00-\x7f…]")
_OPENING = re.compile(r"""(?:["'`“‘]|&quot;|\.\.\.|…)\W{0,3}\Z""")
_CLOSING = re.compile(r"""\W{0,3}(?:["'`”’…]|&quot;|\.\.\.|\Z)""")
# The bytes that tell a quotation from chance: anywhere, between quotation marks, and as a whole text.
_ANYWHERE = 24
_QUOTED = 10
_WHOLE = 8
_DIGITS = 6  # as in the number of an account or a person
_BLOB = 1000  # characters without a space, as in an image; an error shows only their start


class Quotes:
    """The request is read only when there is something to compare with it."""

    def __init__(self, ask: Ask) -> None:
        self._ask = ask

    @cached_property
    def _prompt(self) -> str:
        """Each text on a line of its own."""
        return "\n".join(["", *map(_flat, _texts(self._ask.body)), ""])

    def left_out(self, signal: Signal) -> Signal:
        """Only these signals repeat what the provider said, after our own words and a colon."""
        if signal.name != "provider-error" and not signal.name.startswith("unreadable"):
            return signal
        ours, colon, theirs = signal.detail.partition(": ")
        hidden = self._hidden(theirs)
        if hidden == theirs:
            return signal
        facts = dict(signal.facts)
        for name, fact in facts.items():
            if isinstance(fact, str):
                facts[name] = self._hidden(fact)
        return replace(signal, detail=ours + colon + hidden, facts=facts)

    def _hidden(self, message: str) -> str:
        """Each quotation becomes one mark, and the provider's own words stay."""
        words = [word.span() for word in _WORD.finditer(message) if _plain(word[0])]
        kept = []
        done = first = 0
        while first < len(words):
            start = words[first][0]
            after = self._reach(message, words, first)
            if after == first or not self._is_quotation(message, start, words[after - 1][1]):
                first += 1
                continue
            # An escape that we did not undo, or a cut, interrupts a quotation and does not end it.
            while after < len(words) and self._goes_on(message, words[after - 1], words[after]):
                after += 1
            kept += [message[done:start], MARK]
            done = words[after - 1][1]
            first = after
        return "".join(kept) + message[done:]

    def _reach(self, message: str, words: list[tuple[int, int]], first: int) -> int:
        """The word after the longest stretch from `first` on that the prompt has too."""
        start = words[first][0]
        after = first
        found = 0
        while after < len(words):
            found = self._prompt.find(_plain(message[start : words[after][1]]), found)
            if found < 0:
                break
            after += 1
        return after

    def _is_quotation(self, message: str, start: int, end: int) -> bool:
        text = _plain(message[start:end])
        size = len(encode(text))
        is_a_number = size >= _WHOLE and sum(map(str.isdigit, text)) >= _DIGITS
        if size >= _ANYWHERE or is_a_number:
            return True
        is_quoted = _OPENING.search(message[:start]) and _CLOSING.match(message, end)
        if is_quoted and size >= _QUOTED:
            return True
        if not is_quoted and size < _WHOLE:
            return False
        return any(f"\n{text}{stop}\n" in self._prompt for stop in ("", ".", "?", "!"))

    def _goes_on(self, message: str, last: tuple[int, int], word: tuple[int, int]) -> bool:
        if re.search(r"""(?<!\\)["'`][\s,.:;)\]}]""", message[last[1] : word[0]]):
            return False  # the quotation marks have closed
        return _plain(message[word[0] : word[1]]) in self._prompt


def _texts(body: Any) -> Iterator[str]:
    """The conversation's strings, and elsewhere those that are more than a setting's value."""
    fields = [("", body, False)]
    while fields:
        name, value, is_content = fields.pop()
        if type(value) is dict:
            fields += [(key, item, is_content or key in CONTENT_KEYS) for key, item in value.items()]
        elif type(value) is list:
            fields += [(name, item, is_content) for item in value]
        elif type(value) is str:
            is_prose = " " in value or not value.isascii()
            if is_prose or (is_content and not _VOCABULARY.fullmatch(name)):
                yield value if is_prose else value[:_BLOB]


def _flat(text: str) -> str:
    return " ".join(text.replace("\\", "").lower().split())


def _plain(quoted: str) -> str:
    """As it stood in the prompt, before Python, JSON or HTML escaped it."""
    return _flat(re.sub(f"(?:{_ESCAPE})+", _unescaped, quoted))


def _unescaped(escapes: re.Match[str]) -> str:
    text = html.unescape(re.sub(r"\\+", r"\\", escapes[0]))
    with suppress(UnicodeError):
        if "\\" in text:
            text = text.encode().decode("unicode_escape")
            text = text.encode("utf-16", "surrogatepass").decode("utf-16")
        if "\\x" in escapes[0]:  # perhaps of bytes, the last of which may be cut off
            text = text.encode("latin-1").decode(errors="ignore") or text
    return text
