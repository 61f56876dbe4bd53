"""A reply that the prompt dictates, as programs do to see whether a model is there."""

import re

from shim.offline.contracts.prompt import PromptText
from shim.offline.contracts.writer import Answer

_LONGEST = 400  # characters in a message that asks for nothing else
_ORDER = re.compile(
    r"""(?:^|[.!?]\s+)(?i:(?:(?:please|just|only|simply|now)\ )*
        (?:reply|respond|answer|say|return|output|repeat)
        (?P<manner>(?:\ (?:with|only|just|exactly|back|the
            |one|single|exact|number|word|phrase|text|string))*:?))\s
    (?:["'`“](?P<quoted>[^"`“”\n]+?)["'`”]|(?P<bare>[\w-]+(?:\ [\w-]+){0,5}?))
    (?i:,?\ (?:and\ )?(?:nothing\ (?:else|more)|only|exactly)|\ (?:if\ you\ can|to\ confirm)[^.]*)?[.!]?
    (?i:\s+(?:nothing|no|do\ not|don't)\b[^.]*\.?)?\Z""",
    re.VERBOSE,
)
_CONDITION = re.compile(r"(?i)\b(?:if|when|otherwise|unless|once|else|then)\b")
_GREETING = re.compile(r"(?i)ok|okay|hi|hello|pong|test|ready|yes")
_NAMES_A_FORM = re.compile(r"JSON|YAML|XML|CSV|HTML|SQL")


def read(prompt: PromptText) -> Answer | None:
    message = "".join(prompt.turn[-1:]).strip()
    found = _ORDER.search(message) if len(message) <= _LONGEST else None
    if not found or _CONDITION.search(message, 0, found.start()) or prompt.composes:
        return None
    text = found["quoted"] or found["bare"]
    if re.search(r"(?i)['\"] or |\bor\b", text):
        return None
    is_spelled_out = ":" in found["manner"] or re.search("the .*(word|phrase)", found["manner"])
    is_plain = (
        text.isdecimal() or (text.isupper() and not _NAMES_A_FORM.search(text)) or _GREETING.fullmatch(text)
    )
    if found["quoted"] or (is_spelled_out and text != "only") or is_plain:
        return lambda writer: text
    return None
