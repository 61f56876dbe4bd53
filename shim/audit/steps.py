"""A recorded call as the audit sees it, whatever its format: the turns that were sent, and the reply."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from shim.audit.words import plain, stems
from shim.conversation.identity import Fingerprint
from shim.conversation.summaries import is_summary
from shim.conversation.tracker import STEP, TrackedCall, Tracker
from shim.records.exchanges import Exchange
from shim.records.record import Tokens
from shim.state.bounds import tokens_of
from shim.wire import Ask, Reply
from shim.wire.details import provider_summaries, sealed_summaries
from shim.wire.formats.side import side_of
from shim.wire.formats.side.lookups import ResponsesCompact
from shim.wire.jsonish import as_text, count, loads, obj, objs

_INPUTS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
# An entry of `applied_edits`, whole or streamed. In the model's own text the quotes would be escaped.
_CLEARED = re.compile(rb'"type"\s*:\s*"clear_tool_uses')
Speaker = Literal["system", "user", "assistant", "call", "tool", "summary"]
# Clients keep this in the newest reply and strip it from older ones.
_THINKING = re.compile(r"\A\s*<(think|thinking)>.*?</\1>", re.DOTALL)


def compact_call_tokens(exchange: Exchange) -> Tokens | None:
    """None unless the exchange is a call to /responses/compact that succeeded."""
    if not (isinstance(side_of("POST", exchange.url), ResponsesCompact) and 200 <= exchange.status < 300):
        return None
    usage = {}
    with suppress(ValueError):
        usage = obj(obj(loads(exchange.body or b"")).get("usage"))
    input = count(usage.get("input_tokens"))
    if input is None:
        sent = ResponsesCompact().tokens(exchange.request or {})
        return Tokens(sent, 0, estimated=True)
    return Tokens(input, count(usage.get("output_tokens")) or 0)


def iteration_tokens(reply: Reply) -> list[Tokens]:
    """Anthropic bills a compaction in `usage.iterations`, and leaves it out of the counts beside that."""
    if not reply.usage:
        return []
    return [
        Tokens(sum(count(entry.get(key)) or 0 for key in _INPUTS), count(entry.get("output_tokens")) or 0)
        for entry in objs(obj(reply.usage.native).get("iterations"))
        if entry.get("type") == "compaction"
    ]


def compacted_unseen(exchange: Exchange, ask: Ask, reply: Reply) -> bool:
    """Whether the provider says that it cut the history, and no later request will show the result."""
    summarised = any(part.native.get("type") == "compaction" for part in reply.parts)
    return (summarised and ask.remote_history) or bool(_CLEARED.search(exchange.body or b""))


@dataclass(eq=False)
class HistoryTurn:
    """One text, one call or one result. Formats group these differently, so each stands alone here."""

    role: Speaker
    text: str
    name: str = ""
    id: str = ""
    call: "HistoryTurn | None" = None  # the call that a result answers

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

    @cached_property
    def is_summary(self) -> bool:
        if self.role in ("summary", "call", "tool"):
            return self.role == "summary"
        return is_summary(self.text, is_instructions=self.role == "system")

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
class HistoryStep:
    number: int
    id: str
    label: str  # its x-shim-conversation
    model: str
    tools: frozenset[str]
    system: list[HistoryTurn]
    turns: list[HistoryTurn]
    fresh: list[HistoryTurn]  # those of both that no earlier request held
    reply: list[HistoryTurn]
    messages: int
    chars: int
    input: int | None  # the provider's count
    spent: list[Tokens]  # by each attempt
    compacting: list[Tokens]  # by the provider, on compactions within this call
    compacted_unseen: bool
    remote: bool  # some of its history is at the provider
    sealed: frozenset[int]  # the provider's encrypted compactions in it

    key: int  # its fingerprint's

    # As the tracker saw it at the time.
    follows: "HistoryStep | None"
    reply_starts: int | None  # where in `turns` the reply to that one is, if it is there
    summary_by: "HistoryStep | None"

    # What hindsight adds.
    parent: "HistoryStep | None" = None
    children: list["HistoryStep"] = field(default_factory=list)
    sequel: list[HistoryTurn] = field(
        default_factory=list
    )  # the reply that the client went on with, and results
    retry: bool = False  # it repeats its parent's request
    compacts: bool = False  # its history is a compaction of its parent's
    may_compact: bool = False  # it starts over, as both a compaction and a new run would
    written: list[HistoryTurn] = field(default_factory=list)  # what that compaction put in
    summariser: "HistoryStep | None" = None  # the call that wrote it
    summarises: bool = False

    @property
    def context(self) -> list[HistoryTurn]:
        return self.system + self.turns


class StepReader:
    """Keeps one copy of each turn, since every request repeats the history."""

    def __init__(self) -> None:
        self.steps: list[HistoryStep] = []
        self._turns: dict[tuple[object, ...], HistoryTurn] = {}
        self._sent: set[HistoryTurn] = set()
        self._tracker = Tracker()
        self._step_of: dict[TrackedCall | None, HistoryStep] = {}

    def add(self, exchange: Exchange) -> None:
        ask, reply = exchange.read()
        said = self._said("assistant", reply.text)
        said += [self._turn("call", call.text, call.name, call.id) for call in reply.calls]
        number = len(self.steps)
        link = self._tracker.link(ask, number * STEP, str(number), exchange.conversation)
        self._tracker.end(link.call, ask, reply, failed=not said)
        context, starts = self._context(ask)
        if exchange.record:
            spent = [attempt.tokens for attempt in exchange.record.attempts]
            if spent and iteration_tokens(reply):
                spent[-1] = tokens_of(ask, reply)  # earlier releases left compactions out of the record
        else:
            spent = [tokens_of(ask, reply)]
        step = HistoryStep(
            number=number,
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
            key=hash((exchange.conversation, Fingerprint.of(ask).key, *(turn.id for turn in context))),
            follows=None if ask.remote_history else self._step_of.get(link.parent),
            reply_starts=None if link.kept is None else starts[link.kept],
            summary_by=self._step_of.get(link.summariser),
            sequel=said,
        )
        if any(turn.role == "summary" for turn in context):
            step.messages = len(context)
            step.chars = sum(len(turn.text) for turn in context)
        self._sent.update(step.fresh)
        self.steps.append(step)
        self._step_of[link.call] = step

    def _context(self, ask: Ask) -> tuple[list[HistoryTurn], list[int]]:
        """Its turns, and for each message but the instructions, how many such turns come before it."""
        # The provider ignores whatever comes before its own last summary.
        start, summary = [(0, ""), *provider_summaries(ask)][-1]
        turns = []
        if summary:
            turns.append(self._turn("summary", summary))
        answered = {id(result.message): result.call for result in ask.tool_results}
        calls: dict[int, HistoryTurn] = {}
        starts = []
        instructions = 0
        for message in ask.messages:
            if message.role != "system":
                starts.append(len(turns) - instructions)
            elif message.text.strip():
                instructions += 1
            if message.index < start and message.role != "system":
                continue
            if message.role == "tool":
                call = calls.get(id(answered[id(message)]))
                turns.append(self._turn("tool", message.text, "", message.call_id, call))
            else:
                turns += self._said(message.role, message.text)
            for past in message.calls:
                turns.append(self._turn("call", past.arguments, past.name, past.id))
                calls[id(past)] = turns[-1]
        return turns, [*starts, len(turns) - instructions]

    def _said(self, role: Speaker, text: str) -> list[HistoryTurn]:
        if role == "assistant":
            text = _THINKING.sub("", text)
        if not text.strip():
            return []
        return [self._turn(role, text)]

    def _turn(
        self, role: Speaker, text: str, name: str = "", id: str = "", call: HistoryTurn | None = None
    ) -> HistoryTurn:
        fields = (role, text, name, id, call)
        return self._turns.get(fields) or self._turns.setdefault(fields, HistoryTurn(*fields))
