"""Links each call to its parent, and so follows conversations. Nothing else does.

Theory of operation
-------------------
A client sends its whole history with each call, so a request holds the earlier one that it goes on from.
The tracker keeps no text for that, only *keys*: hashes of a few messages (`keys.py`). It files each call
under the keys of its request and its reply, and looks a new request up at its *anchors*, the last few places
where an earlier request may have ended.

A `Link` says how a call stands to its parent. The first row that fits applies.

| The request                                                       | Relation                          |
|-------------------------------------------------------------------|-----------------------------------|
| holds the parent's reply or last messages, or names that reply    | continues, summarises or compacts |
| is a request that failed, again                                   | retries                           |
| holds a summary that was asked for, or its task and any summary   | compacts                          |
| asks for a summary, and quotes two replies of one conversation    | summarises                        |
| anything else                                                     | begins                            |

A conversation keeps its latest calls, and the one that they went on from, which is its *stem*. So a retry or
an offshoot, such as a call for a title, stays in it, while a branch that is taken up after another has gone
on begins a new one.

To merge two conversations would spend another agent's budget, so in doubt a call begins a new one. But a
compaction may keep none of the evidence above, and one that swells must still be seen. So a large request
also gets a *likely* parent, which names no conversation and serves only to measure what was rewritten.

Two agents that run at once with the same first message get new names after `/responses/compact`, which keeps
none of their replies.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, takewhile
from typing import Literal

from msgspec import Struct

from shim.bounded import BoundedMap
from shim.conversation import keys
from shim.conversation.identity import Fingerprint
from shim.conversation.keys import TELLING_ID, Anchor, Shape
from shim.conversation.rewrites import FEWEST_CHARS, FIRST_DROP, Outline, Streak, rewrite_between
from shim.conversation.summaries import (
    FRONT,
    asks_for_summary,
    ends,
    holds_summary,
    is_summary,
    orders_summary,
)
from shim.wire import Ask, Message, Reply

Relation = Literal["begins", "continues", "retries", "summarises", "compacts"]

STEP = 0.001  # seconds from one call of a file to the next, which has an order and may have no times
# Conversations of one call are remembered apart, so that a batch of single calls pushes no agent out.
_NEWCOMERS = 8000
_ESTABLISHED = 4000
_NAMED = 8000
_LARGE_CALLS = 2000
_WAITING = 64  # summaries that were asked for, and not yet gone on from
_SEARCHED = 64  # the latest conversations, among which a summary's is looked for
_NEIGHBOURS = 4  # conversations with the same instructions that can be told apart by their summaries
_BRANCHES = 3  # more answered calls than this from one reply are a batch, and no agent's offshoots
_LOOKALIKES = 256
_RETRIED_FOR = 120.0  # seconds; after that, a first call's prompt belongs to someone else's single call
_IDLE = 600.0  # seconds, after which a conversation is not expected to go on from a summary
_SHORTEST_TRANSCRIPT = 200  # characters
_OLDEST = 16  # messages
_QUOTES = 3
_QUOTE = 100
_SHORTEST_QUOTE = 30
_START = 400  # characters of a reply in which a line to quote is looked for


class Conversation(Struct, eq=False):
    name: str  # the tracker's own
    label: str  # its client's, which may cover several
    opening: int  # its first message, which many compactions keep
    began: float
    active: float
    established: bool = False  # it has had a call that was not its first, nor a retry of that
    latest: "TrackedCall | None" = None  # summarising calls aside
    stem: "TrackedCall | None" = None
    calls: list["TrackedCall"] = []
    # What a summariser would be given of it.
    oldest_quotes: Sequence[str] = ()
    latest_quotes: Sequence[str] = ()


class TrackedCall(Struct, eq=False):
    conversation: Conversation
    shape: Shape
    keys: list[int]  # under which it is found; empty once it is forgotten
    tail: int = 0
    said: Sequence[int] = ()
    failed: bool = False  # its client has reason to ask again
    request: int = 0  # the key of its fingerprint, if it failed
    relation: Relation = "begins"
    asks_for_summary: bool = False  # also where it is the first call since a compaction
    provider_compacted: bool = False  # in its reply
    # Of a large request.
    outline: Outline | None = None
    streak: Streak = Streak()
    is_rewritten: bool = False  # it is the first since a pass of compaction, or repeats that one


class Link(Struct):
    """It is not kept, so that no call holds its ancestors in memory."""

    call: TrackedCall
    parent: TrackedCall | None = None
    kept: int | None = None  # the messages before the parent's reply, if the request holds that place
    summariser: TrackedCall | None = None  # the call that wrote the summary in it

    @property
    def relation(self) -> Relation:
        return self.call.relation

    @property
    def name(self) -> str:
        return self.call.conversation.label or self.call.conversation.name


class _Request(Struct):
    """A request that is being linked. Instructions are not among its messages."""

    ask: Ask
    messages: list[Message]
    shape: Shape
    tail: int
    label: str
    now: float


class Tracker:
    """Remembers what it must of earlier calls, within fixed bounds."""

    def __init__(self) -> None:
        self._index = _Index()
        self._named: BoundedMap[tuple[str, int], Shape] = BoundedMap(_NAMED)
        self._summaries: BoundedMap[Conversation, tuple[TrackedCall, list[str]]] = BoundedMap(_WAITING)
        self._large_by_tail: BoundedMap[int, TrackedCall] = BoundedMap(_LARGE_CALLS)
        self._large_by_site: BoundedMap[int, list[TrackedCall]] = BoundedMap(_LARGE_CALLS)

    def knows(self, name: str) -> bool:
        return self._index.knows(name) or any(name == known for known, _ in self._named)

    def link(self, ask: Ask, now: float, new_name: str, label: str = "") -> Link:
        """Take a request. `label` is its client's name for the conversation, if it gave one."""
        messages = [message for message in ask.messages if message.role != "system"]
        shape = keys.shape_of(ask, messages, label)
        request = _Request(ask, messages, shape, keys.tail_of(messages, shape.count, label), label, now)
        link = (
            self._going_on(request)
            or self._retrying(request)
            or self._resuming(request)
            or self._summarising(request)
            or Link(self._index.add(self._index.begin(new_name, request), request))
        )
        call = link.call
        if label and self._is_compacted_under_its_name(request):
            call.relation = "compacts"
        if call.relation != "summarises":
            call.conversation.latest = call
        if ask.chars >= FEWEST_CHARS and messages and len(ask.messages) > 1 and not ask.remote_history:
            self._measure(link, request)
        return link

    def end(self, call: TrackedCall, ask: Ask, reply: Reply | None, failed: bool) -> None:
        """`reply` is what the client was given, if anything. If it `failed`, the client may ask again."""
        said = []
        if reply:
            said = keys.said_in(reply, call.conversation.label)
            if reference := keys.reference_to(ask, reply):
                said.append(reference)
            for part in reply.parts:
                call.provider_compacted |= part.native.get("type") == "compaction"
        if failed:
            call.request = Fingerprint.of(ask).key
        self._index.end(call, said, failed)
        conversation = call.conversation
        if failed or not reply or not conversation.established:
            return
        # A client that compacts on every turn has no old replies, but the last summary and the reply since.
        quotes = [*conversation.latest_quotes, *_quotable(reply.text[:_START])[:1]]
        conversation.latest_quotes = quotes[-_QUOTES:]
        if call.asks_for_summary or call.relation == "compacts":
            self._summaries.pop(conversation, None)
        # Clients cut the reasoning from a summary's start, and put its lines into a template.
        if call.asks_for_summary and (lines := _quotable(ends(reply.text))):
            self._summaries.put(conversation, (call, [lines[len(lines) // 2], lines[-1]]))

    def _going_on(self, request: _Request) -> Link | None:
        shape = request.shape
        parent = kept = None
        if shape.reference:
            parent = self._index.referred_to(shape)
        elif shape.count > 1:
            parent, kept = self._index.parent(shape, keys.anchors_of(request.messages, request.label))
        if not parent:
            return None
        conversation = parent.conversation
        latest = conversation.latest
        assert latest
        ask = request.ask
        is_shorter = not shape.reference and shape.is_compaction_of(parent.shape)
        # After an error, as for a request that was too long, no reply stands between the two.
        ends_alike = request.tail == latest.tail and bool(request.tail or (latest.failed and is_shorter))
        call = self._join(conversation, parent, request)
        call.asks_for_summary = asks_for_summary(ask, by_instructions=shape.agent != parent.shape.agent)
        # A summariser may be sent only part of the history, and a compacted one may speak of its summary.
        is_ordered = call.asks_for_summary and ask.last is not None and orders_summary(ask.last.text)
        if shape.repeats(latest.shape):
            call.relation = "retries"
        elif (parent.provider_compacted or is_shorter) and not is_ordered:
            call.relation = "compacts"
        elif call.asks_for_summary:
            call.relation = "summarises"
        else:
            call.relation = "continues"
        summariser = self._summariser_in(conversation, request)
        if ends_alike:
            return Link(call, latest, shape.count, summariser)
        if call.relation == "compacts" and parent.relation == "summarises":  # its summary stands as a reply
            return Link(call, latest, None, parent)
        return Link(call, parent, kept, summariser)

    def _retrying(self, request: _Request) -> Link | None:
        failed = self._index.retried(request)
        if not failed:
            return None
        call = self._index.add(failed.conversation, request)
        call.relation = "retries"
        return Link(call, failed, request.shape.count)

    def _resuming(self, request: _Request) -> Link | None:
        conversation = self._whose_summary(request) or self._whose_task(request)
        if not conversation:
            return None
        parent = conversation.latest
        assert parent
        call = self._join(conversation, None, request)
        call.relation = "retries" if request.shape.repeats(parent.shape) else "compacts"
        return Link(call, parent, None, self._summariser_in(conversation, request))

    def _whose_summary(self, request: _Request) -> Conversation | None:
        """Under other instructions, it is the next stage that reads a summary."""
        if not self._summaries:
            return None
        found = []
        for conversation in [*reversed(self._summaries)]:
            if request.now - conversation.active > _IDLE:
                del self._summaries[conversation]
            elif _is_its_agent(conversation, request) and self._summariser_in(conversation, request):
                found.append(conversation)
        ask = request.ask
        # Without instructions or tools to go by, any next stage would pass for the same agent.
        if found and (ask.instructions or ask.tools or holds_summary(ask)):
            return found[0] if _are_of_one_task(found) else _only(found)
        return None

    def _summariser_in(self, conversation: Conversation, request: _Request) -> TrackedCall | None:
        """Both samples must be there, since summaries that were written to one template share lines."""
        if conversation not in self._summaries:
            return None
        summariser, samples = self._summaries[conversation]
        for message in request.ask.messages[: FRONT + 1]:
            if all(sample in ends(message.text) for sample in samples):
                return summariser
        return None

    def _whose_task(self, request: _Request) -> Conversation | None:
        """The one conversation that began with the same message, if the request holds a summary too."""
        shape = request.shape
        if shape.count < 2:
            return None
        alike = []
        for each in self._index.latest(request.now):
            if each.opening == shape.opening and _is_its_agent(each, request):
                alike.append(each)
        conversation = _only(alike)
        if not (conversation and conversation.latest) or shape.count > conversation.latest.shape.count:
            return None
        has_new_instructions = shape.instructions != conversation.latest.shape.instructions
        ask = request.ask
        if holds_summary(ask) or (
            has_new_instructions and is_summary(ask.instructions, is_instructions=True)
        ):
            return conversation
        return None

    def _summarising(self, request: _Request) -> Link | None:
        ask = request.ask
        if not self._index.has_established or ask.chars < _SHORTEST_TRANSCRIPT or not asks_for_summary(ask):
            return None
        transcript = ends("\n".join([each.text + each.call_id for each in request.messages[:_OLDEST]]))
        quoted = []
        for each in self._index.latest(request.now):
            quotes = {*each.oldest_quotes, *each.latest_quotes}
            if each.label == request.label and sum(quote in transcript for quote in quotes) > 1:
                quoted.append(each)
        conversation = _only(quoted)
        if not conversation:
            return None
        self._index.go_on(conversation, None, request.now)
        call = TrackedCall(conversation, request.shape, [], relation="summarises", asks_for_summary=True)
        return Link(call, conversation.latest)

    def _join(self, conversation: Conversation, parent: TrackedCall | None, request: _Request) -> TrackedCall:
        self._index.go_on(conversation, parent, request.now)
        conversation.oldest_quotes = _oldest_quotes(request.messages)
        return self._index.add(conversation, request)

    def _is_compacted_under_its_name(self, request: _Request) -> bool:
        """A name is evidence enough. It can cover the stages of a job, so each agent is followed apart."""
        key = request.label, request.shape.agent
        before = self._named.get(key)
        self._named.put(key, request.shape)
        if request.ask.remote_history or not (before and request.shape.is_compaction_of(before)):
            return False
        if any(message.role == "assistant" for message in request.messages):
            return not asks_for_summary(request.ask, by_instructions=False)
        return holds_summary(request.ask)  # or else it is the agent's next task

    def _measure(self, link: Link, request: _Request) -> None:
        """Note what was rewritten since the parent, sure or likely."""
        call = link.call
        messages = request.messages
        outline = call.outline = Outline.of(request.ask, messages)
        site = keys.greeting_of(request.ask, request.label)
        neighbours = self._large_by_site.get(site, [])
        before = link.parent
        kept = link.kept or 0
        if before and request.tail and before.tail == request.tail:
            kept = len(messages)
        # Such a call follows the last of its sort.
        sends_a_transcript = call.relation == "summarises" and link.kept is None
        if sends_a_transcript or not (before and before.outline):
            before = self._large_by_tail.get(request.tail)
            kept = len(messages)
        if not before:
            before = _likely_parent(neighbours, outline, request)
            kept = 0
        if before and before.outline:
            call.streak = before.streak
            if rewrite := rewrite_between(before.outline, outline, kept, messages):
                call.streak = before.streak.after(rewrite)
                call.is_rewritten = True
            elif outline.sizes == before.outline.sizes:
                call.is_rewritten = before.is_rewritten
        others = [other for other in neighbours if other is not before]
        self._large_by_site.put(site, [call, *others][:_NEIGHBOURS])
        if request.tail:
            self._large_by_tail.put(request.tail, call)


def _likely_parent(neighbours: list[TrackedCall], new: Outline, request: _Request) -> TrackedCall | None:
    """Of a request that kept none of its parent's last messages. The latest neighbour comes first."""
    outlines = [(call, call.outline) for call in neighbours if call.outline]
    for call, old in outlines:
        if old.is_quoted_in(request.messages):
            return call
    if request.label:
        return next(iter(neighbours), None)
    if not any(message.role == "assistant" for message in request.messages[: FRONT + 1]):
        return None  # a new conversation
    for call, old in outlines:
        if old.heads[0] == new.heads[0]:
            return call
    # A first summary may replace the opening too. Only passes that follow it can make this guess count.
    for call, old in outlines:
        if old.count >= new.count + FIRST_DROP and not old.quote:
            return call
    return None


def _is_its_agent(conversation: Conversation, request: _Request) -> bool:
    latest = conversation.latest
    return latest is not None and conversation.label == request.label and request.shape.is_by(latest.shape)


def _are_of_one_task(conversations: Iterable[Conversation]) -> bool:
    """Those that began alike and were told the same are interchangeable."""
    return len({conversation.opening for conversation in conversations}) == 1


def _only(conversations: list[Conversation]) -> Conversation | None:
    """The latest, which is first, if the others were over before it began, like a job's earlier runs."""
    if conversations and all(other.active < conversations[0].began for other in conversations[1:]):
        return conversations[0]
    return None


def _oldest_quotes(messages: list[Message]) -> list[str]:
    """Only the model's words are this agent's own: another may have its task, or read the same file."""
    quotes = []
    for message in messages[:_OLDEST]:
        if message.role != "assistant":
            continue
        if lines := _quotable(message.text[:_START]):
            quotes.append(lines[0])
        elif message.calls and len(message.calls[0].id) >= TELLING_ID:
            quotes.append(message.calls[0].id[:_QUOTE])
        if len(quotes) == _QUOTES:
            break
    return quotes


def _quotable(text: str) -> list[str]:
    """The starts of its lines, since a transcript may indent them or escape their ends."""
    lines = [line.strip()[:_QUOTE] for line in text.splitlines()]
    return [line for line in lines if len(line) >= _SHORTEST_QUOTE]


class _Index:
    """The calls that can still be gone on from, by their keys."""

    def __init__(self) -> None:
        self._calls: dict[int, list[TrackedCall]] = {}
        self._newcomers: BoundedMap[str, Conversation] = BoundedMap(_NEWCOMERS)
        self._established: BoundedMap[str, Conversation] = BoundedMap(_ESTABLISHED)

    def knows(self, name: str) -> bool:
        return name in self._established or name in self._newcomers

    @property
    def has_established(self) -> bool:
        return bool(self._established)

    def latest(self, now: float) -> Iterator[Conversation]:
        """Of those that went beyond one call, the most recent first."""
        latest = islice(reversed(self._established.values()), _SEARCHED)
        return takewhile(lambda conversation: conversation.active >= now - _IDLE, latest)

    def parent(self, shape: Shape, anchors: Iterable[Anchor]) -> tuple[TrackedCall | None, int | None]:
        for anchor in anchors:
            is_known = not self._calls.keys().isdisjoint((anchor.place, anchor.tail, *anchor.said))
            if is_known and (call := self._at(anchor, shape)):
                return call, anchor.length
        return None, None

    def _at(self, anchor: Anchor, shape: Shape) -> TrackedCall | None:
        """The evidence, from the best to the least that will do."""
        same_history = self._under(anchor.place)
        if call := _best(_heard(same_history, anchor), anchor, shape):
            return call
        same_tail = self._under(anchor.tail)
        if call := _best(_undisputed(_heard(same_tail, anchor), shape), anchor, shape):
            return call
        for key in anchor.telling:
            same_reply = self._under(key)
            if _are_of_one_task(call.conversation for call in same_reply) and shape.is_by(
                same_reply[-1].shape
            ):
                return _best(same_reply, anchor, shape)
        for key in anchor.calls:  # with no id, a call tells only in a shorter history of the same task
            same_call = [call for call in self._under(key) if anchor.length < call.shape.count]
            same_task = [call for call in same_call if call.conversation.opening == shape.opening]
            if same_task and shape.is_by(same_task[-1].shape):
                return _best(same_task, anchor, shape)
        # The client has rewritten the reply. A history that is no shorter and opens otherwise is another's.
        shortened = [call for call in same_tail if anchor.length < call.shape.count]
        likely = _unheard(same_history, shape) or _undisputed(_unheard(shortened, shape), shape)
        return _best(likely, anchor, shape)

    def referred_to(self, shape: Shape) -> TrackedCall | None:
        return _best(self._under(shape.reference), Anchor(0, 0, 0, [], [], []), shape)

    def retried(self, request: _Request) -> TrackedCall | None:
        """The call in which just this request has failed."""
        key = ~request.shape.place
        if key not in self._calls:
            return None
        for call in reversed(self._under(key)):
            conversation = call.conversation
            is_recent = conversation.established or request.now - conversation.began < _RETRIED_FOR
            if is_recent and call.request == Fingerprint.of(request.ask).key:
                return call
        return None

    def _under(self, key: int) -> list[TrackedCall]:
        return self._calls.get(key, [])[-_LOOKALIKES:]

    def begin(self, name: str, request: _Request) -> Conversation:
        conversation = Conversation(name, request.label, request.shape.opening, request.now, request.now)
        if forgotten := self._newcomers.put(name, conversation):
            self._evict(forgotten[1])
        return conversation

    def go_on(self, conversation: Conversation, parent: TrackedCall | None, now: float) -> None:
        if parent and parent is not conversation.stem:
            conversation.calls.remove(parent)
            self._drop(conversation)
            conversation.stem = parent
        conversation.established = True
        conversation.active = now
        self._newcomers.pop(conversation.name, None)
        if forgotten := self._established.put(conversation.name, conversation):
            self._evict(forgotten[1])

    def add(self, conversation: Conversation, request: _Request) -> TrackedCall:
        shape = request.shape
        tail = request.tail
        calls = conversation.calls
        if calls:
            for old in [call for call in calls if call.failed] or calls[:-_BRANCHES]:
                calls.remove(old)
                self._forget(old)
        call = TrackedCall(conversation, shape, [], tail)
        calls.append(call)
        self._file(call, shape.place)
        if tail:
            self._file(call, tail)
        return call

    def end(self, call: TrackedCall, said: list[int], failed: bool) -> None:
        call.said = said
        call.failed = failed
        if not call.keys:
            return
        for key in said:
            self._file(call, key)
        if failed:  # under a key of its own, so that a healthy call has no lookalikes to go through
            self._file(call, ~call.shape.place)

    def _file(self, call: TrackedCall, key: int) -> None:
        call.keys.append(key)
        self._calls.setdefault(key, []).append(call)

    def _evict(self, conversation: Conversation) -> None:
        self._drop(conversation)
        conversation.latest = None  # or the two would wait for the cycle collector

    def _drop(self, conversation: Conversation) -> None:
        if conversation.stem:
            self._forget(conversation.stem)
            conversation.stem = None
        while conversation.calls:
            self._forget(conversation.calls.pop())

    def _forget(self, call: TrackedCall) -> None:
        while call.keys:
            key = call.keys.pop()
            calls = self._calls[key]
            calls.remove(call)
            if not calls:
                del self._calls[key]


def _heard(calls: list[TrackedCall], anchor: Anchor) -> list[TrackedCall]:
    """Those whose reply the request holds."""
    said = set(anchor.said)
    return [call for call in calls if not said.isdisjoint(call.said)]


def _unheard(calls: list[TrackedCall], shape: Shape) -> list[TrackedCall]:
    """Those that a request may go on from, though it does not hold their reply."""
    return [call for call in calls if shape.is_by(call.shape) and _has_room(call, shape, 1)]


def _undisputed(calls: list[TrackedCall], shape: Shape) -> list[TrackedCall]:
    """Agents with different tasks can end alike. Then nothing is taken, unless the rest tells them apart."""
    if not calls:
        return []
    same_instructions = [call for call in calls if call.shape.instructions == shape.instructions]
    same_opening = [call for call in same_instructions if call.shape.opening == shape.opening]
    for candidates in (calls, same_instructions, same_opening):
        if len({(call.shape.agent, call.conversation.opening) for call in candidates}) == 1:
            return candidates
    return []


def _has_room(call: TrackedCall, shape: Shape, branches: int) -> bool:
    conversation = call.conversation
    if call is not conversation.stem:
        return True
    others = [other.shape for other in conversation.calls if not other.failed]
    return len({other.place for other in others}) < branches or any(map(shape.repeats, others))


def _best(calls: list[TrackedCall], anchor: Anchor, shape: Shape) -> TrackedCall | None:
    """Of agents that are alike so far, each takes up a call that no other has gone on from."""
    said = set(anchor.said)

    def rank(call: TrackedCall) -> tuple[int, bool, bool, bool]:
        is_free = call is not call.conversation.stem
        same_instructions = call.shape.instructions == shape.instructions
        return len(said.intersection(call.said)), same_instructions, call.tail == anchor.tail, is_free

    if not calls:
        return None
    best = max(reversed(calls), key=rank)
    return best if _has_room(best, shape, _BRANCHES) else None
