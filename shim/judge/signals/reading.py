"""One request and its reply, with the readings that several signals share."""

import re
from functools import cached_property

from shim.judge.verdict import Contract
from shim.wire import Ask, Ending, Part, Reply
from shim.wire.details import said_stop_sequence
from shim.wire.jsonish import Parsed, encode, obj, parse, string

# A model that has nothing to add still spends a few tokens on ending its turn.
FEW_TOKENS = 5
_BYTES_PER_TOKEN = 3  # in a stop sequence, which is rarely a plain word
_ONE_TOKEN = 64  # characters, at the very most
_FENCE = re.compile(r"```[\w-]*[ \t]*\r?\n?")
_QUOTED = re.compile(r"```.*?(?:```|\Z)|`[^`\n]*`", re.DOTALL)
# Hosts differ by a token or two in what they count. Far past the limit, it was not enforced.
_LIMIT_SLACK = 2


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


class Reading:
    def __init__(self, ask: Ask, reply: Reply, contract: Contract) -> None:
        self.ask = ask
        self.reply = reply
        self.contract = contract
        self.calls = reply.calls
        self.kinds = {part.kind for part in reply.parts}
        self.answer = answer(reply.text)
        self.arguments = [(call, arguments(call)) for call in self.calls if not call.freeform]
        self.at_limit = reached_limit(ask, reply)
        # A pause or queued work is not the whole answer, so its content proves nothing.
        self.final = reply.ending is not Ending.PAUSE and not wants_no_whole_answer(ask, reply)
        self.owes_json = (ask.wants_json or contract.expect_json) and self._is_final_text()

    @cached_property
    def unread(self) -> str | None:
        """Where the reply holds something that we cannot read, and that could be the answer."""
        for part in self.reply.of("opaque"):
            if not part.media:
                kind = string(part.native.get("type")) or next(iter(part.native), "")
                return f"a block of the unknown type {kind[:80]}"
        read = "\n".join([f"{part.name} {part.text}" for part in self.reply.parts])
        uncalled = self.ask.tools.keys() - {call.name for call in self.calls}
        field = self.reply.unread.answer(read, uncalled)
        return field and f"the unknown field {field[:120]}"

    @property
    def answers_otherwise(self) -> bool:
        """Whether the answer may be in something other than text and calls."""
        return "opaque" in self.kinds or bool(self.unread)

    @cached_property
    def json(self) -> Parsed:
        """The answer as JSON. Text before a provider-run tool is commentary, so the last block counts too."""
        parsed = parse(unfenced(self.answer))
        if parsed.state != "whole" and self.ask.prefill:
            joined = parse(unfenced(self.ask.prefill.lstrip() + self.reply.text.rstrip()))
            if joined.state != "broken":
                return joined
        blocks = self.reply.of("text")
        if parsed.state != "whole" and len(blocks) > 1:
            last = unfenced(blocks[-1].text.strip())
            if last.startswith(("{", "[")) and (alone := parse(last)).state != "broken":
                return alone
        return parsed

    def _is_final_text(self) -> bool:
        if self.calls or not self.answer:
            return False
        return self.final and (self.ask.wants_json or not self.ask.prefill)

    def missing(self, call: Part, parsed: Parsed) -> list[str]:
        tool = self.ask.tools.get(call.name)
        if not tool:
            return []
        return [name for name in tool.required if name not in obj(parsed.value)]


def reached_limit(ask: Ask, reply: Reply) -> bool:
    limit = ask.limit
    usage = reply.usage
    if not limit or not usage or not usage.output or usage.output < limit:
        return False
    if ask.choices > 1 or reply.of("hosted"):
        return False
    # Some hosts leave reasoning out of the limit.
    over = usage.output - limit
    return 0 <= over <= _LIMIT_SLACK or 0 <= over - usage.reasoning <= _LIMIT_SLACK


def answer(text: str) -> str:
    """The text, less the reasoning that some hosts put before it in think tags."""
    text = text.strip()
    if text.startswith("<think>") and "</think>" in text:
        return text.partition("</think>")[2].lstrip()
    return text


def unfenced(text: str) -> str:
    if opening := _FENCE.match(text):
        return text[opening.end() :].rstrip("`").strip()
    return text


def unquoted(text: str) -> str:
    """The text without its code blocks and spans, in which any markup may be shown."""
    return _QUOTED.sub("", text)


def arguments(call: Part) -> Parsed:
    """A call's arguments, through one extra layer of encoding. Blank arguments are None."""
    if not call.text.strip():
        return Parsed("whole")
    parsed = parse(call.text)
    if type(parsed.value) is str and parsed.value.lstrip().startswith("{"):
        return parse(parsed.value)
    return parsed
