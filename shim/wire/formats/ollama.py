"""Ollama's own API. /api/chat and /api/generate differ only in where the prompt and the output stand."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

from shim.wire import endings, logprobs
from shim.wire.escaping import escaped
from shim.wire.format import Ask, Format
from shim.wire.framing import WHOLE, Event, Framing
from shim.wire.framing.json_framings import NDJSON
from shim.wire.jsonish import Json, as_text, complete_members, count, decode, obj, objs, parse, string
from shim.wire.model import Ending, Failure, Part, Reply, Slot, Usage
from shim.wire.reader import Reader
from shim.wire.terms import ROLES, Message, PastCall, Terms, Tool, stop_sequences
from shim.wire.writing import pieces

_TELLING = {"stream", "options", "keep_alive", "think", "format"}
_SHARED = {"model", "logprobs", "top_logprobs", "truncate", "shift", *_TELLING}
_CHAT = {"messages", "tools", *_SHARED}
_GENERATE = {"prompt", "suffix", "system", "template", "context", "raw", "images", *_SHARED}
# An object, or a gateway's page in its place. The first chunk may end anywhere.
_USUAL_START = re.compile(rb"\{|<(?:$|!|h(?:$|t))", re.IGNORECASE)
_USUAL_KEY = re.compile(rb'"(?:model|created_at|done)"')
_OTHER_PATH = re.compile(r"/api/(?:pull|push|create|copy|delete|blobs/[^/]+)$")
_READ = ("role", "content", "thinking", "tool_calls")
_PLAIN_LINE = 4  # fields: the model, the time, the output and `done`
CREATED_AT = "2025-06-15T00:00:00Z"
_WRITTEN = ("message", "response", "thinking", "done", "done_reason", "prompt_eval_count", "eval_count")
_TEXT_KEYS = {"text": "content", "refusal": "content", "reasoning": "thinking"}


def is_chat(body: Json) -> bool:
    turns = body.get("messages") or []
    return type(turns) is list and all(map(_is_turn, turns)) and _fits(body, _CHAT, bool(turns))


def is_generate(body: Json) -> bool:
    prompt = body.get("prompt") or ""
    return type(prompt) is str and _fits(body, _GENERATE, bool(prompt))


def _is_turn(turn: Any) -> bool:
    if type(turn) is not dict or "role" not in turn or "parts" in turn:
        return False
    return type(turn.get("content") or "") is str


def _fits(body: Json, known: set[str], has_prompt: bool) -> bool:
    """An unknown field is a web app's, unless the rest of the request speaks for Ollama."""
    if not string(body.get("model")):
        return False
    return body.keys() <= known or (has_prompt and not _TELLING.isdisjoint(body))


def load_or_unload(body: Json) -> str:
    """What a request with no prompt does to its model."""
    if body.get("keep_alive") in (0, "0", "0s", "0m", "0h"):
        return "unload"
    return "load"


def read_terms(ask: Ask, body: Json) -> None:
    options = obj(body.get("options"))
    ask.limit = count(options.get("num_predict")) or None  # zero or less is no limit
    ask.stops = stop_sequences(options.get("stop"))
    ask.schema = obj(body.get("format")) or None
    ask.wants_json = bool(ask.schema) or body.get("format") == "json"
    for tool in objs(body.get("tools")):
        function = obj(tool.get("function"))
        ask.tools[string(function.get("name"))] = Tool(obj(function.get("parameters")))


def chat_messages(ask: Ask) -> Iterator[Message]:
    for index, turn in enumerate(ask.history):
        if type(turn) is not dict:
            continue
        role = ROLES.get(string(turn.get("role")).lower(), "user")
        message = Message(role, index, turn, "content", string(turn.get("content")))
        if role == "tool":
            message.call_id = string(turn.get("tool_call_id"))
            message.name = string(turn.get("tool_name") or turn.get("name"))
        elif "tool_calls" in turn:
            message.calls = tuple(map(_past_call, objs(turn["tool_calls"])))
        yield message


def generate_messages(ask: Ask) -> Iterator[Message]:
    body = ask.body
    if system := string(body.get("system")):
        yield Message("system", -1, body, "system", system)
    if prompt := string(body.get("prompt")):
        yield Message("user", -1, body, "prompt", prompt)


def _past_call(call: Json) -> PastCall:
    function = obj(call.get("function"))
    return PastCall(string(call.get("id")), string(function.get("name")), function.get("arguments"))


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


def output(reply: Reply) -> Json:
    fields = dict(reply.extras)
    for part in reply.parts:
        if key := _TEXT_KEYS.get(part.kind):
            fields[key] = fields.get(key, "") + part.text
    if reply.calls:
        fields["tool_calls"] = [_call(call, index) for index, call in enumerate(reply.calls)]
    return fields


def outputs(reply: Reply) -> Iterator[Json]:
    """Text comes in pieces, and each call whole."""
    calls = 0
    for part in reply.parts:
        if part.kind == "call":
            yield {"tool_calls": [_call(part, calls)]}
            calls += 1
        elif key := _TEXT_KEYS.get(part.kind):
            yield from ({key: piece} for piece in pieces(part.text))


def line(ask: Ask, reply: Reply, placed: Json) -> Json:
    model = reply.envelope.get("model", ask.model)
    created = reply.envelope.get("created_at", CREATED_AT)
    return {"model": model, "created_at": created, **placed, "done": False}


def last_line(ask: Ask, reply: Reply, placed: Json) -> Json:
    kept = {key: value for key, value in reply.envelope.items() if key not in _WRITTEN}
    last = line(ask, reply, placed) | kept | {"done": True}
    if reply.claimed:
        last["done_reason"] = reply.claimed
    if usage := reply.usage:
        counts = {"prompt_eval_count": usage.input, "eval_count": usage.output}
        last |= {key: value for key, value in counts.items() if value is not None}
        # Programs divide by these for their tokens a second.
        for key in ("total_duration", "load_duration", "prompt_eval_duration", "eval_duration"):
            last.setdefault(key, 1_000_000)
    return last


def _call(part: Part, index: int) -> Json:
    function = obj(part.native.get("function")) | {"index": index, "name": part.name}
    call = part.native | {"function": function | {"arguments": complete_members(part.text)}}
    if part.id:
        call["id"] = part.id
    return call


TOO_LONG = "the input length exceeds the context length"


class Ollama(Format):
    name = OllamaReader.format_name
    suffix = "/api/chat"
    reader: ClassVar[type[OllamaReader]] = OllamaReader
    streaming = NDJSON
    content_keys = ("messages", "tools", "format")
    call_prefix = "call_"
    provider = "ollama"
    usual_errors: ClassVar = {
        400: ("invalid request", ""),
        401: ("unauthorized", ""),
        404: ("model not found", ""),
        429: ("too many requests", ""),
        500: ("model runner has unexpectedly stopped", ""),
        503: ("server busy, please try again.  maximum pending requests exceeded", ""),
    }

    def recognises(self, body: Json) -> bool:
        return is_chat(body)

    def ask(self, path: str, query: str, body: Json) -> Ask:
        ask = Ask(self, body, model=string(body.get("model")), framing=self.framing(body))
        read_terms(ask, body)
        ask.wants_answer = bool(ask.history)
        return ask

    def framing(self, body: Json) -> Framing:
        if body.get("stream") is False:
            return WHOLE
        return self.streaming

    def messages(self, ask: Ask) -> Iterator[Message]:
        return chat_messages(ask)

    def signed(self, ask: Ask) -> bool:
        return False

    def holds_cut_arguments(self, ask: Ask) -> bool:
        return False

    def with_limit(self, body: Json, limit: int) -> Json:
        return {**body, "options": {**obj(body.get("options")), "num_predict": limit}}

    def identify(self, reply: Reply, unique: str) -> None:
        super().identify(reply, unique)
        del reply.envelope[self.id_key]  # only its calls have ids

    def acknowledgement(self, ask: Ask) -> bytes | None:
        if ask.wants_answer:
            return None
        return self.write(ask, Reply(claimed=load_or_unload(ask.body)))

    def placed(self, output: Json) -> Json:
        """A message's fields, where a line of this endpoint has them."""
        return {"message": {"role": "assistant", "content": "", **output}}

    def whole(self, ask: Ask, reply: Reply) -> Json:
        return last_line(ask, reply, self.placed(output(reply)))

    def events(self, ask: Ask, reply: Reply) -> Iterator[Any]:
        entries = reply.envelope.get("logprobs")
        last = last_line(ask, reply, self.placed(reply.extras))
        if len(reply.parts) == 1 and logprobs.spell(reply.text, entries):
            del last["logprobs"]
            for piece, own in logprobs.streamed(reply.text, entries):
                yield line(ask, reply, self.placed({"content": piece}) | {"logprobs": own})
        else:
            for output in outputs(reply):
                yield line(ask, reply, self.placed(output))
        yield last

    def add_logprobs(self, ask: Ask, reply: Reply) -> None:
        if ask.body.get("logprobs") and reply.text:
            reply.envelope["logprobs"] = logprobs.made_up(reply.text, ask.body.get("top_logprobs"))

    def is_providers(self, path: str, headers: Mapping[str, str]) -> bool:
        return headers.get("User-Agent", "").startswith("ollama") or bool(_OTHER_PATH.search(path))

    def error_body(self, failure: Failure) -> Json:
        return {"error": failure.message or f"status {failure.status}"}  # clients read past an empty one

    def too_long(self, ask: Ask, tokens: int, window: int) -> Failure | None:
        """Ollama cuts a prompt to fit, unless it is told not to."""
        if ask.body.get("truncate") is False:
            return Failure(400, TOO_LONG)
        return None

    def retired(self, ask: Ask, path: str) -> Failure:
        return Failure(404, f"model '{ask.model}' not found")

    def raises(self, event: Event) -> bool:
        return bool(obj(event.data).get("error")) and not event.problem


class OllamaGenerate(Ollama):
    suffix = "/api/generate"
    reader = GenerateReader
    operation = "text_completion"

    def recognises(self, body: Json) -> bool:
        return is_generate(body)

    def ask(self, path: str, query: str, body: Json) -> Ask:
        ask = super().ask(path, query, body)
        ask.wants_answer = bool(body.get("prompt"))
        ask.remote_history = bool(body.get("context"))  # earlier turns, as one model's tokens
        ask.resumes = bool(body.get("suffix"))  # it fills a gap, in which nothing may be missing
        return ask

    def messages(self, ask: Ask) -> Iterator[Message]:
        return generate_messages(ask)

    def placed(self, output: Json) -> Json:
        fields = dict(output)
        return {"response": fields.pop("content", ""), **fields}
