"""What in a request explains a reply that would look wrong alone."""

from shim.wire import Ask, Ending, Reply
from shim.wire.details import said_stop_sequence
from shim.wire.jsonish import encode, parse

# A model that has nothing to add still spends a few tokens on ending its turn.
FEW_TOKENS = 5
_BYTES_PER_TOKEN = 3  # in a stop sequence, which is rarely a plain word
_ONE_TOKEN = 64  # characters, at the very most


def wants_no_whole_answer(ask: Ask, reply: Reply) -> bool:
    """A prewarm, a probe of 0 or 1 tokens, or the tail of an earlier reply."""
    probes = ask.limit is not None and ask.limit <= 1 and reply.chars < _ONE_TOKEN
    if ask.limit == 0 and reply.ending is Ending.TOOL_CALLS:
        probes = False  # to some hosts a limit of 0 means none
    return probes or ask.resumes or not ask.wants_answer


def explains_silence(ask: Ask, reply: Reply) -> bool:
    """A stop sequence that was hit at once, or a prefill that was complete."""
    if reply.ending is not Ending.STOP:
        return False
    if said_stop_sequence(reply):
        return bool(ask.stops)
    if reply.reasoning.strip():
        return False
    spent = 0
    if reply.usage:
        spent = ((reply.usage.output or 0) - reply.usage.reasoning) // ask.choices
    if ask.prefill and spent <= FEW_TOKENS:
        return True
    if not ask.stops or ask.format.names_stop_sequences:
        return False
    longest = max(len(encode(stop)) for stop in ask.stops)
    return spent <= FEW_TOKENS + longest // _BYTES_PER_TOKEN


def stop_sequence_cut(ask: Ask, reply: Reply, text: str) -> bool:
    """Whether JSON lacks its end because the client's own stop sequence took it."""
    if said_stop_sequence(reply):
        return bool(ask.stops)
    return any(parse(text + stop).state == "whole" for stop in ask.stops[:16])


def given(ask: Ask) -> list[str]:
    """The texts that the model was given. Its own earlier damage excuses nothing."""
    return [message.text for message in ask.messages if message.role != "assistant"]


def task(ask: Ask) -> str:
    """The end of what the user last said, which tool results may have followed."""
    for message in reversed(ask.messages):
        if message.role == "user" and message.text:
            return message.text[-4000:]
    return ""


def follows_a_result(ask: Ask) -> bool:
    """Whether a tool's result came since the model last spoke. Clients may add a reminder after it."""
    for message in reversed(ask.messages):
        if message.role in ("tool", "assistant"):
            return message.role == "tool"
    return False
