"""Follows a run's calls, and says which expected tools did not make the round trip."""

import re
from collections import Counter, deque
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import Any, Literal, NamedTuple

from shim.guard.parts import AddressedAttempt, CallFacts
from shim.judge.signals.reading import arguments
from shim.records.record import Record
from shim.wire import Ask, Part, Reply
from shim.wire.hosted import hosted_steps
from shim.wire.terms import ToolResult

# How far an expectation has come, in order.
Reached = Literal["not offered", "offered", "cut", "delivered", "met"]
_ORDER: tuple[Reached, ...] = ("not offered", "offered", "cut", "delivered", "met")
_MISSING: dict[Reached, str] = {
    "not offered": "{} was never called, and no request offered it",
    "offered": "{} was never called, though it was offered",
    "cut": "no whole call to {} was delivered, only a cut or broken one",
    "delivered": "a call to {} was delivered, but its result never came back",
}
_MOST_AWAITED = 100  # for each pattern; the newest are the likeliest to be answered
_MOST_SHOWN = 10
_PUNCTUATION = re.compile(r"[\W_]")
_OPENING = 2000  # characters of a message that are kept to know it by


class Unmet(NamedTuple):
    pattern: str
    reached: Reached
    tool: str  # the name that fitted the pattern, if one did
    record: Record | None  # the last call that came this far

    @property
    def missing(self) -> Literal["call", "result"]:
        if self.reached == "delivered":
            return "result"
        return "call"

    @property
    def sentence(self) -> str:
        """It holds nothing but the user's own pattern, so it may go anywhere."""
        return _MISSING[self.reached].format(self.pattern)


class Awaited:
    """A delivered call. `asked` is the request that it answered, whose own results cannot be its."""

    def __init__(self, call: Part, asked: Ask, is_only_tool: bool) -> None:
        self.name = call.name
        self._id = call.id
        self._arguments = _arguments(call.text)
        self._is_only_tool = is_only_tool
        said = [message.text[:_OPENING] for message in asked.messages if message.role in ("user", "tool")]
        self._openings = {text for text in said[:1] + said[-1:] if text}
        # Ids can repeat, and a resumed history can hold the very same call.
        self._known = sum(map(self._fits, asked.tool_results))

    def is_answered_by(self, ask: Ask) -> bool:
        fitting = [result for result in ask.tool_results if self._fits(result)]
        if len(fitting) <= self._known:
            return False
        has_its_id = any(self._id and _id_of(result) for result in fitting)
        return has_its_id or self._goes_on_in(ask)

    def _fits(self, result: ToolResult) -> bool:
        name = result.call.name if result.call else result.message.name
        if name not in ("", self.name, f"{self.name}_call"):  # Responses' name for a built-in tool
            return False
        if self._id and _id_of(result):
            return _is_same_id(_id_of(result), self._id)
        if result.call:
            return bool(_arguments(result.call.arguments) == self._arguments)
        return bool(name) or self._is_only_tool

    def _goes_on_in(self, ask: Ask) -> bool:
        """With no id to go by, the result has to be in the conversation that the call was made in."""
        texts = [message.text for message in ask.messages]
        return not self._openings or any(opening in text for opening in self._openings for text in texts)


@dataclass
class _Expectation:
    pattern: str
    reached: Reached = "not offered"
    tool: str = ""
    record: Record | None = None
    awaited: deque[Awaited] = field(default_factory=lambda: deque(maxlen=_MOST_AWAITED))

    def fits(self, name: str) -> bool:
        return self.reached != "met" and fnmatchcase(name.lower(), self.pattern.lower())

    def reach(self, reached: Reached, tool: str, record: Record) -> None:
        if _ORDER.index(reached) >= _ORDER.index(self.reached):
            self.reached = reached
            self.tool = tool
            self.record = record


class Expectations:
    """Once every expectation is met, it does nothing."""

    def __init__(self, patterns: Iterable[str]) -> None:
        self._open = [_Expectation(pattern) for pattern in dict.fromkeys(patterns)]
        self._called: Counter[str] = Counter()
        self._hosted: dict[str, str] = {}  # names by id; a paused turn gives the result in the next reply

    def note(self, call: CallFacts, record: Record) -> None:
        if not (self._open and record.traffic.is_in_words):
            return
        self._read_request(call.asked.ask, record)
        if attempt := _delivered_attempt(call, record):
            for choice in (attempt.reply, *attempt.reply.others.values()):
                self._read_calls(choice, attempt, call.asked.ask, record)
                self._read_hosted(choice, record)
        self._open = [each for each in self._open if each.reached != "met"]

    @property
    def unmet(self) -> list[Unmet]:
        return [Unmet(each.pattern, each.reached, each.tool, each.record) for each in self._open]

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
        for each in self._open:
            if any(awaited.is_answered_by(ask) for awaited in each.awaited):
                each.reached = "met"

    def _read_calls(self, choice: Reply, attempt: AddressedAttempt, asked: Ask, record: Record) -> None:
        is_only_tool = len({call.name for call in choice.calls}) == 1
        for call in choice.calls:
            if not _is_whole(call, choice, record):
                self._reach("cut", call.name, record)
                continue
            self._called[call.name] += 1
            for each in self._reach("delivered", call.name, record):
                each.awaited.append(Awaited(_as_received(call, attempt), asked, is_only_tool))

    def _read_hosted(self, choice: Reply, record: Record) -> None:
        """The provider runs these, so the result is in the reply, and no request brings it."""
        steps = list(hosted_steps(choice))
        self._called.update({step.name for step in steps if step.name})
        for step in steps:
            if step.has_result:
                self._reach("met", step.name or self._hosted.pop(step.id, ""), record)
            elif self._reach("delivered", step.name, record):
                self._hosted[step.id] = step.name

    def _reach(self, reached: Reached, tool: str, record: Record) -> list[_Expectation]:
        concerned = [each for each in self._open if tool and each.fits(tool)]
        for each in concerned:
            each.reach(reached, tool, record)
        return concerned


def _id_of(result: ToolResult) -> str:
    return result.message.call_id or (result.call.id if result.call else "")


def _is_same_id(returned: str, given: str) -> bool:
    """Clients strip the punctuation that some hosts refuse, and qualify the ids that others reuse."""
    return returned.endswith(f":{given}") or _PUNCTUATION.sub("", returned) == _PUNCTUATION.sub("", given)


def _arguments(text: str) -> Any:
    parsed = arguments(Part("call", [text]))
    if parsed.state == "whole":
        return parsed.value or {}
    return text


def _is_whole(call: Part, choice: Reply, record: Record) -> bool:
    """Where arguments travel as an object, those of a cut call still parse."""
    if call is choice.parts[-1]:
        if record.verdict.kind == "truncated":
            return False
        stopped_early = not (choice.ending or choice.terminated or call.closed)
        if stopped_early and (call.freeform or not call.text.strip()):
            return False
    return call.freeform or arguments(call).state == "whole"


def _as_received(call: Part, attempt: AddressedAttempt) -> Part:
    """An id that the reader made up reaches the client only if the guard may repair."""
    if attempt.untouched and "tool-call-id" in attempt.reply.quirks:
        return replace(call, id="")
    return call


def _delivered_attempt(call: CallFacts, record: Record) -> AddressedAttempt | None:
    """The attempt whose output the client got, if it got any."""
    attempt = call.given
    if not attempt or not 200 <= record.status < 300:
        return None
    if record.action in ("failed", "cancelled") and not attempt.untouched:
        is_withheld = not attempt.gate.opened or any(event.grew for event in attempt.gate.held)
        if is_withheld:
            return None
    return attempt
