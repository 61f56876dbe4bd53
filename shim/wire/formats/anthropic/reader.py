"""Reads a response in Anthropic Messages."""

from typing import ClassVar

from shim.wire.framing import WHOLE, Event, Role
from shim.wire.jsonish import Json, as_text, count, obj, objs, string
from shim.wire.model import Ending, Part, PartKind, Usage
from shim.wire.reader import Reader
from shim.wire.terms import Terms

_KINDS: dict[str, PartKind] = {
    "text": "text",
    "thinking": "reasoning",
    "redacted_thinking": "reasoning",
    "tool_use": "call",
    "container_upload": "hosted",
    "compaction": "bookkeeping",
    "fallback": "bookkeeping",
    "mcp_tool_listing": "bookkeeping",
}
_DELTAS: dict[str, tuple[PartKind, str]] = {
    "text_delta": ("text", "text"),
    "thinking_delta": ("reasoning", "thinking"),
    "input_json_delta": ("call", "partial_json"),
}
_OWN_ITERATIONS = ("message", "fallback_message")  # the others are never in the top-level counts


class AnthropicReader(Reader):
    format_name = "anthropic"
    spelling: ClassVar = {
        Ending.STOP: "end_turn",
        Ending.TOOL_CALLS: "tool_use",
        Ending.LENGTH: "max_tokens",
        Ending.CONTENT_FILTER: "refusal",
    }
    own_endings = frozenset([*spelling.values(), "stop_sequence", "model_context_window_exceeded"])
    event_names = (*Reader.event_names, "content_block")
    marks: tuple[str, ...] = ("content", "stop_reason")

    def __init__(self, ask: Terms, status: int = 200, keep_text: bool = False) -> None:
        super().__init__(ask, status, keep_text)
        self._blocks: dict[int | None, tuple[int, Part]] = {}
        self._opened = 0  # blocks
        self._incomplete: Part | None = None  # the block that has just been left out of the content
        self._reopened = False  # message_start came again with the same id, which alone does no harm

    def read(self, event: Event, data: Json) -> None:
        type = data.get("type") or event.name
        if event.framing is WHOLE:
            self._message(event, data)
            self.finish_document(event)
        elif type == "content_block_delta":
            self._delta(event, data, obj(data.get("delta")))
        elif type == "content_block_start":
            if self._reopened and count(data.get("index")) in self._blocks:
                self.spliced(event)
            if self._incomplete:  # a fallback model has taken over. Otherwise, it shows where a cut fell
                self.withdraw(self._incomplete)
                self._incomplete = None
            part = self._block(event, obj(data.get("content_block")))
            self._blocks[count(data.get("index"))] = self._opened, part
            self._opened += 1
            self._renumber(event, data)
        elif type == "content_block_stop" and (found := self._renumber(event, data)):
            found.closed = True
            if data.get("incomplete") is True:
                self._leave_out(found)
            if found.kind == "call":
                found.text = found.text or as_text(found.native.get("input", {}))
                event.role = Role.CALL
        elif type == "message_start" and self.reply.parts:
            self._reopened = True
            self.restart(event, obj(data.get("message")).get("id"))
        elif type == "message_start":
            self._message(event, obj(data.get("message")))
        elif type == "message_delta":
            self._usage(obj(data.get("usage")))
            self.reply.envelope = {**self.reply.envelope, **obj(data.get("delta"))}
            self._stop(event, obj(data.get("delta")))
        elif type == "message_stop":
            self.finish_document(event)

    def _leave_out(self, part: Part) -> None:
        """Clients delete the block from their list, so the next one takes its place."""
        self._incomplete = part
        self._blocks = {index: known for index, known in self._blocks.items() if known[1] is not part}
        self._opened -= 1

    def _message(self, event: Event, message: Json) -> None:
        self.reply.envelope = message
        usage = obj(message.get("usage"))
        # The opening count of output tokens is a placeholder.
        self._usage(usage if event.framing is WHOLE else {**usage, "output_tokens": None})
        for block in self.blocks(event, message, "content"):
            part = self._block(event, block)
            part.closed = True
            if part.kind == "call":
                self.whole_input(event, part, block)
        self._opened = len(self.reply.parts)
        self._stop(event, message)

    def _stop(self, event: Event, holder: Json) -> None:
        if obj(obj(holder.get("stop_details")).get("resumption")).get("type") == "available":
            self.pause(event, string(holder.get("stop_reason")))
        else:
            self.end(event, holder, "stop_reason")

    def _block(self, event: Event, block: Json) -> Part:
        type = string(block.get("type"))
        hosted = type.endswith(("_tool_use", "_tool_result"))
        kind = _KINDS.get(type, "hosted" if hosted else "opaque")
        part = self.open(kind, dict(block), block.get("name"), block.get("id"))
        if type in ("text", "thinking"):
            self.add(event, part, block, type)
        else:
            self.progress(event, part)
        return part

    def _delta(self, event: Event, data: Json, delta: Json) -> None:
        kind, key = _DELTAS.get(string(delta.get("type")), ("opaque", ""))
        part = self._renumber(event, data)
        if not part:
            if kind == "call":
                self.flaw(event, "orphan-delta", "tool input came for a block that was never started")
                return
            part = self.running(kind)
        if key:
            self.add(event, part, delta, key)
            event.grew |= "estimated_tokens" in delta  # thinking that is withheld
        elif "citation" in delta:
            part.native["citations"] = [*objs(part.native.get("citations")), delta["citation"]]
        else:
            part.native.update({name: value for name, value in delta.items() if name != "type"})
            self.progress(event, part)
            if part.kind in ("text", "call"):
                self.keep_unread(event, data)

    def _renumber(self, event: Event, data: Json) -> Part | None:
        """The SDK's stream helper uses the index as a list position."""
        position, part = self._blocks.get(count(data.get("index")), (0, None))
        if part and data.get("index") != position:
            detail = f"block {position} has index {count(data.get('index'))}"
            data["index"] = position
            self.quirk(event, "block-index", detail)
        return part

    def _usage(self, update: Json) -> None:
        if self.reply.usage:
            known = self.reply.usage.native
        else:
            known = None
        usage = {**(known or {}), **{key: value for key, value in update.items() if value is not None}}
        counted = _counts(usage)
        if "iterations" in usage:
            _add_iterations(counted, objs(usage["iterations"]))
        if counted.input is not None or counted.output is not None:
            self.reply.usage = counted


def _counts(usage: Json) -> Usage:
    input = count(usage.get("input_tokens"))
    if input is not None:
        input += sum(count(usage.get(f"cache_{use}_input_tokens")) or 0 for use in ("read", "creation"))
    thinking = count(obj(usage.get("output_tokens_details")).get("thinking_tokens")) or 0
    return Usage(input, count(usage.get("output_tokens")), thinking, usage)


def _add_iterations(usage: Usage, iterations: list[Json]) -> None:
    """The top-level counts leave out compactions, advisors, and the models that a fallback replaced."""
    own_input = own_output = 0
    for iteration in iterations:
        counted = _counts(iteration)
        if iteration.get("type", "message") in _OWN_ITERATIONS:
            own_input += counted.spent_input
            own_output += counted.spent_output
        else:
            usage.extra_input += counted.spent_input
            usage.extra_output += counted.spent_output
    usage.extra_input += max(0, own_input - (usage.input or 0))
    usage.extra_output += max(0, own_output - (usage.output or 0))
