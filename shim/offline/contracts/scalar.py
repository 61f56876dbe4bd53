"""A reply that is one bare value: yes or no, a number, or one of a list of labels."""

import re

from shim.offline.contracts.examples import shown_answers
from shim.offline.contracts.material import instructions
from shim.offline.contracts.prompt import PromptText, first_sentence
from shim.offline.contracts.writer import Answer
from shim.wire import Json

_OR = r" if [^.\n]{1,120}?,? (?:or|and|otherwise|else) |,? or (?:an? )?| ?/ ?"
_PAIR = rf"""\b(yes|true)["'`*]*(?:{_OR})["'`*]*(?:no|false)\b"""
# "Is it spam? Yes or no." and "(yes/no)" have no verb.
_PAIR_ALONE = re.compile(rf"(?im)(?:^|[?(\[]\s*|[,.] )(?:{_PAIR})(?: only)?\s*(?:[.?:)\]]|$)")
_NUMBER = r"-?\d{1,12}(?:\.\d{1,12})?"
_RANGE = re.compile(
    rf"(?i)(?<![\w.])({_NUMBER})(?: \([^)]{{1,40}}\))? ?(?:to|and|through|-|\u2013|\.\.) ?({_NUMBER})"
    r"(?!\.?\d|[ -](?:\w+ )?(?:word|sentence|paragraph|line|bullet|item|example|character|reason|idea))"
    rf"|\bout of ({_NUMBER})"
)
# The verbs whose object is the whole reply.
_DECIDING = (
    "classify|categori[sz]e|label|choose|pick|select|decide|assign|rate|score|grade|answer|reply|respond"
    "|output|return|must|should"
)
_RATING = r"\b(?:(?<!the )rate|score|grade|rating|number|integer|digit|float|decimal|probability)\b(?! of)"
_SCALE = r"\b(?:on|using) an? (?:[\w-]+ ){0,3}scale\b|\bscale (?:of|from)\b"
_ASKED_ON_A_SCALE = re.compile(r"(?m)(?:^|[.?] )On an? scale [^.?\n]{1,200}")
_NUMBER_ALONE = (
    r"\b(?:(?:only|just)(?: with)? (?:an?|the|one)|with (?:an?|the)|a single)"
    r" (?:number|integer|digit)\b(?! of)"
)
_REASON = re.compile(
    r"(?i)(?:^|[.,] |\b(?:and|then|please|briefly) )"
    r"(?:explain|justify|summari[sz]e|describe|say why"
    r"|(?:give|provide) (?:\w+ ){1,2}"
    r"(?:reason|explanation|justification))"
)
_FRACTIONAL = re.compile(r"(?i)\d\.\d|float|decimal|probability|confidence")
_ONE_OF = (
    r"\b(?:one (?:\w+ )?(?:of|from)|from(?= these )|either|one word(?=\s*[:(,])"
    r"|(?:categories|labels|options)(?=\s*[:(]))"
)
_SORTING = r"\b(?:classify|categori[sz]e|label)\b[^.\n]{0,120}?(?:\b(?:as|into)\b|:)"
_BARE = r"\b(?:answer|reply|respond|say|output|return)(?: (?:with|only|just|exactly))*:?(?= \S+(?:,| or ))"
_LISTED_ELSEWHERE = r"\b(?:category|label|option|letter|class|intent)\b"
_LIST_OF_LABELS = re.compile(r"(?is)\b(?:categories|labels|options|classes|intents)(?: are)?(:.{1,2000})")
_LETTER = re.compile(r"(?m)^\(?([A-H])[.)] ")
_INTRODUCTION = re.compile(r"(?i)^[^:\n,\"'`\[(]{0,50}[:\[(]|^\s*(?:the following|these|either|one of)\b")
_BULLET = re.compile(r"\s*(?:[-*•]|\d+[.)])\s+\W*(\w[\w /&-]*?)\W*?(?::| - | \(|$)")
_END_OF_LIST = re.compile(r"[\])\n]|,? (?:and nothing|only|based|with|depending|if)\b")
_SEPARATOR = re.compile(r"\s*(?:[,;|]\s*(?:or\s+)?|\s+or\s+|/)\s*")
_LONGEST_LABEL = 4  # words


def _demanded_yes_or_no(prompt: PromptText) -> Json | None:
    pair = _PAIR + r"(?![\"' ]*questions)"
    for order in [
        *prompt.orders(pair, directly=True),
        *prompt.orders(pair, verbs=f"{_DECIDING}|give|provide"),
    ]:
        return described_yes_or_no(order)
    if found := _PAIR_ALONE.search(prompt.text):
        return {"const": found[1]}
    return None


def described_yes_or_no(hint: str) -> Json | None:
    if found := re.search(_PAIR, hint, re.IGNORECASE):
        return {"const": found[1]}
    return None


def _demanded_number(prompt: PromptText) -> Json | None:
    orders = [*prompt.orders(_RATING, directly=True), *prompt.orders(_SCALE, verbs=_DECIDING)]
    orders += _ASKED_ON_A_SCALE.findall(prompt.text)
    for order in map(first_sentence, orders):
        if schema := described_number(order):
            return schema
    if prompt.order(_NUMBER_ALONE, directly=True):
        return described_number(prompt.text) or {"type": "integer"}
    return None


def described_number(hint: str) -> Json | None:
    if not (found := _RANGE.search(hint)):
        return None
    low, high = sorted([float(found[1] or 0), float(found[2] or found[3])])
    kind = "integer"
    if _FRACTIONAL.search(hint) or ((low, high) == (0, 1) and "int" not in hint):
        kind = "number"
    # A pipeline that revises until its work scores well must come to an end.
    return {"type": kind, "minimum": high - (high - low) / 5, "maximum": high}


def _demanded_choice(prompt: PromptText) -> Json | None:
    for pattern in (_ONE_OF, _SORTING, _BARE):
        direct = prompt.orders(pattern, directly=True)
        for order in [*direct, *prompt.orders(pattern, verbs=_DECIDING)]:
            if labels := _labels(re.sub(pattern, "", order, count=1, flags=re.IGNORECASE)):
                return {"enum": labels}
    if prompt.order(_LISTED_ELSEWHERE, directly=True, verbs=_DECIDING):
        listed = _LIST_OF_LABELS.search(prompt.text)
        labels = _LETTER.findall(prompt.text) or _labels(listed[1] if listed else "")
        if len(labels) > 1:
            return {"enum": labels}
    return None


def described_choice(hint: str) -> Json | None:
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


def _shown(prompt: PromptText) -> Json | None:
    """Examples whose answers are all labels."""
    answers = shown_answers(prompt)
    if any(answer.istitle() for answer in answers) and prompt.said("assistant") and not prompt.said("system"):
        return None  # the small talk of a chat
    if len(answers) > 1 and all(re.fullmatch(r"[\w-]+(?: [\w-]+)?|\d\.\d+", answer) for answer in answers):
        return {"enum": sorted(set(answers))}
    return None


def read(prompt: PromptText) -> Answer | None:
    orders = instructions(prompt)
    if orders.composes:
        return None
    if not (schema := demanded(prompt) or _shown(prompt)):
        return None
    if _REASON.search(orders.text):
        return lambda writer: f"{writer.plain(schema)}\n\n{writer.share(2).prose()}"
    return lambda writer: writer.plain(schema)


def demanded(prompt: PromptText) -> Json | None:
    return _demanded_yes_or_no(prompt) or _demanded_number(prompt) or _demanded_choice(prompt)
