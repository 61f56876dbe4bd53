"""Lists of models, and single ones. The simulator lists a few well-known names, and has any other."""

import re
from abc import abstractmethod
from collections.abc import Container
from typing import ClassVar
from urllib.parse import parse_qsl

from shim.wire.format import Ask
from shim.wire.formats import FORMATS
from shim.wire.formats.openai_shared import CREATED
from shim.wire.formats.side.base import Side
from shim.wire.jsonish import Json

_PATH = re.compile(r"(?:^|/v\d\w*|/openai)/models(?:/(.+))?$")  # a gateway's ids hold slashes
_PAGING = ("after", "after_id", "before_id", "pageToken")


class Models(Side):
    method = "GET"
    suffix = "/models"
    listed: ClassVar[tuple[str, ...]]

    @abstractmethod
    def one(self, model: str) -> Json: ...

    @abstractmethod
    def page(self, models: list[Json]) -> Json: ...

    def matches(self, path: str) -> bool:
        return bool(_PATH.search(path))

    def ask(self, path: str, query: str, body: Json) -> Ask:
        """The page stands for the body, since a recording keeps no query and must tell pages apart."""
        ask = Ask(self, body | {name: value for name, value in parse_qsl(query) if name in _PAGING})
        if found := _PATH.search(path):
            ask.model = found[1] or ""
        return ask

    def made_up(self, ask: Ask) -> Json:
        if ask.model:
            return self.one(ask.model)
        return self.page([self.one(model) for model in self.listed])


class OpenAIModels(Models):
    name = "openai-models"
    family = FORMATS["openai-chat"]
    listed = ("gpt-4o-mini", "gpt-4o", "gpt-4.1", "gpt-5", "text-embedding-3-small", "text-embedding-3-large")

    def one(self, model: str) -> Json:
        return {"id": model, "object": "model", "created": CREATED, "owned_by": "shim"}

    def page(self, models: list[Json]) -> Json:
        return {"object": "list", "data": models}


class AnthropicModels(Models):
    name = "anthropic-models"
    family = FORMATS["anthropic"]
    listed = ("claude-sonnet-4-5", "claude-opus-4-5", "claude-haiku-4-5")

    def is_meant(self, path: str, query: Json, headers: Container[str]) -> bool:
        return "anthropic-version" in headers

    def one(self, model: str) -> Json:
        return {
            "id": model,
            "type": "model",
            "display_name": model,
            "created_at": "2025-06-15T00:00:00Z",
            "lifecycle": "active",
            "max_input_tokens": 200_000,
            "max_tokens": 64_000,
        }

    def page(self, models: list[Json]) -> Json:
        return {"data": models, "has_more": False, "first_id": models[0]["id"], "last_id": models[-1]["id"]}


class GeminiModels(Models):
    name = "gemini-models"
    family = FORMATS["gemini"]
    listed = ("gemini-2.5-flash", "gemini-2.5-pro", "gemini-embedding-001")

    def is_meant(self, path: str, query: Json, headers: Container[str]) -> bool:
        return "x-goog-api-key" in headers or "key" in query or "/v1beta/models" in path

    def one(self, model: str) -> Json:
        methods = ["generateContent", "countTokens"]
        if "embedding" in model:
            methods = ["embedContent"]
        return {
            "name": f"models/{model}",
            "version": "001",
            "displayName": model,
            "inputTokenLimit": 1_048_576,
            "outputTokenLimit": 65_536,
            "supportedGenerationMethods": methods,
        }

    def page(self, models: list[Json]) -> Json:
        return {"models": models}
