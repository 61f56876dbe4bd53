"""Whether an item can still be found in a context."""

import re
from collections.abc import Collection
from typing import Literal

from shim.audit.artifacts import PATH, tidy
from shim.audit.bulk import unnumbered
from shim.audit.items import COUNTING, Item
from shim.audit.steps import HistoryTurn
from shim.audit.words import plain, share, stances, stems, words

ItemState = Literal["kept", "reworded", "lost", "reversed"]

_ENOUGH = 0.6  # of an item's words, in one passage


class Context:
    """`files` are all that the conversation touched, so that one name cannot stand for two of them.

    `old` are the turns from before the compaction. What they say is not the compaction's doing.
    """

    def __init__(
        self, turns: list[HistoryTurn], files: Collection[str] = (), old: Collection[int] = ()
    ) -> None:
        self._turns = turns
        self._files = files
        self._prose = [turn for turn in turns if turn.role not in ("call", "tool") and turn.key not in old]

    def state(self, item: Item) -> ItemState:
        if item.kind == "decisions":
            return self._decision(item)
        if item.kind == "artifacts":
            found = self._names(item.key)
        elif item.sort == "number":
            found = self._counts(item) or self._restates(item)
        else:
            found = self._quotes(item) or (item.sort != "id" and self._paraphrases(item))
        if found:
            return "kept"
        return "lost"

    def _quotes(self, item: Item) -> bool:
        return any(item.key in turn.plain for turn in self._turns)

    def _decision(self, item: Item) -> ItemState:
        said = {stance for turn in self._prose for stance in stances(item.claim, turn.readable)}
        quoted_elsewhere = any(item.key in turn.plain for turn in self._turns if turn not in self._prose)
        if said == {False} and not quoted_elsewhere:
            return "reversed"
        if self._quotes(item):
            return "kept"
        if self._paraphrases(item):
            return "reworded"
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

    def _restates(self, item: Item) -> bool:
        """A summary may put a number in words of its own, as long as it does not count something else."""
        if len(item.key) < 2:
            return False
        counted_before = _counted(item.context.partition(item.text)[2])
        texts = (turn.readable for turn in self._prose if f" {item.key} " in turn.plain)
        for line in (line for text in texts for line in unnumbered(text.splitlines())):
            for found in re.finditer(rf"(?<![\w.,:/#-]){re.escape(item.key)}(?![\w/-]|[.,:]\d)", line):
                before = line[: found.start()]
                if not before.strip() or COUNTING.search(before):
                    continue
                if not _counted(line[found.end() :]) or (len(item.key) > 2 and not counted_before):
                    return True
        return False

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


def _counted(rest: str) -> bool:
    """Whether what follows a number starts with a word that could be its unit."""
    following = re.match(r" ?(?!instead|rather|not\b)([^\W\d]+)", rest)
    return bool(following and stems(following[1]))


def holds(turn: HistoryTurn, phrase: str) -> bool:
    if words(phrase):
        return plain(phrase) in turn.plain or plain(phrase) in plain(turn.text)
    return phrase in turn.readable


def declared_state(phrase: str, before: list[HistoryTurn], after: list[HistoryTurn]) -> ItemState | None:
    """What became of a phrase that the user declared. None if it was not there before."""
    had = [turn for turn in before if holds(turn, phrase)]
    if not had:
        return None
    left = [turn for turn in after if holds(turn, phrase)]
    # Instructions that name a field do not make up for data that has lost it.
    if any(turn.role != "system" for turn in had):
        left = [turn for turn in left if turn.role != "system" or turn not in before]
    if not left:
        return "lost"
    said_before = {stance for turn in had for stance in stances(phrase, turn.readable)}
    said_after = {stance for turn in left for stance in stances(phrase, turn.readable)}
    if len(words(phrase)) > 1 and said_before == {True} and said_after == {False}:
        return "reversed"
    return "kept"
