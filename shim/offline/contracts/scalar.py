"""A reply that is one bare value."""

from shim.offline.contracts import choice, number, yes_no
from shim.offline.contracts.answer import Answer
from shim.offline.contracts.prompt import PromptText
from shim.wire import Json


def read(prompt: PromptText) -> Answer | None:
    if schema := demanded(prompt):
        return lambda writer: writer.plain(schema)
    return None


def demanded(prompt: PromptText) -> Json | None:
    return yes_no.demanded(prompt) or number.demanded(prompt) or choice.demanded(prompt)
