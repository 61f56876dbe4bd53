"""The words of a text, however it was escaped, coloured or marked up."""

import html
import re

import click

from shim.text import WORD

Words = tuple[str, ...]

_ESCAPE = re.compile(r"\\+(?:u([0-9a-fA-F]{4})|[nrtbf])")
_MARKUP = re.compile(r"</?[a-zA-Z][\w:-]*(?:\s+[\w:-]+=[^<>]{0,200})?\s*/?>")


def words_of(text: str) -> Words:
    text = _ESCAPE.sub(_unescaped, text)
    text = html.unescape(_MARKUP.sub(" ", click.unstyle(text)))
    return tuple(WORD.findall(text.lower().replace("_", " ")))


def _unescaped(found: re.Match[str]) -> str:
    if found[1]:
        return chr(int(found[1], 16))
    return " "
