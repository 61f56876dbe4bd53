"""One request and its reply, with the readings that several signals share."""

import re
from functools import cached_property

from shim.judge.signals.explained import wants_no_whole_answer
from shim.judge.verdict import Contract
from shim.wire import Ask, Ending, Part, Reply
from shim.wire.jsonish import Parsed, obj, parse, string

_FENCE = re.compile(r"```[\w-]*[ \t]*\r?\n?")
_QUOTED = re.compile(r"```.*?(?:```|\Z)|`[^`\n]*`", re.DOTALL)
# Hosts differ by a token or two in what they count. Far past the limit, it was not enforced.
_LIMIT_SLACK = 2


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
        self.is_plain = reply.ending is Ending.STOP and not (reply.failure or self.calls or self.owes_json)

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
    if not limit or not usage or not usage.output or ask.choices > 1 or reply.of("hosted"):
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
