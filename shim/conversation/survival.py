"""Notices when a field or phrase that the user declared is missing from a request that should hold it."""

import json
import re
from collections import deque

from shim.bounded import BoundedMap
from shim.conversation.cut_json import CutJson
from shim.conversation.identity import site_of
from shim.judge.finding import Finding
from shim.judge.verdict import Contract
from shim.text import comparable
from shim.wire import Ask, Reply

_REMEMBERED = 20_000
_QUOTES = 32
_SEARCHED = 100_000  # characters at each end of a message that are searched for a quotation
# Text that reads the same after any JSON encoder has had it.
_QUOTABLE = re.compile(r"[A-Za-z][A-Za-z0-9 ,.-]{29,47}")


class Survivors:
    """Most calls have nothing to do with a phrase, so there must be a reason to expect it."""

    def __init__(self) -> None:
        self._held: BoundedMap[int, None] = BoundedMap(_REMEMBERED)
        self._quotes: deque[tuple[str, str, bool]] = deque(maxlen=_QUOTES)

    def missing(self, ask: Ask, contract: Contract, name: str, cut: CutJson | None) -> Finding | None:
        """A `--must-survive` phrase has gone from the request."""
        texts = [message.text for message in ask.messages]
        texts += [call.arguments for message in ask.messages for call in message.calls]
        lost = {}
        for phrase in contract.must_survive:
            places = [hash((phrase, place)) for place in _places(ask, name)]
            if not _holds(texts, phrase):
                if why := self._expected(ask, phrase, places, contract, cut):
                    lost[phrase] = why
            # Instructions that name a field do not make up for data that has lost it.
            elif phrase.isidentifier() and (cut or self._quoted(ask, phrase, as_field=True)):
                if not _has_field(texts, phrase):
                    lost[phrase] = "it is named, but no JSON in the request has that field"
                elif cut and _cut_from_a_record(texts, phrase, cut):
                    lost[phrase] = f"other records have that field, but one in {cut.place} is cut before it"
            else:
                for place in places:
                    self._held.put(place, None)
        if not lost:
            return None
        names = ", ".join(f'"{phrase}"' for phrase in lost)
        return Finding(
            "the request has lost {phrases}: {reason}", phrases=names, reason=next(iter(lost.values()))
        )

    def answered(self, reply: Reply, contract: Contract) -> None:
        """Note how a reply that holds a phrase starts, to know a request that passes it on."""
        for text in [reply.text, *(call.text for call in reply.calls)]:
            for phrase in contract.must_survive:
                if phrase in text and (start := _QUOTABLE.search(text, 0, 2000)):
                    quote = phrase, start[0], _has_field([text], phrase)
                    if quote not in self._quotes:
                        self._quotes.append(quote)

    def _expected(
        self, ask: Ask, phrase: str, places: list[int], contract: Contract, cut: CutJson | None
    ) -> str:
        if cut:
            return f"JSON in {cut.place} is cut short"
        if contract.always_expected:
            return "a rule requires it"
        if self._quoted(ask, phrase):
            return "it passes on the start of a reply that held it"
        if any(place in self._held for place in places):
            return "an earlier request of this conversation or call site held it"
        return ""

    def _quoted(self, ask: Ask, phrase: str, as_field: bool = False) -> bool:
        if not ask.last:
            return False
        text = ask.last.text
        if len(text) >= 2 * _SEARCHED:
            text = text[:_SEARCHED] + text[-_SEARCHED:]
        return any(
            own == phrase and field >= as_field and start in text for own, start, field in self._quotes
        )


def _places(ask: Ask, name: str) -> list[str]:
    """What this request has in common with others of its kind. A bare model is no call site."""
    if name:
        return [name]
    opening = next((message.text for message in ask.messages if message.role != "system"), "")
    site = site_of(ask)
    if ask.instructions or ask.tools:
        return [site]
    return [site + opening[:24]]


def _holds(texts: list[str], phrase: str) -> bool:
    if any(phrase in text for text in reversed(texts)):
        return True
    # A summary may change its case or wrap it, and an encoder may escape it.
    whole = comparable("\0".join(texts))
    words = [(comparable(word), json.dumps(word)[1:-1].lower()) for word in phrase.split()]
    pattern = r"(?:\s|\\n){1,20}".join(f"(?:{re.escape(word)}|{re.escape(coded)})" for word, coded in words)
    return all(word in whole or coded in whole for word, coded in words) and bool(re.search(pattern, whole))


def _cut_from_a_record(texts: list[str], name: str, cut: CutJson) -> bool:
    """Records of one kind open with the same key. CutJson JSON of another kind never had the field."""
    opening = cut.text.lstrip("[ \n").partition(":")[0]
    records = [record for text in texts for record in text.split(opening)[1:]]
    if not _has_field(records, name):
        return False
    unclosed = [record for record in records if record.count("}") <= record.count("{")]
    return any(not _has_field([record], name) for record in [cut.text, *unclosed])


def _has_field(texts: list[str], name: str) -> bool:
    field = re.compile(rf"""{name}\\*["']?\s{{0,9}}[:=]""")
    return any(field.search(text) for text in reversed(texts))
