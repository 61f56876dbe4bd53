"""Gemini generateContent, on the developer API and Vertex."""

import re
from typing import ClassVar

from shim.wire.format import Ask, Format
from shim.wire.formats.gemini import request, writer
from shim.wire.formats.gemini.reader import GeminiReader
from shim.wire.framing import ARRAY, Event, Sse
from shim.wire.jsonish import Json, count, obj
from shim.wire.model import Failure
from shim.wire.terms import Message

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
    cache_keys: ClassVar = {"read": "cachedContentTokenCount"}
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

    messages = staticmethod(request.messages)
    signed = staticmethod(request.signed)
    with_limit = staticmethod(request.with_limit)
    whole = staticmethod(writer.whole)
    events = staticmethod(writer.events)

    def matches(self, path: str) -> bool:
        return path.endswith((":generateContent", ":streamGenerateContent"))

    def endpoint(self, path: str) -> str:
        return "/models/" + path.rpartition("/")[2]

    def ask(self, path: str, query: str, body: Json) -> Ask:
        ask = Ask(self, body)
        if model := _MODEL.search(path[-200:]):
            ask.model = model[0]
        if path.endswith(":streamGenerateContent"):
            if "alt=sse" in query:
                ask.framing = self.streaming
            else:
                ask.framing = ARRAY
            ask.skips_errors = ask.framing is ARRAY and "enum-encoding" in query
        request.read_terms(ask, self.prompt(body))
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
        if failure.code and not failure.native:  # Gemini's own code is the HTTP status
            error["details"] = [{"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": failure.code}]
        return {"error": {**error, "code": failure.status, "message": failure.message}}

    def error_event(self, ask: Ask, failure: Failure, first: bool = False, sequence: int = 0) -> bytes:
        data = super().error_event(ask, failure, first)
        # Google's generated clients drop unknown fields, but raise on an unfinished element, and quote it.
        if ask.skips_errors:
            return data.removesuffix(b"}]")
        return data

    def raises(self, event: Event) -> bool:
        code = count(obj(obj(event.data).get("error")).get("code")) or 0
        return event.raw.startswith(b'data: {"error":') and code >= 400 and not event.problem
