"""Amazon Bedrock's Converse and ConverseStream."""

from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple
from urllib.parse import quote

from shim.wire.format import Ask
from shim.wire.formats.anthropic import is_harmless
from shim.wire.formats.bedrock_shared import BedrockFormat, failure_in
from shim.wire.framing import EVENT_STREAM, WHOLE, Event, Role
from shim.wire.jsonish import Json, as_text, complete_members, count, obj, objs, parse, string
from shim.wire.model import Ending, Failure, Part, PartKind, Reply, Usage
from shim.wire.reader import Reader
from shim.wire.rounds import merged_rounds
from shim.wire.terms import ROLES, Message, PastCall, Terms, Tool, stop_sequences
from shim.wire.writing import pieces

_READ_ONLY_TOOLS = ("nova_grounding",)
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
_WRITTEN_ANEW = ("output", "stopReason", "usage")
_WITH_THE_ENDING = ("stopReason", "additionalModelResponseFields")
_BEFORE_MODEL = "/model/"


def read_terms(ask: Ask, body: Json) -> None:
    inference = obj(body.get("inferenceConfig"))
    native = obj(body.get("additionalModelRequestFields"))  # in the model's own terms
    ask.limit = count(inference.get("maxTokens"))
    ask.stops = stop_sequences(inference.get("stopSequences") or native.get("stop_sequences"))
    contract = obj(obj(body.get("outputConfig")).get("textFormat"))
    if contract.get("type") == "json_schema":
        ask.wants_json = True
        schema = obj(obj(contract.get("structure")).get("jsonSchema")).get("schema")
        ask.schema = obj(parse(as_text(schema)).value) or None
    # A managed prompt keeps its own messages and tools at the provider.
    ask.remote_history = ":prompt/" in ask.model
    ask.unlisted_tools = ask.remote_history or "tools" in native or "mcp_servers" in native
    ask.repeatable = not native.get("mcp_servers") and all(map(is_harmless, objs(native.get("tools"))))
    config = obj(body.get("toolConfig"))
    for tool in objs(config.get("tools")):
        _read_tool(ask, tool)
    choice = obj(config.get("toolChoice"))
    if "tool" in choice:
        ask.tool_choice = "named"
        ask.allowed_tools = (string(obj(choice["tool"]).get("name")),)
    elif "any" in choice:
        ask.tool_choice = "required"


def messages(ask: Ask) -> Iterator[Message]:
    if text := _text(ask.body.get("system")):
        yield Message("system", -1, ask.body, "system", text)
    for index, turn in enumerate(ask.history):
        if type(turn) is not dict:
            continue
        calls = []
        has_results = False
        for block in objs(turn.get("content")):
            call = obj(block.get("toolUse"))
            result = obj(block.get("toolResult"))
            if call and call.get("type") != "server_tool_use":
                id = string(call.get("toolUseId"))
                calls.append(PastCall(id, string(call.get("name")), call.get("input")))
            elif result and turn.get("role") != "assistant":  # whose results are of the provider's tools
                has_results = True
                id = string(result.get("toolUseId"))
                yield Message("tool", index, result, "content", _text(result.get("content")), call_id=id)
        text = _text(turn.get("content"))
        if text or not has_results:
            role = ROLES.get(string(turn.get("role")), "user")
            yield Message(role, index, turn, "content", text, tuple(calls))


def _read_tool(ask: Ask, tool: Json) -> None:
    if spec := obj(tool.get("toolSpec")):
        schema = obj(obj(spec.get("inputSchema")).get("json")) or None
        ask.tools[string(spec.get("name"))] = Tool(schema, spec.get("strict") is True)
    elif "cachePoint" not in tool:
        ask.unlisted_tools = True
        if obj(tool.get("systemTool")).get("name") not in _READ_ONLY_TOOLS:
            ask.repeatable = False


def _text(content: Any) -> str:
    return "\n".join(filter(None, map(_block_text, objs(content))))


def _block_text(block: Json) -> str:
    if "json" in block:
        return as_text(block["json"])
    if "guardContent" in block:
        return string(obj(obj(block["guardContent"]).get("text")).get("text"))
    if "citationsContent" in block:
        cited = objs(obj(block["citationsContent"]).get("content"))
        return "".join([string(piece.get("text")) for piece in cited])
    return string(block.get("text"))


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
        read = count(usage.get("cacheReadInputTokens")) or 0
        written = count(usage.get("cacheWriteInputTokens")) or 0
        if input is not None:
            input += read + written
        if input is not None or output is not None:
            counted = Usage(input, output, native=usage, cache_read=read, cache_write=written)
            for detail in objs(usage.get("cacheDetails")):
                if detail.get("ttl") == "1h":
                    counted.cache_write_1h += count(detail.get("inputTokens")) or 0
            self.reply.usage = counted.reach(count(usage.get("totalTokens")))


def _kind(block: Json) -> PartKind:
    """A block or a delta is a union: its one key names its kind. Gateways add the others as null."""
    return next((kind for key, kind in _KINDS.items() if block.get(key) is not None), "opaque")


class Named(NamedTuple):
    """An event, whose payload does not say what it is."""

    name: str
    payload: Json


def whole(ask: Ask, reply: Reply) -> Json:
    message = {"role": "assistant", "content": [_block(part) for part in reply.parts]}
    return {"output": {"message": message}, **_fields(reply)}


def events(ask: Ask, reply: Reply) -> Iterator[Named]:
    yield Named("messageStart", {"role": "assistant"})
    for index, part in enumerate(reply.parts):
        place = {"contentBlockIndex": index}
        start, deltas = _streamed(part)
        if start:
            yield Named("contentBlockStart", {**place, "start": start})
        for delta in deltas:
            yield Named("contentBlockDelta", {**place, "delta": delta})
        yield Named("contentBlockStop", place)
    fields = _fields(reply)
    yield Named("messageStop", {key: fields.pop(key) for key in _WITH_THE_ENDING if key in fields})
    yield Named("metadata", fields)


def _fields(reply: Reply) -> Json:
    kept = {key: value for key, value in reply.envelope.items() if key not in _WRITTEN_ANEW}
    fields = {"stopReason": reply.claimed, "metrics": {"latencyMs": 0}, **kept}
    if usage := reply.usage:
        counts = {"inputTokens": usage.input, "outputTokens": usage.output, "totalTokens": usage.total}
        fields["usage"] = usage.native or counts
    return fields


def _block(part: Part) -> Json:
    if part.kind in ("text", "refusal"):
        if cited := obj(part.native.get("citationsContent")):
            return {"citationsContent": {**cited, "content": [{"text": part.text}]}}
        return {"text": part.text}
    if part.kind == "reasoning":
        thought = obj(part.native.get("reasoningContent"))
        if "redactedContent" not in thought:
            thought = {"reasoningText": {**obj(thought.get("reasoningText")), "text": part.text}}
        return {"reasoningContent": thought}
    if part.kind == "call" or (part.text and "toolUse" in part.native):
        call = {**obj(part.native.get("toolUse")), "toolUseId": part.id, "name": part.name}
        return {"toolUse": {**call, "input": complete_members(part.text)}}
    return part.native


def _streamed(part: Part) -> tuple[Json | None, list[Json]]:
    """A block's opening, if its kind has one, and its deltas."""
    block = _block(part)
    if part.kind in ("text", "refusal"):
        texts: list[Json] = [{"text": piece} for piece in pieces(part.text) or [""]]
        citations = objs(obj(block.get("citationsContent")).get("citations"))
        return None, texts + [{"citation": citation} for citation in citations]
    if part.kind == "reasoning":
        return None, [{"reasoningContent": piece} for piece in _thoughts(block["reasoningContent"])]
    if call := obj(block.get("toolUse")):
        text = part.text or as_text(call.get("input"))
        return {"toolUse": _without(call, "input")}, [{"toolUse": {"input": p}} for p in pieces(text)]
    if result := obj(block.get("toolResult")):
        return {"toolResult": _without(result, "content")}, [{"toolResult": objs(result.get("content"))}]
    return None, [block]


def _thoughts(thought: Json) -> Iterator[Json]:
    if "redactedContent" in thought:
        yield thought
        return
    for piece in pieces(thought["reasoningText"]["text"]):
        yield {"text": piece}
    if signature := thought["reasoningText"].get("signature"):
        yield {"signature": signature}


def _without(fields: Json, key: str) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if name != key}


def unpaired(ask: Ask) -> Failure | None:
    for round in merged_rounds(ask.messages):
        if not round.answers:
            continue
        place = f"messages.{round.answers[0].index}.content"
        if len(round.results) > len(round.calls):
            return Failure(
                400,
                f"The number of toolResult blocks at {place} exceeds the number of toolUse blocks "
                "of previous turn.",
            )
        if round.unanswered:
            ids = ", ".join(round.unanswered)
            return Failure(400, f"Expected toolResult blocks at {place} for the following Ids: {ids}")
    return None


class BedrockConverse(BedrockFormat):
    name = ConverseReader.format_name
    reader = ConverseReader
    streaming = EVENT_STREAM
    suffix = "/converse"
    content_keys = ("messages", "system", "toolConfig", "outputConfig", "promptVariables")
    index_key = "contentBlockIndex"
    call_prefix = "tooluse_"
    names_stop_sequences = True

    messages = staticmethod(messages)
    whole = staticmethod(whole)
    events = staticmethod(events)
    unpaired = staticmethod(unpaired)

    def matches(self, path: str) -> bool:
        return path.endswith(("/converse", "/converse-stream")) and bool(_split(path)[1])

    def endpoint(self, path: str) -> str:
        _, model, operation = _split(path)
        return f"{_BEFORE_MODEL}{model}/{operation}"

    def ask(self, path: str, query: str, body: Json) -> Ask:
        _, model, operation = _split(path)
        ask = Ask(self, body, model=model)
        if operation == "converse-stream":
            ask.framing = self.streaming
        read_terms(ask, body)
        return ask

    def with_model(self, path: str, body: Json, model: str) -> tuple[str, Json]:
        base, _, operation = _split(path)
        return f"{base}{_BEFORE_MODEL}{quote(model, safe='')}/{operation}", body

    def with_limit(self, body: Json, limit: int) -> Json:
        return {**body, "inferenceConfig": {**obj(body.get("inferenceConfig")), "maxTokens": limit}}

    def rewrite_message(self, message: Message, text: str) -> None:
        message.holder[message.key] = [{"text": text}]
        message.text = text

    def signed(self, ask: Ask) -> bool:
        blocks = [block for turn in objs(ask.history) for block in objs(turn.get("content"))]
        thoughts = [obj(block.get("reasoningContent")) for block in blocks]
        return any(t.get("redactedContent") or obj(t.get("reasoningText")).get("signature") for t in thoughts)

    def holds_cut_arguments(self, ask: Ask) -> bool:
        return ask.stream

    def event_name(self, frame: Any) -> str:
        if isinstance(frame, Named):
            return frame.name
        return ""

    def enveloped(self, frame: Any) -> Any:
        if isinstance(frame, Named):
            return frame.payload
        return frame

    def identify(self, reply: Reply, unique: str) -> None:
        super().identify(reply, unique)
        del reply.envelope[self.id_key]  # only its calls have ids


def _split(path: str) -> tuple[str, str, str]:
    """What stands before the model, the model, and the operation. An ARN has slashes of its own."""
    start, _, operation = path.rstrip("/").rpartition("/")
    base, found, model = start.rpartition(_BEFORE_MODEL)
    if not found:
        return start, "", operation
    return base, model, operation
