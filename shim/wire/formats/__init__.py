"""The registry of the chat formats, each of which has a file or a folder here."""

from functools import lru_cache
from urllib.parse import unquote

from shim.wire.format import Format
from shim.wire.formats.anthropic import Anthropic
from shim.wire.formats.anthropic_clouds import BedrockAnthropic, VertexAnthropic
from shim.wire.formats.bedrock_converse import BedrockConverse
from shim.wire.formats.code_assist import CodeAssist
from shim.wire.formats.gemini import Gemini
from shim.wire.formats.ollama import Ollama, OllamaGenerate
from shim.wire.formats.openai_chat import OpenAIChat
from shim.wire.formats.openai_responses import OpenAIResponses

# One line for each format. An envelope comes after the format that it holds, and shares its name.
REGISTRY: list[Format] = [
    OpenAIChat(),
    OpenAIResponses(),
    Anthropic(),
    Gemini(),
    CodeAssist(),
    Ollama(),
    OllamaGenerate(),
    BedrockConverse(),
    BedrockAnthropic(),
    VertexAnthropic(),
]
DEFAULT = REGISTRY[0]  # for an error at a URL that is in no format

FORMATS: dict[str, Format] = {}
for _format in REGISTRY:
    FORMATS.setdefault(_format.name, _format)


@lru_cache(maxsize=256)
def locate(url: str) -> tuple[Format | None, str, str]:
    """A URL's format, its path and its query."""
    path, _, query = url.partition("#")[0].partition("?")
    path = unquote(path).rstrip("/")
    matching = (format for format in reversed(REGISTRY) if format.matches(path))
    return next(matching, None), path, query
