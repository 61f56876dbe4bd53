"""OpenAI's moderations. The simulator flags nothing."""

from zlib import crc32

from shim.wire.format import Ask
from shim.wire.formats import FORMATS
from shim.wire.formats.side.base import Side
from shim.wire.jsonish import Json, dumps, objs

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
