"""What a request gives for the values of its answer, so that they need not all be made up."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from shim.offline.arguments import Arguments, words_of_name
from shim.offline.lists import KEY, ListItem
from shim.wire import Json

USUAL_ROWS = 3
_ORIGINS = {"source", "src", "subject", "head", "from"}
_TARGETS = {"target", "tgt", "object", "tail", "to"}
_THINGS = {"name", "entity", "node", "id"}
_ITEM_ITSELF = re.compile(r"(?i)(?:original|source|input)(?:_?text)?")
_ADDRESS = re.compile(r"(?i)name|file_?(?:name|path)?|path|url|sku|start|end|time(?:stamp)?")
_POSITIONS = re.compile(r"(?i)(?:^|_)(?:ids|indices|indexes|ranking|order)$")
_QUOTATION = re.compile(r"(?i)(?:^|_)(?:quot(?:e|ation)|excerpt|span|verbatim)s?$")


@dataclass(frozen=True)
class Given:
    """A *row* is one element of the answer's outermost list."""

    items: Sequence[ListItem] = ()  # that were sent
    owes_each: bool = False  # the answer has a row for each item
    count: int = 0  # the rows that were ordered
    material: str = ""
    topics: Sequence[str] = ()  # of the material
    names: Sequence[str] = ()  # in the material, if the task is to find them
    quoting: Collection[str] = ()  # the fields that hold words of the material
    rewords: bool = False  # the answer is the material again, as a translation is
    arguments: Arguments | None = None
    row: int | None = None

    @property
    def item(self) -> ListItem | None:
        if self.row is None or self.row >= len(self.items):
            return None
        return self.items[self.row]

    @property
    def is_counted(self) -> bool:
        """Whether the request fixes the number of rows."""
        return bool(self.count or (self.items and self.owes_each))

    def at(self, row: int) -> "Given":
        return replace(self, row=row)

    def rows(self, fields: Iterable[str]) -> int:
        """How many rows with these fields the answer has."""
        fields = list(fields)
        places = {_place_among_names(name) for name in fields} - {None}
        if self.names and places:
            return len(self.names) - (1 in places)
        if self.items and self.owes_each:
            return len(self.items)
        if self.count:
            return self.count
        if any(item.key for item in self.items[:1]) and any(map(KEY.search, fields)):
            return len(self.items)
        return USUAL_ROWS

    def values(self, name: str, schema: Json) -> Iterator[Any]:
        """For a field, the best first. The caller takes the first that fits the schema."""
        if self.names and (place := _place_among_names(name)) is not None:
            yield self.names[((self.row or 0) + place) % len(self.names)]
        if name in self.quoting and self.topics and not self.item:
            yield self.topics[(self.row or 0) % len(self.topics)]
        if self.item:
            yield from self._from_item(self.item, name)
        if self.arguments:
            yield from self.arguments.likely(name, schema)
        if self.material and _QUOTATION.search(name):
            sentences = re.split(r"(?<=[.!?])\s+|\n+", self.material)
            yield sentences[(self.row or 0) % len(sentences)]

    def original(self) -> str:
        """The text whose size a value must keep, or ""."""
        if not self.rewords:
            return ""
        return self.item.text if self.item else self.material

    def _from_item(self, item: ListItem, name: str) -> Iterator[Any]:
        is_key = KEY.search(name) or _POSITIONS.search(name)
        if item.fields and name in item.fields and (is_key or _ADDRESS.fullmatch(name)):
            yield item.fields[name]
        elif is_key:
            if item.key:
                yield item.key
            if self.owes_each or _POSITIONS.search(name):
                counts_from_one = not re.search("(?i)ind[ei]|idx", name)
                yield (self.row or 0) + counts_from_one
        elif _ITEM_ITSELF.fullmatch(name):
            yield item.text


def _place_among_names(field: str) -> int | None:
    """0 for a field that holds a name, and 1 for the other end of a relation."""
    words = {word.removesuffix("s") for word in words_of_name(field.replace("entities", "entity"))}
    if not words or not words <= _ORIGINS | _TARGETS | _THINGS:
        return None
    return int(bool(words & _TARGETS))
