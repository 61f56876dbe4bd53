"""One of a list of labels."""

import re

from shim.offline.contracts.prompt import PromptText, first_sentence
from shim.wire import Json

_ONE_OF = (
    r"\b(?:one (?:\w+ )?(?:of|from)|either|one word(?=\s*[:(,])|(?:categories|labels|options)(?=\s*[:(]))"
)
_SORTING = r"\b(?:classify|categori[sz]e|label)\b[^.\n]{0,120}?(?:\b(?:as|into)\b|:)"
_BARE = r"\b(?:answer|reply|respond|say|output|return)(?: (?:with|only|just|exactly))*:?(?= \S+(?:,| or ))"
_INTRODUCTION = re.compile(r"(?i)^[^:\n,\"'`\[(]{0,50}[:\[(]|^\s*(?:the following|these|either|one of)\b")
_BULLET = re.compile(r"\s*(?:[-*•]|\d+[.)])\s+\W*(\w[\w /&-]*?)\W*?(?::| - | \(|$)")
_END_OF_LIST = re.compile(r"[\])\n]|,? (?:and nothing|only|based|with|depending|if)\b")
_SEPARATOR = re.compile(r"\s*(?:[,;|]\s*(?:or\s+)?|\s+or\s+|/)\s*")
_LONGEST_LABEL = 4  # words


def demanded(prompt: PromptText) -> Json | None:
    for pattern in (_ONE_OF, _SORTING, _BARE):
        for order in prompt.orders(pattern):
            if labels := _labels(re.sub(pattern, "", order, count=1, flags=re.IGNORECASE)):
                return {"enum": labels}
    return None


def described(hint: str) -> Json | None:
    if found := re.search(_ONE_OF + r"|\bLiteral(?=\[)", hint, re.IGNORECASE):
        labels = _labels(hint[found.end() :])
    elif re.fullmatch(r"""[\w "'`-]+((\||/|,|\bor\b)[\w "'`-]+)+""", hint) and re.search(
        r"[|/]|\bor\b", hint
    ):
        labels = [label for label in _labels(hint) if label != "null"]
        if any(" " in label for label in labels) and "|" not in hint:
            return None
    else:
        return None
    if len(labels) < 2:
        return None
    return {"enum": labels}


def _labels(text: str) -> list[str]:
    text = _INTRODUCTION.sub("", text, count=1).strip()
    labels = []
    for line in text.splitlines():
        if not (bullet := _BULLET.match(line)):
            break
        labels.append(bullet[1])
    if not labels:
        listed = _END_OF_LIST.split(first_sentence(text))[0]
        labels = [label.strip("\"'`*[(<>.:? ") for label in _SEPARATOR.split(listed)]
        labels = re.findall(r"""["'`]([^"'`]+)["'`]""", listed) or labels
    labels = [label for label in labels if not re.match(r"(?i)(nothing|no other)\b", label)]
    if len(labels) > 1 and all(0 < len(label.split()) <= _LONGEST_LABEL for label in labels):
        return labels
    return []
