"""`shim.wire.quirks`, whose functions have become methods of each format."""

from shim.wire import Ask, Ending, Event, IndexQuirk, Part, Reply, usual_failure

__all__ = ["IndexQuirk", "identify", "misindex", "refusal", "usual_failure"]


def refusal(ask: Ask, text: str) -> tuple[list[Part], Ending]:
    return ask.format.refusal(text)


def identify(ask: Ask, reply: Reply, unique: str) -> None:
    ask.format.identify(reply, unique)


def misindex(ask: Ask, event: Event, how: IndexQuirk) -> bytes | None:
    if event.framing.streams and type(event.data) is dict and ask.format.misindex(event, how):
        return event.framing.rewritten(event)
    return None
