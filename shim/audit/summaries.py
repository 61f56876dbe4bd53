"""Recognises a summary in a request, the call that wrote it, and the conversation that it stands for."""

import re
from collections.abc import Sequence

from shim.audit.items import items_of
from shim.audit.steps import Step, Turn
from shim.audit.survival import Context

_TOPIC = re.compile(r"summar|compact|condens|compress|recap|hand-?off|checkpoint", re.IGNORECASE)
_REQUEST = re.compile(
    r"\bsummari[sz]e\b|\b(write|create|provide|produce|give|make|generate|extend|update)\b[^.\n]{0,40}summary",
    re.IGNORECASE,
)
_HEADING = re.compile(
    r"""(summary|recap)\ of\ (\w+\ ){0,3}(conversation|session|work|context|history|messages|progress|turns)
    | (conversation|session|context|history|work|progress)[ _](summary|so\ far)
    | (earlier|previous|prior|older)\ (conversation|session|context|history|messages|turns)
    | ^\W{0,8}(\w+\ )?summary\b\W{0,4}(:|$|\]|>) | \bcompacted\b""",
    re.IGNORECASE | re.VERBOSE | re.MULTILINE,
)
_SECTION = re.compile(r"^\W{0,8}(?:key )?(decisions|next steps|files|artifacts)\b", re.I | re.MULTILINE)
_SAMPLE = 80  # characters that identify a text inside another
_SHORTEST = 30


def is_summary(turn: Turn) -> bool:
    """Whether a turn presents itself as what became of earlier ones."""
    if turn.role in ("summary", "call", "tool"):
        return turn.role == "summary"
    head = turn.text if turn.role == "system" else turn.text[:400]
    sections = {name.lower() for name in _SECTION.findall(turn.text)}
    return len(sections) > 1 or bool(_HEADING.search(head) and not _REQUEST.search(head))


def may_summarise(step: Step) -> bool:
    """Whether a call speaks of summaries, and got text back."""
    if len(step.reply) != 1 or step.reply[0].role != "assistant" or len(step.reply[0].plain) < _SHORTEST:
        return False
    orders = step.system + [turn for turn in step.turns[-1:] if turn.role == "user"]
    # An agent's own instructions may mention summaries, so a call with tools has to ask in its last turn.
    return any(
        _TOPIC.search(turn.text[:2000] + turn.text[-2000:])
        for turn in orders
        if turn.role == "user" or not step.tools
    )


def quoted(summariser: Step, turns: list[Turn]) -> Turn | None:
    """The turn that holds the summariser's reply. Clients trim its start or its end."""
    text = summariser.reply[0].plain
    middle = max(0, len(text) - _SAMPLE) // 2
    samples = (text[:_SAMPLE], text[middle : middle + _SAMPLE], text[-_SAMPLE:])
    found = [(sum(sample in turn.plain for sample in samples), turn) for turn in turns]
    hits, turn = max(found, key=lambda pair: pair[0], default=(0, None))
    if hits > 1 or (turn and _inner(summariser.reply[0], turn)):
        return turn
    return None


def _inner(reply: Turn, turn: Turn) -> bool:
    """A reply may think aloud first, and put what the client keeps between tags."""
    kept = reply.text.partition("<summary>")[2].partition("</summary>")[0]
    return len(kept) >= _SHORTEST and Turn("user", kept).plain[:_SAMPLE] in turn.plain


def summarised(summariser: Step, candidates: Sequence[Step]) -> Step | None:
    """The latest state of the conversation that a summariser was given, as messages or as one text."""
    given = "".join(turn.plain for turn in summariser.context)

    def covered(step: Step) -> int:
        return sum(
            len(turn.plain[:_SAMPLE])
            for turn in set(step.turns + step.reply)
            if turn.plain[:_SAMPLE] in given
        )

    best = max(reversed(candidates), key=covered, default=None)
    if best and covered(best) >= _SAMPLE:
        return best
    return None


def described(summary: Turn, step: Step, candidates: Sequence[Step]) -> Step | None:
    """The conversation that a summary of unknown origin is about."""
    context = Context([summary])

    def evidence(earlier: Step) -> int:
        own = {item for turn in earlier.turns + earlier.reply for item in items_of(turn)}
        same_task = earlier.turns[0].key in [turn.key for turn in step.turns[:2]]
        return sum(context.state(item) in ("kept", "reworded") for item in own) + 2 * (
            same_task + bool(step.label)
        )

    best = max(reversed(candidates), key=evidence, default=None)
    if best and evidence(best) >= 2:
        return best
    return None
