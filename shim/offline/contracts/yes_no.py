"""Yes or no, true or false. The answer is the first of the pair, spelt as the prompt spells it."""

import re

from shim.offline.contracts.prompt import PromptText
from shim.wire import Json

_OR = r" if [^.\n]{1,120}?,? (?:or|and|otherwise|else) |,? or (?:an? )?| ?/ ?"
_PAIR = rf"""\b(yes|true)["'`*]*(?:{_OR})["'`*]*(?:no|false)\b"""
# "Is it spam? Yes or no." and "(yes/no)" have no verb.
_ALONE = re.compile(rf"(?im)(?:^|[?(\[]\s*|[,.] )(?:{_PAIR})(?: only)?\s*(?:[.?:)\]]|$)")


def demanded(prompt: PromptText) -> Json | None:
    for order in prompt.orders(_PAIR + r"(?![\"' ]*questions)"):
        return described(order)
    if found := _ALONE.search(prompt.text):
        return {"const": found[1]}
    return None


def described(hint: str) -> Json | None:
    if found := re.search(_PAIR, hint, re.IGNORECASE):
        return {"const": found[1]}
    return None
