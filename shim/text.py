"""Text on its way to a terminal or a report."""

import re
import textwrap

_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_KEY = re.compile(r"\b(?:sk-|gh[pousr]_|xox[abp]-|AKIA|AIza|eyJ)[\w.-]{16,}|(?<=Bearer )[\w.-]{16,}")


def printable(text: str) -> str:
    """One line that a terminal shows and does not obey."""
    if text.isprintable():
        return text
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def without_keys(text: str) -> str:
    """Hides what has the shape of a well-known key or token."""
    return _KEY.sub("[redacted]", text)


def wrapped(text: str, width: int, indent: str) -> str:
    """`indent` starts every line but the first. Names, flags and paths stay whole."""
    return textwrap.fill(
        text, width, subsequent_indent=indent, break_on_hyphens=False, break_long_words=False
    )


def counted(number: int, noun: str) -> str:
    if number == 1:
        return f"1 {noun}"
    return f"{number:,} {noun}s"
