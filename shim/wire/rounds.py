"""A history in rounds, which is how providers check that tool calls and results are paired.

A round is a turn of the model's and the messages that may answer it. `ToolResult.all_in` finds a result's
call anywhere before it, and most providers look only within the round.
"""

from dataclasses import dataclass, field
from functools import cached_property

from shim.wire.terms import Message, PastCall, ToolResult


@dataclass
class Round:
    turn: list[Message] = field(default_factory=list)  # empty for messages that follow no turn
    answers: list[Message] = field(default_factory=list)

    @cached_property
    def results(self) -> list[ToolResult]:
        return ToolResult.all_in(self.turn + self.answers)

    @property
    def calls(self) -> list[PastCall]:
        return [call for message in self.turn for call in message.calls]

    @property
    def unanswered(self) -> list[str]:
        """The ids of the calls that have no result."""
        answered = {result.call.id for result in self.results if result.call}
        return [call.id for call in self.calls if call.id and call.id not in answered]

    @property
    def orphans(self) -> list[Message]:
        """The results that have no call."""
        return [result.message for result in self.results if not result.call]


def strict_rounds(messages: list[Message]) -> list[Round]:
    """Where results must come right after their calls: any other message ends the round."""
    rounds = [Round()]
    for message in messages:
        if message.role == "tool":
            rounds[-1].answers.append(message)
        else:
            rounds.append(Round([message]))
    return rounds


def merged_rounds(messages: list[Message]) -> list[Round]:
    """Where neighbouring messages of one side count as one turn."""
    rounds = [Round()]
    for message in messages:
        if message.role == "assistant":
            if rounds[-1].answers:
                rounds.append(Round())
            rounds[-1].turn.append(message)
        elif message.role != "system":
            rounds[-1].answers.append(message)
    return rounds
