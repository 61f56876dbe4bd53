"""What a check found: its facts, and the sentence that is made from them."""

from string import Formatter
from typing import Any

from shim.judge.verdict import Fact, Level, Signal


class Finding:
    """`wording` is a format string of ours, never a provider's or a user's text: that goes in a fact.

    Facts are written to journals that keep no bodies, so give only text that the sentence shows.
    `{size:characters}` reads "1 character" or "1,200 characters".
    """

    def __init__(self, wording: str, /, **facts: Fact) -> None:
        self.wording = wording
        self.facts = facts

    @property
    def sentence(self) -> str:
        return _Sentences().format(self.wording, **self.facts)

    def followed_by(self, more: "Finding") -> "Finding":
        return Finding(self.wording + more.wording, **self.facts, **more.facts)

    def signal(self, name: str, level: Level) -> Signal:
        return Signal(name, level, self.sentence, self.facts)


class _Sentences(Formatter):
    def format_field(self, value: Any, format_spec: str) -> str:
        if format_spec != "characters":
            return format(value, format_spec)
        if value == 1:
            return "1 character"
        return f"{value:,} characters"
