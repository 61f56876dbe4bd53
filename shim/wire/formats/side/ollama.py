"""Ollama's endpoints beside chat: embeddings, the lists of models, its version, and a model's details."""

from hashlib import sha256
from typing import Any, ClassVar

from shim.wire.format import Ask
from shim.wire.formats import FORMATS
from shim.wire.formats.ollama import CREATED_AT, TOO_LONG
from shim.wire.formats.side.base import Side, estimated_tokens
from shim.wire.formats.side.embeddings import Embeddings
from shim.wire.formats.side.rows import LoneRowReader, RowsReader
from shim.wire.jsonish import Json, as_text, string
from shim.wire.model import Failure

_LISTED = ("llama3.2:latest", "qwen3:latest", "gemma3:latest", "nomic-embed-text:latest")
_DETAILS = {
    "parent_model": "",
    "format": "gguf",
    "family": "llama",
    "families": ["llama"],
    "parameter_size": "3.2B",
    "quantization_level": "Q4_K_M",
}


class _OllamaRows(RowsReader):
    rows_key = "embeddings"
    vector_key = "embedding"  # Ollama's own rows are bare vectors


class OllamaEmbeddings(Embeddings):
    name = "ollama-embeddings"
    suffix = "/api/embed"
    family = FORMATS["ollama"]
    reader: ClassVar[type[RowsReader]] = _OllamaRows
    usual_size = 768

    def understands(self, ask: Ask) -> bool:
        """With no input it loads the model."""
        loads = ask.body.keys() <= {"model", "input", "keep_alive", "options", "truncate"}
        return bool(ask.model) and (loads or super().understands(ask))

    def inputs(self, body: Json) -> list[str]:
        given = body.get("input")
        if type(given) is list:
            return [as_text(item) for item in given]
        if string(given):
            return [string(given)]
        return []

    def asked_size(self, body: Json) -> Any:
        return body.get("dimensions") or None

    def too_long(self, ask: Ask, tokens: int, window: int) -> Failure | None:
        return self.family.too_long(ask, tokens, window)

    def retired(self, ask: Ask, path: str) -> Failure:
        return Failure(404, f'model "{ask.model}" not found, try pulling it first')

    def document(self, ask: Ask, vectors: list[list[float]]) -> Json:
        return {"model": ask.model, "embeddings": vectors, "prompt_eval_count": estimated_tokens(ask.chars)}


class OllamaEmbedding(OllamaEmbeddings):
    """The older endpoint, which takes one `prompt`."""

    name = "ollama-embedding"
    suffix = "/api/embeddings"
    reader = LoneRowReader

    def understands(self, ask: Ask) -> bool:
        return bool(ask.model and self.inputs(ask.body))

    def inputs(self, body: Json) -> list[str]:
        prompt = string(body.get("prompt"))
        return [prompt] if prompt else []

    def too_long(self, ask: Ask, tokens: int, window: int) -> Failure | None:
        return Failure(500, TOO_LONG)

    def document(self, ask: Ask, vectors: list[list[float]]) -> Json:
        return {"embedding": vectors[0]}

    def rows(self, document: Json) -> list[Any]:
        return [document]


class OllamaTags(Side):
    name = "ollama-tags"
    method = "GET"
    suffix = "/api/tags"
    family = FORMATS["ollama"]

    def made_up(self, ask: Ask) -> Json:
        return {"models": [_listed(model) for model in _LISTED]}


class OllamaLoaded(Side):
    name = "ollama-ps"
    method = "GET"
    suffix = "/api/ps"
    family = FORMATS["ollama"]

    def made_up(self, ask: Ask) -> Json:
        return {"models": []}


class OllamaVersion(Side):
    name = "ollama-version"
    method = "GET"
    suffix = "/api/version"
    family = FORMATS["ollama"]

    def made_up(self, ask: Ask) -> Json:
        return {"version": "0.33.0"}


class OllamaShow(Side):
    name = "ollama-show"
    suffix = "/api/show"
    family = FORMATS["ollama"]

    def ask(self, path: str, query: str, body: Json) -> Ask:
        ask = super().ask(path, query, body)
        ask.model = ask.model or string(body.get("name"))  # as older clients call it
        return ask

    def understands(self, ask: Ask) -> bool:
        return bool(ask.model)

    def made_up(self, ask: Ask) -> Json:
        capabilities = ["completion", "tools", "thinking", "vision"]
        if "embed" in ask.model:
            capabilities = ["embedding"]
        return {
            "modelfile": f"FROM {ask.model}\n",
            "parameters": "",
            "template": "{{ .System }} {{ .Tools }} {{ .Prompt }}",
            "details": _DETAILS,
            "model_info": {"general.architecture": "llama", "llama.context_length": 131_072},
            "capabilities": capabilities,
            "modified_at": CREATED_AT,
        }


def _listed(model: str) -> Json:
    return {
        "name": model,
        "model": model,
        "modified_at": CREATED_AT,
        "size": 2_000_000_000,
        "digest": sha256(model.encode()).hexdigest(),
        "details": _DETAILS,
    }
