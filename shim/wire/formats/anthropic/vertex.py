"""Claude on Vertex AI, where the path names the model."""

import re
from urllib.parse import quote

from shim.wire.format import Ask
from shim.wire.formats.anthropic import Anthropic
from shim.wire.jsonish import Json

_MODEL = re.compile(r"(?<=/publishers/anthropic/models/)[^/:]+(?=(:|%3[Aa])(streamR|r)awPredict/?$)")
_COUNTING = "count-tokens"  # stands in a model's place, and generates nothing


class VertexAnthropic(Anthropic):
    distinctive_path = True
    key_header = ("Authorization", "Bearer {}")
    provider = "gcp.vertex_ai"

    def matches(self, path: str) -> bool:
        return _model(path) not in ("", _COUNTING)

    def endpoint(self, path: str) -> str:
        return "/models/" + path.rpartition("/")[2]

    def ask(self, path: str, query: str, body: Json) -> Ask:
        ask = super().ask(path, query, body)
        ask.model = _model(path)
        return ask

    def with_model(self, path: str, body: Json, model: str) -> tuple[str, Json]:
        return _MODEL.sub(quote(model, safe="@"), path), body


def _model(path: str) -> str:
    if found := _MODEL.search(path):
        return found[0]
    return ""
