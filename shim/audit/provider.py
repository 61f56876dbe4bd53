"""What responses tell of the compactions that the provider did itself."""

import re
from contextlib import suppress

from shim.records.exchanges import Exchange
from shim.records.record import Tokens
from shim.wire import Ask, Reply
from shim.wire.formats.side import side_of
from shim.wire.formats.side.compact import ResponsesCompact
from shim.wire.jsonish import count, loads, obj, objs

_INPUTS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
# An entry of `applied_edits`, whole or streamed. In the model's own text the quotes would be escaped.
_CLEARED = re.compile(rb'"type"\s*:\s*"clear_tool_uses')


def compact_call_tokens(exchange: Exchange) -> Tokens | None:
    """None unless the exchange is a call to /responses/compact that succeeded."""
    if not (isinstance(side_of("POST", exchange.url), ResponsesCompact) and 200 <= exchange.status < 300):
        return None
    usage = {}
    with suppress(ValueError):
        usage = obj(obj(loads(exchange.body or b"")).get("usage"))
    input = count(usage.get("input_tokens"))
    if input is None:
        sent = ResponsesCompact().tokens(exchange.request or {})
        return Tokens(sent, 0, estimated=True)
    return Tokens(input, count(usage.get("output_tokens")) or 0)


def iteration_tokens(reply: Reply) -> list[Tokens]:
    """Anthropic bills a compaction in `usage.iterations`, and leaves it out of the counts beside that."""
    if not reply.usage:
        return []
    return [
        Tokens(sum(count(entry.get(key)) or 0 for key in _INPUTS), count(entry.get("output_tokens")) or 0)
        for entry in objs(obj(reply.usage.native).get("iterations"))
        if entry.get("type") == "compaction"
    ]


def compacted_unseen(exchange: Exchange, ask: Ask, reply: Reply) -> bool:
    """Whether the provider says that it cut the history, and no later request will show the result."""
    summarised = any(part.native.get("type") == "compaction" for part in reply.parts)
    return (summarised and ask.remote_history) or bool(_CLEARED.search(exchange.body or b""))
