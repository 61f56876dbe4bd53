"""The endpoints beside chat. Their registry is apart, so code that asks for a chat format never gets one."""

from collections.abc import Container
from urllib.parse import parse_qsl

from shim.wire.format import Ask
from shim.wire.formats import locate
from shim.wire.formats.side import clouds, embeddings, lookups, ollama, stored
from shim.wire.formats.side.base import Side
from shim.wire.jsonish import Json, loads, obj

_OLLAMA_EMBEDDING = ollama.OllamaEmbedding()
# One line for each endpoint. The first that matches a request takes it.
SIDES: list[Side] = [
    embeddings.OpenAIEmbeddings(),
    embeddings.GeminiEmbedding(),
    embeddings.GeminiEmbeddings(),
    lookups.AnthropicCount(),
    lookups.GeminiCount(),
    lookups.ResponsesCount(),
    lookups.ResponsesCompact(),
    lookups.Moderations(),
    lookups.AnthropicModels(),
    lookups.VertexModels(),
    lookups.GeminiModels(),
    lookups.OpenAIModels(),
    ollama.OllamaEmbeddings(),
    _OLLAMA_EMBEDDING,
    ollama.OllamaTags(),
    ollama.OllamaShow(),
    ollama.OllamaLoaded(),
    ollama.OllamaVersion(),
    clouds.VertexEmbeddings(),
    clouds.VertexAnthropicCount(),
    clouds.TitanEmbedding(),
    clouds.CohereEmbeddings(),
    clouds.BedrockCount(),
    stored.GetResponse(),
    stored.DeleteResponse(),
    stored.CancelResponse(),
    stored.ListInput(),
    stored.CreateConversation(),
    stored.GetConversation(),
    stored.UpdateConversation(),
    stored.DeleteConversation(),
    stored.AddItems(),
    stored.ListItems(),
    stored.GetItem(),
    stored.DeleteItem(),
]
SIDE_NAMED = {side.name: side for side in SIDES}


def side_of(method: str, url: str, headers: Container[str] = ()) -> Side | None:
    _, path, query = locate(url)
    matching = (side for side in SIDES if side.method == method and side.matches(path))
    return next((side for side in matching if side.is_meant(path, dict(parse_qsl(query)), headers)), None)


def read_side(side: Side, url: str, body: Json | bytes) -> Ask | None:
    """None if the request only shares the endpoint's path. ValueError if the body is not JSON."""
    _, path, query = locate(url)
    if isinstance(body, bytes):
        body = obj(loads(body or b"{}"))
    # Ollama's /api/embeddings ends as OpenAI's path does, and Open WebUI serves OpenAI's shape there.
    if _OLLAMA_EMBEDDING.matches(path) and "prompt" in body:
        side = _OLLAMA_EMBEDDING
    ask = side.ask(path, query, body)
    if side.understands(ask):
        return ask
    return None
