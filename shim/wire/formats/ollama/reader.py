"""Reads a response from Ollama. A whole one is the last line of a stream, with all the output in it."""

import re
from typing import Any, ClassVar

from shim.wire import endings
from shim.wire.escaping import escaped
from shim.wire.framing import Event
from shim.wire.jsonish import Json, as_text, count, decode, obj, objs, parse
from shim.wire.model import Ending, Slot, Usage
from shim.wire.reader import Reader
from shim.wire.terms import Terms

# An object, or a gateway's page in its place. The first chunk may end anywhere.
_USUAL_START = re.compile(rb"\{|<(?:$|!|h(?:$|t))", re.IGNORECASE)
_USUAL_KEY = re.compile(rb'"(?:model|created_at|done)"')
_READ = ("role", "content", "thinking", "tool_calls")
_PLAIN_LINE = 4  # fields: the model, the time, the output and `done`


class OllamaReader(Reader):
    format_name = "ollama"
    # Ollama has no filter, and its clients take any word as the reason.
    spelling: ClassVar = {
        Ending.STOP: "stop",
        Ending.TOOL_CALLS: "stop",
        Ending.LENGTH: "length",
        Ending.CONTENT_FILTER: "content_filter",
    }
    own_endings = frozenset(spelling.values())
    marks = ("done", "created_at")
    text_key = "content"

    def __init__(self, ask: Terms, status: int = 200, keep_text: bool = False) -> None:
        super().__init__(ask, status, keep_text)
        self._ours: bool | None = None  # until the response has shown whether it is Ollama's

    def output(self, data: Json) -> Json:
        """The object that holds a line's output."""
        return obj(data.get("message"))

    def is_foreign(self, content_type: str = "") -> bool:
        if self._ours is None and self.reply.status < 300:
            head = self.framer.head
            starts_otherwise = head and not _USUAL_START.match(head)
            if starts_otherwise or self.reply.status > 200 or "event-stream" in content_type:
                self._disown()
        return self._ours is False

    def take(self, event: Event) -> Event:
        if self._ours is None and not self.is_foreign() and event.raw.strip():
            if self.reply.status >= 300 or self._could_be_ours(event):
                self._ours = True
            else:
                self._disown()
        if self._ours is False:
            return event
        return super().take(event)

    def _could_be_ours(self, first: Event) -> bool:
        if first.data is None:
            is_page = self.framer.head.startswith(b"<")
            was_cut = not first.raw.endswith(b"\n") and parse(decode(first.raw)).state == "cut"
            return is_page or was_cut or len(set(_USUAL_KEY.findall(first.raw))) > 1
        data = obj(first.data)
        if endings.failure_in(data):
            return True
        if "done" in data and self.text_key in self.output(data):
            return True
        return "model" in data and "created_at" in data and "done" in data

    def _disown(self) -> None:
        """A web app's own answer has its own way to end, and none of it is ours to judge."""
        self._ours = False
        self.open("opaque", {"type": "foreign"})
        self.reply.terminated = True

    def more_text(self, data: Json) -> Any:
        message = data.get("message")
        is_plain = len(data) == _PLAIN_LINE and data.get("done") is False
        if is_plain and type(message) is dict and len(message) == 2 and "role" in message:
            return message.get("content")
        return None

    def read(self, event: Event, data: Json) -> None:
        self.reply.envelope = data
        output = self.output(data)
        if output.get("thinking"):
            self.add(event, self.running("reasoning"), output, "thinking")
        if output.get(self.text_key):
            self.add(event, self.running("text"), output, self.text_key)
        for call in objs(output.get("tool_calls")):
            self._call(event, call)
        if output.get("images") or data.get("image") or "completed" in data:  # an image, or a step of one
            self.latest = self.running("opaque")
            self.latest.media = True
            self.progress(event, self.latest)
        if output is not data:
            self.reply.extras.update({key: value for key, value in output.items() if key not in _READ})
        if data.get("done") is True:
            self._done(event, data)

    def _call(self, event: Event, call: Json) -> None:
        function = obj(call.get("function"))
        arguments = function.get("arguments")
        if type(arguments) is str and type(decoded := parse(escaped(arguments)).value) is dict:
            function["arguments"] = arguments = decoded
            self.quirk(event, "double-encoded-arguments", "arguments came as text, which clients refuse")
        part = self.latest = self.open("call", call, function.get("name"), call.get("id"))
        part.text = as_text(arguments)
        part.closed = True
        self.reply.size += len(part.text)
        self.progress(event, part)

    def _done(self, event: Event, data: Json) -> None:
        reply = self.reply
        input = count(data.get("prompt_eval_count"))
        output = count(data.get("eval_count"))
        if input is not None or output is not None:
            reply.usage = Usage(input, output or 0)  # Ollama leaves out a count of zero
        self.ending_slot = Slot(event, data, "done_reason")  # even if it is absent, a cut can be told there
        if data.get("done_reason") in ("load", "unload"):
            reply.claimed = data["done_reason"]
            reply.ending = Ending.STOP
        else:
            self.end(event, data, "done_reason")
        self.finish_document(event)


class GenerateReader(OllamaReader):
    text_key = "response"

    def output(self, data: Json) -> Json:
        return data

    def more_text(self, data: Json) -> Any:
        if len(data) == _PLAIN_LINE and data.get("done") is False:
            return data.get("response")
        return None
