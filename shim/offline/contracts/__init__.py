"""Contracts that live only in a prompt. Each kind is a file whose `read` gives an `Answer`, or None."""

from shim.offline.contracts import code, json_value, react, scalar, sections
from shim.offline.contracts.prompt import Answer, PromptText
from shim.wire import Ask

# A kind comes before those that its own instructions mention: a ReAct prompt speaks of JSON and of "one of".
_KINDS = (react.read, code.read_edit, sections.read, code.read, json_value.read, scalar.read)


def contract(ask: Ask) -> Answer | None:
    """How to write the text that the request demands, unless any prose will do."""
    if ask.schema:
        return json_value.native(ask.schema, ask.wants_json)
    prompt = PromptText.of(ask)
    if ask.wants_json:
        return json_value.read(prompt)
    return next(filter(None, (read(prompt) for read in _KINDS)), None)


def understood(ask: Ask) -> bool:
    """Whether the simulator's reply meets a contract: a schema, or one in the prompt."""
    return contract(ask) is not None
