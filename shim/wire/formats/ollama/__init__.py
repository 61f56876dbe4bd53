"""Ollama's own API. /api/chat and /api/generate differ only in where the prompt and the output stand."""

from collections.abc import Iterator
from typing import Any, ClassVar

from shim.wire.format import Ask, Format
from shim.wire.formats.ollama import request, writer
from shim.wire.formats.ollama.reader import GenerateReader, OllamaReader
from shim.wire.framing import WHOLE, Event, Framing
from shim.wire.framing.ndjson import NDJSON
from shim.wire.jsonish import Json, obj, string
from shim.wire.model import Failure, Reply
from shim.wire.terms import Message


class Ollama(Format):
    name = OllamaReader.format_name
    suffix = "/api/chat"
    reader: ClassVar[type[OllamaReader]] = OllamaReader
    streaming = NDJSON
    content_keys = ("messages", "tools", "format")
    call_prefix = "call_"
    provider = "ollama"
    usual_errors: ClassVar = {
        400: ("invalid request", ""),
        401: ("unauthorized", ""),
        404: ("model not found", ""),
        429: ("too many requests", ""),
        500: ("model runner has unexpectedly stopped", ""),
        503: ("server busy, please try again.  maximum pending requests exceeded", ""),
    }

    def recognises(self, body: Json) -> bool:
        return request.is_chat(body)

    def ask(self, path: str, query: str, body: Json) -> Ask:
        ask = Ask(self, body, model=string(body.get("model")), framing=self.framing(body))
        request.read_terms(ask, body)
        ask.wants_answer = bool(ask.history)
        return ask

    def framing(self, body: Json) -> Framing:
        if body.get("stream") is False:
            return WHOLE
        return self.streaming

    def messages(self, ask: Ask) -> Iterator[Message]:
        return request.chat_messages(ask)

    def signed(self, ask: Ask) -> bool:
        return False

    def holds_cut_arguments(self, ask: Ask) -> bool:
        return False

    def with_limit(self, body: Json, limit: int) -> Json:
        return {**body, "options": {**obj(body.get("options")), "num_predict": limit}}

    def identify(self, reply: Reply, unique: str) -> None:
        super().identify(reply, unique)
        del reply.envelope[self.id_key]  # only its calls have ids

    def acknowledgement(self, ask: Ask) -> bytes | None:
        if ask.wants_answer:
            return None
        return self.write(ask, Reply(claimed=request.load_or_unload(ask.body)))

    def placed(self, output: Json) -> Json:
        """A message's fields, where a line of this endpoint has them."""
        return {"message": {"role": "assistant", "content": "", **output}}

    def whole(self, ask: Ask, reply: Reply) -> Json:
        return writer.last_line(ask, reply, self.placed(writer.output(reply)))

    def events(self, ask: Ask, reply: Reply) -> Iterator[Any]:
        for output in writer.outputs(reply):
            yield writer.line(ask, reply, self.placed(output))
        yield writer.last_line(ask, reply, self.placed(reply.extras))

    def error_body(self, failure: Failure) -> Json:
        return {"error": failure.message or f"status {failure.status}"}  # clients read past an empty one

    def raises(self, event: Event) -> bool:
        return bool(obj(event.data).get("error")) and not event.problem


class OllamaGenerate(Ollama):
    suffix = "/api/generate"
    reader = GenerateReader
    operation = "text_completion"

    def recognises(self, body: Json) -> bool:
        return request.is_generate(body)

    def ask(self, path: str, query: str, body: Json) -> Ask:
        ask = super().ask(path, query, body)
        ask.wants_answer = bool(body.get("prompt"))
        ask.remote_history = bool(body.get("context"))  # earlier turns, as one model's tokens
        ask.resumes = bool(body.get("suffix"))  # it fills a gap, in which nothing may be missing
        return ask

    def messages(self, ask: Ask) -> Iterator[Message]:
        return request.generate_messages(ask)

    def placed(self, output: Json) -> Json:
        fields = dict(output)
        return {"response": fields.pop("content", ""), **fields}
