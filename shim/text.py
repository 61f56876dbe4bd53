"""Text on its way to a terminal or a report."""

import json
import re
import textwrap
from unicodedata import normalize

import click

_UNSPACED = (
    "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # Thai, Japanese and Chinese: each letter counts as a word
)
WORD = re.compile(rf"[{_UNSPACED}]|[^\W{_UNSPACED}]+(?:(?<=\d)[.:]\d+)*")  # 3.14 and 10:30 are one each
_ANY_WIDTH = 1_000_000
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_UNSAFE = re.compile(r"[^\w.:/@+#\[\]-]", re.ASCII)


def printable(text: str) -> str:
    """One line that a terminal shows and does not obey."""
    if text.isprintable():
        return text
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def printable_json(line: str) -> str:
    """The same value. JSON lets the controls above ASCII through, and terminals obey them."""
    return _UNPRINTABLE.sub(lambda found: f"\\u{ord(found[0]):04x}", line)


def wrapped(text: str, width: int, indent: str) -> str:
    """`indent` starts every line but the first. Names, flags and paths stay whole."""
    return textwrap.fill(
        text, width, subsequent_indent=indent, break_on_hyphens=False, break_long_words=False
    )


def counted(number: int, noun: str) -> str:
    if number == 1:
        return f"1 {noun}"
    return f"{number:,} {noun}s"


def decoded(data: bytes) -> str:
    """The text of a file, as people save them: in UTF-8, 16 or 32, with or without a BOM, or in cp1252."""
    from bs4.dammit import UnicodeDammit  # slow to load, and most starts read no file

    if not data:
        return ""  # which the library would report as undecodable
    return UnicodeDammit(data, [json.detect_encoding(data), "cp1252"]).unicode_markup or ""


def comparable(text: str) -> str:
    """For finding a phrase that someone typed or pasted, whose spaces and accents may only look the same."""
    return normalize("NFC", text).replace("\xa0", " ").lower()


def table(rows: list[list[str]], numbers: bool = False) -> list[str]:
    """Lines with aligned columns, under a bold first row. Cells keep their colours, and never wrap.

    With `numbers`, every column but the first is set to the right.
    """
    from rich.console import Console  # slow to load
    from rich.table import Table
    from rich.text import Text

    grid = Table.grid(padding=(0, 2))
    for column in range(len(rows[0])):
        grid.add_column(justify="right" if numbers and column else "left")
    for row in rows:
        grid.add_row(*map(Text.from_ansi, row))
    console = Console(
        width=_ANY_WIDTH, height=1, color_system="standard", force_terminal=True, no_color=False
    )
    with console.capture() as output:
        console.print(grid)
    title, *lines = (line.rstrip() for line in output.get().splitlines())
    return [click.style(title, bold=True), *lines]


def label(name: str) -> str:
    return _UNSAFE.sub("_", name[:100]) or "none"
