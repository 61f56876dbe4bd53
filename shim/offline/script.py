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


class ScriptedReply(Model):
    """What the simulator says to the requests that match. The first reply that fits is used."""

    when: When = When()
    text: str | None = None
    """The answer, word for word."""
    data: Annotated[JsonValue, Field(alias="json")] = None
    """The answer, as a value to be written as JSON."""
    call: ScriptedCall | None = None
    """A tool call. It is made once per user turn, so that an agent's loop ends."""

    @model_validator(mode="after")
    def _says_one_thing(self) -> Self:
        if self.text is not None and self.data is not None:
            raise ValueError("give text or json, not both")
        if self.text is None and self.data is None and self.call is None:
            raise ValueError("a reply needs text, json or a call")
        return self
