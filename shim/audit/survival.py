"""Whether an item can still be found in a context."""

import re
from collections.abc import Collection
from typing import Literal

from shim.audit.artifacts import PATH, tidy
from shim.audit.items import Item
from shim.audit.steps import Turn
from shim.audit.words import share, stems

State = Literal["kept", "reworded", "lost"]

_ENOUGH = 0.6  # of an item's words, in one passage


class Context:
    """`files` are all that the conversation touched, so that one name cannot stand for two of them."""

    def __init__(self, turns: list[Turn], files: Collection[str] = ()) -> None:
        self._turns = turns
        self._files = files

    def state(self, item: Item) -> State:
        if item.kind == "artifacts":
            found = self._names(item.key)
        elif item.sort == "number":
            found = self._counts(item)
        else:
            found = any(item.key in turn.plain for turn in self._turns)
            if not found and item.sort != "id" and self._paraphrases(item):
                if item.kind == "decisions":
                    return "reworded"
                return "kept"
        if found:
            return "kept"
        return "lost"

    def _paraphrases(self, item: Item) -> bool:
        wanted = stems(item.key)
        # Two errors often share all but one word, so they have to match more closely.
        enough = 0.75 if item.sort == "error" else _ENOUGH
        return any(share(wanted, passage) >= enough for turn in self._turns for passage in turn.passages)

    def _counts(self, item: Item) -> bool:
        """A short number turns up anywhere by chance, so it needs one of its old neighbours."""
        holders = [turn for turn in self._turns if f" {item.key} " in turn.plain]
        neighbours = {
            stem
            for stem in stems(item.context.replace("_", " ")) | stems(item.context)
            if not stem[0].isdigit()
        }
        if len(item.key) > 3 or not neighbours:
            return bool(holders)
        lines = (line for turn in holders for line in turn.readable.splitlines() if item.key in line)
        return any(
            item.key in (found := stems(line)) and neighbours & (found | stems(line.replace("_", " ")))
            for line in lines
        )

    def _names(self, path: str) -> bool:
        name = path.rpartition("/")[2]
        texts = [turn.readable for turn in self._turns if name in turn.readable]
        if not PATH.fullmatch(path):
            return any(re.search(rf"(?<![\w-]){re.escape(name)}(?![\w-])", text) for text in texts)
        for named in (tidy(found) for text in texts for found in PATH.findall(text)):
            if named == path or (named.endswith(f"/{path}") and named not in self._files):
                return True
            if path.endswith(f"/{named}") and sum(f"/{f}".endswith(f"/{named}") for f in self._files) <= 1:
                return True
        return False
