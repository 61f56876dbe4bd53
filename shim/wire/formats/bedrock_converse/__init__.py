"""Amazon Bedrock's Converse and ConverseStream."""

from typing import Any, ClassVar
from urllib.parse import quote

from shim.wire.format import Ask
from shim.wire.formats.bedrock_converse import request, writer
from shim.wire.formats.bedrock_converse.reader import ConverseReader
from shim.wire.formats.bedrock_shared import BedrockFormat
from shim.wire.framing import EVENT_STREAM
from shim.wire.jsonish import Json, obj, objs
from shim.wire.model import Reply
from shim.wire.terms import Message

_BEFORE_MODEL = "/model/"


class BedrockConverse(BedrockFormat):
    name = ConverseReader.format_name
    reader = ConverseReader
    streaming = EVENT_STREAM
    suffix = "/converse"
    content_keys = ("messages", "system", "toolConfig", "outputConfig", "promptVariables")
    cache_keys: ClassVar = {"read": "cacheReadInputTokens", "write": "cacheWriteInputTokens"}
    index_key = "contentBlockIndex"
    call_prefix = "tooluse_"
    names_stop_sequences = True

    messages = staticmethod(request.messages)
    whole = staticmethod(writer.whole)
    events = staticmethod(writer.events)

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
        request.read_terms(ask, body)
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
        if isinstance(frame, writer.Named):
            return frame.name
        return ""

    def enveloped(self, frame: Any) -> Any:
        if isinstance(frame, writer.Named):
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
