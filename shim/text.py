"""Text on its way to a terminal or a report."""

import base64
import json
import re
import textwrap
from contextlib import suppress
from typing import NamedTuple

import click

_UNSPACED = (
    "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # Thai, Japanese and Chinese: each letter counts as a word
)
WORD = re.compile(rf"[{_UNSPACED}]|[^\W{_UNSPACED}]+(?:(?<=\d)[.:]\d+)*")  # 3.14 and 10:30 are one each
_ANY_WIDTH = 1_000_000
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_UNSAFE = re.compile(r"[^\w.:/@+#\[\]-]", re.ASCII)


class Issuer(NamedTuple):
    """A provider, and how the keys that are plainly its own begin."""

    name: str
    start: str  # a regular expression
    domains: tuple[str, ...] = ()  # given for the providers that have a built-in route
    is_login: bool = False

    def owns(self, host: str) -> bool:
        return any(f".{host}".endswith(f".{domain}") for domain in self.domains)


_CHATGPT = Issuer("OpenAI", "eyJ", ("openai.com", "chatgpt.com"), is_login=True)
# The first that fits. A bare `sk-` says nothing: DeepSeek, LiteLLM and many gateways use it too.
_ISSUERS = (
    Issuer(
        "Anthropic", "sk-ant-(?:oat|ort|sid)", ("anthropic.com", "claude.ai", "claude.com"), is_login=True
    ),
    Issuer("Anthropic", "sk-ant-", ("anthropic.com", "claude.com", "claude.googleapis.com")),
    Issuer("OpenAI", r"sk-(?:proj|svcacct|admin|None)-|sk-[\w-]{0,200}T3BlbkFJ", ("openai.com",)),
    Issuer("Google", r"AIza|ya29\.", ("googleapis.com",)),
    Issuer("OpenRouter", "sk-or-"),
    Issuer("Groq", "gsk_"),
    Issuer("xAI", "xai-"),
    Issuer("Perplexity", "pplx-"),
    Issuer("Cerebras", "csk-"),
    Issuer("Fireworks", "fw_"),
    Issuer("Together", "tgp_v1_"),
    Issuer("NVIDIA", "nvapi-"),
    Issuer("Hugging Face", "hf_"),
    Issuer("GitHub", "gh[pousr]_|github_pat_"),
    Issuer("AWS", "ABSK|bedrock-api-key-"),
)
# Names such as hf_hub_download_timeout begin as some keys do, so in free text those need a random run.
_ISSUED = rf"(?:{'|'.join(issuer.start for issuer in _ISSUERS)})(?=[\w.-]{{0,40}}[A-Za-z0-9]{{20}})"
_KEY = re.compile(
    rf"\b(?:sk-|gh[pousr]_|xox[abp]-|AKIA|AIza|eyJ|{_ISSUED})[\w.-]{{16,}}|(?<=Bearer )[\w.-]{{16,}}"
)


def printable(text: str) -> str:
    """One line that a terminal shows and does not obey."""
    if text.isprintable():
        return text
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def without_keys(text: str) -> str:
    """Hides what has the shape of a well-known key or token."""
    return _KEY.sub("[redacted]", text)


def issuer_of(key: str) -> Issuer | None:
    """None unless the key's shape leaves no doubt."""
    for issuer in _ISSUERS:
        if re.match(issuer.start, key):
            return issuer
    if key.startswith(_CHATGPT.start):  # a JWT, whose claims say who made it
        with suppress(ValueError, IndexError):
            claims = base64.urlsafe_b64decode(key.split(".")[1] + "==")
            if re.search(rb"//(auth|api)\.openai\.com", claims):
                return _CHATGPT
    return None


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
