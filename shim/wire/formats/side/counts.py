"""Token counts, whose request is a chat request."""

from shim.wire.format import Ask
from shim.wire.formats import FORMATS
from shim.wire.formats.side.base import Side, estimated_tokens
from shim.wire.jsonish import Json, dumps, obj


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
