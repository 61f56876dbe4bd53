"""Anthropic Messages."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

from shim.wire.format import Ask, Format
from shim.wire.framing import WHOLE, Event, Role
from shim.wire.jsonish import Json, as_text, complete_members, count, obj, objs, string
from shim.wire.model import Ending, Failure, Part, PartKind, Reply, Usage
from shim.wire.reader import Reader
from shim.wire.rounds import merged_rounds
from shim.wire.terms import ROLES, Message, PastCall, Terms, Tool, content_text, stop_sequences
from shim.wire.writing import pieces

_CLIENT_TOOLS = ("custom", "bash_", "text_editor_", "computer_", "browser_", "memory_", "wait")
_READ_ONLY_TOOLS = ("web_search", "web_fetch", "tool_search_tool", "advisor")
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


def read_terms(ask: Ask, body: Json) -> None:
    ask.limit = count(body.get("max_tokens"))
    ask.stops = stop_sequences(body.get("stop_sequences"))
    ask.resumes = bool(obj(body.get("resumption")).get("token"))
    contract = obj(obj(body.get("output_config")).get("format") or body.get("output_format"))
    ask.wants_json = bool(contract)
    ask.schema = obj(contract.get("schema")) or None
    # A thread's last message can be continued only once.
    ask.repeatable = not body.get("mcp_servers") and obj(body.get("thread")).get("type") != "continue"
    ask.remote_history = bool(body.get("container") or body.get("thread"))
    ask.unlisted_tools = bool(body.get("mcp_servers"))
    for tool in objs(body.get("tools")) + _added_tools(ask):
        _read_tool(ask, tool)
    choice = obj(body.get("tool_choice"))
    if choice.get("type") == "tool":
        ask.tool_choice = "named"
        ask.allowed_tools = (string(choice.get("name")),)
    elif choice.get("type") == "any":
        ask.tool_choice = "required"
    elif choice.get("type") == "none":
        ask.tool_choice = "none"


def messages(ask: Ask) -> Iterator[Message]:
    if text := content_text(ask.body.get("system")):
        yield Message("system", -1, ask.body, "system", text)
    for index, turn in enumerate(ask.history):
        if type(turn) is not dict:
            continue
        calls = []
        results = 0
        for block in objs(turn.get("content")):
            if block.get("type") == "tool_use":
                calls.append(PastCall(string(block.get("id")), string(block.get("name")), block.get("input")))
            elif block.get("type") == "tool_result":
                results += 1
                text = content_text(block.get("content"))
                id = string(block.get("tool_use_id"))
                yield Message("tool", index, block, "content", text, call_id=id)
        text = content_text(turn.get("content"))
        if text or not results:
            yield Message(
                ROLES.get(string(turn.get("role")), "user"), index, turn, "content", text, (*calls,)
            )


def is_harmless(tool: Json) -> bool:
    """Whether a repeat of the request can do nothing twice through this tool. Unknown ones might."""
    return (string(tool.get("type")) or "custom").startswith(_CLIENT_TOOLS + _READ_ONLY_TOOLS)


def _added_tools(ask: Ask) -> list[Json]:
    """Those that the history defines. A compaction carries over the changes of the turns that it replaced."""
    changes = []
    for turn in ask.history:
        if type(turn) is not dict or type(content := turn.get("content")) is not list:
            continue
        for block in content:
            if type(block) is not dict:
                continue
            if "tool" in block:
                changes.append(block)
            elif "tool_changes" in block:
                changes += objs(block["tool_changes"])
    tools = []
    for change in changes:
        definition = obj(obj(change.get("tool")).get("definition"))
        if definition and change.get("type") == "tool_addition":
            tools.append(definition)
    return tools


def _read_tool(ask: Ask, tool: Json) -> None:
    type = string(tool.get("type")) or "custom"
    if not type.startswith(_CLIENT_TOOLS):
        ask.unlisted_tools = True
        ask.repeatable = ask.repeatable and is_harmless(tool)
    elif "name" in tool:
        if "input_schema" in tool:
            schema = obj(tool["input_schema"])
        else:
            schema = None
        ask.tools[string(tool["name"])] = Tool(schema, tool.get("strict") is True)
    else:
        ask.unlisted_tools = True  # a toolset, whose members the provider names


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
    read = count(usage.get("cache_read_input_tokens")) or 0
    written = count(usage.get("cache_creation_input_tokens")) or 0
    if input is not None:
        input += read + written
    thinking = count(obj(usage.get("output_tokens_details")).get("thinking_tokens")) or 0
    counted = Usage(input, count(usage.get("output_tokens")), thinking, usage)
    counted.cache_read = read
    if written:
        counted.cache_write = written
        counted.cache_write_1h = count(obj(usage.get("cache_creation")).get("ephemeral_1h_input_tokens")) or 0
    return counted


def _add_iterations(usage: Usage, iterations: list[Json]) -> None:
    """The top-level counts leave out compactions, advisors, and the models that a fallback replaced."""
    own_input = own_output = 0
    each = [_counts(iteration) for iteration in iterations]
    usage.cache_read = max(usage.cache_read, sum(counted.cache_read for counted in each))
    usage.cache_write = max(usage.cache_write, sum(counted.cache_write for counted in each))
    usage.cache_write_1h = max(usage.cache_write_1h, sum(counted.cache_write_1h for counted in each))
    for iteration, counted in zip(iterations, each, strict=True):
        if iteration.get("type", "message") in _OWN_ITERATIONS:
            own_input += counted.spent_input
            own_output += counted.spent_output
        else:
            usage.extra_input += counted.spent_input
            usage.extra_output += counted.spent_output
    usage.extra_input += max(0, own_input - (usage.input or 0))
    usage.extra_output += max(0, own_output - (usage.output or 0))


def whole(ask: Ask, reply: Reply) -> Json:
    usual = {"id": "msg_shim", "type": "message", "role": "assistant", "model": ask.model}
    message = {**usual, "stop_sequence": None, **reply.envelope, "stop_reason": reply.claimed}
    message["content"] = [_written_block(part) for part in _content(reply)]
    message.pop("usage", None)
    if usage := reply.usage:
        message["usage"] = usage.native or {"input_tokens": usage.input, "output_tokens": usage.output}
    return message


def events(ask: Ask, reply: Reply) -> Iterator[Any]:
    message = whole(ask, reply)
    # The SDK's stream helper crashes without a usage object, so missing usage is an empty one.
    usage = message.get("usage", {})
    if usage:
        opening = {**usage, "output_tokens": min(1, usage.get("output_tokens") or 0)}
    else:
        opening = {}
    yield {
        "type": "message_start",
        "message": {**message, "content": [], "stop_reason": None, "usage": opening},
    }
    for index, (part, block) in enumerate(zip(_content(reply), message["content"], strict=True)):
        start, deltas = _streamed_block(part, block)
        yield {"type": "content_block_start", "index": index, "content_block": start}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}
    ending = {"stop_reason": reply.claimed, "stop_sequence": message["stop_sequence"]}
    yield {"type": "message_delta", "delta": ending, "usage": usage}
    yield {"type": "message_stop"}


def _content(reply: Reply) -> list[Part]:
    """The parts, less those that were withdrawn."""
    return [part for part in reply.parts if part.kind != "bookkeeping" or part.native]


def _written_block(part: Part) -> Json:
    if part.kind in ("text", "refusal"):
        return {**part.native, "type": "text", "text": part.text}
    if part.kind == "call":
        call = {"type": "tool_use", "id": part.id, "name": part.name}
        return {**part.native, **call, "input": complete_members(part.text)}
    if part.kind == "reasoning" and "data" not in part.native:
        return {"signature": "", **part.native, "type": "thinking", "thinking": part.text}
    if part.text:
        return {**part.native, "input": complete_members(part.text)}
    return part.native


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
        if part.kind == "call":
            text = part.text
        else:
            text = as_text(block["input"])
        return {**block, "input": {}}, [{"type": "input_json_delta", "partial_json": p} for p in pieces(text)]
    return block, []


def unpaired(ask: Ask) -> Failure | None:
    for round in merged_rounds(ask.messages):
        if round.orphans:
            result = round.orphans[0]
            block = ask.history[result.index]["content"].index(result.holder)
            return Failure(
                400,
                f"messages.{result.index}.content.{block}: unexpected `tool_use_id` found in `tool_result` "
                f"blocks: {result.call_id}. Each `tool_result` block must have a corresponding `tool_use` "
                "block in the previous message.",
            )
        if round.unanswered:
            return Failure(
                400,
                f"messages.{round.turn[-1].index}: `tool_use` ids were found without `tool_result` blocks "
                f"immediately after: {', '.join(round.unanswered)}. Each `tool_use` block must have a "
                "corresponding `tool_result` block in the next message.",
            )
    return None


class Anthropic(Format):
    name = AnthropicReader.format_name
    suffix = "/messages"
    reader = AnthropicReader
    key_header = ("x-api-key", "{}")
    content_keys = ("messages", "system", "tools", "output_config", "output_format")
    server_keys = ("mcp_servers", "tools")
    index_key = "index"
    id_prefix = "msg_"
    call_prefix = "toolu_"
    names_stop_sequences = True
    own_domains: ClassVar[tuple[str, ...]] = ("anthropic.com", "azure.com", "googleapis.com", "api.aws")
    provider = "anthropic"
    usual_errors: ClassVar = {
        401: ("invalid x-api-key", ""),
        413: ("Request exceeds the maximum allowed number of bytes.", ""),
        429: ("This request would exceed the rate limit for your organization.", ""),
        500: ("Internal server error", ""),
        529: ("Overloaded", ""),
    }

    messages = staticmethod(messages)
    whole = staticmethod(whole)
    events = staticmethod(events)
    unpaired = staticmethod(unpaired)

    def matches(self, path: str) -> bool:
        return super().matches(path) and "/threads/" not in path  # OpenAI Assistants has one too

    def recognises(self, body: Json) -> bool:
        turns = body.get("messages")
        if type(turns) is not list:
            return False
        if "model" in body or "max_tokens" in body:
            return True
        return bool(turns) and all(obj(turn).get("role") in ("user", "assistant") for turn in turns)

    def is_providers(self, path: str, headers: Mapping[str, str]) -> bool:
        return "anthropic-version" in headers

    def ask(self, path: str, query: str, body: Json) -> Ask:
        ask = Ask(self, body, model=string(body.get("model")), framing=self.framing(body))
        read_terms(ask, body)
        return ask

    def signed(self, ask: Ask) -> bool:
        blocks = [block for turn in objs(ask.history) for block in objs(turn.get("content"))]
        return any(block.get("signature") or block.get("type") == "redacted_thinking" for block in blocks)

    def holds_cut_arguments(self, ask: Ask) -> bool:
        return ask.stream

    def error_body(self, failure: Failure) -> Json:
        usual = "api_error" if failure.status >= 500 else "invalid_request_error"
        error = {"type": _ERROR_TYPES.get(failure.status, usual)}
        if failure.code and not failure.native:
            error["code"] = failure.code
        return {"type": "error", "error": {**error, **(failure.native or {}), "message": failure.message}}

    def too_long(self, ask: Ask, tokens: int, window: int) -> Failure | None:
        return Failure(400, f"prompt is too long: {tokens} tokens > {window} maximum")

    def retired(self, ask: Ask, path: str) -> Failure:
        return Failure(404, f"model: {ask.model}")

    def raises(self, event: Event) -> bool:
        return event.name == "error" and not event.problem

    def compactions(self, turn: Json) -> list[Json]:
        return [block for block in objs(turn.get("content")) if block.get("type") == "compaction"]
