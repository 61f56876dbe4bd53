"""Embeddings: how each provider asks and answers, and the vectors that the simulator makes up."""

from abc import abstractmethod
from array import array
from base64 import b64decode, b64encode
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from hashlib import shake_128
from math import hypot, sqrt
from struct import iter_unpack, pack
from typing import Any, ClassVar

from shim.text import WORD
from shim.wire.format import Ask
from shim.wire.formats import FORMATS
from shim.wire.formats.side.base import Side, estimated_tokens
from shim.wire.formats.side.rows import RowsReader
from shim.wire.jsonish import Json, as_text, count, encode, loads, obj, objs, string
from shim.wire.model import Failure
from shim.wire.terms import Message
from shim.wire.traffic import EMBEDDINGS

_PLACES = 16  # that one word moves, so that two words which meet in one are still far apart
_FULL_WEIGHT = 6  # letters. Shorter words are the common ones, and say less.
_OWN_SHARE = 0.1  # of a vector, which comes from the whole text and tells it from its words in another order
# By a part of the model's name. The first that fits wins.
_USUAL_SIZES = {
    "3-large": 3072,
    "gemini-embedding": 3072,
    "embedding-00": 768,
    "nomic": 768,
    "embeddinggemma": 768,
    "minilm": 384,
    "bge-small": 384,
    "bge-base": 768,
    "bge-": 1024,
    "mxbai": 1024,
    "mistral-embed": 1024,
    "voyage": 1024,
    "titan-embed-text-v1": 1536,
    "embed-v4": 1536,
}
# These fields of a request hold its inputs, or leave their vectors as they are.
_NO_OPTIONS = (
    "input",
    "inputText",
    "texts",
    "prompt",
    "content",
    "model",
    "encoding_format",
    "user",
    "keep_alive",
)
_MAX_SIZE = 16_384
_MAX_NUMBERS = 20_000_000  # in one made-up response: three times OpenAI's largest


def vector(text: str, size: int) -> list[float]:
    """Its numbers fit 32 bits, so that they are the same as floats and in base64."""
    noise = array("b", shake_128(encode(text)).digest(size))
    own = _scaled([number + 0.5 for number in noise], _OWN_SHARE)
    words = [0.0] * size
    for word, times in Counter(WORD.findall(text.casefold())).items():
        weight = sqrt(times) * min(len(word), _FULL_WEIGHT)
        for place, sign in _places(word):
            words[place % size] += sign * weight
    both = [a + b for a, b in zip(_scaled(words, 1), own, strict=True)]
    return array("f", _scaled(both, 1)).tolist()


@lru_cache(maxsize=4096)
def _places(word: str) -> list[tuple[int, int]]:
    digest = shake_128(encode(word)).digest(3 * _PLACES)
    return [(place, (-1) ** coin) for place, coin in iter_unpack("<HB", digest)]


def _scaled(numbers: list[float], length: float) -> list[float]:
    factor = length / (hypot(*numbers) or 1)
    return [number * factor for number in numbers]


class Embeddings(Side):
    reader: ClassVar[type[RowsReader]]
    traffic = EMBEDDINGS
    operation = "embeddings"
    usual_size: ClassVar[int] = 1536

    @abstractmethod
    def inputs(self, body: Json) -> list[str]:
        """The text behind each row that is owed."""

    @abstractmethod
    def asked_size(self, body: Json) -> Any: ...

    @abstractmethod
    def document(self, ask: Ask, vectors: list[list[float]]) -> Json: ...

    def options(self, body: Json) -> list[Json]:
        """For each input, what its vector depends on beside its text and the model."""
        return [options_in(body)] * len(self.inputs(body))

    def is_quantised(self, body: Json) -> bool:
        """Whether it asks for bits or small integers, which can all be zero. Hosts name that field freely."""
        options = [string(value) for key, value in body.items() if key not in ("input", "model")]
        return any(option.endswith(("binary", "int8")) for option in options)

    def keeps_size(self, body: Json) -> bool:
        """Whether each vector is owed in one size, which we can count: bits and half floats are packed."""
        return not self.is_quantised(body) and body.get("embed_dtype", "float32") == "float32"

    def understands(self, ask: Ask) -> bool:
        return bool(self.inputs(ask.body))

    def messages(self, ask: Ask) -> Iterator[Message]:
        """One for all inputs, by which a retry is known."""
        yield Message("user", -1, {}, "", "\n".join(self.inputs(ask.body)))

    def prompt_tokens(self, ask: Ask) -> int:
        """Each input has the window to itself."""
        return estimated_tokens(max(map(len, self.inputs(ask.body)), default=0))

    def made_up(self, ask: Ask) -> Json:
        size = self.size(ask)
        return self.document(ask, [vector(text, size) for text in self.inputs(ask.body)])

    def size(self, ask: Ask, usual_size: int | None = None) -> int:
        """Of a made-up vector. Raises ValueError for a request that a provider would refuse."""
        inputs = self.inputs(ask.body)
        asked = self.asked_size(ask.body)
        if asked is None:
            known = (size for name, size in _USUAL_SIZES.items() if name in ask.model.lower())
            asked = usual_size or next(known, self.usual_size)
        size = count(asked)
        if not size or size > _MAX_SIZE:
            raise ValueError(f"the dimensions must be a whole number from 1 to {_MAX_SIZE:,}")
        if size * len(inputs) > _MAX_NUMBERS:
            raise ValueError(f"one request can have at most {_MAX_NUMBERS // size:,} inputs of this size")
        return size

    def vectors_in(self, ask: Ask, body: bytes) -> list["array[float]"]:
        """A response's, in the order of the inputs. Empty unless each input has one of plain floats."""
        if not self.keeps_size(ask.body):
            return []
        try:
            rows = sorted(self.rows(loads(body)), key=lambda row: count(obj(row).get("index")) or 0)
            vectors = [_numbers(self._vector_in(row)) for row in rows]
        except (ValueError, LookupError, TypeError):
            return []
        if len(vectors) != len(self.inputs(ask.body)):
            return []
        return vectors

    def holder(self, row: Any) -> Any:
        """A row's bare vector, or the object that has it under the reader's `vector_key`."""
        return row

    def _vector_in(self, row: Any) -> Any:
        holder = self.holder(row)
        if type(holder) is dict:
            return holder[self.reader.vector_key]
        return holder

    def rows(self, document: Json) -> list[Any]:
        """The document's own list, or a new one around its only row."""
        rows = document[self.reader.rows_key]
        if type(rows) is list:
            return rows
        return [rows]


def options_in(fields: Json) -> Json:
    return {key: value for key, value in fields.items() if key not in _NO_OPTIONS}


def _numbers(written: Any) -> "array[float]":
    if type(written) is str:
        return array("f", b64decode(written))
    return array("d", written)


class _OpenAIRows(RowsReader):
    rows_key = "data"
    vector_key = "embedding"


class OpenAIEmbeddings(Embeddings):
    name = "openai-embeddings"
    suffix = "/embeddings"
    family = FORMATS["openai-chat"]
    reader = _OpenAIRows

    def understands(self, ask: Ask) -> bool:
        is_json = not (ask.body.get("stream") or string(ask.body.get("encoding_format")).startswith("bytes"))
        return is_json and super().understands(ask)

    def inputs(self, body: Json) -> list[str]:
        given = body.get("input")
        if type(given) is str:
            return [given]
        if type(given) is not list or not given:
            return []
        if type(given[0]) is int or objs(given):  # token ids, or blocks, which some hosts join into one row
            return [as_text(given)]
        return [as_text(item or "") for item in given]

    def too_long(self, ask: Ask, tokens: int, window: int) -> Failure | None:
        return Failure(
            400,
            f"This model's maximum context length is {window} tokens, however you requested {tokens} tokens "
            f"({tokens} in your prompt; 0 for the completion). "
            "Please reduce your prompt; or completion length.",
        )

    def sample_request(self) -> Json:
        return {"model": "text-embedding-3-small", "input": ["one text", "another"], "dimensions": 2}

    def asked_size(self, body: Json) -> Any:
        return body.get("dimensions", body.get("output_dimension"))  # the second is Mistral's and Voyage's

    def document(self, ask: Ask, vectors: list[list[float]]) -> Json:
        written: list[Any] = vectors
        if ask.body.get("encoding_format") == "base64":
            written = [b64encode(pack(f"<{len(numbers)}f", *numbers)).decode() for numbers in vectors]
        rows = [{"object": "embedding", "index": n, "embedding": row} for n, row in enumerate(written)]
        tokens = estimated_tokens(ask.chars)
        usage = {"prompt_tokens": tokens, "total_tokens": tokens}
        return {"object": "list", "data": rows, "model": ask.model, "usage": usage}


class _GeminiRow(RowsReader):
    rows_key = "embedding"
    vector_key = "values"


class GeminiEmbedding(Embeddings):
    name = "gemini-embedding"
    suffix = ":embedContent"
    family = FORMATS["gemini"]
    reader = _GeminiRow
    usual_size = 3072

    def requests(self, body: Json) -> list[Json]:
        return [body]

    def too_long(self, ask: Ask, tokens: int, window: int) -> Failure | None:
        return None  # Gemini cuts an input to fit

    def inputs(self, body: Json) -> list[str]:
        return [_text(request["content"]) for request in self.requests(body) if "content" in request]

    def options(self, body: Json) -> list[Json]:
        return [options_in(request) for request in self.requests(body) if "content" in request]

    def asked_size(self, body: Json) -> Any:
        first = self.requests(body)[0]
        options = first | obj(first.get("embedContentConfig"))
        return options.get("outputDimensionality", options.get("output_dimensionality"))

    def document(self, ask: Ask, vectors: list[list[float]]) -> Json:
        return {"embedding": {"values": vectors[0]}}


class _GeminiRows(_GeminiRow):
    rows_key = "embeddings"


class GeminiEmbeddings(GeminiEmbedding):
    name = "gemini-embeddings"
    suffix = ":batchEmbedContents"
    reader = _GeminiRows

    def requests(self, body: Json) -> list[Json]:
        return objs(body.get("requests"))

    def keeps_size(self, body: Json) -> bool:
        """Each request of a batch has its own."""
        sizes = {as_text(self.asked_size({"requests": [request]})) for request in self.requests(body)}
        return len(sizes) == 1

    def document(self, ask: Ask, vectors: list[list[float]]) -> Json:
        return {"embeddings": [{"values": numbers} for numbers in vectors]}


def _text(content: Any) -> str:
    return "\n".join(as_text(part.get("text", part)) for part in objs(obj(content).get("parts")))
