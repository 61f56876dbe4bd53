"""Follows a conversation through a compaction that keeps none of its latest turns."""

from collections.abc import Iterable, Sequence

from shim.judge.conversation.compaction import SUMMARY
from shim.judge.recognition.lineage import Conversation
from shim.judge.recognition.marks import TELLING_ID, Shape
from shim.wire import Ask, Message
from shim.wire.details import provider_summaries, sealed_summaries

# The last two are the words of gemini-cli and of LangChain.
_ASKS = ("summar", "compact", "condens", "state_snapshot", "context extraction")
_EDGE = 400  # characters at each end of a text, where a task is set
_FRONT = 4  # a summary is one of the first messages
_SEARCHED = 15_000  # at each end
_OLDEST = 16  # messages
_QUOTES = 3
_QUOTE = 100
_SHORTEST_QUOTE = 30
_WAITING = 64
IDLE = 600.0  # seconds, after which a conversation is not expected to go on from a summary


def asks_for_summary(ask: Ask, by_instructions: bool) -> bool:
    """An agent's own instructions may speak of summaries, so those count only where they are another's."""
    last = ask.last
    if not last or last.role != "user":
        return False
    orders = _ends(last.text, _EDGE)
    if by_instructions and not ask.tools:
        orders += ask.instructions[:_EDGE]
    return any(map(orders.lower().__contains__, _ASKS))


def holds_summary(ask: Ask, messages: Sequence[Message]) -> bool:
    if any(SUMMARY.search(message.text[:200]) for message in messages[:_FRONT]):
        return True
    return bool(sealed_summaries(ask) or provider_summaries(ask))


def oldest_quotes(messages: Sequence[Message]) -> list[str]:
    """Only the model's words are this agent's own: another may have its task, or read the same file."""
    quotes = []
    for message in messages[:_OLDEST]:
        if message.role != "assistant":
            continue
        if lines := _quotable(message.text[:_EDGE]):
            quotes.append(lines[0])
        elif message.calls and len(message.calls[0].id) >= TELLING_ID:
            quotes.append(message.calls[0].id[:_QUOTE])
        if len(quotes) == _QUOTES:
            break
    return quotes


def note_reply(conversation: Conversation, text: str) -> None:
    """A client that compacts on every turn has no old replies, but the last summary and the reply since."""
    conversation.latest_quotes = [*conversation.latest_quotes, *_quotable(text[:_EDGE])[:1]][-_QUOTES:]


def _quotable(text: str) -> list[str]:
    """The starts of its lines, since a transcript may indent them or escape their ends."""
    lines = [line.strip()[:_QUOTE] for line in text.splitlines()]
    return [line for line in lines if len(line) >= _SHORTEST_QUOTE]


def quoted(messages: Sequence[Message], conversations: Iterable[Conversation]) -> Conversation | None:
    """The one conversation of which a request holds two replies, as messages or as a transcript."""
    text = ""
    found = []
    for conversation in conversations:
        text = text or _transcript(messages)
        quotes = {*conversation.oldest_quotes, *conversation.latest_quotes}
        if sum(quote in text for quote in quotes) > 1:
            found.append(conversation)
    return _only(found)


def _transcript(messages: Sequence[Message]) -> str:
    text = "\n".join([message.text + message.call_id for message in messages[:_OLDEST]])
    return _ends(text, _SEARCHED)


def _ends(text: str, size: int) -> str:
    if len(text) <= 2 * size:
        return text
    return text[:size] + text[-size:]


def reopened(shape: Shape, conversations: Iterable[Conversation]) -> Conversation | None:
    """The one conversation that began with the same task."""
    alike = [
        each for each in conversations if (each.shape.agent, each.opening) == (shape.agent, shape.opening)
    ]
    return _only(alike)


def _only(conversations: list[Conversation]) -> Conversation | None:
    """The latest, which is first, if the others were over before it began, like a job's earlier runs."""
    if conversations and all(other.active < conversations[0].began for other in conversations[1:]):
        return conversations[0]
    return None


class Written:
    """The summaries that conversations have asked for, and not yet gone on from."""

    def __init__(self) -> None:
        self._waiting: dict[Conversation, list[str]] = {}

    def add(self, conversation: Conversation, summary: str) -> None:
        # Clients cut the reasoning from its start, and put its lines into a template.
        lines = _quotable(summary[-_SEARCHED:])
        self.discard(conversation)
        if lines:
            self._waiting[conversation] = [lines[len(lines) // 2], lines[-1]]
        if len(self._waiting) > _WAITING:
            self.discard(next(iter(self._waiting)))

    def discard(self, conversation: Conversation) -> None:
        self._waiting.pop(conversation, None)

    def resumed(self, ask: Ask, shape: Shape, now: float) -> Conversation | None:
        """Whose summary a request holds. Under other instructions, it is the next stage that reads it."""
        if not self._waiting:
            return None
        found = []
        for conversation, samples in [*self._waiting.items()][::-1]:
            if now - conversation.active > IDLE:
                self.discard(conversation)
            elif conversation.shape.agent == shape.agent and _holds(ask, samples):
                found.append(conversation)
        return _only(found)


def _holds(ask: Ask, samples: list[str]) -> bool:
    """Both, since summaries that were written to one template have lines in common."""
    front = [_ends(message.text, _SEARCHED) for message in ask.messages[: _FRONT + 1]]
    return any(all(sample in text for sample in samples) for text in front)
