"""A number, in a range if one is given."""

import re

from shim.offline.contracts.prompt import PromptText, first_sentence
from shim.wire import Json

_NUMBER = r"-?\d{1,12}(?:\.\d{1,12})?"
_RANGE = re.compile(
    rf"(?i)(?<![\w.])({_NUMBER})(?: \([^)]{{1,40}}\))? ?(?:to|and|through|-|\u2013|\.\.) ?({_NUMBER})"
    r"(?!\.?\d|[ -](?:\w+ )?(?:word|sentence|paragraph|line|bullet|item|example|character|reason|idea))"
    rf"|\bout of ({_NUMBER})"
)
_RATING = r"\b(?:rate|score|grade|rating|number|integer|float|decimal|probability|scale)\b"
_ALONE = r"\b(?:(?:only|just)(?: with)? (?:an?|the|one)|with an?|a single) (?:number|integer|digit)\b(?! of)"
_FRACTIONAL = re.compile(r"(?i)\d\.\d|float|decimal|probability|confidence")


def demanded(prompt: PromptText) -> Json | None:
    for order in prompt.orders(_RATING):
        if schema := described(first_sentence(order)):
            return schema
    if prompt.order(_ALONE):
        return described(prompt.text) or {"type": "integer"}
    return None


def described(hint: str) -> Json | None:
    if not (found := _RANGE.search(hint)):
        return None
    low, high = sorted([float(found[1] or 0), float(found[2] or found[3])])
    kind = "integer"
    if _FRACTIONAL.search(hint) or ((low, high) == (0, 1) and "int" not in hint):
        kind = "number"
    # A pipeline that revises until its work scores well must come to an end.
    return {"type": kind, "minimum": high - (high - low) / 5, "maximum": high}
