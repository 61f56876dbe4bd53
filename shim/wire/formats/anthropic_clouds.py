"""Claude on Bedrock's InvokeModel and on Vertex AI, where the path names the model."""

import re
from binascii import a2b_base64, b2a_base64
from typing import Any
from urllib.parse import quote

from shim.wire.format import Ask
from shim.wire.formats.anthropic import Anthropic, AnthropicReader
from shim.wire.formats.bedrock_shared import BedrockFormat, failure_in
from shim.wire.formats.gemini import Gemini, retired_on_vertex
from shim.wire.framing import WHOLE, Event, parsed
from shim.wire.framing.eventstream import EventStream, EventStreamSplitter, Frame
from shim.wire.jsonish import Json, dumps, loads, obj, string
from shim.wire.model import Failure

_STREAMED = "/invoke-with-response-stream"
# An ARN has slashes of its own.
_BEDROCK_MODEL = re.compile(
    r"(?<=/model/)(?:arn(?::|%3[Aa]).+|[^/]+)(?=/invoke(?:-with-response-stream)?/?$)"
)
_VENDOR = re.compile(r"(?:^|/)[a-z0-9-]+\.[a-z][^/]*$")  # as in meta.llama3 or us.amazon.nova
_CLAUDE = re.compile("anthropic|claude")
_CHUNK = "chunk"
_CLAUDES_KEYS = ("type", *AnthropicReader.marks)
_VERTEX_MODEL = re.compile(r"(?<=/publishers/anthropic/models/)[^/:]+(?=(:|%3[Aa])(streamR|r)awPredict/?$)")
_COUNTING = "count-tokens"  # stands in a model's place, and generates nothing


class ChunkSplitter(EventStreamSplitter):
    def feed(self, chunk: bytes) -> list[Event]:
        events = super().feed(chunk)
        for event in events:
            if event.name == _CHUNK and not event.problem:
                _unwrap(event)
        return events


class Chunks(EventStream):
    """Each `chunk` holds one Anthropic event in base64, and is read as that event."""

    splitter = ChunkSplitter

    def frame(self, data: Any, name: str = "") -> bytes:
        if name == "ping":  # boto3 hands every chunk to the program, and skips only other events
            return super().frame(data, name)
        return super().frame(_wrapped(dumps(data)), _CHUNK)

    def rewritten(self, event: Event) -> bytes:
        return _with_payload(event, dumps(event.data))

    def corrupted(self, event: Event) -> bytes:
        return _with_payload(event, dumps(event.data).replace(b'":', b'";', 1))


class BedrockAnthropicReader(AnthropicReader):
    marks = (*AnthropicReader.marks, "message", "Message")

    def read(self, event: Event, data: Json) -> None:
        is_bedrocks_own = event.framing is WHOLE and data.keys().isdisjoint(_CLAUDES_KEYS)
        if is_bedrocks_own and (failure := failure_in(data)):
            self.fail(event, failure)
        else:
            super().read(event, data)


class BedrockAnthropic(BedrockFormat, Anthropic):
    reader = BedrockAnthropicReader
    streaming = Chunks()
    key_header = ("Authorization", "Bearer {}")

    def matches(self, path: str) -> bool:
        """Every model has this endpoint, each with a body of its own. An ARN or an alias may be any."""
        model = _bedrock_model(path)
        is_anothers = _VENDOR.search(model) and not _CLAUDE.search(model)
        return bool(model) and not is_anothers

    def recognises(self, body: Json) -> bool:
        return "anthropic_version" in body and type(body.get("messages")) is list

    def endpoint(self, path: str) -> str:
        return path[path.rfind("/model/") :]

    def ask(self, path: str, query: str, body: Json) -> Ask:
        ask = super().ask(path, query, body)
        ask.model = _bedrock_model(path)
        ask.framing = WHOLE
        if path.endswith(_STREAMED):
            ask.framing = self.streaming
        return ask

    def with_model(self, path: str, body: Json, model: str) -> tuple[str, Json]:
        return _BEDROCK_MODEL.sub(quote(model, safe=""), path), body


def _bedrock_model(path: str) -> str:
    if "/invoke" in path and (
        found := _BEDROCK_MODEL.search(path[-2500:])
    ):  # an ARN has up to 2,048 characters
        return found[0]
    return ""


def _unwrap(event: Event) -> None:
    wrapper = obj(event.data)
    if "bytes" not in wrapper:
        return
    event.data = None
    event.name = ""
    try:
        payload = a2b_base64(string(wrapper["bytes"]))
    except ValueError:
        event.problem = "unreadable"
        return
    event.name = string(obj(parsed(event, payload).data).get("type"))


def _wrapped(payload: bytes) -> Json:
    return {"bytes": b2a_base64(payload, newline=False).decode()}


def _with_payload(event: Event, payload: bytes) -> bytes:
    """The same frame, with its headers and the chunk's other fields, around another event."""
    headers, old = Frame.of(event.raw)
    return Frame(headers, dumps({**obj(loads(old)), **_wrapped(payload)})).encode()


class VertexAnthropic(Anthropic):
    distinctive_path = True
    key_header = ("Authorization", "Bearer {}")
    provider = "gcp.vertex_ai"

    def matches(self, path: str) -> bool:
        return _vertex_model(path) not in ("", _COUNTING)

    def endpoint(self, path: str) -> str:
        return "/models/" + path.rpartition("/")[2]

    def ask(self, path: str, query: str, body: Json) -> Ask:
        ask = super().ask(path, query, body)
        ask.model = _vertex_model(path)
        return ask

    def with_model(self, path: str, body: Json, model: str) -> tuple[str, Json]:
        return _VERTEX_MODEL.sub(quote(model, safe="@"), path), body

    def retired(self, ask: Ask, path: str) -> Failure:
        return retired_on_vertex(path)

    def error_body(self, failure: Failure) -> Json:
        """Google itself answers for a model that it does not have."""
        if obj(failure.native).get("status") == "NOT_FOUND":
            return Gemini().error_body(failure)
        return super().error_body(failure)


def _vertex_model(path: str) -> str:
    if found := _VERTEX_MODEL.search(path):
        return found[0]
    return ""
