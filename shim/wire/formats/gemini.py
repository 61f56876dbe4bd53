"""Gemini generateContent, on the developer API and Vertex."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, ClassVar

from shim.wire import endings, logprobs
from shim.wire.causes import named_cause
from shim.wire.format import Ask, Format
from shim.wire.framing import ARRAY, WHOLE, Event, Role, Sse
from shim.wire.jsonish import Json, as_text, complete_members, count, obj, objs, string
from shim.wire.model import End, Ending, Failure, Part, Reply, Slot, Usage
from shim.wire.reader import Reader
from shim.wire.rounds import merged_rounds
from shim.wire.terms import ROLES, Message, PastCall, Tool, content_text, stop_sequences
from shim.wire.writing import pieces

_HARMLESS_TOOL = re.compile("computeruse|search|retrieval|googlemaps|urlcontext")  # client-run or read-only
_SNAKE = {
    name: re.sub("[A-Z]", lambda letter: "_" + letter[0].lower(), name)
    for name in """generationConfig maxOutputTokens candidateCount responseMimeType responseSchema
        responseJsonSchema cachedContent functionDeclarations parametersJsonSchema toolConfig
        functionCallingConfig allowedFunctionNames systemInstruction functionCall functionResponse
        thoughtSignature stopSequences continuationToken responseFormat mimeType responseLogprobs""".split()
}
_HOSTED = {"executableCode", "codeExecutionResult", "toolCall", "toolResponse", "functionResponse"}
# They describe a part, and alone make none.
_NO_CONTENT = frozenset(
    """thought thoughtSignature functionCall partMetadata mediaResolution mediaProcessing videoMetadata
    speechMetadata documentMetadata spreadsheetMetadata audioMetadata imageMetadata""".split()
)
_FILTERS = """SAFETY RECITATION LANGUAGE BLOCKLIST PROHIBITED_CONTENT SPII MODEL_ARMOR ESCALATION
    PUP_LIMITED_DISABLED IMAGE_SAFETY IMAGE_PROHIBITED_CONTENT IMAGE_RECITATION"""
# Google's generated REST clients ask for enums as numbers. From 6 on, Vertex numbers them otherwise than
# the developer API does; all but one up to 11 are filters, and that one is safe to forward like them.
_REASONS = {1: "STOP", 2: "MAX_TOKENS", 3: "SAFETY", 4: "RECITATION", 5: "OTHER"}
_MORE_FILTERS = range(6, 12)
_MODEL = re.compile(r"[^/:]*(?=(?::|%3[Aa])\w+/?$)")  # `with_model` gets the path as the client wrote it
_STATUSES = {
    400: "INVALID_ARGUMENT",
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    500: "INTERNAL",
    504: "DEADLINE_EXCEEDED",
}
_DETAIL = "type.googleapis.com/google.rpc."
# Gemini has no code for a spent account. Clients know one by a quota that is counted by the day.
_DAILY_QUOTA = {
    "quotaMetric": "generativelanguage.googleapis.com/generate_requests_per_model_per_day",
    "quotaId": "GenerateRequestsPerDayPerProjectPerModel",
}
_OTHER_PATH = re.compile(r"/v1(?:alpha|beta1?)/|/projects/[^/]+/locations/")


def read_terms(ask: Ask, body: Json) -> None:
    if config := obj(_get(body, "generationConfig")):
        _read_config(ask, config)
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
    if tool_config := obj(_get(body, "toolConfig")):
        _read_tool_choice(ask, obj(_get(tool_config, "functionCallingConfig")))


def _read_config(ask: Ask, config: Json) -> None:
    ask.limit = count(_get(config, "maxOutputTokens"))
    ask.choices = count(_get(config, "candidateCount")) or 1
    ask.schema = obj(_get(config, "responseJsonSchema") or _get(config, "responseSchema")) or None
    mime = _get(config, "responseMimeType")
    ask.wants_json = mime == "application/json" or bool(ask.schema and not mime)
    for wanted in _listed(_get(config, "responseFormat")):
        text = obj(wanted.get("text"))
        if string(_get(text, "mimeType")).lower() in ("application_json", "application/json"):
            ask.wants_json = True
            ask.schema = obj(text.get("schema")) or ask.schema
    ask.stops = stop_sequences(_get(config, "stopSequences"))


def _read_tool_choice(ask: Ask, calling: Json) -> None:
    mode = as_text(calling.get("mode")).upper()
    names = _get(calling, "allowedFunctionNames")
    if mode in ("ANY", "2"):
        ask.tool_choice = "required"
    elif mode in ("NONE", "3"):
        ask.tool_choice = "none"
    if type(names) is list:
        ask.allowed_tools = tuple(map(string, names))


def messages(ask: Ask) -> Iterator[Message]:
    prompt = ask.format.prompt(ask.body)
    system = obj(_get(prompt, "systemInstruction"))
    if system and (text := content_text(_listed(system.get("parts")))):
        yield Message("system", -1, system, "parts", text)
    for index, turn in enumerate(ask.history or _listed(prompt.get("contents"))):
        calls = []
        results = 0
        blocks = _listed(obj(turn).get("parts"))
        for block in blocks:
            if call := obj(_get(block, "functionCall")):
                calls.append(PastCall(string(call.get("id")), string(call.get("name")), call.get("args")))
            elif result := obj(_get(block, "functionResponse")):
                results += 1
                yield _result(index, result)
        text = content_text([block for block in blocks if not block.get("thought")])
        if blocks and (text or not results):
            yield Message(ROLES.get(string(turn.get("role")), "user"), index, turn, "parts", text, (*calls,))


def signed(ask: Ask) -> bool:
    blocks = [block for turn in objs(ask.history) for block in _listed(turn.get("parts"))]
    return any(_get(block, "thoughtSignature") for block in blocks)


def with_limit(body: Json, limit: int) -> Json:
    key = _spelling(body, "generationConfig")
    config = obj(body.get(key))
    return {**body, key: {**config, _spelling(config, "maxOutputTokens"): limit}}


def _spelling(fields: Json, name: str) -> str:
    if name not in fields and _SNAKE[name] in fields:
        return _SNAKE[name]
    return name


def _get(fields: Json, name: str) -> Any:
    """Requests may spell any field in camelCase or in snake_case."""
    if name in fields:
        return fields[name]
    return fields.get(_SNAKE[name])


def _listed(value: Any) -> list[Json]:
    """Gemini takes a single object in place of a list of one."""
    if type(value) is dict:
        return [value]
    return objs(value)


def _result(index: int, result: Json) -> Message:
    holder = result
    key = "response"
    wrapper = obj(result.get("response"))
    if len(wrapper) == 1 and type(next(iter(wrapper.values()))) is str:  # SDKs wrap a plain string
        holder = wrapper
        key = next(iter(wrapper))
    id = string(result.get("id"))
    name = string(result.get("name"))
    return Message("tool", index, holder, key, as_text(holder.get(key)), call_id=id, name=name)


class GeminiReader(Reader):
    format_name = "gemini"
    spelling: ClassVar = {
        Ending.STOP: "STOP",
        Ending.TOOL_CALLS: "STOP",
        Ending.LENGTH: "MAX_TOKENS",
        Ending.CONTENT_FILTER: "SAFETY",
    }
    own_endings = frozenset([*spelling.values(), *_FILTERS.split()])
    marks: tuple[str, ...] = ("candidates", "promptFeedback", "usageMetadata")

    def read(self, event: Event, data: Json) -> None:
        reply = self.reply
        if event.framing is WHOLE or "id" not in data or "candidates" in data:  # else another format's
            reply.envelope = data
        if "usageMetadata" in data:
            reply.usage = _usage(obj(data["usageMetadata"])) or reply.usage
        for position, candidate in enumerate(objs(data.get("candidates"))):
            if self.ask.choices == 1:
                index = position
            else:
                index = count(candidate.get("index", position)) or 0
            reader = self.choice(index)
            reader._candidate(event, candidate)
            reply.failure = reply.failure or reader.reply.failure
        if "promptFeedback" in data and (blocked := obj(data["promptFeedback"]).get("blockReason")):
            reply.claimed = as_text(blocked)
            reply.ending = Ending.CONTENT_FILTER
            event.role = Role.ENDING
        if event.framing is WHOLE:
            self.finish_document(event)

    def _candidate(self, event: Event, candidate: Json) -> None:
        reply = self.reply
        started = self.started
        for block in self.blocks(event, obj(candidate.get("content")), "parts"):
            self._part(event, block)
        if self.started and not started and (early := self.ending_slot):
            early.holder.pop(early.key, None)
            reply.claimed = reply.ending = self.ending_slot = None
            self.quirk(early.event, "early-finish", "a finish reason came before the answer")
        if len(candidate) > 1:
            reply.extras.update(candidate)
        earlier = self.ending_slot
        reason = candidate.get("finishReason")
        if reason and type(reason) is int:
            self._numbered_end(event, candidate, "finishReason")
        elif reason:
            self.end(event, candidate, "finishReason")
        if earlier and not self.started and self.ending_slot is not earlier:
            earlier.holder.pop(earlier.key, None)
            self.quirk(earlier.event, "repeated-finish", "the finish reason was sent more than once")

    def settle(self, end: End, events: list[Event]) -> None:
        # The SDK resumes by itself when a stream ends after a token, with no reason.
        if end == "complete" and not self.reply.ending and self.reply.extras.get("continuationToken"):
            self.reply.ending = Ending.PAUSE
        super().settle(end, events)

    def _numbered_end(self, event: Event, holder: Json, key: str) -> None:
        reply = self.reply
        number = holder[key]
        reply.claimed = _REASONS.get(number, str(number))
        if number in _MORE_FILTERS:
            reply.ending = Ending.CONTENT_FILTER
        else:
            reply.ending = endings.meaning(reply.claimed)
        event.role = Role.ENDING
        self.ending_slot = Slot(event, holder, key)

    def _part(self, event: Event, block: Json) -> None:
        if "text" in block and (block["text"] or not block.get("functionCall")):
            part = self.running("reasoning" if block.get("thought") else "text")
            part.native.update(block)
            self.add(event, part, block, "text")
        elif call := obj(block.get("functionCall")):
            self._call(event, block, call)
        elif block.keys() - _NO_CONTENT:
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
    input = count(usage.get("promptTokenCount"))
    output = count(usage.get("candidatesTokenCount"))
    thoughts = count(usage.get("thoughtsTokenCount")) or 0
    # Gemini leaves out a count of zero.
    if input is None and output is None:
        return None
    tool_results = count(usage.get("toolUsePromptTokenCount")) or 0
    counted = Usage(input, (output or 0) + thoughts, thoughts, usage, extra_input=tool_results)
    counted.cache_read = count(usage.get("cachedContentTokenCount")) or 0
    return counted.reach(count(usage.get("totalTokenCount")))


def whole(ask: Ask, reply: Reply) -> Json:
    return _frame(ask, reply, [_written_part(part) for part in reply.parts], last=True)


def events(ask: Ask, reply: Reply) -> Iterator[Any]:
    result = obj(reply.extras.get("logprobsResult"))
    if len(reply.parts) == 1 and logprobs.spell(reply.text, result.get("chosenCandidates")):
        yield from _token_frames(ask, reply, result)
        return
    blocks = []
    for part in reply.parts:
        block = _written_part(part)
        if not block.get("text"):
            blocks.append(block)
            continue
        *early, last = pieces(part.text) or [block["text"]]
        for piece in early:
            blocks.append(_text(piece, bool(block.get("thought"))))
        blocks.append({**block, "text": last})
    yield from (_frame(ask, reply, [block], last=False) for block in blocks[:-1])
    yield _frame(ask, reply, blocks[-1:], last=True)


def _token_frames(ask: Ask, reply: Reply, result: Json) -> Iterator[Json]:
    """Each has one token, and its share of the log probabilities."""
    chosen = objs(result["chosenCandidates"])
    for place, entry in enumerate(chosen):
        is_last = place == len(chosen) - 1
        block = _text(string(entry.get("token")), thought=False)
        if is_last:
            block = reply.parts[0].native | block
        frame = _frame(ask, reply, [block], is_last)
        share = {key: listed[place : place + 1] for key, listed in result.items() if type(listed) is list}
        frame["candidates"][0]["logprobsResult"] = result | share if is_last else share
        yield frame


def _candidate_token(entry: Json) -> Json:
    return {"token": entry["token"], "logProbability": entry["logprob"]}


def _written_part(part: Part) -> Json:
    if part.kind == "call":
        call = {
            **obj(part.native.get("functionCall")),
            "name": part.name,
            "args": complete_members(part.text),
        }
        return {**part.native, "functionCall": call}
    if part.kind in ("text", "refusal", "reasoning"):
        return part.native | _text(part.text, part.kind == "reasoning")
    return part.native


def _text(text: str, thought: bool) -> Json:
    if thought:
        return {"text": text, "thought": True}
    return {"text": text}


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


def unpaired(ask: Ask) -> Failure | None:
    """Gemini counts the parts, since they need no ids."""
    for round in merged_rounds(ask.messages):
        if round.results and not round.calls:
            return Failure(
                400, "Please ensure that function response turn comes immediately after a function call turn."
            )
        if round.answers and len(round.results) != len(round.calls):
            return Failure(
                400,
                "Please ensure that the number of function response parts is equal to the number of "
                "function call parts of the function call turn.",
            )
    return None


def _details(failure: Failure) -> list[Json]:
    if failure.code and not failure.native:  # Gemini's own code is the HTTP status
        return [{"@type": f"{_DETAIL}ErrorInfo", "reason": failure.code}]
    return objs(obj(failure.native).get("details"))


def retired_on_vertex(path: str) -> Failure:
    model = path[max(path.find("projects/"), 0) :].rpartition(":")[0]
    message = f"Publisher Model `{model}` was not found or your project does not have access to it."
    return Failure(404, message, native={"status": "NOT_FOUND"})


class Gemini(Format):
    name = GeminiReader.format_name
    reader = GeminiReader
    history_key = "contents"
    choices_key = "candidates"
    key_header = ("x-goog-api-key", "{}")
    streaming = Sse(keep_alive=b"\n")  # google-genai raises on a comment line
    distinctive_path = True
    content_keys = ("contents", "tools", "generationConfig")
    id_key = "responseId"
    model_key = "modelVersion"
    own_domains = ("googleapis.com",)
    provider = "gcp.gemini"
    operation = "generate_content"
    usual_errors: ClassVar = {
        400: ("Request contains an invalid argument.", ""),
        403: ("The caller does not have permission", ""),
        429: ("Resource has been exhausted (e.g. check quota).", ""),
        500: ("An internal error has occurred. Please retry.", ""),
        503: ("The model is overloaded. Please try again later.", ""),
        504: ("Deadline expired before operation could complete.", ""),
    }

    messages = staticmethod(messages)
    signed = staticmethod(signed)
    with_limit = staticmethod(with_limit)
    whole = staticmethod(whole)
    events = staticmethod(events)
    unpaired = staticmethod(unpaired)

    def matches(self, path: str) -> bool:
        return path.endswith((":generateContent", ":streamGenerateContent"))

    def endpoint(self, path: str) -> str:
        return "/models/" + path.rpartition("/")[2]

    def ask(self, path: str, query: str, body: Json) -> Ask:
        ask = Ask(self, body)
        if model := _MODEL.search(path[-200:].rpartition("/")[2]):
            ask.model = model[0]
        if path.endswith(":streamGenerateContent"):
            if "alt=sse" in query:
                ask.framing = self.streaming
            else:
                ask.framing = ARRAY
            ask.skips_errors = ask.framing is ARRAY and "enum-encoding" in query
        read_terms(ask, self.prompt(body))
        return ask

    def rewrite_message(self, message: Message, text: str) -> None:
        shapes = {"parts": [{"text": text}], "response": {"result": text}}
        message.holder[message.key] = shapes.get(message.key, text)
        message.text = text

    def holds_cut_arguments(self, ask: Ask) -> bool:
        return False

    def with_model(self, path: str, body: Json, model: str) -> tuple[str, Json]:
        return _MODEL.sub(lambda _: model, path, count=1), body

    def error_body(self, failure: Failure) -> Json:
        status = _STATUSES.get(
            failure.status, "UNAVAILABLE" if failure.status >= 500 else "FAILED_PRECONDITION"
        )
        error: Json = {"code": 0, "message": "", "status": status, **(failure.native or {})}
        if details := _details(failure):
            error["details"] = details
        return {"error": {**error, "code": failure.status, "message": failure.message}}

    def usual_failure(self, status: int, message: str | None, code: str | None) -> Failure:
        failure = super().usual_failure(status, message, code)
        if status == 429 and named_cause(failure.code, "", None) == "account":
            spent = {"@type": f"{_DETAIL}QuotaFailure", "violations": [_DAILY_QUOTA]}
            return replace(failure, native={"details": [spent]})
        return failure

    def with_wait(self, failure: Failure, seconds: float) -> Failure:
        delay = f"{seconds:.3f}".rstrip("0").rstrip(".")
        details = [*_details(failure), {"@type": f"{_DETAIL}RetryInfo", "retryDelay": f"{delay}s"}]
        return replace(failure, native=obj(failure.native) | {"details": details})

    def is_providers(self, path: str, headers: Mapping[str, str]) -> bool:
        return "x-goog-api-key" in headers or "x-goog-api-client" in headers or bool(_OTHER_PATH.search(path))

    def add_logprobs(self, ask: Ask, reply: Reply) -> None:
        config = obj(_get(self.prompt(ask.body), "generationConfig"))
        if not (_get(config, "responseLogprobs") and reply.text):
            return
        entries = logprobs.made_up(reply.text, config.get("logprobs"))
        result: Json = {"chosenCandidates": [_candidate_token(entry) for entry in entries]}
        if entries[0]["top_logprobs"]:
            tops = [entry["top_logprobs"] for entry in entries]
            result["topCandidates"] = [{"candidates": list(map(_candidate_token, top))} for top in tops]
        reply.extras["logprobsResult"] = result
        reply.extras["avgLogprobs"] = sum(entry["logprob"] for entry in entries) / len(entries)

    def too_long(self, ask: Ask, tokens: int, window: int) -> Failure | None:
        return Failure(
            400, f"The input token count ({tokens}) exceeds the maximum number of tokens allowed ({window})."
        )

    def retired(self, ask: Ask, path: str) -> Failure:
        if "/publishers/" in path:
            return retired_on_vertex(path)
        version = "v1" if "/v1/" in path else "v1beta"
        method = "embedContent" if "embedcontent" in path.lower() else "generateContent"
        return Failure(
            404,
            f"models/{ask.model} is not found for API version {version}, or is not supported for {method}. "
            "Call ModelService.ListModels to see the list of available models and their supported methods.",
        )

    def error_event(self, ask: Ask, failure: Failure, first: bool = False, sequence: int = 0) -> bytes:
        data = super().error_event(ask, failure, first)
        # Google's generated clients drop unknown fields, but raise on an unfinished element, and quote it.
        if ask.skips_errors:
            return data.removesuffix(b"}]")
        return data

    def raises(self, event: Event) -> bool:
        code = count(obj(obj(event.data).get("error")).get("code")) or 0
        return event.raw.startswith(b'data: {"error":') and code >= 400 and not event.problem
