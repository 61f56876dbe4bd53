"""Replies that a scenario dictates to the simulator."""

from typing import Annotated, Self

from pydantic import Field, JsonValue, model_validator

from shim.config.values import Model
from shim.offline.when import When


class ScriptedCall(Model):
    name: Annotated[str, Field(min_length=1)]
    """The tool. The reply is only used for requests that offer it."""
    arguments: dict[str, JsonValue] | None = None
    """Without them, arguments are made from the tool's schema."""


class ReplyWhen(When):
    """All that are given must match. Letter case is ignored, and `*` stands for any text."""

    call: Annotated[int, Field(ge=1, strict=True)] | None = None
    """The call's number in the run, from 1. The retry of a damaged call keeps that call's number."""


class SequenceStep(Model):
    """One reply of a sequence."""

    text: str | None = None
    """The answer, word for word."""
    data: Annotated[JsonValue, Field(alias="json")] = None
    """The answer, as a value to be written as JSON."""
    call: ScriptedCall | None = None
    """A tool call. Outside a sequence it is made once per user turn, so that an agent's loop ends."""

    @property
    def is_blank(self) -> bool:
        return self.text is None and self.data is None and self.call is None

    @model_validator(mode="after")
    def _says_one_thing(self) -> Self:
        if self.text is not None and self.data is not None:
            raise ValueError("give text or json, not both")
        self._check_content()
        return self

    def _check_content(self) -> None:
        if self.is_blank:
            raise ValueError("a reply needs text, json or a call")


class ScriptedReply(SequenceStep):
    """What the simulator says to the requests that match. The first reply that fits is used."""

    when: ReplyWhen = ReplyWhen()
    sequence: list[SequenceStep] | None = None
    """Replies for the matching calls, one each, in order. The last one repeats, unless it is a tool call."""

    def _check_content(self) -> None:
        if self.sequence is None:
            super()._check_content()
        elif not self.sequence:
            raise ValueError("a sequence needs at least one reply")
        elif not self.is_blank:
            raise ValueError("give a sequence, or else text, json or a call, not both")
