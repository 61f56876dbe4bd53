"""OpenAI's compaction of a history. A recording needs it for its tokens, and a replay for its answer."""

from zlib import crc32

from shim.wire.format import Ask
from shim.wire.formats import FORMATS
from shim.wire.formats.side.counts import Count
from shim.wire.jsonish import Json, dumps, objs


class ResponsesCompact(Count):
    name = "openai-compact"
    suffix = "/responses/compact"
    family = FORMATS["openai-responses"]

    def understands(self, ask: Ask) -> bool:
        return not ask.body.get("stream")

    def made_up(self, ask: Ask) -> Json:
        """The user's messages, and then one item that stands for all the rest."""
        id = f"{crc32(dumps(ask.body)):08x}"
        kept = [item for item in objs(ask.body.get("input")) if item.get("role") == "user"]
        tokens = self.tokens(ask.body)
        return {
            "id": f"resp_{id}",
            "object": "response.compaction",
            "created_at": 0,
            "output": [*kept, {"type": "compaction", "id": f"cmp_{id}", "encrypted_content": id}],
            "usage": {
                "input_tokens": tokens,
                "input_tokens_details": {"cached_tokens": 0},
                "output_tokens": 1,
                "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": tokens + 1,
            },
        }
