"""Text on its way to a terminal or a report."""

import base64
import re
import textwrap
from contextlib import suppress
from typing import NamedTuple

_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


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
