"""Reads a response in OpenAI Responses."""

from typing import ClassVar

from shim.wire import endings
from shim.wire.escaping import Escaper
from shim.wire.formats.openai_responses.writer import BUILT_IN_CALLS, REASONS, is_built_in, written_item
from shim.wire.formats.openai_shared import read_usage
from shim.wire.framing import WHOLE, Event, Role
from shim.wire.jsonish import Json, as_text, count, obj, objs, string
from shim.wire.model import Ending, Part, PartKind, Slot
from shim.wire.reader import Reader
from shim.wire.terms import Terms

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
            streamed = unmatched.get(_kind(item))
            self._item(event, streamed.pop() if streamed else self.open(_kind(item)), item, done=True)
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
    in_container = string(obj(item.get("environment")).get("type")).startswith("container")
    if item.get("execution") == "server" or in_container:
        return "hosted"
    return _KINDS.get(string(item.get("type")), "opaque")
