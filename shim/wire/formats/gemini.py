"""Gemini generateContent, on the developer API and Vertex."""

import re
from collections.abc import Iterator
from typing import Any, ClassVar

from shim.wire import endings
from shim.wire.ask import ROLES, Ask, Message, PastCall, Tool, content_text, stop_sequences
from shim.wire.format import Format, pieces
from shim.wire.framing import Event, Role
from shim.wire.jsonish import Json, as_text, complete_members, count, obj, objs, string
from shim.wire.model import End, Ending, Failure, Part, Reply, Slot, Usage
from shim.wire.reader import Reader

_MODEL = re.compile(r"[^/:]*(?=:\w+$)")
_HOSTED = {"executableCode", "codeExecutionResult", "toolCall", "toolResponse"}
_HARMLESS_TOOL = re.compile("computeruse|search|retrieval|googlemaps|urlcontext")  # client-run or read-only
_STATUSES = {
    400: "INVALID_ARGUMENT",
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    500: "INTERNAL",
    504: "DEADLINE_EXCEEDED",
}
_FILTERS = """SAFETY RECITATION LANGUAGE BLOCKLIST PROHIBITED_CONTENT SPII MODEL_ARMOR ESCALATION
    PUP_LIMITED_DISABLED IMAGE_SAFETY IMAGE_PROHIBITED_CONTENT IMAGE_RECITATION"""
# Google's generated REST clients ask for enums as numbers. From 6 on, Vertex numbers them otherwise than
# the developer API does; all but one up to 11 are filters, and that one is safe to forward like them.
_REASONS = {1: "STOP", 2: "MAX_TOKENS", 3: "SAFETY", 4: "RECITATION", 5: "OTHER"}
_MORE_FILTERS = range(6, 12)


class GeminiReader(Reader):
    marks: tuple[str, ...] = ("candidates", "promptFeedback", "usageMetadata")

    def read(self, event: Event, data: Json) -> None:
        reply = self.reply
        reply.envelope = data
        if "usageMetadata" in data:
            reply.usage = _usage(obj(data["usageMetadata"])) or reply.usage
        for position, candidate in enumerate(objs(data.get("candidates"))):
            index = position if self.ask.choices == 1 else count(candidate.get("index", position)) or 0
            reader = self.choice(index)
            reader._candidate(event, candidate)
            reply.failure = reply.failure or reader.reply.failure
        if "promptFeedback" in data and (blocked := obj(data["promptFeedback"]).get("blockReason")):
            reply.claimed, reply.ending, event.role = as_text(blocked), Ending.CONTENT_FILTER, Role.ENDING
        if event.style == "whole":
            self.finish_document(event)

    def _candidate(self, event: Event, candidate: Json) -> None:
        reply, started = self.reply, self.started
        for block in objs(obj(candidate.get("content")).get("parts")):
            self._part(event, block)
        if self.started and not started and (early := self.ending_slot):
            early.holder.pop(early.key, None)
            reply.claimed = reply.ending = self.ending_slot = None
            self.quirk(early.event, "early-finish", "a finish reason came before the answer")
        if len(candidate) > 1:
            reply.extras.update(candidate)
        earlier = self.ending_slot
        if reason := candidate.get("finishReason"):
            (self._numbered_end if type(reason) is int else self.end)(event, candidate, "finishReason")
        if earlier and not self.started and self.ending_slot is not earlier:
            earlier.holder.pop(earlier.key, None)
            self.quirk(earlier.event, "repeated-finish", "the finish reason was sent more than once")

    def settle(self, end: End, events: list[Event]) -> None:
        # The SDK resumes by itself when a stream ends after a token, with no reason.
        if end == "complete" and not self.reply.ending and self.reply.extras.get("continuationToken"):
            self.reply.ending = Ending.PAUSE
        super().settle(end, events)

    def _numbered_end(self, event: Event, holder: Json, key: str) -> None:
        reply, number = self.reply, holder[key]
        reply.claimed = _REASONS.get(number, str(number))
        reply.ending = Ending.CONTENT_FILTER if number in _MORE_FILTERS else endings.meaning(reply.claimed)
        event.role, self.ending_slot = Role.ENDING, Slot(event, holder, key)

    def _part(self, event: Event, block: Json) -> None:
        if "text" in block and (block["text"] or not block.get("functionCall")):
            part = self.running("reasoning" if block.get("thought") else "text")
            part.native.update(block)
            self.add(event, part, block, "text")
        elif call := obj(block.get("functionCall")):
            self._call(event, block, call)
        elif block.keys() - {"thought", "thoughtSignature", "functionCall"}:
            self.latest = self.open("hosted" if _HOSTED & block.keys() else "opaque", block)
            self.latest.media = "inlineData" in block or "fileData" in block
            self.progress(event, self.latest)

    def _call(self, event: Event, block: Json, call: Json) -> None:
        # A call can go on in parts that carry no name: with more members, or on Vertex with JSON paths.
        if call.get("name") or not (earlier := self.reply.calls):
            part = self.open("call", block, call.get("name"), call.get("id"))
            part.text = as_text(call.get("args", {}))
            part.freeform = bool(call.get("willContinue"))
            self.reply.size += len(part.text)
        else:
            part = earlier[-1]
            if members := obj(call.get("args")):
                part.text = as_text(complete_members(part.text) | members)
                self.reply.size += len(as_text(members))
        part.closed = not call.get("willContinue")
        self.latest = part
        self.progress(event, part)


def _usage(usage: Json) -> Usage | None:
    input, output = count(usage.get("promptTokenCount")), count(usage.get("candidatesTokenCount"))
    thoughts = count(usage.get("thoughtsTokenCount")) or 0
    # Gemini leaves out a count of zero.
    return (
        None if input is None and output is None else Usage(input, (output or 0) + thoughts, thoughts, usage)
    )


def _get(holder: Any, name: str) -> Any:
    """Requests may spell any field in camelCase or in snake_case."""
    fields = obj(holder)
    return fields[name] if name in fields else fields.get(_SNAKE[name])


_SNAKE = {
    name: re.sub("[A-Z]", lambda letter: "_" + letter[0].lower(), name)
    for name in """generationConfig maxOutputTokens candidateCount responseMimeType responseSchema
        responseJsonSchema cachedContent functionDeclarations parametersJsonSchema toolConfig
        functionCallingConfig allowedFunctionNames systemInstruction functionCall functionResponse
        thoughtSignature stopSequences continuationToken""".split()
}


class Gemini(Format):
    name = "gemini"
    reader = GeminiReader
    history_key = "contents"
    choices_key = "candidates"
    keep_alive = b"\n"  # google-genai raises on a comment line
    key_header = ("x-goog-api-key", "{}")
    spelling: ClassVar = {
        Ending.STOP: "STOP",
        Ending.TOOL_CALLS: "STOP",
        Ending.LENGTH: "MAX_TOKENS",
        Ending.CONTENT_FILTER: "SAFETY",
    }
    own_endings = frozenset([*spelling.values(), *_FILTERS.split()])

    def matches(self, path: str) -> bool:
        return path.endswith((":generateContent", ":streamGenerateContent"))

    def endpoint(self, path: str) -> str:
        return "/models/" + path.rpartition("/")[2]

    def ask(self, path: str, query: str, body: Json) -> Ask:
        ask = Ask(self, body, model[0] if (model := _MODEL.search(path[-200:])) else "")
        body = self.prompt(body)
        if path.endswith(":streamGenerateContent"):
            ask.style = "sse" if "alt=sse" in query else "array"
            ask.skips_errors = ask.style == "array" and "enum-encoding" in query
        config = _get(body, "generationConfig")
        ask.limit = count(_get(config, "maxOutputTokens"))
        ask.choices = count(_get(config, "candidateCount")) or 1
        ask.schema = obj(_get(config, "responseJsonSchema") or _get(config, "responseSchema")) or None
        mime = _get(config, "responseMimeType")
        ask.wants_json = mime == "application/json" or bool(ask.schema and not mime)
        ask.stops = stop_sequences(_get(config, "stopSequences"))
        ask.resumes = bool(_get(body, "continuationToken"))
        ask.remote_history = ask.resumes or bool(_get(body, "cachedContent"))
        for tool in _listed(body.get("tools")):
            for function in objs(_get(tool, "functionDeclarations")):
                schema = _get(function, "parametersJsonSchema") or function.get("parameters")
                ask.tools[string(function.get("name"))] = Tool(obj(schema))
            kinds = {key.replace("_", "").lower() for key, value in tool.items() if value is not None}
            for kind in kinds - {"functiondeclarations"}:
                ask.unlisted_tools = True
                ask.repeatable = ask.repeatable and bool(_HARMLESS_TOOL.search(kind))
        calling = obj(_get(_get(body, "toolConfig"), "functionCallingConfig"))
        mode, names = as_text(calling.get("mode")).upper(), _get(calling, "allowedFunctionNames")
        ask.tool_choice = "required" if mode in ("ANY", "2") else "none" if mode in ("NONE", "3") else "auto"
        ask.allowed_tools = tuple(map(string, names)) if type(names) is list else ()
        return ask

    def messages(self, ask: Ask) -> Iterator[Message]:
        system = obj(_get(self.prompt(ask.body), "systemInstruction"))
        if text := content_text(_listed(system.get("parts"))):
            yield Message("system", -1, system, "parts", text)
        for index, turn in enumerate(ask.history or _listed(self.prompt(ask.body).get("contents"))):
            calls, results, blocks = [], 0, _listed(obj(turn).get("parts"))
            for block in blocks:
                if call := obj(_get(block, "functionCall")):
                    calls.append(PastCall(string(call.get("id")), string(call.get("name")), call.get("args")))
                elif result := obj(_get(block, "functionResponse")):
                    results += 1
                    yield _result(index, result)
            text = content_text([block for block in blocks if not block.get("thought")])
            if blocks and (text or not results):
                yield Message(
                    ROLES.get(string(turn.get("role")), "user"), index, turn, "parts", text, (*calls,)
                )

    def rewrite_message(self, message: Message, text: str) -> None:
        shapes = {"parts": [{"text": text}], "response": {"result": text}}
        message.holder[message.key], message.text = shapes.get(message.key, text), text

    def signed(self, ask: Ask) -> bool:
        return any(_get(b, "thoughtSignature") for turn in objs(ask.history) for b in objs(turn.get("parts")))

    def holds_cut_arguments(self, ask: Ask) -> bool:
        return False

    def with_model(self, path: str, body: Json, model: str) -> tuple[str, Json]:
        return _MODEL.sub(lambda _: model, path, count=1), body

    def whole(self, ask: Ask, reply: Reply) -> Json:
        return _frame(ask, reply, [_written_part(part) for part in reply.parts], last=True)

    def events(self, ask: Ask, reply: Reply) -> Iterator[Any]:
        blocks = []
        for part in reply.parts:
            block = _written_part(part)
            *early, last = pieces(part.text) if block.get("text") else [None]
            blocks += [
                {"text": piece, **({"thought": True} if block.get("thought") else {})} for piece in early
            ]
            blocks.append({**block, "text": last} if last else block)
        yield from (_frame(ask, reply, [block], last=False) for block in blocks[:-1])
        yield _frame(ask, reply, blocks[-1:], last=True)

    def error_body(self, failure: Failure) -> Json:
        status = _STATUSES.get(
            failure.status, "UNAVAILABLE" if failure.status >= 500 else "FAILED_PRECONDITION"
        )
        error: Json = {"code": 0, "message": "", "status": status, **(failure.native or {})}
        if failure.code and not failure.native:  # Gemini's own code is the HTTP status
            error["details"] = [{"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": failure.code}]
        return {"error": {**error, "code": failure.status, "message": failure.message}}

    def error_event(self, ask: Ask, failure: Failure, first: bool = False, sequence: int = 0) -> bytes:
        data = super().error_event(ask, failure, first)
        # Google's generated clients drop unknown fields, but raise on an unfinished element, and quote it.
        return data.removesuffix(b"}]") if ask.skips_errors else data

    def raises(self, event: Event) -> bool:
        code = count(obj(obj(event.data).get("error")).get("code")) or 0
        return event.raw.startswith(b'data: {"error":') and code >= 400 and not event.problem


def _listed(value: Any) -> list[Json]:
    """Gemini takes a single object in place of a list of one."""
    return [value] if type(value) is dict else objs(value)


def _result(index: int, result: Json) -> Message:
    holder, key = result, "response"
    wrapper = obj(result.get("response"))
    if len(wrapper) == 1 and type(next(iter(wrapper.values()))) is str:  # SDKs wrap a plain string
        holder, key = wrapper, next(iter(wrapper))
    id, name = string(result.get("id")), string(result.get("name"))
    return Message("tool", index, holder, key, as_text(holder.get(key)), call_id=id, name=name)


def _written_part(part: Part) -> Json:
    if part.kind == "call":
        call = {
            **obj(part.native.get("functionCall")),
            "name": part.name,
            "args": complete_members(part.text),
        }
        return {**part.native, "functionCall": call}
    if part.kind in ("text", "refusal", "reasoning"):
        return {**part.native, "text": part.text, **({"thought": True} if part.kind == "reasoning" else {})}
    return part.native


def _frame(ask: Ask, reply: Reply, blocks: list[Json], last: bool) -> Json:
    candidate = {**(reply.extras if last else {}), "content": {"role": "model", "parts": blocks}, "index": 0}
    candidate.pop("finishReason", None)
    frame = {"modelVersion": ask.model, **reply.envelope, "candidates": [candidate]}
    frame.pop("usageMetadata", None)
    if last and reply.claimed:
        candidate["finishReason"] = reply.claimed
    if last and (usage := reply.usage):
        frame["usageMetadata"] = usage.native or {
            "promptTokenCount": usage.input,
            "candidatesTokenCount": (usage.output or 0) - usage.reasoning,
            **({"thoughtsTokenCount": usage.reasoning} if usage.reasoning else {}),
            "totalTokenCount": usage.total,
        }
    return frame
