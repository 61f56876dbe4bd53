"""Reads a response in Chat Completions."""

from typing import Any, ClassVar

from shim.wire import endings
from shim.wire.formats.openai_chat.calls import CallReader
from shim.wire.formats.openai_shared import read_usage
from shim.wire.framing import WHOLE, Event, Role
from shim.wire.jsonish import Json, count, obj, objs, string
from shim.wire.model import Ending, Part, Slot

_READ = {"role", "content", "reasoning", "reasoning_content", "refusal", "tool_calls", "function_call"}
_READ_IN_CHOICE = {"index", "delta", "message", "finish_reason", "error"}


class ChatReader(CallReader):
    format_name = "openai-chat"
    spelling: ClassVar = {
        Ending.STOP: "stop",
        Ending.TOOL_CALLS: "tool_calls",
        Ending.LENGTH: "length",
        Ending.CONTENT_FILTER: "content_filter",
    }
    own_endings = frozenset([*spelling.values(), "function_call"])
    marks = ("choices",)
    ends_with_done = True
    _finish_slot: Slot | None = None  # of the one finish reason that the client is to see

    def more_text(self, data: Json) -> Any:
        choices = data.get("choices")
        if type(choices) is not list or len(choices) != 1 or data.get("usage"):
            return None
        if "error" in data or "base_resp" in data or "x_groq" in data:
            return None
        choice = choices[0]
        if type(choice) is not dict or "error" in choice:
            return None
        if choice.get("index") or choice.get("finish_reason") or choice.get("logprobs"):
            return None
        delta = choice.get("delta")
        if type(delta) is dict and len(delta) == 1:
            return delta.get("content")
        return None

    def read(self, event: Event, data: Json) -> None:
        reply = self.reply
        # Azure opens with a chunk of blank fields. A stream with no choices is in some other shape.
        if not reply.envelope.get("id") and ("choices" in data or event.framing is WHOLE):
            reply.envelope = data
        if usage := data.get("usage") or ("x_groq" in data and obj(data["x_groq"]).get("usage")):
            reply.usage = read_usage(obj(usage), "prompt_tokens", "completion_tokens") or reply.usage
        for position, choice in enumerate(objs(data.get("choices"))):
            reader = self.choice(self._index(event, position, choice))
            reader._choice(event, choice)
            reply.failure = reply.failure or reader.reply.failure
        if event.framing is WHOLE:
            self.finish_document(event)

    def _index(self, event: Event, position: int, choice: Json) -> int:
        # Some hosts number the chunks of a single choice.
        if event.framing is WHOLE or self.ask.choices == 1:
            return position
        return count(choice.get("index")) or 0

    def _choice(self, event: Event, choice: Json) -> None:
        # Perplexity sends both: an empty delta in a whole reply, and the message so far in a stream.
        delta = obj(choice.get("delta"))
        message = obj(choice.get("message"))
        if event.framing is WHOLE:
            if delta and not _says_something(message):
                message = delta
            self._message(event, message)
        elif not message or _says_something(delta):
            self._message(event, delta)
        elif "delta" in choice:
            self._message(event, self._news(message))
        else:
            self._message(event, message)
        for key in choice.keys() - _READ_IN_CHOICE:
            if choice[key] is not None:
                _gather(self.reply.beside, key, choice[key])
        if choice.get("finish_reason"):
            self._finish(event, choice)
        if "error" in choice and (found := endings.failure_in(choice)):
            self.fail(event, found)

    def _news(self, message: Json) -> Json:
        """What a copy of the message so far adds to the deltas before it."""
        if not self.reply.parts:
            return message
        if self._calls:
            news = {}
        else:
            news = {"tool_calls": message.get("tool_calls")}
        text = string(message.get("content"))
        known = self.reply.text
        if text.startswith(known):
            news["content"] = text[len(known) :]
        return news

    def _message(self, event: Event, message: Json) -> None:
        for key in ("reasoning_content", "reasoning"):
            if key in message and string(message[key]):
                part = self.running("reasoning")
                part.name = key
                self.add(event, part, message, key)
                break
        if string(message.get("content")):
            self.add(event, self.running("text"), message, "content")
            if len(message) == 1 + ("role" in message):
                return
        for block in self.blocks(event, message, "content"):  # Mistral sends blocks
            if block.get("type") == "thinking":
                for thought in objs(block.get("thinking")):
                    self.add(event, self.running("reasoning"), thought, "text")
            elif "text" in block:
                self.add(event, self.running("text"), block, "text")
            else:
                self.progress(event, self.open("opaque", block))
        if string(message.get("refusal")):
            self.add(event, self.running("refusal"), message, "refusal")
        for call in objs(message.get("tool_calls")):
            self.read_call(event, call)
        if any((legacy := obj(message.get("function_call"))).values()):
            self.read_legacy_call(event, legacy)
        for key in message.keys() - _READ:
            if message[key]:
                self._extra(event, key, message[key])

    def _extra(self, event: Event, key: str, value: Any) -> None:
        _gather(self.reply.extras, key, value)
        if key == "executed_tools":
            self.progress(event, self.open("hosted"))
        elif key == "images" or (key == "audio" and any(obj(value).values())):
            self.latest = self.running("opaque")
            self.latest.media = True
            self.progress(event, self.latest)
        elif key == "reasoning_details" and any(d.get("text") or d.get("data") for d in objs(value)):
            self.progress(event, Part("reasoning"))

    def _finish(self, event: Event, choice: Json) -> None:
        if "native_finish_reason" in choice:
            self._unmask(event, choice)
        self.end(event, choice, "finish_reason")
        if not self._finish_slot and self.ending_slot and self.ending_slot.holder is choice:
            self._finish_slot = self.ending_slot  # the usual case: it is the only one
            return
        slots = [Slot(event, choice, "finish_reason")]
        if self._finish_slot:
            slots.insert(0, self._finish_slot)
        self._finish_slot = None
        for slot in slots:
            if self.ending_slot and slot.holder is self.ending_slot.holder:
                self._finish_slot = slot
            elif event.role is Role.ENDING:
                slot.holder[slot.key] = None
                self.quirk(slot.event, "repeated-finish", "the finish reason was sent more than once")
        if len(slots) > 1 and "role" in (delta := obj(choice.get("delta"))):
            del delta["role"]
            event.edited = True

    def _unmask(self, event: Event, choice: Json) -> None:
        """A router turns a reason that it does not know into `stop`, even a failure's."""
        native = string(choice["native_finish_reason"])
        looks_normal = choice["finish_reason"] in ("stop", "tool_calls")
        if looks_normal and endings.meaning(native) in (Ending.ERROR, Ending.CONTENT_FILTER):
            choice["finish_reason"] = native
            self.quirk(event, "foreign-finish-reason", f"only native_finish_reason says {native}")


def _says_something(message: Json) -> bool:
    return any(value for key, value in message.items() if key != "role")


def _gather(fields: Json, key: str, value: Any) -> None:
    """Add a chunk's share of a field that we only carry along. Lists grow, as logprobs do."""
    if type(value) is list and type(fields.get(key)) is list:
        fields[key].extend(value)
    elif type(value) is list:
        fields[key] = list(value)
    elif key == "logprobs" and type(value) is dict:
        gathered = fields[key] = obj(fields.get(key))
        for name, tokens in value.items():
            if tokens is not None or name not in gathered:
                _gather(gathered, name, tokens)
    else:
        fields[key] = value
