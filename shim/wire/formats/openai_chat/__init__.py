"""OpenAI Chat Completions, with Azure and the many compatible hosts."""

from shim.wire.format import Ask, IndexQuirk
from shim.wire.formats.openai_chat import request, writer
from shim.wire.formats.openai_chat.reader import ChatReader
from shim.wire.formats.openai_shared import CREATED, OpenAIFormat
from shim.wire.framing import Event
from shim.wire.jsonish import Json, dumps, obj, objs, string
from shim.wire.model import Reply


class OpenAIChat(OpenAIFormat):
    name = ChatReader.format_name
    suffix = "/chat/completions"
    reader = ChatReader
    choices_key = "choices"
    distinctive_path = True
    content_keys = ("messages", "tools", "functions", "response_format")
    id_prefix = "chatcmpl-"

    messages = staticmethod(request.messages)
    whole = staticmethod(writer.whole)
    events = staticmethod(writer.events)

    def recognises(self, body: Json) -> bool:
        return type(body.get("messages")) is list or "model" in body

    def ask(self, path: str, query: str, body: Json) -> Ask:
        ask = Ask(self, body, model=string(body.get("model")), framing=self.framing(body))
        request.read_terms(ask, body)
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

    def identify(self, reply: Reply, unique: str) -> None:
        super().identify(reply, unique)
        reply.envelope["created"] = CREATED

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
