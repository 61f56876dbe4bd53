"""Which histories the simulator refuses. Where it cannot know what the provider would do, it accepts."""

from fnmatch import fnmatchcase

from shim.catalogue.providers import OLLAMA_PORT, WELL_KNOWN_HOSTS
from shim.guard.upstream import Request
from shim.wire import Ask, Failure
from shim.wire.jsonish import objs


def broken_history(request: Request) -> Failure | None:
    """The provider's refusal of a tool call with no result, or of a result with no call."""
    ask = request.ask
    if _has_other_rules(request) or not _is_whole(ask):
        return None
    return ask.format.unpaired(ask)


def _has_other_rules(request: Request) -> bool:
    """Whether it is for a provider that only borrows the format. An unknown host is taken for a gateway."""
    if request.url.port == OLLAMA_PORT:  # it checks nothing, in any of the formats that it serves
        return True
    host = request.url.host or ""
    if host.endswith(request.ask.format.own_domains):
        return False
    return any(fnmatchcase(host, pattern) for pattern in WELL_KNOWN_HOSTS)


def _is_whole(ask: Ask) -> bool:
    """Otherwise the other half of a pair may be at the provider, or inside its summary."""
    if ask.remote_history or ask.format.refers_to_stored_items(ask):
        return False
    return not any(ask.format.compactions(turn) for turn in objs(ask.history))
