"""Writes the values of an answer, within the token limit and from what the request gives."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from random import Random
from typing import Any

from shim.offline import mentions
from shim.offline.arguments import Arguments
from shim.offline.contracts import items
from shim.offline.contracts.examples import quoting_fields
from shim.offline.contracts.material import instructions, material, rewords
from shim.offline.contracts.prompt import PromptText
from shim.offline.given import Given
from shim.offline.prose import prose
from shim.offline.samples import Sampler
from shim.wire import Ask, Json

_FIELD = 600  # characters in a free-text field
_MOST_NAMES = 8
_MOST_ROWS = 200  # that a count can order
_EACH = re.compile(r"(?i)\b(?:each|every|per)\b")
_FINDS_NAMES = re.compile(r"(?i)\b(?:entit(?:y|ies)|knowledge graph|triple(?:t?s))\b")


def _given(prompt: PromptText) -> Given:
    sent = items.sent_list(prompt)
    text = material(prompt)
    orders = instructions(prompt)
    count = min(items.ordered_count(orders), _MOST_ROWS)
    topics = mentions.topics(text)
    names: list[str] = []
    if _FINDS_NAMES.search(orders.text):
        names = topics[: max(2, len(mentions.names(text)))][:_MOST_NAMES]  # a relation needs two
    # A row for each item does no harm where the length is free, so a hint is enough.
    is_hinted = sent and not count and _EACH.search(orders.text) and sent.items[0].text[:20] in text
    owes_each = bool(items.orders_for_each(prompt) or is_hinted)
    return Given(
        items=sent.items if sent else (),
        owes_each=owes_each,
        count=count,
        material=text,
        topics=topics,
        names=names,
        quoting=quoting_fields(prompt),
        rewords=rewords(prompt),
    )


@dataclass(frozen=True)
class Writer:
    """`room` is how many characters the token limit leaves."""

    random: Random
    room: int
    given: Given

    @classmethod
    def of(cls, ask: Ask, random: Random, room: int) -> "Writer":
        return cls(random, room, _given(PromptText.of(ask)))

    def share(self, parts: int) -> "Writer":
        return replace(self, room=self.room // max(1, parts))

    def rows(self, count: int) -> list["Writer"]:
        return [replace(self.share(count), given=self.given.at(row)) for row in range(count)]

    def calling(self, ask: Ask, tool: str) -> "Writer":
        """For a tool that does work, as opposed to one that takes the result."""
        return replace(self, given=Given(arguments=Arguments(ask, tool)))

    def prose(self, length: int = _FIELD) -> str:
        return prose(self.random, min(length, self.room))

    def sentence(self) -> str:
        return self.prose(1)

    def json(self, schema: Json, tool: str = "", name: str = "") -> str:
        for length in (_FIELD, 1, 0):
            value = Sampler(schema, self.random, length, tool, self.given).value(name=name)
            text = json.dumps(value, ensure_ascii=False)
            if len(text) <= self.room:
                break
        return text

    def plain(self, schema: Json, tool: str = "", name: str = "") -> str:
        """As `json`, but a string has no quotes."""
        text = self.json(schema, tool, name)
        value: Any = json.loads(text)
        if isinstance(value, str):
            return value
        return text


Answer = Callable[[Writer], str]
