"""What an answer is written with."""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from random import Random
from typing import Any

from shim.offline.prose import prose
from shim.offline.samples import Sampler
from shim.wire import Json

_FIELD = 600  # characters in a free-text field


@dataclass(frozen=True)
class Writer:
    """`room` is how many characters the token limit leaves."""

    random: Random
    room: int

    def share(self, parts: int) -> "Writer":
        return replace(self, room=self.room // parts)

    def prose(self, length: int = _FIELD) -> str:
        return prose(self.random, min(length, self.room))

    def sentence(self) -> str:
        return self.prose(1)

    def json(self, schema: Json, tool: str = "") -> str:
        for length in (_FIELD, 1, 0):
            text = json.dumps(Sampler(schema, self.random, length, tool).value(), ensure_ascii=False)
            if len(text) <= self.room:
                break
        return text

    def plain(self, schema: Json, tool: str = "") -> str:
        """As `json`, but a string has no quotes."""
        text = self.json(schema, tool)
        value: Any = json.loads(text)
        if isinstance(value, str):
            return value
        return text


Answer = Callable[[Writer], str]
