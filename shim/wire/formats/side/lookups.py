"""Token counts, OpenAI's compaction and moderations, and lists of models."""

import re
from abc import abstractmethod
from collections.abc import Container
from typing import ClassVar
from urllib.parse import parse_qsl
from zlib import crc32

from shim.wire.format import Ask
from shim.wire.formats import FORMATS
from shim.wire.formats.openai_shared import CREATED
from shim.wire.formats.side.base import Side, estimated_tokens
from shim.wire.jsonish import Json, dumps, obj, objs

_CATEGORIES = (
    "harassment",
    "harassment/threatening",
    "hate",
    "hate/threatening",
    "illicit",
    "illicit/violent",
    "self-harm",
    "self-harm/instructions",
    "self-harm/intent",
    "sexual",
    "sexual/minors",
    "violence",
    "violence/graphic",
)
_HARMLESS = {
    "flagged": False,
    "categories": dict.fromkeys(_CATEGORIES, False),
    "category_scores": dict.fromkeys(_CATEGORIES, 0.0001),
    "category_applied_input_types": {category: ["text"] for category in _CATEGORIES},
}
_PATH = re.compile(r"(?:^|/v\d\w*|/openai)/models(?:/(.+))?$")  # a gateway's ids hold slashes
_VERTEX_PATH = re.compile(r"/publishers/google/models(?:/([^/:]+))?$")
_PAGING = ("after", "after_id", "before_id", "pageToken")


class Count(Side):
    def tokens(self, body: Json) -> int:
        chat = self.family.ask("", "", body)
        schemas = sum(len(dumps(tool.schema)) for tool in chat.tools.values())
        return estimated_tokens(chat.chars + schemas)

    def secrets(self, body: Json) -> list[str]:
        return self.family.secrets(body)

    def ask(self, path: str, query: str, body: Json) -> Ask:
        ask = super().ask(path, query, body)
        ask.repeatable = not self.secrets(body)  # only then does a record look for them
        return ask


class AnthropicCount(Count):
    name = "anthropic-count"
    suffix = "/messages/count_tokens"
    family = FORMATS["anthropic"]

    def made_up(self, ask: Ask) -> Json:
        return {"input_tokens": self.tokens(ask.body)}


class GeminiCount(Count):
    name = "gemini-count"
    suffix = ":countTokens"
    family = FORMATS["gemini"]

    def made_up(self, ask: Ask) -> Json:
        return {"totalTokens": self.tokens(obj(ask.body.get("generateContentRequest")) or ask.body)}


class ResponsesCount(Count):
    name = "openai-count"
    suffix = "/responses/input_tokens"
    family = FORMATS["openai-responses"]

    def made_up(self, ask: Ask) -> Json:
        return {"object": "response.input_tokens", "input_tokens": self.tokens(ask.body)}


class ResponsesCompact(Count):
    name = "openai-compact"
    suffix = "/responses/compact"
    family = FORMATS["openai-responses"]

    def understands(self, ask: Ask) -> bool:
        return not ask.body.get("stream")

    def made_up(self, ask: Ask) -> Json:
        """One item stands for all. OpenAI also keeps the user's messages, which its SDK's type forbids."""
        id = f"{crc32(dumps(ask.body)):08x}"
        tokens = self.tokens(ask.body)
        return {
            "id": f"resp_{id}",
            "object": "response.compaction",
            "created_at": CREATED,
            "output": [{"type": "compaction", "id": f"cmp_{id}", "encrypted_content": id}],
            "usage": {
                "input_tokens": tokens,
                "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
                "output_tokens": 1,
                "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": tokens + 1,
            },
        }


class Moderations(Side):
    name = "openai-moderations"
    suffix = "/moderations"
    family = FORMATS["openai-chat"]

    def understands(self, ask: Ask) -> bool:
        return "input" in ask.body

    def made_up(self, ask: Ask) -> Json:
        given = ask.body["input"]
        results = 1  # also for a list of blocks, which are parts of one input
        if type(given) is list and not objs(given):
            results = len(given)
        return {
            "id": f"modr-{crc32(dumps(given)):08x}",
            "model": ask.model or "omni-moderation-latest",
            "results": [_HARMLESS] * results,
        }


class Models(Side):
    method = "GET"
    suffix = "/models"
    listed: ClassVar[tuple[str, ...]]
    path: ClassVar[re.Pattern[str]] = _PATH

    @abstractmethod
    def one(self, model: str) -> Json: ...

    @abstractmethod
    def page(self, models: list[Json]) -> Json: ...

    def matches(self, path: str) -> bool:
        return bool(self.path.search(path))

    def ask(self, path: str, query: str, body: Json) -> Ask:
        """The page stands for the body, since a recording keeps no query and must tell pages apart."""
        ask = Ask(self, body | {name: value for name, value in parse_qsl(query) if name in _PAGING})
        if found := self.path.search(path):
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


class VertexModels(Models):
    name = "vertex-models"
    family = FORMATS["gemini"]
    listed = GeminiModels.listed
    path = _VERTEX_PATH

    def one(self, model: str) -> Json:
        return {"name": f"publishers/google/models/{model}", "versionId": "default"}

    def page(self, models: list[Json]) -> Json:
        return {"publisherModels": models}
