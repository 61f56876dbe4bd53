"""Amazon Bedrock's Converse and ConverseStream."""

from collections.abc import Iterator
from typing import Any, ClassVar
from urllib.parse import quote

from shim.wire.format import Ask, Format
from shim.wire.formats.bedrock_converse import errors, request, writer
from shim.wire.formats.bedrock_converse.reader import ConverseReader
from shim.wire.framing import EVENT_STREAM, Event
from shim.wire.jsonish import Json, obj, objs
from shim.wire.model import Failure, Reply
from shim.wire.terms import Message

_BEFORE_MODEL = "/model/"


class BedrockConverse(Format):
    name = ConverseReader.format_name
    reader = ConverseReader
    streaming = EVENT_STREAM
    suffix = "/converse"
    distinctive_path = True
    content_keys = ("messages", "system", "toolConfig", "outputConfig", "promptVariables")
    cache_keys: ClassVar = {"read": "cacheReadInputTokens", "write": "cacheWriteInputTokens"}
    index_key = "contentBlockIndex"
    call_prefix = "tooluse_"
    names_stop_sequences = True
    final_status = 424
    provider = "aws.bedrock"
    usual_errors: ClassVar = {
        400: ("The provided request is not valid.", ""),
        403: ("You don't have access to the model with the specified model ID.", ""),
        429: ("Too many requests, please wait before trying again.", ""),
        500: ("The system encountered an unexpected error during processing. Try your request again.", ""),
        503: ("Bedrock is unable to process your request.", ""),
    }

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

    def messages(self, ask: Ask) -> Iterator[Message]:
        return request.messages(ask)

    def rewrite_message(self, message: Message, text: str) -> None:
        message.holder[message.key] = [{"text": text}]
        message.text = text

    def signed(self, ask: Ask) -> bool:
        blocks = [block for turn in objs(ask.history) for block in objs(turn.get("content"))]
        thoughts = [obj(block.get("reasoningContent")) for block in blocks]
        return any(t.get("redactedContent") or obj(t.get("reasoningText")).get("signature") for t in thoughts)

    def holds_cut_arguments(self, ask: Ask) -> bool:
        return ask.stream

    def whole(self, ask: Ask, reply: Reply) -> Json:
        return writer.whole(reply)

    def events(self, ask: Ask, reply: Reply) -> Iterator[Any]:
        return writer.events(reply)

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

    def error_body(self, failure: Failure) -> Json:
        """AWS's clients take the name from `__type` where the header is missing."""
        return {"message": failure.message, "__type": errors.exception_name(failure.status)}

    def error_headers(self, status: int) -> dict[str, str]:
        return {"x-amzn-errortype": errors.exception_name(status)}

    def error_event(self, ask: Ask, failure: Failure, first: bool = False, sequence: int = 0) -> bytes:
        name = errors.stream_exception_name(failure.status)
        return self.streaming.error({"message": failure.message}, name, first)

    def raises(self, event: Event) -> bool:
        return event.name == "error" and not event.problem


def _split(path: str) -> tuple[str, str, str]:
    """What stands before the model, the model, and the operation. An ARN has slashes of its own."""
    start, _, operation = path.rstrip("/").rpartition("/")
    base, found, model = start.rpartition(_BEFORE_MODEL)
    if not found:
        return start, "", operation
    return base, model, operation
