"""OpenAI Responses."""

from collections.abc import Iterator
from typing import Any, ClassVar

from shim.wire import endings, logprobs
from shim.wire.escaping import Escaper
from shim.wire.format import Ask
from shim.wire.formats.openai_shared import (
    CREATED,
    OpenAIFormat,
    bad_request,
    names_an_agent,
    note_agent,
    openai_error,
    read_tool_choice,
    read_usage,
)
from shim.wire.framing import WHOLE, Event, Role
from shim.wire.jsonish import Json, as_text, count, obj, objs, string
from shim.wire.model import Ending, Failure, Part, PartKind, Reply, Slot, Usage
from shim.wire.reader import Reader
from shim.wire.rounds import Round
from shim.wire.terms import ROLES, Message, PastCall, Terms, Tool, content_text
from shim.wire.writing import pieces

# How the types start of tools that the client runs, and of those that only read.
_HARMLESS_TOOLS = (
    *("function", "custom", "namespace", "computer", "local_shell", "apply_patch"),
    *("web_search", "x_search", "file_search", "clock", "tool_search", "video_", "image_generation"),
)
BUILT_IN_CALLS = """computer_call local_shell_call shell_call apply_patch_call tool_search_call
    video_read_call video_metadata_call mcp_approval_request""".split()
_HOSTED_ITEMS = """web_search_call file_search_call code_interpreter_call mcp_call mcp_list_tools
    tool_search_output clock_call program program_output multi_agent_call agent_message
    clock_call_output multi_agent_call_output shell_call_output local_shell_call_output function_call_output
    custom_tool_call_output computer_call_output apply_patch_call_output video_read_call_output
    video_metadata_call_output""".split()
_OWN_CALLS = ("function_call", "custom_tool_call")  # to tools that the client defined
_INPUTS = ("action", "actions", "operation", "arguments")  # where a built-in call keeps its input
_KINDS: dict[str, PartKind] = {
    "message": "text",
    "reasoning": "reasoning",
    "compaction": "bookkeeping",
    "current_time_reminder": "bookkeeping",
    "reasoning_deadline": "bookkeeping",
    "mcp_approval_response": "bookkeeping",
    "configuration_update": "bookkeeping",
    "additional_tools": "bookkeeping",
    **dict.fromkeys(_HOSTED_ITEMS, "hosted"),
    **dict.fromkeys([*_OWN_CALLS, *BUILT_IN_CALLS], "call"),
}
_DELTAS: dict[str, PartKind] = {
    "response.output_text.delta": "text",
    "response.refusal.delta": "refusal",
    "response.reasoning_text.delta": "reasoning",
    "response.reasoning_summary_text.delta": "reasoning",
    "response.function_call_arguments.delta": "call",
    "response.custom_tool_call_input.delta": "call",
}
_SNAPSHOTS = {"response.output_text.done": "text", "response.function_call_arguments.done": "arguments"}
_OPENINGS = ("response.created", "response.queued", "response.in_progress")
_TERMINALS = ("response.completed", "response.incomplete", "response.failed", "response.done")
REASONS = {Ending.LENGTH: "max_output_tokens", Ending.CONTENT_FILTER: "content_filter"}
_PROMPTS = ("input", "instructions", "prompt", "previous_response_id", "conversation")
_AGENT_ENDPOINT = "/protocols/openai/"  # of a published Foundry agent, which its body need not name


def read_terms(ask: Ask, body: Json) -> None:
    ask.limit = count(body.get("max_output_tokens"))
    contract = obj(obj(body.get("text")).get("format"))
    ask.wants_json = contract.get("type") in ("json_object", "json_schema")
    ask.schema = obj(contract.get("schema")) or None
    prewarms = obj(body.get("prompt_cache_options")).get("prewarm") or body.get("generate") is False
    compacts = ask.history and obj(ask.history[-1]).get("type") == "compaction_trigger"
    ask.wants_answer = not (prewarms or compacts)
    ask.background = bool(body.get("background"))
    # A stored prompt can hold tools, such as an MCP server.
    ask.repeatable = not (ask.background or body.get("conversation") or obj(body.get("prompt")).get("id"))
    ask.remote_history = any(map(body.get, ("previous_response_id", "conversation", "prompt")))
    if names_an_agent(body):
        note_agent(ask)
    groups = [body, *objs(body.get("input"))]  # an item can add tools, as Codex's `additional_tools` does
    declared = _tools_in(groups)
    in_namespaces = _tools_in(declared)
    for tool in declared + in_namespaces:
        if tool.get("type") in ("function", "custom"):
            if tool["type"] == "function":
                schema = obj(tool.get("parameters"))
            else:
                schema = None
            ask.tools[string(tool.get("name"))] = Tool(schema, tool.get("strict") is True)
        elif tool.get("type") not in ("namespace", None):
            ask.unlisted_tools = True
            ask.repeatable = ask.repeatable and _harmless(tool)
    if choice := body.get("tool_choice"):
        read_tool_choice(ask, choice)


def _tools_in(groups: list[Json]) -> list[Json]:
    tools = []
    for group in groups:
        if "tools" in group:
            tools += objs(group["tools"])
    return tools


def messages(ask: Ask) -> Iterator[Message]:
    if text := string(ask.body.get("instructions")):
        yield Message("system", -1, ask.body, "instructions", text)
    if text := string(ask.body.get("input")):
        yield Message("user", 0, ask.body, "input", text)
    for index, item in enumerate(ask.history):
        if not isinstance(item, dict):
            continue
        type = string(item.get("type"))
        id = string(item.get("call_id"))
        if id and type.endswith("_output"):
            yield Message("tool", index, item, "output", content_text(item.get("output")), call_id=id)
        elif id:
            call = PastCall(id, string(item.get("name")) or type, item.get("arguments", item.get("input")))
            yield Message("assistant", index, item, "content", "", (call,))
        elif role := string(item.get("role")):
            text = content_text(item.get("content"))
            yield Message(ROLES.get(role, "user"), index, item, "content", text)


def _harmless(tool: Json) -> bool:
    """Whether a repeat of the request can do nothing twice through this tool. Unknown ones might."""
    if tool.get("execution") == "client":
        return True
    if tool.get("type") == "shell":
        return obj(tool.get("environment")).get("type") in ("local", None)
    return string(tool.get("type")).startswith(_HARMLESS_TOOLS)


class ResponsesReader(Reader):
    format_name = "openai-responses"
    spelling: ClassVar = {
        Ending.STOP: "completed",
        Ending.TOOL_CALLS: "completed",
        Ending.LENGTH: "incomplete",
        Ending.CONTENT_FILTER: "incomplete",
    }
    own_endings = frozenset(spelling.values())
    event_names = (*Reader.event_names, "response.")
    marks = ("output", "status")

    def __init__(self, ask: Terms, status: int = 200, keep_text: bool = False) -> None:
        super().__init__(ask, status, keep_text)
        self._items: dict[int | str, Part] = {}
        self._sequence = -1

    @property
    def next_sequence(self) -> int:
        return self._sequence + 1

    def read(self, event: Event, data: Json) -> None:
        if (number := count(data.get("sequence_number"))) is not None and number > self._sequence:
            self._sequence = number
        type = string(data.get("type")) or event.name
        if event.framing is WHOLE:
            self._final(event, data)
        elif kind := _DELTAS.get(type):
            part = self._find(data) or self._remember(data, self.open(kind))
            if kind == "refusal":
                part.kind = kind
            self.add(event, part, data, "delta")
        elif type in ("response.output_item.added", "response.output_item.done"):
            self._item_event(event, data, obj(data.get("item")), type.endswith("done"))
        elif type in _SNAPSHOTS and (found := self._find(data)):
            self._snapshot(event, found, [(data, _SNAPSHOTS[type])], whole=found.kind == "call")
        elif type == "response.content_part.done" and (found := self._find(data)):
            self._snapshot(event, found, [(obj(data.get("part")), "text")], whole=False)
        elif type in _TERMINALS:
            self._final(event, obj(data.get("response")), type.removeprefix("response."))
        elif type in _OPENINGS:
            if type == "response.created":
                self.restart(event, obj(data.get("response")).get("id"))
            self.reply.envelope = obj(data.get("response"))
        elif (found := self._find(data)) and (found.kind in ("hosted", "opaque") or is_built_in(found)):
            self.progress(event, found)
        elif type == "response.compaction.compacting":
            event.grew = True

    def _find(self, data: Json) -> Part | None:
        # llama.cpp sends no output_index, and some gateways give each event a new item id.
        index = count(data.get("output_index"))
        id = string(data.get("item_id") or obj(data.get("item")).get("id"))
        if index is not None:
            return self._items.get(index)
        return self._items.get(id or "last")

    def _remember(self, data: Json, part: Part) -> Part:
        index = count(data.get("output_index"))
        id = string(data.get("item_id") or obj(data.get("item")).get("id"))
        self._items[id] = self._items["last"] = part
        if index is not None:
            self._items[index] = part
        return part

    def _item_event(self, event: Event, data: Json, item: Json, done: bool) -> None:
        part = self._find(data)
        if not (done and part):
            part = self._remember(data, self.open(_kind(item)))
        self._item(event, part, item, done)

    def _item(self, event: Event, part: Part, item: Json, done: bool) -> None:
        part.native = item
        part.closed = done
        blocks = objs(item.get("content"))
        part.media = item.get("type") == "image_generation_call"
        if is_built_in(part):
            self._built_in_call(part, item)
            places = []
        elif part.kind == "call":
            part.name = string(item.get("name")) or part.name
            part.id = string(item.get("call_id"))
            part.freeform = item.get("type") != "function_call"
            places = [(item, "input" if part.freeform else "arguments")]
        elif part.kind == "reasoning":
            places = [(block, "text") for block in objs(item.get("summary")) + blocks]
        elif refusals := [block for block in blocks if string(block.get("refusal"))]:
            part.kind = "refusal"
            places = [(block, "refusal") for block in refusals]
        else:
            places = [(block, "text") for block in blocks]
            if part.kind == "text":
                self._note_odd_content(event, item)
        if done:
            self._snapshot(event, part, places, whole=True)
        if part.kind in ("call", "hosted", "opaque"):
            self.progress(event, part)
        elif part.kind in ("reasoning", "bookkeeping"):
            event.grew = True  # hidden reasoning is progress, but nothing that a client is waiting to see

    def _note_odd_content(self, event: Event, message: Json) -> None:
        for block in self.blocks(event, message, "content"):
            if "text" in block:
                self.note_if_not_text(event, block, "text")
            elif block.get("type") not in (None, "output_text", "text", "refusal"):
                self.note_unread(event, f"content.{as_text(block['type'])[:80]}")

    def _built_in_call(self, part: Part, item: Json) -> None:
        part.name = item["type"].removesuffix("_call")
        part.id = string(item.get("call_id") or item.get("id"))
        part.freeform = True
        text = as_text(next((item[key] for key in _INPUTS if key in item), None))
        self.reply.size += len(text) - len(part.text)
        part.text = text

    def _snapshot(self, event: Event, part: Part, places: list[tuple[Json, str]], whole: bool) -> None:
        """Clients act on the closing copy of an item, so it wins over the deltas."""
        if len(places) == 1 and self.holds_json(part):
            self.escape(event, Escaper(), *places[0])
        text = "".join([string(holder.get(key)) for holder, key in places])
        editable = part.slots or part.kind == "call" or self.keep_text
        if text and len(places) == 1 and editable:
            part.slots.append(Slot(event, *places[0], snapshot=True))
        if text and whole and text != part.text:
            self.reply.size += len(text) - len(part.text)
            part.text = text
            if not text.isspace():
                self.progress(event, part)
        if part.kind == "call":
            event.role = Role.CALL

    def _final(self, event: Event, response: Json, implied: str = "") -> None:
        reply = self.reply
        reply.envelope = response
        reply.usage = read_usage(obj(response.get("usage")), "input_tokens", "output_tokens")
        output = self.blocks(event, response, "output")
        if reply.parts and not output:
            response["output"] = [written_item(part, n) for n, part in enumerate(reply.parts)]
            self.quirk(event, "empty-output", "the final response lists none of the streamed items")
            output = response["output"]
        unmatched: dict[PartKind, list[Part]] = {}
        for part in reversed(reply.parts):
            unmatched.setdefault("text" if part.kind == "refusal" else part.kind, []).append(part)
        for item in output:
            kind = _kind(item)
            streamed = unmatched.get(kind)
            self._item(event, streamed.pop() if streamed else self.open(kind), item, done=True)
        self.ending_slot = Slot(event, response, "status")
        self.end(event, response if response.get("status") else {"status": implied}, "status")
        if reply.claimed == "incomplete":
            reason = endings.meaning(string(obj(response.get("incomplete_details")).get("reason")))
            if reason in (Ending.CONTENT_FILTER, Ending.PAUSE):
                reply.ending = reason
            else:
                reply.ending = Ending.LENGTH
        if found := endings.failure_in(response):
            self.fail(event, found)
        self.finish_document(event)

    def relabel(self, ending: Ending) -> bool:
        if ending not in REASONS or not self.ending_slot or not super().relabel(ending):
            return False
        event = self.ending_slot.event
        response = self.reply.envelope
        response.update(status="incomplete", incomplete_details={"reason": REASONS[ending]})
        if event.framing.streams:
            event.data["type"] = event.name = "response.incomplete"
        for item in objs(response.get("output"))[-1:]:
            item["status"] = "incomplete"
        for slot in self.reply.parts[-1].slots if self.reply.parts else []:
            if "status" in slot.holder:  # the held output_item.done of a cut call
                slot.holder["status"] = "incomplete"
                slot.event.edited = True
        return True


def _kind(item: Json) -> PartKind:
    environment = item.get("environment")
    in_container = environment and string(obj(environment).get("type")).startswith("container")
    if item.get("execution") == "server" or in_container:
        return "hosted"
    return _KINDS.get(string(item.get("type")), "opaque")


def whole(ask: Ask, reply: Reply) -> Json:
    usual = {"id": "resp_shim", "object": "response", "created_at": 0, "model": ask.model, "error": None}
    usual |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
    if reply.claimed == "incomplete":
        reason = REASONS.get(reply.ending or Ending.STOP)
    else:
        reason = None
    return {
        **usual,
        **reply.envelope,
        "status": reply.claimed,
        "incomplete_details": reason and {"reason": reason},
        "output": [_in_namespace(ask, part) | written_item(part, n) for n, part in enumerate(reply.parts)],
        "usage": _written_usage(reply.usage) if reply.usage else None,
    }


def events(ask: Ask, reply: Reply) -> Iterator[Any]:
    final = whole(ask, reply)
    opening: Json = {
        **final,
        "status": "in_progress",
        "output": [],
        "usage": None,
        "incomplete_details": None,
    }
    events: list[tuple[str, Json]] = [(name, {"response": opening}) for name in ("created", "in_progress")]
    for index, (part, item) in enumerate(zip(reply.parts, final["output"], strict=True)):
        events += [(name, {"output_index": index, **data}) for name, data in _item_events(part, item)]
    if reply.claimed == "queued":
        events = [("created", {"response": {**opening, "status": "queued"}})]
    if reply.claimed in ("incomplete", "failed", "queued", "in_progress"):  # a job that goes on has no ending
        last = reply.claimed
    elif reply.claimed == "cancelled":
        last = "failed"
    else:
        last = "completed"
    for number, (name, data) in enumerate([*events, (last, {"response": final})]):
        yield {"type": f"response.{name}", "sequence_number": number, **data}


def _in_namespace(ask: Ask, part: Part) -> Json:
    """A client finds a tool that it declared in a namespace only if the call names that too."""
    if part.kind != "call" or "type" in part.native:
        return {}
    for group in [ask.body, *objs(ask.history)]:
        for namespace in objs(group.get("tools")):
            if any(tool.get("name") == part.name for tool in objs(namespace.get("tools"))):
                return {"namespace": namespace.get("name")}
    return {}


def is_built_in(part: Part) -> bool:
    """Whether it is a call that the client runs with one of OpenAI's own tools."""
    return part.kind == "call" and part.native.get("type") in BUILT_IN_CALLS


def written_item(part: Part, position: int) -> Json:
    item = {"id": f"item_{position}", **part.native}
    if is_built_in(part):
        return item
    if part.kind == "call":
        if part.freeform:
            type = "custom_tool_call"
            key = "input"
        else:
            type = "function_call"
            key = "arguments"
        item |= {"type": type, "call_id": part.id, "name": part.name, key: part.text, "status": "completed"}
    elif part.kind == "reasoning" and not (part.closed and part.native):
        item |= {"type": "reasoning", "summary": [{"type": "summary_text", "text": part.text}]}
    elif part.kind in ("text", "refusal"):
        blocks = objs(item.get("content"))
        if part.kind == "refusal":
            blocks = [{"type": "refusal", "refusal": part.text}]
        elif not blocks or "".join(string(block.get("text")) for block in blocks) != part.text:
            blocks = [{"type": "output_text", "text": part.text, "annotations": []}]
        item |= {"type": "message", "role": "assistant", "status": "completed", "content": blocks}
    return item


def _item_events(part: Part, item: Json) -> Iterator[tuple[str, Json]]:
    at = {"item_id": item["id"]}
    if part.kind == "call" and not is_built_in(part):
        if part.freeform:
            name = "custom_tool_call_input"
            key = "input"
        else:
            name = "function_call_arguments"
            key = "arguments"
        yield "output_item.added", {"item": {**item, key: "", "status": "in_progress"}}
        yield from ((f"{name}.delta", {**at, "delta": piece}) for piece in pieces(part.text))
        yield f"{name}.done", {**at, "name": part.name, key: part.text}
    elif part.kind in ("text", "refusal"):
        if part.kind == "text":
            name = "output_text"
            key = "text"
        else:
            name = "refusal"
            key = "refusal"
        yield "output_item.added", {"item": {**item, "content": [], "status": "in_progress"}}
        for index, block in enumerate(item["content"]):
            here = {**at, "content_index": index}
            text = string(block.get(key))
            entries = objs(block.get("logprobs"))
            opening = {**block, key: ""}
            if entries:
                opening["logprobs"] = []
            yield "content_part.added", {**here, "part": opening}
            for piece, own in logprobs.streamed(text, entries):
                yield f"{name}.delta", {**here, "delta": piece, "logprobs": own}
            yield f"{name}.done", {**here, key: text, "logprobs": entries}
            yield "content_part.done", {**here, "part": block}
    elif part.kind == "reasoning":
        yield "output_item.added", {"item": {**item, "summary": []}}
        for index, block in enumerate(objs(item.get("summary"))):
            here = {**at, "summary_index": index}
            text = string(block.get("text"))
            yield "reasoning_summary_part.added", {**here, "part": {**block, "text": ""}}
            yield from (("reasoning_summary_text.delta", {**here, "delta": piece}) for piece in pieces(text))
            yield "reasoning_summary_text.done", {**here, "text": text}
            yield "reasoning_summary_part.done", {**here, "part": block}
    else:
        yield "output_item.added", {"item": item}
    yield "output_item.done", {"item": item}


def _written_usage(usage: Usage) -> Json:
    return usage.native or {
        "input_tokens": usage.input,
        "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
        "output_tokens": usage.output,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning},
        "total_tokens": usage.total,
    }


# OpenAI's names for the items whose pairing it is known to check. Those of hosted tools need no output.
_PAIRED_CALLS = {"function_call": "function call", "custom_tool_call": "custom tool call"}
_PAIRED_OUTPUTS = {f"{type}_output": f"{name} output" for type, name in _PAIRED_CALLS.items()}


def unpaired(ask: Ask) -> Failure | None:
    """An output may stand anywhere in the input, so all of it is one round."""
    calls = [message for message in ask.messages if message.calls]
    outputs = [message for message in ask.messages if message.role == "tool"]
    round = Round(calls, outputs)
    for output in round.orphans:
        if name := _PAIRED_OUTPUTS.get(output.holder["type"]):
            return bad_request(f"No tool call found for {name} with call_id {output.call_id}.", "input")
    unanswered = round.unanswered
    for call in calls:
        id = call.calls[0].id
        name = _PAIRED_CALLS.get(string(call.holder.get("type")))
        if name and id in unanswered:
            return bad_request(f"No tool output found for {name} {id}.", "input")
    return None


class OpenAIResponses(OpenAIFormat):
    name = ResponsesReader.format_name
    suffix = "/responses"
    reader = ResponsesReader
    history_key = "input"
    content_keys = ("input", "instructions", "prompt", "tools", "text")
    index_key = "output_index"
    id_prefix = "resp_"

    messages = staticmethod(messages)
    whole = staticmethod(whole)
    events = staticmethod(events)
    unpaired = staticmethod(unpaired)

    def recognises(self, body: Json) -> bool:
        if "model" in body:
            return not body.keys().isdisjoint(_PROMPTS)
        # A stored prompt or an agent can stand for the model.
        stored = "id" in obj(body.get("prompt")) or names_an_agent(body) or "previous_response_id" in body
        return stored or any("role" in item for item in objs(body.get("input")))

    def ask(self, path: str, query: str, body: Json) -> Ask:
        ask = Ask(self, body, model=string(body.get("model")), framing=self.framing(body))
        read_terms(ask, body)
        if _AGENT_ENDPOINT in path:
            note_agent(ask)
        return ask

    def signed(self, ask: Ask) -> bool:
        return any(i.get("type") in ("reasoning", "compaction", "item_reference") for i in objs(ask.history))

    def with_limit(self, body: Json, limit: int) -> Json:
        return {**body, "max_output_tokens": limit}

    def error_event(self, ask: Ask, failure: Failure, first: bool = False, sequence: int = 0) -> bytes:
        # The documented flat fields alone are silent in most SDKs; the nested object makes all raise.
        error = openai_error(failure)["error"]
        flat = {key: error[key] for key in ("code", "message", "param")}
        event = {"type": "error", "sequence_number": sequence, **flat, "error": error}
        return self.streaming.error(event, "error", first)

    def too_long(self, ask: Ask, tokens: int, window: int) -> Failure | None:
        message = (
            "Your input exceeds the context window of this model. Please adjust your input and try again."
        )
        return bad_request(message, "input", "context_length_exceeded")

    def refusal_in_stream(self, ask: Ask, failure: Failure) -> bytes | None:
        """SDKs raise on the `error` event, and Codex reads the code in `response.failed`."""
        error = {"code": failure.code, "message": failure.message}
        *opening, failed = events(ask, Reply(claimed="failed"))
        failed["response"]["error"] = error
        failed["sequence_number"] += 1
        frames = [self.streaming.frame(event, event["type"]) for event in opening]
        frames.append(self.error_event(ask, failure, sequence=len(opening)))
        frames.append(self.streaming.frame(failed, failed["type"]))
        return b"".join(frames)

    def retired(self, ask: Ask, path: str) -> Failure:
        return bad_request(f"The requested model '{ask.model}' does not exist.", "model", "model_not_found")

    def raises(self, event: Event) -> bool:
        # Without a number, Vercel's SDK reports a validation failure in place of the error.
        return super().raises(event) and "sequence_number" in event.data

    def identify(self, reply: Reply, unique: str) -> None:
        super().identify(reply, unique)
        reply.envelope["created_at"] = CREATED
        for number, part in enumerate(reply.parts):
            if part.kind == "call":
                prefix = "fc"
            else:
                prefix = "msg"
            part.native["id"] = f"{prefix}_{unique}{number}"

    def add_logprobs(self, ask: Ask, reply: Reply) -> None:
        top = ask.body.get("top_logprobs")
        if not (top or "message.output_text.logprobs" in as_text(ask.body.get("include"))):
            return
        for part in reply.of("text"):
            block = {"type": "output_text", "text": part.text, "annotations": []}
            part.native["content"] = [block | {"logprobs": logprobs.made_up(part.text, top)}]

    def compactions(self, turn: Json) -> list[Json]:
        if turn.get("type") == "compaction":
            return [turn]
        return []

    def refers_to_stored_items(self, ask: Ask) -> bool:
        return any(obj(turn).keys() <= {"type", "id"} for turn in ask.history)
