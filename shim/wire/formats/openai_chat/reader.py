"""Reads a response in Chat Completions."""

import zlib
from typing import Any, ClassVar

from shim.wire import endings
from shim.wire.formats.openai_shared import read_usage
from shim.wire.framing import WHOLE, Event, Role
from shim.wire.jsonish import Json, as_text, count, dumps, obj, objs, parse, string
from shim.wire.model import Ending, Part, Slot
from shim.wire.reader import Reader
from shim.wire.terms import Terms

_READ = {"role", "content", "reasoning", "reasoning_content", "refusal", "tool_calls", "function_call"}
_READ_IN_CHOICE = {"index", "delta", "message", "finish_reason", "error"}


class ChatReader(Reader):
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

    def __init__(self, ask: Terms, status: int = 200, keep_text: bool = False) -> None:
        super().__init__(ask, status, keep_text)
        self._calls: list[Part] = []
        self._by_index: dict[int | None, int] = {}
        self._by_id: dict[str, int] = {}
        self._finishes: list[Slot] = []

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
        if not reply.envelope.get("id"):  # Azure opens with a chunk of blank fields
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
        for block in objs(message.get("content")):  # Mistral sends blocks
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
            self._call(event, call)
        if any((legacy := obj(message.get("function_call"))).values()):
            self._legacy_call(event, legacy)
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

    def _legacy_call(self, event: Event, function: Json) -> None:
        if not self.reply.calls:
            self._calls.insert(0, self.open("call", {"legacy": True}, function.get("name")))
        self.add(event, self._calls[0], function, "arguments")
        self.progress(event, self._calls[0])

    def _call(self, event: Event, call: Json) -> None:
        custom = call.get("type") == "custom" or ("custom" in call and "function" not in call)
        if custom:
            function = obj(call.get("custom"))
            key = "input"
        else:
            function = obj(call.get("function"))
            key = "arguments"
        if type(function.get(key)) in (dict, list):
            function[key] = as_text(function[key])
            self.quirk(event, "arguments-not-a-string", "arguments came as a JSON value, not as text")
        if event.framing is WHOLE:
            position = None
        else:
            position = self._continued(call, function)
        if position is None or self._calls[position].kind != "call":
            if not (function.get("name") or function.get(key)):
                return self._set_aside(event, call, position)
            position = self._open_call(event, call, function, custom, position)
        else:
            self._drop_repeated_identity(event, self._calls[position], call, function)
        if event.framing is not WHOLE:
            self._by_index[count(call.get("index"))] = self._by_index[None] = position
            if call.get("index") != position:
                detail = f"call {position} has index {call.get('index')}"
                call["index"] = position
                if call.get("id"):  # only the first fragment keeps its id, and only it takes a type
                    _give_type(call, custom)
                self.quirk(event, "tool-call-index", detail[:80])
        self.add(event, self._calls[position], function, key)
        return self.progress(event, self._calls[position])

    def _set_aside(self, event: Event, call: Json, position: int | None) -> None:
        """A blank entry, or one of a type that we don't know. It still takes up a place in the list."""
        if position is None:
            position = self._by_index[count(call.get("index"))] = len(self._calls)
            self._calls.append(Part("bookkeeping"))
        part = self._calls[position]
        if part.kind == "bookkeeping" and call.get("type") not in (None, "", "function", "custom"):
            part.kind = "opaque"
            part.native = call
            self.reply.parts.append(part)
        part.id = part.id or string(call.get("id"))
        if part.kind == "opaque":
            self.progress(event, part)

    def _continued(self, call: Json, function: Json) -> int | None:
        """The call that a fragment continues. Hosts share, omit and skip indexes, so ids count too."""
        id = string(call.get("id"))
        index = count(call.get("index"))
        position = self._by_index.get(index)
        if not function.get("name"):
            if position is None or (index is None and id in self._by_id):
                return self._by_id.get(id)
            return position
        if position is None:
            return None
        current = self._calls[position]
        if current.kind != "call":
            if current.kind == "bookkeeping":
                return position
            return None
        if id and id != current.id and current.native.get("id") == current.id:
            return self._by_id.get(id)
        restarts = string(function.get("arguments")).startswith("{") and current.tail(1) == "}"
        if restarts and not id and parse(current.text).state == "whole":
            return None
        return position

    def _open_call(self, event: Event, call: Json, function: Json, custom: bool, position: int | None) -> int:
        """`position` is that of an entry that has been blank so far."""
        if position is None:
            position = len(self._calls)
            self._calls.append(Part("bookkeeping"))
        id = call.get("id") or self._calls[position].id
        part = self._calls[position] = self.open("call", dict(call), function.get("name"), id)
        part.freeform = custom
        if not part.id or part.id in self._by_id:
            # Derived, not random, so that one response always gives the same bytes.
            seed = dumps([self.reply.envelope.get("id"), self.ask.turns, part.name])
            part.id = call["id"] = f"call_{zlib.crc32(seed):08x}{position}"
            _give_type(call, custom)
            self.quirk(event, "tool-call-id", f"the call to {part.name[:64]} has no id of its own")
        self._by_id[part.id] = position
        return position

    def _drop_repeated_identity(self, event: Event, part: Part, call: Json, function: Json) -> None:
        # Stream helpers join every id and name that they see, and other clients keep the last one.
        if type(call.get("id")) is str:
            del call["id"]
            self.quirk(event, "tool-call-id", "a later fragment of a call carries an id")
        if function.get("name") in ("", part.name):
            del function["name"]
            self.quirk(event, "tool-call-id", "a later fragment of a call carries a name")
        part.name += string(function.get("name"))

    def _finish(self, event: Event, choice: Json) -> None:
        if "native_finish_reason" in choice:
            self._unmask(event, choice)
        self.end(event, choice, "finish_reason")
        slots = [*self._finishes, Slot(event, choice, "finish_reason")]
        self._finishes = []
        for slot in slots:
            if self.ending_slot and slot.holder is self.ending_slot.holder:
                self._finishes.append(slot)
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

    def relabel(self, ending: Ending) -> bool:
        if ending is Ending.TOOL_CALLS and any("legacy" in call.native for call in self._calls):
            return False
        return super().relabel(ending)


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


def _give_type(call: Json, custom: bool) -> None:
    """The npm SDK's stream helper raises on a call without one, so a repaired call would still be lost."""
    if not call.get("type"):
        call["type"] = "custom" if custom else "function"
