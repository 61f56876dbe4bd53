"""Gemini in the envelope of Code Assist, the backend of gemini-cli."""

from typing import Any

from shim.wire.format import Ask
from shim.wire.formats.gemini import Gemini, GeminiReader
from shim.wire.framing import Event
from shim.wire.jsonish import Json, obj, string


class CodeAssistReader(GeminiReader):
    marks = ("response", *GeminiReader.marks)

    def read(self, event: Event, data: Json) -> None:
        super().read(event, obj(data.get("response")) or data)


class CodeAssist(Gemini):
    reader = CodeAssistReader

    def matches(self, path: str) -> bool:
        return super().matches(path) and path.rpartition(":")[0].endswith("/v1internal")

    def prompt(self, body: Json) -> Json:
        return obj(body.get("request"))

    def endpoint(self, path: str) -> str:
        return "/" + path.rpartition("/")[2]

    def ask(self, path: str, query: str, body: Json) -> Ask:
        ask = super().ask(path, query, body)
        ask.model = string(body.get("model"))
        return ask

    def with_model(self, path: str, body: Json, model: str) -> tuple[str, Json]:
        return path, {**body, "model": model}

    def with_limit(self, body: Json, limit: int) -> Json:
        return {**body, "request": super().with_limit(self.prompt(body), limit)}

    def enveloped(self, frame: Any) -> Any:
        return {"response": frame}
