"""Follows a run's calls, and says which expected tools did not make the round trip."""

from collections import Counter, deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Literal, NamedTuple
from weakref import WeakValueDictionary

from shim.guard.expected.awaited import Awaited, results_in
from shim.guard.expected.delivered import as_received, delivered_attempt, is_whole
from shim.guard.facts import AddressedAttempt, CallFacts
from shim.records.record import Record
from shim.wire import Ask, Reply
from shim.wire.hosted import hosted_steps

# How far an expectation has come, in order.
Stage = Literal["not offered", "offered", "cut", "delivered", "met"]
_STAGES: tuple[Stage, ...] = ("not offered", "offered", "cut", "delivered", "met")
_MISSING: dict[Stage, str] = {
    "not offered": "{} was never called, and no request offered it",
    "offered": "{} was never called, though it was offered",
    "cut": "no whole call to {} was delivered, only a cut or broken one",
    "delivered": "a call to {} was delivered, but its result never came back",
}
_MOST_AWAITED = 100  # for each pattern; the newest are the likeliest to be answered
_MOST_SHOWN = 10


class Unmet(NamedTuple):
    pattern: str
    stage: Stage
    tool: str  # the name that fitted the pattern, if one did
    record: Record | None  # the last call that came this far

    @property
    def missing(self) -> Literal["call", "result"]:
        if self.stage == "delivered":
            return "result"
        return "call"

    @property
    def sentence(self) -> str:
        """It holds nothing but the user's own pattern, so it may go anywhere."""
        return _MISSING[self.stage].format(self.pattern)


@dataclass
class _Expectation:
    pattern: str
    stage: Stage = "not offered"
    tool: str = ""
    record: Record | None = None
    awaited: deque[Awaited] = field(default_factory=lambda: deque(maxlen=_MOST_AWAITED))

    def fits(self, name: str) -> bool:
        return self.stage != "met" and fnmatchcase(name.lower(), self.pattern.lower())

    def reach(self, stage: Stage, tool: str, record: Record) -> None:
        if _STAGES.index(stage) >= _STAGES.index(self.stage):
            self.stage = stage
            self.tool = tool
            self.record = record


class Expectations:
    """`began` and `ended` are listeners. Once every expectation is met, they do nothing."""

    def __init__(self, patterns: Iterable[str]) -> None:
        self._open = [_Expectation(pattern) for pattern in dict.fromkeys(patterns)]
        self._calls: WeakValueDictionary[str, CallFacts] = WeakValueDictionary()
        self._called: Counter[str] = Counter()
        self._hosted: dict[str, str] = {}  # names by id; a paused turn gives the result in the next reply

    def began(self, call: CallFacts) -> None:
        if self._open:
            self._calls[call.id] = call

    def ended(self, record: Record) -> None:
        call = self._calls.pop(record.id, None)
        if not (call and self._open and record.chat):
            return
        self._read_request(call.asked.ask, record)
        if attempt := delivered_attempt(call, record):
            for choice in (attempt.reply, *attempt.reply.others.values()):
                self._read_calls(choice, attempt, call.asked.ask, record)
                self._read_hosted(choice, record)
        self._open = [each for each in self._open if each.stage != "met"]

    @property
    def unmet(self) -> list[Unmet]:
        return [Unmet(each.pattern, each.stage, each.tool, each.record) for each in self._open]

    @property
    def called(self) -> str:
        """Names the tools that were called. A model wrote those names, so they are not redacted yet."""
        if not self._called:
            return "no tool was called"
        names = [f"{name} ({times:,})" for name, times in self._called.most_common(_MOST_SHOWN)]
        if len(self._called) > _MOST_SHOWN:
            names.append(f"and {len(self._called) - _MOST_SHOWN:,} more")
        return f"tools called: {', '.join(names)}"

    def _read_request(self, ask: Ask, record: Record) -> None:
        for name in ask.tools:
            self._reach("offered", name, record)
        if waiting := [each for each in self._open if each.awaited]:
            results = list(results_in(ask))
            for each in waiting:
                if any(awaited.is_answered_by(ask, results) for awaited in each.awaited):
                    each.stage = "met"

    def _read_calls(self, choice: Reply, attempt: AddressedAttempt, asked: Ask, record: Record) -> None:
        is_only_tool = len({call.name for call in choice.calls}) == 1
        for call in choice.calls:
            if not is_whole(call, choice, record):
                self._reach("cut", call.name, record)
                continue
            self._called[call.name] += 1
            for each in self._reach("delivered", call.name, record):
                each.awaited.append(Awaited(as_received(call, attempt), asked, is_only_tool))

    def _read_hosted(self, choice: Reply, record: Record) -> None:
        """The provider runs these, so the result is in the reply, and no request brings it."""
        steps = list(hosted_steps(choice))
        self._called.update({step.name for step in steps if step.name})
        for step in steps:
            if step.has_result:
                self._reach("met", step.name or self._hosted.pop(step.id, ""), record)
            elif self._reach("delivered", step.name, record):
                self._hosted[step.id] = step.name

    def _reach(self, stage: Stage, tool: str, record: Record) -> list[_Expectation]:
        concerned = [each for each in self._open if tool and each.fits(tool)]
        for each in concerned:
            each.reach(stage, tool, record)
        return concerned
