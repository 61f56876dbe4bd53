"""A recorded call as the audit sees it, whatever its format: the turns that were sent, and the reply."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from shim.audit.provider import compacted_unseen, iteration_tokens
from shim.audit.words import plain, stems
from shim.records.exchanges import Exchange
from shim.records.record import Tokens
from shim.state.bounds import tokens_of
from shim.wire import Ask
from shim.wire.details import provider_summaries, sealed_summaries
from shim.wire.jsonish import as_text, loads

Role = Literal["system", "user", "assistant", "call", "tool", "summary"]

# Clients keep this in the newest reply and strip it from older ones.
_THINKING = re.compile(r"\A\s*<(think|thinking)>.*?</\1>", re.DOTALL)


@dataclass(eq=False)
class Turn:
    """One text, one call or one result. Formats group these differently, so each stands alone here."""

    role: Role
    text: str
    name: str = ""
    id: str = ""
    call: "Turn | None" = None  # the call that a result answers

    @cached_property
    def value(self) -> Any:
        """The text as JSON, if it is an object or an array."""
        if not self.text.lstrip().startswith(("{", "[")):
            return None
        try:
            return loads(self.text)
        except ValueError:
            return None

    @cached_property
    def readable(self) -> str:
        """The text without JSON's escapes, which would glue an `n` to the first word of each line."""
        if self.value is None:
            return self.text
        return "\n".join(_leaves(self.value))

    @cached_property
    def plain(self) -> str:
        return plain(self.readable)

    @cached_property
    def passages(self) -> list[frozenset[str]]:
        """The stems of each line together with the next, since text gets wrapped."""
        lines = [stems(line) for line in self.readable.splitlines() if line.strip()]
        return [line | following for line, following in zip(lines, [*lines[1:], frozenset()], strict=False)]

    @cached_property
    def key(self) -> int:
        """Equal for turns that differ only in spacing, ids or the order of JSON members."""
        return hash((self.role, self.name, self.plain))

    @property
    def by_model(self) -> bool:
        return self.role in ("assistant", "call")


def _leaves(value: Any) -> Iterator[str]:
    stack = [("", value)]
    while stack:
        name, value = stack.pop()
        if type(value) is dict:
            stack += [(key, value[key]) for key in sorted(value, reverse=True)]
        elif type(value) is list:
            stack += [(name, member) for member in reversed(value)]
        elif name:
            yield f"{name}: {as_text(value)}"
        else:
            yield as_text(value)


@dataclass(eq=False)
class Step:
    number: int
    id: str
    label: str  # its x-shim-conversation
    model: str
    tools: frozenset[str]
    system: list[Turn]
    turns: list[Turn]
    fresh: list[Turn]  # those of both that no earlier request held
    reply: list[Turn]
    messages: int
    chars: int
    input: int | None  # the provider's count
    spent: list[Tokens]  # by each attempt
    compacting: list[Tokens]  # by the provider, on compactions within this call
    compacted_unseen: bool
    remote: bool  # some of its history is at the provider
    sealed: frozenset[int]  # the provider's encrypted compactions in it

    # What shim.audit.threads finds out.
    parent: "Step | None" = None
    children: list["Step"] = field(default_factory=list)
    sequel: list[Turn] = field(default_factory=list)  # the reply that the client went on with, and results
    retry: bool = False  # it repeats its parent's request
    compacts: bool = False  # its history is a compaction of its parent's
    may_compact: bool = False  # it starts over, as both a compaction and a new run would
    written: list[Turn] = field(default_factory=list)  # what that compaction put in
    summariser: "Step | None" = None  # the call that wrote it
    summarises: bool = False

    @property
    def context(self) -> list[Turn]:
        return self.system + self.turns


class StepReader:
    """Keeps one copy of each turn, since every request repeats the history."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self._turns: dict[tuple[object, ...], Turn] = {}
        self._sent: set[Turn] = set()

    def add(self, exchange: Exchange) -> None:
        ask, reply = exchange.read()
        said = self._said("assistant", reply.text)
        said += [self._turn("call", call.text, call.name, call.id) for call in reply.calls]
        context = self._context(ask)
        if exchange.record:
            spent = [attempt.tokens for attempt in exchange.record.attempts]
            if spent and iteration_tokens(reply):
                spent[-1] = tokens_of(ask, reply)  # earlier releases left compactions out of the record
        else:
            spent = [tokens_of(ask, reply)]
        step = Step(
            number=len(self.steps),
            id=exchange.id,
            label=exchange.conversation,
            model=ask.model,
            tools=frozenset(ask.tools),
            system=[turn for turn in context if turn.role == "system"],
            turns=[turn for turn in context if turn.role != "system"],
            fresh=[turn for turn in context if turn not in self._sent],
            reply=said,
            messages=len(ask.messages),
            chars=ask.chars,
            input=(reply.usage.input or None) if reply.usage else None,
            spent=spent,
            compacting=iteration_tokens(reply),
            compacted_unseen=compacted_unseen(exchange, ask, reply),
            remote=ask.remote_history,
            sealed=frozenset(hash(as_text(block)) for block in sealed_summaries(ask)),
            sequel=said,
        )
        if any(turn.role == "summary" for turn in context):
            step.messages = len(context)
            step.chars = sum(len(turn.text) for turn in context)
        self._sent.update(step.fresh)
        self.steps.append(step)

    def _context(self, ask: Ask) -> list[Turn]:
        # The provider ignores whatever comes before its own last summary.
        start, summary = [(0, ""), *provider_summaries(ask)][-1]
        turns = []
        if summary:
            turns.append(self._turn("summary", summary))
        open_calls: list[Turn] = []
        for message in ask.messages:
            if message.index < start and message.role != "system":
                continue
            if message.role == "tool":
                call = _answered(open_calls, message.call_id, message.name)
                turns.append(self._turn("tool", message.text, "", message.call_id, call))
            else:
                turns += self._said(message.role, message.text)
            for past in message.calls:
                turns.append(self._turn("call", past.arguments, past.name, past.id))
                open_calls.append(turns[-1])
        return turns

    def _said(self, role: Role, text: str) -> list[Turn]:
        if role == "assistant":
            text = _THINKING.sub("", text)
        if not text.strip():
            return []
        return [self._turn(role, text)]

    def _turn(self, role: Role, text: str, name: str = "", id: str = "", call: Turn | None = None) -> Turn:
        fields = (role, text, name, id, call)
        return self._turns.get(fields) or self._turns.setdefault(fields, Turn(*fields))


def _answered(open_calls: list[Turn], id: str, name: str) -> Turn | None:
    """Gemini's calls may have no ids, and then results come in the calls' order."""
    for index, call in enumerate(open_calls):
        if _is_answered_by(call, id, name):
            return open_calls.pop(index)
    return None


def _is_answered_by(call: Turn, id: str, name: str) -> bool:
    if id and call.id:
        return call.id == id
    return name in ("", call.name)
