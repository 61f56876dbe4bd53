"""Anthropic Messages."""

from collections.abc import Iterator
from typing import Any, ClassVar

from shim.wire.ask import ROLES, TRUE, Ask, Message, PastCall, Tool, content_text, stop_sequences
from shim.wire.format import Format, pieces
from shim.wire.framing import Event, Role
from shim.wire.jsonish import Json, as_text, complete_members, count, loads, obj, objs, string
from shim.wire.model import Ending, Failure, Part, PartKind, Reply, Usage
from shim.wire.reader import Reader

_CLIENT_TOOLS = ("custom", "bash_", "text_editor_", "computer_", "browser_", "memory_", "wait")
_READ_ONLY_TOOLS = ("web_search", "web_fetch", "tool_search_tool", "advisor")
_KINDS: dict[str, PartKind] = {
    "text": "text",
    "thinking": "reasoning",
    "redacted_thinking": "reasoning",
    "tool_use": "call",
    "compaction": "bookkeeping",
}
_DELTAS: dict[str, tuple[PartKind, str]] = {
    "text_delta": ("text", "text"),
    "thinking_delta": ("reasoning", "thinking"),
    "input_json_delta": ("call", "partial_json"),
}
_ERROR_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
    529: "overloaded_error",
}


class AnthropicReader(Reader):
    marks = ("content", "stop_reason")

    def __init__(self, ask: Ask, status: int = 200, keep_text: bool = False) -> None:
        super().__init__(ask, status, keep_text)
        self._blocks: dict[int | None, tuple[int, Part]] = {}
        self._started = 0
        self._reopened = False  # message_start came again with the same id, which alone does no harm

    def read(self, event: Event, data: Json) -> None:
        type = data.get("type") or event.name
        if event.style == "whole":
            self._message(event, data)
            self.finish_document(event)
        elif type == "content_block_delta":
            self._delta(event, data, obj(data.get("delta")))
        elif type == "content_block_start":
            if self._reopened and count(data.get("index")) in self._blocks:
                self.spliced(event)
            part = self._block(event, obj(data.get("content_block")))
            self._blocks[count(data.get("index"))] = self._started, part
            self._started += 1
            self._renumber(event, data)
        elif type == "content_block_stop" and (found := self._renumber(event, data)):
            found.closed = True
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

    def _message(self, event: Event, message: Json) -> None:
        self.reply.envelope = message
        usage = obj(message.get("usage"))
        # The opening count of output tokens is a placeholder.
        self._usage(usage if event.style == "whole" else {**usage, "output_tokens": None})
        for block in objs(message.get("content")):
            part = self._block(event, block)
            part.closed = True
            if part.kind == "call":
                self._whole_input(event, part, block)
        self._started = len(self.reply.parts)
        self._stop(event, message)

    def _stop(self, event: Event, holder: Json) -> None:
        if obj(obj(holder.get("stop_details")).get("resumption")).get("type") == "available":
            self.pause(event, string(holder.get("stop_reason")))
        else:
            self.end(event, holder, "stop_reason")

    def _whole_input(self, event: Event, part: Part, block: Json) -> None:
        part.text = as_text(block.get("input", {}))
        self.reply.size += len(part.text)
        if type(block.get("input")) is str and (members := _object_in(part.text)) is not None:
            block["input"] = members
            self.quirk(event, "double-encoded-arguments", f"arguments of {part.name[:64]} came as a string")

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
        known = self.reply.usage.native if self.reply.usage else None
        usage = {**(known or {}), **{key: value for key, value in update.items() if value is not None}}
        input, output = count(usage.get("input_tokens")), count(usage.get("output_tokens"))
        if input is not None:
            input += sum(count(usage.get(f"cache_{use}_input_tokens")) or 0 for use in ("read", "creation"))
        thinking = count(obj(usage.get("output_tokens_details")).get("thinking_tokens")) or 0
        if input is not None or output is not None:
            self.reply.usage = Usage(input, output, thinking, usage)


def _object_in(text: str) -> Json | None:
    try:
        value = loads(text)
    except ValueError:
        return None
    return value if type(value) is dict else None


class Anthropic(Format):
    name = "anthropic"
    suffix = "/messages"
    reader = AnthropicReader
    key_header = ("x-api-key", "{}")
    spelling: ClassVar = {
        Ending.STOP: "end_turn",
        Ending.TOOL_CALLS: "tool_use",
        Ending.LENGTH: "max_tokens",
        Ending.CONTENT_FILTER: "refusal",
    }
    own_endings = frozenset([*spelling.values(), "stop_sequence", "model_context_window_exceeded"])

    def matches(self, path: str) -> bool:
        return super().matches(path) and "/threads/" not in path  # OpenAI Assistants has one too

    def recognises(self, body: Json) -> bool:
        turns = body.get("messages")
        if type(turns) is not list:
            return False
        if "model" in body or "max_tokens" in body:
            return True
        return bool(turns) and all(obj(turn).get("role") in ("user", "assistant") for turn in turns)

    def ask(self, path: str, query: str, body: Json) -> Ask:
        ask = Ask(self, body, string(body.get("model")), "sse" if body.get("stream") in TRUE else "whole")
        ask.limit = count(body.get("max_tokens"))
        ask.stops = stop_sequences(body.get("stop_sequences"))
        ask.resumes = bool(obj(body.get("resumption")).get("token"))
        contract = obj(obj(body.get("output_config")).get("format") or body.get("output_format"))
        ask.wants_json, ask.schema = bool(contract), obj(contract.get("schema")) or None
        # A thread's last message can be continued only once.
        ask.repeatable = not body.get("mcp_servers") and obj(body.get("thread")).get("type") != "continue"
        ask.remote_history = bool(body.get("container") or body.get("thread"))
        ask.unlisted_tools = bool(body.get("mcp_servers"))
        for tool in objs(body.get("tools")):
            _read_tool(ask, tool)
        choice = obj(body.get("tool_choice"))
        if choice.get("type") == "tool":
            ask.tool_choice, ask.allowed_tools = "named", (string(choice.get("name")),)
        elif choice.get("type") in ("any", "none"):
            ask.tool_choice = "required" if choice["type"] == "any" else "none"
        return ask

    def messages(self, ask: Ask) -> Iterator[Message]:
        if text := content_text(ask.body.get("system")):
            yield Message("system", -1, ask.body, "system", text)
        for index, turn in enumerate(ask.history):
            if type(turn) is not dict:
                continue
            calls, results = [], 0
            for block in objs(turn.get("content")):
                if block.get("type") == "tool_use":
                    calls.append(
                        PastCall(string(block.get("id")), string(block.get("name")), block.get("input"))
                    )
                elif block.get("type") == "tool_result":
                    results += 1
                    text, id = content_text(block.get("content")), string(block.get("tool_use_id"))
                    yield Message("tool", index, block, "content", text, call_id=id)
            text = content_text(turn.get("content"))
            if text or not results:
                yield Message(
                    ROLES.get(string(turn.get("role")), "user"), index, turn, "content", text, (*calls,)
                )

    def signed(self, ask: Ask) -> bool:
        blocks = [block for turn in objs(ask.history) for block in objs(turn.get("content"))]
        return any(block.get("signature") or block.get("type") == "redacted_thinking" for block in blocks)

    def holds_cut_arguments(self, ask: Ask) -> bool:
        return ask.stream

    def whole(self, ask: Ask, reply: Reply) -> Json:
        usual = {"id": "msg_shim", "type": "message", "role": "assistant", "model": ask.model}
        message = {**usual, "stop_sequence": None, **reply.envelope, "stop_reason": reply.claimed}
        message["content"] = [_written_block(part) for part in reply.parts]
        message.pop("usage", None)
        if usage := reply.usage:
            message["usage"] = usage.native or {"input_tokens": usage.input, "output_tokens": usage.output}
        return message

    def events(self, ask: Ask, reply: Reply) -> Iterator[Any]:
        message = self.whole(ask, reply)
        # The SDK's stream helper crashes without a usage object, so missing usage is an empty one.
        usage = message.get("usage", {})
        opening = {**usage, "output_tokens": min(1, usage.get("output_tokens") or 0)} if usage else {}
        yield {
            "type": "message_start",
            "message": {**message, "content": [], "stop_reason": None, "usage": opening},
        }
        for index, (part, block) in enumerate(zip(reply.parts, message["content"], strict=True)):
            start, deltas = _streamed_block(part, block)
            yield {"type": "content_block_start", "index": index, "content_block": start}
            yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
            yield {"type": "content_block_stop", "index": index}
        ending = {"stop_reason": reply.claimed, "stop_sequence": message["stop_sequence"]}
        yield {"type": "message_delta", "delta": ending, "usage": usage}
        yield {"type": "message_stop"}

    def error_body(self, failure: Failure) -> Json:
        type = _ERROR_TYPES.get(
            failure.status, "api_error" if failure.status >= 500 else "invalid_request_error"
        )
        error = {"type": type, **({"code": failure.code} if failure.code and not failure.native else {})}
        return {"type": "error", "error": {**error, **(failure.native or {}), "message": failure.message}}

    def raises(self, event: Event) -> bool:
        return event.name == "error" and not event.problem


def _read_tool(ask: Ask, tool: Json) -> None:
    type = string(tool.get("type")) or "custom"
    if not type.startswith(_CLIENT_TOOLS):
        ask.unlisted_tools = True
        ask.repeatable = ask.repeatable and type.startswith(_READ_ONLY_TOOLS)
    elif "name" in tool:
        schema = obj(tool["input_schema"]) if "input_schema" in tool else None
        ask.tools[string(tool["name"])] = Tool(schema, tool.get("strict") is True)
    else:
        ask.unlisted_tools = True  # a toolset, whose members the provider names


def _written_block(part: Part) -> Json:
    if part.kind in ("text", "refusal"):
        return {**part.native, "type": "text", "text": part.text}
    if part.kind == "call":
        call = {"type": "tool_use", "id": part.id, "name": part.name}
        return {**part.native, **call, "input": complete_members(part.text)}
    if part.kind == "reasoning" and "data" not in part.native:
        return {"signature": "", **part.native, "type": "thinking", "thinking": part.text}
    return {**part.native, "input": complete_members(part.text)} if part.text else part.native


def _streamed_block(part: Part, block: Json) -> tuple[Json, list[Json]]:
    type = block.get("type")
    if type in ("text", "thinking"):
        start = {**block, type: ""}
        deltas = [{"type": f"{type}_delta", type: piece} for piece in pieces(part.text)]
        if block.get("signature"):
            deltas.append({"type": "signature_delta", "signature": block["signature"]})
            start["signature"] = ""
        return start, deltas
    if "input" in block:
        text = part.text if part.kind == "call" else as_text(block["input"])
        return {**block, "input": {}}, [{"type": "input_json_delta", "partial_json": p} for p in pieces(text)]
    return block, []
