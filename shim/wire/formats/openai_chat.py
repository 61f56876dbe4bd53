"""OpenAI Chat Completions, with Azure and the many compatible hosts."""

import re
import zlib
from collections.abc import Iterator
from typing import Any, ClassVar

from shim.wire import endings, logprobs
from shim.wire.format import Ask, IndexQuirk
from shim.wire.formats.openai_shared import (
    CREATED,
    OpenAIFormat,
    bad_request,
    names_an_agent,
    note_agent,
    read_tool_choice,
    read_usage,
)
from shim.wire.framing import DONE, WHOLE, Event, Role
from shim.wire.jsonish import Json, as_text, count, dumps, obj, objs, parse, string
from shim.wire.model import Ending, Failure, Part, Reply, Slot
from shim.wire.reader import Reader
from shim.wire.rounds import strict_rounds
from shim.wire.terms import ROLES, Message, PastCall, Terms, Tool, content_text, stop_sequences
from shim.wire.writing import pieces

_READ_ONLY = re.compile("search|fetch|retrieval|datetime")  # in the type of a tool that the host runs
# By whether a call is freeform: its type, which is also the key of its body, and the key of its text there.
CALL_KEYS = {False: ("function", "arguments"), True: ("custom", "input")}
_READ = {"role", "content", "reasoning", "reasoning_content", "refusal", "tool_calls", "function_call"}
_READ_IN_CHOICE = {"index", "delta", "message", "finish_reason", "error"}


def read_terms(ask: Ask, body: Json) -> None:
    ask.limit = count(body.get("max_completion_tokens")) or count(body.get("max_tokens"))
    ask.stops = stop_sequences(body.get("stop"))
    ask.choices = count(body.get("n")) or 1
    ask.wants_usage = not ask.stream or obj(body.get("stream_options")).get("include_usage") is True
    ask.turns = len(ask.history)
    if contract := obj(body.get("response_format")):
        ask.wants_json = contract.get("type") in ("json_object", "json_schema")
        ask.schema = obj(obj(contract.get("json_schema")).get("schema")) or None
    if names_an_agent(body):
        note_agent(ask)
    if "tools" in body or "functions" in body:
        _read_tools(ask, body)
    if choice := body.get("tool_choice") or body.get("function_call"):
        read_tool_choice(ask, choice)


def _read_tools(ask: Ask, body: Json) -> None:
    for tool in objs(body.get("tools")) + [{"function": f} for f in objs(body.get("functions"))]:
        if function := obj(tool.get("function")):
            schema = obj(function.get("parameters"))
            ask.tools[string(function.get("name"))] = Tool(schema, function.get("strict") is True)
        elif custom := obj(tool.get("custom")):
            ask.tools[string(custom.get("name"))] = Tool(None)
        else:
            ask.unlisted_tools = True
            ask.repeatable = ask.repeatable and bool(_READ_ONLY.search(string(tool.get("type"))))


def messages(ask: Ask) -> list[Message]:
    read = []
    # This runs for each of hundreds of messages, so the usual shapes take no further call.
    for index, turn in enumerate(ask.history):
        try:
            role = ROLES[turn["role"]]
        except (KeyError, TypeError):
            if type(turn) is not dict:
                continue
            role = "user"
        text = turn.get("content") or ""
        if type(text) is not str:
            text = content_text(text)
        if role == "tool":
            id = turn.get("tool_call_id", "")
            name = turn.get("name", "")
            if type(id) is not str or type(name) is not str:
                id = string(id)
                name = string(name)
            read.append(Message(role, index, turn, "content", text, (), id, name))
        elif "tool_calls" in turn:
            read.append(Message(role, index, turn, "content", text, _past_calls(turn["tool_calls"])))
        elif "function_call" in turn and (legacy := turn["function_call"]):
            read.append(Message(role, index, turn, "content", text, _past_calls([{"function": legacy}])))
        else:
            read.append(Message(role, index, turn, "content", text))
    return read


def _past_calls(calls: Any) -> tuple[PastCall, ...]:
    if type(calls) is not list:
        return ()
    past: list[PastCall] = []
    for call in calls:
        if type(call) is dict:
            function = call.get("function") or call.get("custom")
            if type(function) is not dict:
                function = {}
            id = call.get("id")
            name = function.get("name")
            if type(id) is not str or type(name) is not str:
                id = string(id)
                name = string(name)
            past.append(PastCall(id, name, function.get("arguments") or function.get("input")))
    return tuple(past)


class CallReader(Reader):
    def __init__(self, ask: Terms, status: int = 200, keep_text: bool = False) -> None:
        super().__init__(ask, status, keep_text)
        self._calls: list[Part] = []
        self._by_index: dict[int | None, int] = {}
        self._by_id: dict[str, int] = {}

    def relabel(self, ending: Ending) -> bool:
        if ending is Ending.TOOL_CALLS and any("legacy" in call.native for call in self._calls):
            return False
        return super().relabel(ending)

    def read_legacy_call(self, event: Event, function: Json) -> None:
        if not self.reply.calls:
            self._calls.insert(0, self.open("call", {"legacy": True}, function.get("name")))
        self.add(event, self._calls[0], function, "arguments")
        self.progress(event, self._calls[0])

    def read_call(self, event: Event, call: Json) -> None:
        custom = call.get("type") == "custom" or ("custom" in call and "function" not in call)
        holder, key = CALL_KEYS[custom]
        function = obj(call.get(holder))
        if type(function.get(key)) in (dict, list):
            function[key] = as_text(function[key])
            self.quirk(event, "arguments-not-a-string", "arguments came as a JSON value, not as text")
        if event.framing is WHOLE:
            position = None
        else:
            position = self._continued(call, function)
        if position is None or self._calls[position].kind != "call":
            if not (function.get("name") or function.get(key)):
                self._set_aside(event, call, position)
                return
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
        self.progress(event, self._calls[position])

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


def _give_type(call: Json, custom: bool) -> None:
    """The npm SDK's stream helper raises on a call without one, so a repaired call would still be lost."""
    if not call.get("type"):
        call["type"] = "custom" if custom else "function"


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


def whole(ask: Ask, reply: Reply) -> Json:
    message = {**reply.extras, "role": "assistant", "content": reply.text if reply.of("text") else None}
    for part in reply.of("reasoning") + reply.of("refusal"):
        message[_key(part)] = message.get(_key(part), "") + part.text
    if call := _legacy_call(ask, reply):
        message["function_call"] = {"name": call.name, "arguments": call.text}
    elif reply.calls:
        message["tool_calls"] = [_written_call(call, call.text) for call in reply.calls]
    choice = {**reply.beside, "index": 0, "message": message, "finish_reason": _finish(ask, reply)}
    return {**_head(ask, reply, "chat.completion"), "choices": [choice], **_written_usage(reply)}


def events(ask: Ask, reply: Reply) -> Iterator[Any]:
    head = _head(ask, reply, "chat.completion.chunk")

    def chunk(delta: Json, finish: str | None = None) -> Json:
        return {**head, "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}

    yield chunk({**reply.extras, "role": "assistant", "content": ""})
    beside = dict(reply.beside)
    entries = obj(beside.get("logprobs")).get("content")
    for part in reply.parts:
        if part.kind == "text" and logprobs.spell(part.text, entries):
            beside.pop("logprobs", None)
            for piece, own in logprobs.streamed(part.text, entries):
                written = chunk({"content": piece})
                written["choices"][0]["logprobs"] = reply.beside["logprobs"] | {"content": own}
                yield written
        elif part.kind in ("text", "reasoning", "refusal"):
            yield from (chunk({_key(part): piece}) for piece in pieces(part.text))
    yield from map(chunk, _call_deltas(ask, reply))
    ending = chunk({}, _finish(ask, reply))
    ending["choices"][0] |= beside
    yield ending
    if reply.usage and ask.wants_usage:
        yield {**head, "choices": [], **_written_usage(reply)}
    yield DONE


def _call_deltas(ask: Ask, reply: Reply) -> Iterator[Json]:
    if legacy := _legacy_call(ask, reply):
        yield {"function_call": {"name": legacy.name, "arguments": ""}}
        yield from ({"function_call": {"arguments": piece}} for piece in pieces(legacy.text))
        return
    for index, call in enumerate(reply.calls):
        yield {"tool_calls": [{"index": index, **_written_call(call, "")}]}
        holder, key = CALL_KEYS[call.freeform]
        for piece in pieces(call.text):
            yield {"tool_calls": [{"index": index, holder: {key: piece}}]}


def _legacy_call(ask: Ask, reply: Reply) -> Part | None:
    """A client that declares `functions` reads only `function_call`. A provider's own call keeps its form."""
    if len(reply.calls) != 1:
        return None
    call = reply.calls[0]
    declares_functions = ask.body.get("functions") and not ask.body.get("tools")
    if "legacy" in call.native or (declares_functions and not call.native):
        return call
    return None


def _finish(ask: Ask, reply: Reply) -> str | None:
    if reply.claimed == "tool_calls" and _legacy_call(ask, reply):
        return "function_call"
    return reply.claimed


def _key(part: Part) -> str:
    return {"text": "content", "refusal": "refusal"}.get(part.kind) or part.name or "reasoning_content"


def _head(ask: Ask, reply: Reply, object: str) -> Json:
    kept = {key: value for key, value in reply.envelope.items() if key not in ("choices", "usage", "x_groq")}
    return {"id": "chatcmpl-shim", "created": 0, "model": ask.model, **kept, "object": object}


def _written_call(call: Part, text: str) -> Json:
    kind, key = CALL_KEYS[call.freeform]
    kept = {name: value for name, value in call.native.items() if name not in ("index", "legacy")}
    return {**kept, "id": call.id, "type": kind, kind: {"name": call.name, key: text}}


def _written_usage(reply: Reply) -> Json:
    if not (usage := reply.usage):
        return {}
    counts = {"prompt_tokens": usage.input, "completion_tokens": usage.output, "total_tokens": usage.total}
    details = {"completion_tokens_details": {"reasoning_tokens": usage.reasoning}}
    return {"usage": usage.native or counts | details}


def unpaired(ask: Ask) -> Failure | None:
    for round in strict_rounds(ask.messages):
        for result in round.orphans:
            if result.holder["role"] == "function":  # the older form, which has no ids to pair
                continue
            if round.calls:
                return bad_request(
                    f"Invalid parameter: 'tool_call_id' of '{result.call_id}' "
                    "not found in 'tool_calls' of previous message.",
                    f"messages.[{result.index}].tool_call_id",
                )
            return bad_request(
                "Invalid parameter: messages with role 'tool' must be a response "
                "to a preceeding message with 'tool_calls'.",  # OpenAI's spelling
                f"messages.[{result.index}].role",
            )
        if round.unanswered:
            following = (round.answers or round.turn)[-1].index + 1
            return bad_request(
                "An assistant message with 'tool_calls' must be followed by tool messages responding to each "
                "'tool_call_id'. The following tool_call_ids did not have response messages: "
                + ", ".join(round.unanswered),
                f"messages.[{following}].role" if following < len(ask.history) else "messages",
            )
    return None


class OpenAIChat(OpenAIFormat):
    name = ChatReader.format_name
    suffix = "/chat/completions"
    reader = ChatReader
    choices_key = "choices"
    distinctive_path = True
    content_keys = ("messages", "tools", "functions", "response_format")
    id_prefix = "chatcmpl-"

    messages = staticmethod(messages)
    whole = staticmethod(whole)
    events = staticmethod(events)
    unpaired = staticmethod(unpaired)

    def recognises(self, body: Json) -> bool:
        return type(body.get("messages")) is list or "model" in body

    def ask(self, path: str, query: str, body: Json) -> Ask:
        ask = Ask(self, body, model=string(body.get("model")), framing=self.framing(body))
        read_terms(ask, body)
        return ask

    def signed(self, ask: Ask) -> bool:
        turns = objs(ask.history)
        details = [detail for turn in turns for detail in objs(turn.get("reasoning_details"))]
        calls = [call for turn in turns for call in objs(turn.get("tool_calls"))]
        return any(d.get("signature") or d.get("data") for d in details) or any(
            call.get("extra_content") for call in calls
        )

    def with_limit(self, body: Json, limit: int) -> Json:
        """In the client's own spelling. The hosts that have a default limit all know the older one."""
        named = [key for key in ("max_completion_tokens", "max_tokens") if body.get(key) is not None]
        return body | dict.fromkeys(named or ["max_tokens"], limit)

    def too_long(self, ask: Ask, tokens: int, window: int) -> Failure | None:
        message = (
            f"This model's maximum context length is {window} tokens. However, your messages resulted in "
            f"{tokens} tokens. Please reduce the length of the messages."
        )
        return bad_request(message, "messages", "context_length_exceeded")

    def identify(self, reply: Reply, unique: str) -> None:
        super().identify(reply, unique)
        reply.envelope["created"] = CREATED

    def add_logprobs(self, ask: Ask, reply: Reply) -> None:
        if ask.body.get("logprobs"):
            entries = logprobs.made_up(reply.text, ask.body.get("top_logprobs"))
            reply.beside["logprobs"] = {"content": entries or None, "refusal": None}

    def misindex(self, event: Event, how: IndexQuirk) -> bool:
        deltas = [obj(choice.get("delta")) for choice in objs(event.data.get("choices"))]
        calls = [call for delta in deltas for call in objs(delta.get("tool_calls"))]
        before = dumps(calls)
        for call in calls:
            if type(call.get("index")) is not int:
                continue
            if how == "missing":
                del call["index"]
            elif how == "shifted":
                call["index"] += 1
            else:
                call["index"] = 0
        return dumps(calls) != before


def sample_request(stream: bool, tool: str | None) -> tuple[str, Json]:
    """The URL and the body of a small Chat request, to show faults on."""
    body: Json = {"model": "any", "messages": [{"role": "user", "content": "Any news?"}], "max_tokens": 1000}
    if stream:
        body |= {"stream": True, "stream_options": {"include_usage": True}}
    if tool:
        schema = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}
        body["tools"] = [{"type": "function", "function": {"name": tool, "parameters": schema}}]
    return "https://api.openai.com/v1/chat/completions", body
