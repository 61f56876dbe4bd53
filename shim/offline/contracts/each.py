"""A reply with one answer for each item, laid out as the items were, or a list of an ordered length."""

import json
import re

from shim.offline.contracts import items, scalar
from shim.offline.contracts.material import instructions, material, rewords
from shim.offline.contracts.prompt import PromptText
from shim.offline.contracts.writer import Answer, Writer
from shim.offline.given import USUAL_ROWS
from shim.offline.prose import phrase, reworded, reworded_data
from shim.wire import Json

_FIELD_LABEL = re.compile(r"(?m)^[A-Z]\w+[>:]$")
_BLANK = re.compile(r"\n[A-Z]\w+[>:]\Z")
_COMMAS = r"comma[- ]separated|separated by commas"
_RANKS = re.compile(r"(?i)\b(?:rank|sort|reorder)\b")
_RANKING = re.compile(
    r"(?i)(?:e\.g\.|example|like)\W{1,3}?(?P<open>\[?)\d+(?P<close>\]?)(?P<between> > |, ?)\[?\d"
)
_MOST = 0.7  # of the material
# "Classify this ticket" is about one thing, however many lines that has.
_SEVERAL = re.compile(
    r"(?i)\b(?:each|every|per|these|same order|(?:following|the) [a-z]+[^\Ws]s(?: below|:| as))"
)


def read(prompt: PromptText) -> Answer | None:
    sent = items.sent_list(prompt)
    if rewords(prompt):
        return _translation(prompt, sent)
    orders = instructions(prompt.task)
    if orders.composes or prompt.ask.tools:  # an agent's lists are steps to take
        return None
    value = scalar.demanded(prompt)
    if (
        sent
        and sent.items[0].key
        and (ranking := _RANKING.search(prompt.text))
        and _RANKS.search(prompt.text)
    ):
        keys = [ranking["open"] + item.key + ranking["close"] for item in sent.items]
        return lambda writer: ranking["between"].join(writer.random.sample(keys, len(keys)))
    if sent and _is_the_work(sent, prompt):
        lists_the_labels = value and any(map(sent.items[0].text.startswith, value.get("enum", ())))
        if not lists_the_labels and any(map(_SEVERAL.search, items.orders_for_each(prompt))):
            return lambda writer: _answers(sent, value, writer)
    if not value and (items.ordered_count(orders) > 1 or orders.order(_COMMAS)):
        return lambda writer: _listed(orders, writer)
    return None


def _is_the_work(sent: items.Sent, prompt: PromptText) -> bool:
    """As opposed to a list within a longer text."""
    text = material(prompt)
    if sent.data is not None:
        return text.rstrip("`\n ").endswith(("]", "}"))
    size = sum(len(item.head + item.text + item.tail) for item in sent.items)
    last = sent.items[-1]
    return size > len(text) * _MOST and bool(last.key or last.text in text)


def _translation(prompt: PromptText, sent: items.Sent | None) -> Answer | None:
    """Free text that is translated only has a size. Items have a form too."""
    if not sent or not _is_the_work(sent, prompt):
        return None
    if sent.data is None:
        return lambda writer: _answers(sent, None, writer)
    return lambda writer: json.dumps(reworded_data(writer.random, sent.data), ensure_ascii=False)


def _answers(sent: items.Sent, value: Json | None, writer: Writer) -> str:
    lines = []
    for item, one in zip(sent.items, writer.rows(len(sent.items)), strict=True):
        if value:
            answer = one.plain(value)
        elif writer.given.rewords:
            answer = reworded(one.random, _FIELD_LABEL.sub("", item.text).strip())
        else:
            answer = one.sentence()
        head = item.head or (f"{item.key}: " if item.key else "")
        if _BLANK.search(item.text):  # a form to fill in is sent back whole
            head += item.text + ("\n" if item.text.endswith(">") else " ")
        lines.append(head + answer + item.tail)
    return sent.gap.join(lines)


def _brief(orders: PromptText, writer: Writer) -> str:
    if re.search(r"(?i)\b(?:paragraph|sentence|fact|reason|explain)", orders.text):
        return writer.sentence()
    return phrase(writer.random)


def _listed(orders: PromptText, writer: Writer) -> str:
    is_bare = re.search(r"(?i)per line|each line|new ?lines?|(?:no|not|without) number", orders.text)
    answers = [_brief(orders, one) for one in writer.rows(writer.given.count or USUAL_ROWS)]
    if re.search(_COMMAS, orders.text, re.IGNORECASE):
        return ", ".join(answers)
    if is_bare:
        return "\n".join(answers)
    if "bullet" in orders.text:
        return "\n".join(f"- {answer}" for answer in answers)
    return "\n".join(f"{number}. {answer}" for number, answer in enumerate(answers, 1))
