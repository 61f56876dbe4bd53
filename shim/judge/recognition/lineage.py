"""Finds the earlier call that a request goes on from.

A conversation keeps its latest calls, and the one that they went on from, which is its stem. So a retry or a
side call stays in it, while a branch that is taken up after another has gone on is a new conversation.
"""

from collections import OrderedDict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, takewhile

from msgspec import Struct

from shim.judge.recognition.marks import Seam, Shape

# Conversations of one call are remembered apart, so that a batch of single calls pushes no agent out.
_NEWCOMERS = 8000
_ESTABLISHED = 4000
_BRANCHES = 3  # more answered calls than this from one reply are a batch, and no agent's side calls
_LOOKALIKES = 256
_RETRIED_FOR = 120.0  # seconds; after that, a first call's prompt belongs to someone else's single call


class Conversation(Struct, eq=False):
    name: str
    shape: Shape  # of its latest call, summarising calls aside
    opening: int  # its first message, which many compactions keep
    began: float
    active: float
    established: bool = False  # it has had a call that was not its first, nor a retry of that
    stem: "Turn | None" = None
    turns: list["Turn"] = []
    # What a summariser would be given of it.
    oldest_quotes: Sequence[str] = ()
    latest_quotes: Sequence[str] = ()


class Turn(Struct, eq=False):
    """One call."""

    conversation: Conversation
    shape: Shape
    keys: list[int]  # under which it is found; empty once it is forgotten
    tail: int = 0
    said: Sequence[int] = ()
    failed: bool = False  # its client has reason to ask again
    summarises: bool = False
    compacted: bool = False  # its history was
    compacts: bool = False  # the provider compacted the history in its reply


class Lineage:
    def __init__(self) -> None:
        self._turns: dict[int, list[Turn]] = {}
        self._newcomers: OrderedDict[str, Conversation] = OrderedDict()
        self._established: OrderedDict[str, Conversation] = OrderedDict()

    def knows(self, name: str) -> bool:
        return name in self._established or name in self._newcomers

    @property
    def has_established(self) -> bool:
        return bool(self._established)

    def latest(self, count: int, since: float) -> Iterator[Conversation]:
        """Of those that went beyond one call, the most recent first."""
        latest = islice(reversed(self._established.values()), count)
        return takewhile(lambda conversation: conversation.active >= since, latest)

    def parent(self, shape: Shape, seams: Iterable[Seam]) -> Turn | None:
        for seam in seams:
            is_known = not self._turns.keys().isdisjoint((seam.place, seam.tail, *seam.telling))
            if is_known and (turn := self._at(seam, shape)):
                return turn
        return None

    def _at(self, seam: Seam, shape: Shape) -> Turn | None:
        """The evidence, from the best to the least that will do."""
        same_history = self._under(seam.place)
        if turn := _best(_heard(same_history, seam), seam, shape):
            return turn
        same_tail = self._under(seam.tail)
        if turn := _best(_undisputed(_heard(same_tail, seam), shape), seam, shape):
            return turn
        for mark in seam.telling:
            same_reply = self._under(mark)
            is_unique = len({turn.conversation for turn in same_reply}) == 1
            if is_unique and same_reply[-1].shape.agent == shape.agent:
                return _best(same_reply, seam, shape)
        # The client has rewritten the reply. A history that is no shorter and opens otherwise is another's.
        shortened = [turn for turn in same_tail if seam.length < turn.shape.count]
        likely = _unheard(same_history, shape) or _undisputed(_unheard(shortened, shape), shape)
        return _best(likely, seam, shape)

    def referred_to(self, reference: int, shape: Shape) -> Turn | None:
        return _best(self._under(reference), Seam(0, 0, 0, [], []), shape)

    def retried(self, shape: Shape, now: float) -> Conversation | None:
        """The conversation in which just this request has failed."""
        for turn in reversed(self._under(~shape.place)):
            conversation = turn.conversation
            is_recent = conversation.established or now - conversation.began < _RETRIED_FOR
            if is_recent and turn.shape.repeats(shape) and turn.shape.instructions == shape.instructions:
                return conversation
        return None

    def _under(self, key: int) -> list[Turn]:
        return self._turns.get(key, [])[-_LOOKALIKES:]

    def begin(self, name: str, shape: Shape, now: float) -> Conversation:
        conversation = self._newcomers[name] = Conversation(name, shape, shape.opening, now, now)
        if len(self._newcomers) > _NEWCOMERS:
            self._drop(self._newcomers.popitem(last=False)[1])
        return conversation

    def go_on(self, conversation: Conversation, parent: Turn | None, now: float) -> None:
        if parent and parent is not conversation.stem:
            conversation.turns.remove(parent)
            self._drop(conversation)
            conversation.stem = parent
        conversation.established = True
        conversation.active = now
        self._newcomers.pop(conversation.name, None)
        self._established[conversation.name] = conversation
        self._established.move_to_end(conversation.name)
        if len(self._established) > _ESTABLISHED:
            self._drop(self._established.popitem(last=False)[1])

    def add(self, conversation: Conversation, shape: Shape, tail: int) -> Turn:
        turns = conversation.turns
        if turns:
            for old in [turn for turn in turns if turn.failed] or turns[:-_BRANCHES]:
                turns.remove(old)
                self._forget(old)
        turn = Turn(conversation, shape, [], tail)
        turns.append(turn)
        self._file(turn, shape.place)
        if tail:
            self._file(turn, tail)
        return turn

    def end(self, turn: Turn, said: list[int], failed: bool) -> None:
        turn.said = said
        turn.failed = failed
        if not turn.keys:
            return
        for key in said:
            self._file(turn, key)
        if failed:  # under a key of its own, so that a healthy call has no lookalikes to go through
            self._file(turn, ~turn.shape.place)

    def _file(self, turn: Turn, key: int) -> None:
        turn.keys.append(key)
        self._turns.setdefault(key, []).append(turn)

    def _drop(self, conversation: Conversation) -> None:
        if conversation.stem:
            self._forget(conversation.stem)
            conversation.stem = None
        while conversation.turns:
            self._forget(conversation.turns.pop())

    def _forget(self, turn: Turn) -> None:
        while turn.keys:
            key = turn.keys.pop()
            turns = self._turns[key]
            turns.remove(turn)
            if not turns:
                del self._turns[key]


def _heard(turns: list[Turn], seam: Seam) -> list[Turn]:
    """Those whose reply the request holds."""
    return [turn for turn in turns if _shared(turn, seam)]


def _shared(turn: Turn, seam: Seam) -> int:
    return len({*turn.said}.intersection(seam.said))


def _unheard(turns: list[Turn], shape: Shape) -> list[Turn]:
    """Those that a request may go on from, though it does not hold their reply."""
    return [turn for turn in turns if turn.shape.agent == shape.agent and _has_room(turn, shape, 1)]


def _undisputed(turns: list[Turn], shape: Shape) -> list[Turn]:
    """Agents with different tasks can end alike. Then nothing is taken, unless the rest tells them apart."""
    if not turns:
        return []
    same_instructions = [turn for turn in turns if turn.shape.instructions == shape.instructions]
    same_opening = [turn for turn in same_instructions if turn.shape.opening == shape.opening]
    for candidates in (turns, same_instructions, same_opening):
        if len({(turn.shape.agent, turn.conversation.opening) for turn in candidates}) == 1:
            return candidates
    return []


def _has_room(turn: Turn, shape: Shape, branches: int) -> bool:
    conversation = turn.conversation
    if turn is not conversation.stem:
        return True
    others = [other.shape for other in conversation.turns if not other.failed]
    return len({other.place for other in others}) < branches or any(map(shape.repeats, others))


def _best(turns: list[Turn], seam: Seam, shape: Shape) -> Turn | None:
    """Of agents that are alike so far, each takes up a call that no other has gone on from."""

    def rank(turn: Turn) -> tuple[int, bool, bool, bool]:
        is_free = turn is not turn.conversation.stem
        same_instructions = turn.shape.instructions == shape.instructions
        return _shared(turn, seam), same_instructions, turn.tail == seam.tail, is_free

    if not turns:
        return None
    best = max(reversed(turns), key=rank)
    return best if _has_room(best, shape, _BRANCHES) else None
