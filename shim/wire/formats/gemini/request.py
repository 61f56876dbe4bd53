"""Reads a request in Gemini's generateContent."""

import re
from collections.abc import Iterator
from typing import Any

from shim.wire.format import Ask
from shim.wire.jsonish import Json, as_text, count, obj, objs, string
from shim.wire.terms import ROLES, Message, PastCall, Tool, content_text, stop_sequences

_HARMLESS_TOOL = re.compile("computeruse|search|retrieval|googlemaps|urlcontext")  # client-run or read-only
_SNAKE = {
    name: re.sub("[A-Z]", lambda letter: "_" + letter[0].lower(), name)
    for name in """generationConfig maxOutputTokens candidateCount responseMimeType responseSchema
        responseJsonSchema cachedContent functionDeclarations parametersJsonSchema toolConfig
        functionCallingConfig allowedFunctionNames systemInstruction functionCall functionResponse
        thoughtSignature stopSequences continuationToken responseFormat mimeType""".split()
}


def read_terms(ask: Ask, body: Json) -> None:
    config = _get(body, "generationConfig")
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
    mode = as_text(calling.get("mode")).upper()
    names = _get(calling, "allowedFunctionNames")
    if mode in ("ANY", "2"):
        ask.tool_choice = "required"
    elif mode in ("NONE", "3"):
        ask.tool_choice = "none"
    if type(names) is list:
        ask.allowed_tools = tuple(map(string, names))


def messages(ask: Ask) -> Iterator[Message]:
    system = obj(_get(ask.format.prompt(ask.body), "systemInstruction"))
    if text := content_text(_listed(system.get("parts"))):
        yield Message("system", -1, system, "parts", text)
    for index, turn in enumerate(ask.history or _listed(ask.format.prompt(ask.body).get("contents"))):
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


def _get(holder: Any, name: str) -> Any:
    """Requests may spell any field in camelCase or in snake_case."""
    fields = obj(holder)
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
