"""Embeddings and token counts on Vertex AI and Bedrock, where the path names the model."""

import re
from base64 import b64decode
from typing import Any, ClassVar
from zlib import crc32

import msgspec
from msgspec import Raw

from shim.wire.format import Ask
from shim.wire.formats import FORMATS
from shim.wire.formats.side.base import Side, estimated_tokens
from shim.wire.formats.side.embeddings import Embeddings, options_in
from shim.wire.formats.side.lookups import AnthropicCount, Count
from shim.wire.formats.side.rows import LoneRowReader, RowsReader
from shim.wire.jsonish import Json, as_text, dumps, loads, obj, objs, string
from shim.wire.model import Failure

_BEDROCK = FORMATS["bedrock-converse"]
_BEDROCK_MODEL = re.compile(r"/model/(.+)/[\w-]+$")  # an ARN has slashes of its own
# Imagen and the multimodal embeddings share the method, with other bodies.
_VERTEX_TEXT_MODEL = re.compile(r"/publishers/google/models/(?:text|gemini)[^/]*embedding[^/]*:predict$")


class _Predictions(msgspec.Struct):
    embeddings: Raw


_read_predictions = msgspec.json.Decoder(list[_Predictions]).decode


class _VertexRows(RowsReader):
    rows_key = "predictions"
    vector_key = "values"
    bookkeeping = (*RowsReader.bookkeeping, "metadata", "statistics")

    def _listed(self, rows: Raw) -> list[Raw]:
        return [prediction.embeddings for prediction in _read_predictions(rows)]


class VertexEmbeddings(Embeddings):
    name = "vertex-embeddings"
    suffix = ":predict"
    family = FORMATS["gemini"]
    reader = _VertexRows
    usual_size = 768

    def matches(self, path: str) -> bool:
        return bool(_VERTEX_TEXT_MODEL.search(path))

    def inputs(self, body: Json) -> list[str]:
        return [as_text(instance.get("content")) for instance in objs(body.get("instances"))]

    def options(self, body: Json) -> list[Json]:
        shared = obj(body.get("parameters"))
        return [shared | options_in(instance) for instance in objs(body.get("instances"))]

    def asked_size(self, body: Json) -> Any:
        return obj(body.get("parameters")).get("outputDimensionality")

    def too_long(self, ask: Ask, tokens: int, window: int) -> Failure | None:
        return None  # Vertex cuts an input to fit

    def document(self, ask: Ask, vectors: list[list[float]]) -> Json:
        predictions = []
        for text, numbers in zip(self.inputs(ask.body), vectors, strict=True):
            statistics = {"truncated": False, "token_count": estimated_tokens(len(text))}
            predictions.append({"embeddings": {"statistics": statistics, "values": numbers}})
        return {"predictions": predictions, "metadata": {"billableCharacterCount": ask.chars}}

    def holder(self, row: Any) -> Any:
        return row["embeddings"]


class VertexAnthropicCount(AnthropicCount):
    name = "vertex-anthropic-count"
    suffix = "/publishers/anthropic/models/count-tokens:rawPredict"


class _OnBedrock(Side):
    family = _BEDROCK
    models: ClassVar[str] = ""  # a part of the names of those that take its body

    def matches(self, path: str) -> bool:
        return path.endswith(self.suffix) and "/model/" in path and self.models in path

    def ask(self, path: str, query: str, body: Json) -> Ask:
        ask = super().ask(path, query, body)
        if found := _BEDROCK_MODEL.search(path[-2500:]):  # an ARN has up to 2,048 characters
            ask.model = found[1]
        return ask

    def too_long(self, ask: Ask, tokens: int, window: int) -> Failure | None:
        return self.family.too_long(ask, tokens, window)


class _TitanRow(LoneRowReader):
    bookkeeping = (*RowsReader.bookkeeping, "embeddingsByType")


class TitanEmbedding(_OnBedrock, Embeddings):
    name = "titan-embedding"
    suffix = "/invoke"
    models = "amazon.titan-embed-text"
    reader = _TitanRow
    usual_size = 1024

    def understands(self, ask: Ask) -> bool:
        return ask.body.get("embeddingTypes", ["float"]) == ["float"] and super().understands(ask)

    def inputs(self, body: Json) -> list[str]:
        text = string(body.get("inputText"))
        return [text] if text else []

    def asked_size(self, body: Json) -> Any:
        return body.get("dimensions")

    def document(self, ask: Ask, vectors: list[list[float]]) -> Json:
        document = {"embedding": vectors[0], "inputTextTokenCount": estimated_tokens(ask.chars)}
        if "-v1" in ask.model:
            return document
        return document | {"embeddingsByType": {"float": vectors[0]}}

    def rows(self, document: Json) -> list[Any]:
        return [document]


class _ByType(msgspec.Struct):
    float: list[Raw]


_read_cohere_rows = msgspec.json.Decoder(list[Raw] | _ByType).decode


class _CohereRows(RowsReader):
    rows_key = "embeddings"
    vector_key = "embedding"  # Cohere's own rows are bare vectors
    bookkeeping = (*RowsReader.bookkeeping, "texts")

    def _listed(self, rows: Raw) -> list[Raw]:
        read = _read_cohere_rows(rows)
        return read if isinstance(read, list) else read.float


class CohereEmbeddings(_OnBedrock, Embeddings):
    name = "bedrock-cohere-embeddings"
    suffix = "/invoke"
    models = "cohere.embed"
    reader = _CohereRows
    usual_size = 1024

    def understands(self, ask: Ask) -> bool:
        return ask.body.get("embedding_types", ["float"]) == ["float"] and super().understands(ask)

    def inputs(self, body: Json) -> list[str]:
        texts = body.get("texts")
        return [as_text(text) for text in texts] if type(texts) is list else []

    def asked_size(self, body: Json) -> Any:
        return body.get("output_dimension")

    def document(self, ask: Ask, vectors: list[list[float]]) -> Json:
        document = {"id": f"{crc32(dumps(ask.body)):08x}", "texts": self.inputs(ask.body)}
        if "embedding_types" in ask.body or "embed-v4" in ask.model:
            return document | {"response_type": "embeddings_by_type", "embeddings": {"float": vectors}}
        return document | {"response_type": "embeddings_floats", "embeddings": vectors}

    def rows(self, document: Json) -> list[Any]:
        rows = document["embeddings"]
        listed: list[Any] = rows["float"] if type(rows) is dict else rows
        return listed


class BedrockCount(_OnBedrock, Count):
    name = "bedrock-count"
    suffix = "/count-tokens"

    def made_up(self, ask: Ask) -> Json:
        given = obj(ask.body.get("input"))
        if invoked := string(obj(given.get("invokeModel")).get("body")):
            return {"inputTokens": AnthropicCount().tokens(obj(loads(b64decode(invoked))))}
        return {"inputTokens": self.tokens(obj(given.get("converse")))}
