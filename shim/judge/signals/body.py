"""What could not be read in a reply's body."""

from shim.judge.finding import Finding
from shim.judge.signals.reading import Reading
from shim.wire import Ending


def unreadable(reading: Reading) -> Finding | None:
    """A body or frame is corrupt, or holds a second reply."""
    for problem in reading.reply.flaws.values():
        return Finding("{problem}", problem=problem)
    return None


def unread_content(reading: Reading) -> Finding | None:
    """The answer may be in a field that shim cannot read.

    Beside an answer that we did read, an unknown field is nothing to warn of.
    """
    if reading.reply.failure or reading.reply.flaws or not _lacks_an_answer(reading) or not reading.unread:
        return None
    return Finding("the answer may be in {place}, which shim cannot read", place=reading.unread)


def _lacks_an_answer(reading: Reading) -> bool:
    if reading.calls:
        return any(
            not call.text.strip() and reading.missing(call, parsed) for call, parsed in reading.arguments
        )
    owes_call = reading.reply.ending is Ending.TOOL_CALLS or reading.ask.tool_choice in ("required", "named")
    if owes_call or len(reading.answer) < max(1, reading.contract.min_chars):
        return True
    return reading.owes_json and reading.json.state == "broken"
