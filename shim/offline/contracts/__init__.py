"""Contracts that live only in a prompt. Each kind is a file whose `read` gives an `Answer`, or None."""

from shim.offline.contracts import (
    code,
    each,
    json_value,
    literal,
    react,
    records,
    scalar,
    sections,
    yaml_value,
)
from shim.offline.contracts.prompt import PromptText
from shim.offline.contracts.writer import Answer
from shim.wire import Ask

# A kind comes before those that its own instructions mention: a ReAct prompt speaks of JSON and of "one of".
_KINDS = (
    literal.read,
    react.read,
    code.read_edit,
    sections.read,
    yaml_value.read,
    code.read,
    json_value.read,
    records.read,
    each.read,
    scalar.read,
)


def contract(ask: Ask) -> Answer | None:
    """How to write the text that the request demands, unless any prose will do."""
    if ask.schema:
        return json_value.native(ask.schema, ask.wants_json)
    prompt = PromptText.of(ask)
    if ask.wants_json:
        return json_value.read(prompt)
    return next(filter(None, (read(prompt) for read in _KINDS)), None)


def understood(ask: Ask) -> bool:
    """Whether the simulator's reply meets a contract: a schema, or one in the prompt.

    A size is none: free text of the right length does not show that the program could use it.
    """
    return contract(ask) is not None
