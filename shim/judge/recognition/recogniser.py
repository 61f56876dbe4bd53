"""Names the conversation of each call.

To merge two conversations would spend another agent's budget, so in doubt a call starts a new one.

A call is in a conversation if it:
- holds its latest reply or messages, also after a compaction or in a sliding window;
- names that reply, by `previous_response_id`, a `thread` or Ollama's `context`;
- asks for a summary, in English, and quotes two of its replies;
- has its instructions, and holds that summary, or its first message and any summary; or
- repeats a request of it that failed or was refused.

Two agents that run at once with the same first message get new names after `/responses/compact`, which keeps
none of their replies.
"""

from collections import OrderedDict
from collections.abc import Iterator, Sequence

from shim.judge.recognition import marks, summaries
from shim.judge.recognition.lineage import Conversation, Lineage, Turn
from shim.judge.recognition.marks import Shape
from shim.wire import Ask, Message, Reply

_NAMED = 8000
_SEARCHED = 64  # the latest conversations, among which a summary's is looked for
_SHORTEST_TRANSCRIPT = 200  # characters


class Recogniser:
    """Remembers what it must of earlier calls, within fixed bounds."""

    def __init__(self) -> None:
        self._lineage = Lineage()
        self._written = summaries.Written()
        self._named: OrderedDict[tuple[str, int], Shape | None] = OrderedDict()

    def knows(self, name: str) -> bool:
        return self._lineage.knows(name) or any(name == known for known, _ in self._named)

    def named(self, name: str, ask: Ask) -> bool:
        """Take a request whose client named its conversation, and say whether its history was compacted."""
        if not ask.format.chat or ask.remote_history:
            self._note((name, 0), None)
            return False
        messages = _without_instructions(ask)
        shape = marks.shape_of(ask, messages, 0)
        key = name, shape.agent  # one name can cover the stages of a job, and their side calls
        before = self._named.get(key)
        self._note(key, shape)
        if not (before and shape.is_compaction_of(before)):
            return False
        if any(message.role == "assistant" for message in messages):
            return not summaries.asks_for_summary(ask, by_instructions=False)
        return summaries.holds_summary(ask, messages)  # or else it is the agent's next task

    def _note(self, key: tuple[str, int], shape: Shape | None) -> None:
        self._named[key] = shape
        self._named.move_to_end(key)
        if len(self._named) > _NAMED:
            self._named.popitem(last=False)

    def asked(self, ask: Ask, new_name: str, now: float) -> Turn:
        """Take a request with no name. If it starts a conversation, that is called `new_name`."""
        lineage = self._lineage
        messages = _without_instructions(ask)
        reference = marks.reference_in(ask)
        shape = marks.shape_of(ask, messages, reference)
        tail = marks.tail_of(messages, shape.count)
        parent = None
        if reference:
            parent = lineage.referred_to(reference, shape)
        elif shape.count > 1:
            parent = lineage.parent(shape, marks.seams_of(messages))
        if parent:
            turn = self._go_on(parent.conversation, parent, shape, tail, now)
            turn.summarises = summaries.asks_for_summary(ask, shape.agent != parent.shape.agent)
            turn.compacted = _is_first_since_compaction(turn, parent, bool(reference))
        elif conversation := lineage.retried(shape, now):
            return lineage.add(conversation, shape, tail)
        elif conversation := self._resumed(ask, messages, shape, now):
            turn = self._go_on(conversation, None, shape, tail, now)
            turn.compacted = not shape.repeats(conversation.shape)
        elif conversation := self._summarised(ask, messages, now):
            lineage.go_on(conversation, None, now)
            return Turn(conversation, shape, [], summarises=True)
        else:
            return lineage.add(lineage.begin(new_name, shape, now), shape, tail)
        if turn.compacted or not turn.summarises:
            turn.conversation.shape = shape
        turn.conversation.oldest_quotes = summaries.oldest_quotes(messages)
        return turn

    def _go_on(
        self, conversation: Conversation, parent: Turn | None, shape: Shape, tail: int, now: float
    ) -> Turn:
        self._lineage.go_on(conversation, parent, now)
        return self._lineage.add(conversation, shape, tail)

    def _resumed(
        self, ask: Ask, messages: Sequence[Message], shape: Shape, now: float
    ) -> Conversation | None:
        """The conversation that a request takes up from a summary."""
        conversation = self._written.resumed(ask, shape, now)
        # Without instructions or tools to go by, any next stage would pass for the same agent.
        if conversation and (ask.instructions or ask.tools or summaries.holds_summary(ask, messages)):
            return conversation
        if shape.count < 2:
            return None
        conversation = summaries.reopened(shape, self._latest(now))
        if (
            conversation
            and shape.count <= conversation.shape.count
            and summaries.holds_summary(ask, messages)
        ):
            return conversation
        return None

    def _summarised(self, ask: Ask, messages: Sequence[Message], now: float) -> Conversation | None:
        """The conversation of which a request asks for a summary."""
        if not self._lineage.has_established or ask.chars < _SHORTEST_TRANSCRIPT:
            return None
        if summaries.asks_for_summary(ask, by_instructions=True):
            return summaries.quoted(messages, self._latest(now))
        return None

    def _latest(self, now: float) -> Iterator[Conversation]:
        return self._lineage.latest(_SEARCHED, now - summaries.IDLE)

    def ended(self, turn: Turn, ask: Ask, reply: Reply | None, failed: bool) -> None:
        """`reply` is what the client was given, if anything. If it `failed`, the client may ask again."""
        said = []
        if reply:
            said = marks.said_in(reply)
            if reference := marks.reference_to(ask, reply):
                said.append(reference)
            for part in reply.parts:
                turn.compacts |= part.native.get("type") == "compaction"
        self._lineage.end(turn, said, failed)
        if failed or not reply or not turn.conversation.established:
            return
        summaries.note_reply(turn.conversation, reply.text)
        if turn.summarises:
            self._written.add(turn.conversation, reply.text)
        elif turn.compacted:
            self._written.discard(turn.conversation)


def _without_instructions(ask: Ask) -> list[Message]:
    return [message for message in ask.messages if message.role != "system"]


def _is_first_since_compaction(turn: Turn, parent: Turn, remote: bool) -> bool:
    if turn.shape.repeats(turn.conversation.shape):
        return False
    return parent.compacts or (not remote and turn.shape.is_compaction_of(parent.shape))
