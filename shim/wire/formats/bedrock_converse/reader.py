"""Reads a response in Converse. A part's `native` is its block as a whole response would have it."""

from typing import Any, ClassVar

from shim.wire.formats.bedrock_shared import failure_in
from shim.wire.framing import WHOLE, Event, Role
from shim.wire.jsonish import Json, count, obj, objs
from shim.wire.model import Ending, Part, PartKind, Usage
from shim.wire.reader import Reader
from shim.wire.terms import Terms

_KINDS: dict[str, PartKind] = {
    "text": "text",
    "citation": "text",
    "citationsContent": "text",
    "reasoningContent": "reasoning",
    "toolUse": "call",
    "toolResult": "hosted",
    "searchResult": "hosted",
    "cachePoint": "bookkeeping",
    "toolAddition": "bookkeeping",
    "toolRemoval": "bookkeeping",
}
_MEDIA = ("image", "video", "audio", "document")
_FILLER = "p"  # random letters, which hide an event's length


class ConverseReader(Reader):
    format_name = "bedrock-converse"
    spelling: ClassVar = {
        Ending.STOP: "end_turn",
        Ending.TOOL_CALLS: "tool_use",
        Ending.LENGTH: "max_tokens",
        Ending.CONTENT_FILTER: "content_filtered",
    }
    own_endings = frozenset(
        [*spelling.values(), "stop_sequence", "guardrail_intervened", "model_context_window_exceeded"]
    )
    event_names = (*Reader.event_names, "contentBlock", "metadata")
    marks = ("output", "stopReason", "message", "Message")

    def __init__(self, ask: Terms, status: int = 200, keep_text: bool = False) -> None:
        super().__init__(ask, status, keep_text)
        self._blocks: dict[int | None, Part] = {}

    def more_text(self, data: Json) -> Any:
        delta = data.get("delta")
        index = data.get("contentBlockIndex")
        if type(delta) is dict and type(index) is int and self._blocks.get(index) is self.latest:
            return delta.get("text")
        return None

    def read(self, event: Event, data: Json) -> None:
        index = count(data.get("contentBlockIndex"))
        if event.framing is WHOLE:
            self._whole(event, data)
        elif event.name == "contentBlockDelta":
            self._delta(event, index, obj(data.get("delta")))
        elif event.name == "contentBlockStart" and (start := obj(data.get("start"))):
            self._blocks[index] = self._open(event, start)
        elif event.name == "contentBlockStop" and index in self._blocks:
            self._close(event, self._blocks[index])
        elif event.name == "messageStart" and self.reply.parts and not self.reply.ending:
            self.spliced(event)
        elif event.name == "messageStart":
            self._blocks.clear()
        elif event.name == "messageStop":
            self._note_fields(data)
            self.end(event, data, "stopReason")
        elif event.name == "metadata":
            self._note_fields(data)
            if self.reply.ending:
                self.finish_document(event)

    def _whole(self, event: Event, data: Json) -> None:
        if "output" not in data and (failure := failure_in(data)):
            self.fail(event, failure)
            return
        self._note_fields(data)
        for block in self.blocks(event, obj(obj(data.get("output")).get("message")), "content"):
            if block:
                self._whole_block(event, block)
        self.end(event, data, "stopReason")
        self.finish_document(event)

    def _whole_block(self, event: Event, block: Json) -> None:
        part = self._open(event, block)
        part.closed = True
        if part.kind == "text":
            for holder in [block, *objs(obj(block.get("citationsContent")).get("content"))]:
                self.add(event, part, holder, "text")
        elif part.kind == "reasoning":
            self.add(event, part, obj(obj(block["reasoningContent"]).get("reasoningText")), "text")
        elif part.kind == "call":
            self.whole_input(event, part, obj(block["toolUse"]))

    def _open(self, event: Event, block: Json) -> Part:
        kind = _kind(block)
        call = obj(block.get("toolUse"))
        if call.get("type") == "server_tool_use":
            kind = "hosted"
        part = self.open(kind, dict(block), call.get("name"), call.get("toolUseId"))
        part.media = any(key in block for key in _MEDIA)
        if kind not in ("text", "reasoning"):
            self.progress(event, part)
        return part

    def _delta(self, event: Event, index: int | None, delta: Json) -> None:
        if not delta:
            return
        kind = _kind(delta)
        part = self._blocks.get(index)
        if kind == "call":
            self._input(event, part, obj(delta["toolUse"]))
            return
        if not part or part.kind != kind:  # text and reasoning have no opening event
            part = self._blocks[index] = self._open(event, delta)
            if kind in ("text", "reasoning"):
                part.native = {}
        if kind == "text":
            self._text(event, part, delta)
        elif kind == "reasoning":
            self._reasoning(event, part, obj(delta["reasoningContent"]))
        else:
            if "toolResult" in delta and kind == "hosted":
                result = obj(part.native.get("toolResult"))
                content = objs(result.get("content")) + objs(delta["toolResult"])
                part.native["toolResult"] = {**result, "content": content}
            self.progress(event, part)

    def _input(self, event: Event, part: Part | None, piece: Json) -> None:
        if part and "toolUse" in part.native:
            self.add(event, part, piece, "input")
        else:
            self.flaw(event, "orphan-delta", "tool input came for a block that was never started")

    def _text(self, event: Event, part: Part, delta: Json) -> None:
        self.add(event, part, delta, "text")
        if "citation" in delta:
            cited = part.native.setdefault("citationsContent", {"citations": []})
            cited["citations"] = [*objs(cited.get("citations")), delta["citation"]]

    def _reasoning(self, event: Event, part: Part, piece: Json) -> None:
        self.add(event, part, piece, "text")
        if "signature" in piece:
            part.native = {"reasoningContent": {"reasoningText": {"signature": piece["signature"]}}}
            self.progress(event, part)
        elif "redactedContent" in piece:
            part.native = {"reasoningContent": piece}
            self.progress(event, part)

    def _close(self, event: Event, part: Part) -> None:
        part.closed = True
        if part.kind == "call":
            part.text = part.text or "{}"  # how a call without arguments is streamed
            event.role = Role.CALL

    def _note_fields(self, data: Json) -> None:
        self.reply.envelope |= {key: value for key, value in data.items() if key != _FILLER}
        usage = obj(data.get("usage"))
        input = count(usage.get("inputTokens"))
        output = count(usage.get("outputTokens"))
        if input is not None:
            input += sum(count(usage.get(f"cache{use}InputTokens")) or 0 for use in ("Read", "Write"))
        if input is not None or output is not None:
            self.reply.usage = Usage(input, output, native=usage).reach(count(usage.get("totalTokens")))


def _kind(block: Json) -> PartKind:
    """A block or a delta is a union: its one key names its kind. Gateways add the others as null."""
    return next((kind for key, kind in _KINDS.items() if block.get(key) is not None), "opaque")
