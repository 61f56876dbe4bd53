"""Reads a response in Gemini's generateContent."""

from typing import ClassVar

from shim.wire import endings
from shim.wire.framing import WHOLE, Event, Role
from shim.wire.jsonish import Json, as_text, complete_members, count, obj, objs
from shim.wire.model import End, Ending, Slot, Usage
from shim.wire.reader import Reader

_HOSTED = {"executableCode", "codeExecutionResult", "toolCall", "toolResponse", "functionResponse"}
# They describe a part, and alone make none.
_NO_CONTENT = frozenset(
    """thought thoughtSignature functionCall partMetadata mediaResolution mediaProcessing videoMetadata
    speechMetadata documentMetadata spreadsheetMetadata audioMetadata imageMetadata""".split()
)
_FILTERS = """SAFETY RECITATION LANGUAGE BLOCKLIST PROHIBITED_CONTENT SPII MODEL_ARMOR ESCALATION
    PUP_LIMITED_DISABLED IMAGE_SAFETY IMAGE_PROHIBITED_CONTENT IMAGE_RECITATION"""
# Google's generated REST clients ask for enums as numbers. From 6 on, Vertex numbers them otherwise than
# the developer API does; all but one up to 11 are filters, and that one is safe to forward like them.
_REASONS = {1: "STOP", 2: "MAX_TOKENS", 3: "SAFETY", 4: "RECITATION", 5: "OTHER"}
_MORE_FILTERS = range(6, 12)


class GeminiReader(Reader):
    format_name = "gemini"
    spelling: ClassVar = {
        Ending.STOP: "STOP",
        Ending.TOOL_CALLS: "STOP",
        Ending.LENGTH: "MAX_TOKENS",
        Ending.CONTENT_FILTER: "SAFETY",
    }
    own_endings = frozenset([*spelling.values(), *_FILTERS.split()])
    marks: tuple[str, ...] = ("candidates", "promptFeedback", "usageMetadata")

    def read(self, event: Event, data: Json) -> None:
        reply = self.reply
        if event.framing is WHOLE or "id" not in data or "candidates" in data:  # else another format's
            reply.envelope = data
        if "usageMetadata" in data:
            reply.usage = _usage(obj(data["usageMetadata"])) or reply.usage
        for position, candidate in enumerate(objs(data.get("candidates"))):
            if self.ask.choices == 1:
                index = position
            else:
                index = count(candidate.get("index", position)) or 0
            reader = self.choice(index)
            reader._candidate(event, candidate)
            reply.failure = reply.failure or reader.reply.failure
        if "promptFeedback" in data and (blocked := obj(data["promptFeedback"]).get("blockReason")):
            reply.claimed = as_text(blocked)
            reply.ending = Ending.CONTENT_FILTER
            event.role = Role.ENDING
        if event.framing is WHOLE:
            self.finish_document(event)

    def _candidate(self, event: Event, candidate: Json) -> None:
        reply = self.reply
        started = self.started
        for block in self.blocks(event, obj(candidate.get("content")), "parts"):
            self._part(event, block)
        if self.started and not started and (early := self.ending_slot):
            early.holder.pop(early.key, None)
            reply.claimed = reply.ending = self.ending_slot = None
            self.quirk(early.event, "early-finish", "a finish reason came before the answer")
        if len(candidate) > 1:
            reply.extras.update(candidate)
        earlier = self.ending_slot
        reason = candidate.get("finishReason")
        if reason and type(reason) is int:
            self._numbered_end(event, candidate, "finishReason")
        elif reason:
            self.end(event, candidate, "finishReason")
        if earlier and not self.started and self.ending_slot is not earlier:
            earlier.holder.pop(earlier.key, None)
            self.quirk(earlier.event, "repeated-finish", "the finish reason was sent more than once")

    def settle(self, end: End, events: list[Event]) -> None:
        # The SDK resumes by itself when a stream ends after a token, with no reason.
        if end == "complete" and not self.reply.ending and self.reply.extras.get("continuationToken"):
            self.reply.ending = Ending.PAUSE
        super().settle(end, events)

    def _numbered_end(self, event: Event, holder: Json, key: str) -> None:
        reply = self.reply
        number = holder[key]
        reply.claimed = _REASONS.get(number, str(number))
        if number in _MORE_FILTERS:
            reply.ending = Ending.CONTENT_FILTER
        else:
            reply.ending = endings.meaning(reply.claimed)
        event.role = Role.ENDING
        self.ending_slot = Slot(event, holder, key)

    def _part(self, event: Event, block: Json) -> None:
        if "text" in block and (block["text"] or not block.get("functionCall")):
            part = self.running("reasoning" if block.get("thought") else "text")
            part.native.update(block)
            self.add(event, part, block, "text")
        elif call := obj(block.get("functionCall")):
            self._call(event, block, call)
        elif block.keys() - _NO_CONTENT:
            self.latest = self.open("hosted" if _HOSTED & block.keys() else "opaque", block)
            self.latest.media = "inlineData" in block or "fileData" in block
            self.progress(event, self.latest)

    def _call(self, event: Event, block: Json, call: Json) -> None:
        # A call can go on in parts that carry no name: with more members, or on Vertex with JSON paths.
        if call.get("name") or not (earlier := self.reply.calls):
            part = self.open("call", block, call.get("name"), call.get("id"))
            part.text = as_text(call.get("args", {}))
            part.freeform = bool(call.get("willContinue"))
            self.reply.size += len(part.text)
        else:
            part = earlier[-1]
            if members := obj(call.get("args")):
                part.text = as_text(complete_members(part.text) | members)
                self.reply.size += len(as_text(members))
        part.closed = not call.get("willContinue")
        self.latest = part
        self.progress(event, part)


def _usage(usage: Json) -> Usage | None:
    input = count(usage.get("promptTokenCount"))
    output = count(usage.get("candidatesTokenCount"))
    thoughts = count(usage.get("thoughtsTokenCount")) or 0
    # Gemini leaves out a count of zero.
    if input is None and output is None:
        return None
    tool_results = count(usage.get("toolUsePromptTokenCount")) or 0
    counted = Usage(input, (output or 0) + thoughts, thoughts, usage, extra_input=tool_results)
    return counted.reach(count(usage.get("totalTokenCount")))
