"""How a reply ended, and what the provider said of that."""

from shim.judge.finding import Finding
from shim.judge.signals.reading import Reading
from shim.wire import Ending, Reply
from shim.wire.details import native_finish_reason
from shim.wire.endings import meaning
from shim.wire.jsonish import string


def provider_error(reading: Reading) -> Finding | None:
    """The provider reports an error: as an HTTP status, inside a 200, or as the finish reason."""
    if not (failure := reading.reply.failure):
        return None
    status = reading.reply.status
    if 200 <= status < 300:
        where = Finding("an error inside a {status}", status=status)
    else:
        where = Finding("status {status}", status=status)
    if not failure.message:
        return where
    return where.followed_by(Finding(": {message}", message=failure.message[:200]))


def refusal(reading: Reading) -> Finding | None:
    """The model refuses, or a content filter ends the reply."""
    if "refusal" in reading.kinds:
        return Finding("the model refused: {text}", text=reading.reply.of("refusal")[0].text[:120])
    if reading.reply.ending is Ending.CONTENT_FILTER:
        return Finding("a content filter ended the reply")
    return None


def stall(reading: Reading) -> Finding | None:
    """The reply makes no progress for as long as `--stall` allows, or until the client times out."""
    reply = reading.reply
    if reply.end != "stalled" or reply.terminated:
        return None
    found = Finding("no output came in time", size=0)
    if reply.size:
        found = Finding("no progress after {size:characters}", size=reply.size)
    if not reply.overdue:
        return found
    if limit := _passed(reply, "stall"):
        return found.followed_by(Finding("; the stall limit is {limit}", limit=limit))
    return None


def first_token(reading: Reading) -> Finding | None:
    """No output comes within `--first-token`."""
    if limit := _passed(reading.reply, "first-token"):
        return Finding("no output came within the first-token limit of {limit}", limit=limit)
    return None


def deadline(reading: Reading) -> Finding | None:
    """The call takes longer than `--deadline`."""
    if limit := _passed(reading.reply, "deadline"):
        wording = "the call's deadline of {limit} passed after {size:characters} of output"
        return Finding(wording, limit=limit, size=reading.reply.size)
    return None


def late_start(reading: Reading) -> Finding | None:
    """The deadline passes during a retry, which had only part of the time.

    This attempt then says nothing of its upstream's health.
    """
    overdue = reading.reply.overdue
    if not (overdue and overdue.taken and _passed(reading.reply, "deadline")):
        return None
    return Finding("earlier attempts had taken {taken} of the deadline", taken=f"{overdue.taken:.2f}s")


def _passed(reply: Reply, limit: str) -> str:
    """How long that limit is, if it is what left the reply unfinished."""
    if not reply.overdue or reply.overdue.limit != limit or reply.terminated:
        return ""
    return f"{reply.overdue.seconds:g}s"


def no_ending(reading: Reading) -> Finding | None:
    """The body stops with no finish reason, and no final event such as `[DONE]`."""
    reply = reading.reply
    if reply.terminated or (reply.flaws and reply.end == "complete"):
        return None
    if reply.end == "complete" and not reply.parts and not reply.envelope.get("id") and reading.unread:
        return None  # a stream in a shape that we don't know has its own way to end
    if reply.end == "aborted":
        return Finding(
            "the connection broke after {size:characters} of output, with no ending", size=reply.size
        )
    return Finding("the body ended after {size:characters} of output, with no ending", size=reply.size)


def at_limit(reading: Reading) -> Finding | None:
    """Output reaches the token limit, and is not whole JSON."""
    if not reading.at_limit or not reading.final or "opaque" in reading.kinds:
        return None
    if reading.calls and all(parsed.state == "whole" for _, parsed in reading.arguments):
        last = reading.calls[-1]
        if not last.freeform and last is reading.reply.parts[-1]:
            return None
    elif (
        reading.owes_json or reading.answer.startswith(("{", "[", "```"))
    ) and reading.json.state == "whole":
        return None
    return Finding(
        "output reached the limit of {limit:,} tokens after {size:characters}",
        limit=reading.ask.limit or 0,
        size=reading.reply.chars,
    )


def said_truncated(reading: Reading) -> Finding | None:
    """The finish reason says that the reply was cut.

    A router may admit it only in `native_finish_reason`.
    """
    reply = reading.reply
    may_hide_a_cut = reply.beside and reply.ending is Ending.STOP and reading.final
    if may_hide_a_cut and meaning(native_finish_reason(reply)) is Ending.LENGTH:
        return Finding("native_finish_reason admits a cut after {size:characters}", size=reply.chars)
    if reply.ending is not Ending.LENGTH:
        return None
    return Finding("the output was cut short after {size:characters}", size=reading.reply.chars)


def unknown_finish_reason(reading: Reading) -> Finding | None:
    """The finish reason is not a known one."""
    if reading.reply.ending is not Ending.UNKNOWN:
        return None
    return Finding(
        "the finish reason {claimed} is not a known one", claimed=string(reading.reply.claimed)[:40]
    )


def no_finish_reason(reading: Reading) -> Finding | None:
    """A stream ends properly, with no finish reason."""
    reply = reading.reply
    if not reply.terminated or reply.failure or reply.flaws:
        return None
    return Finding("no finish reason came")


def call_labelled_stop(reading: Reading) -> Finding | None:
    """A reply with a tool call has the finish reason of a text reply, such as `stop`."""
    if reading.reply.ending is not Ending.STOP or reading.ask.tool_choice == "named":
        return None
    spelling = reading.ask.format.spelling
    if spelling[Ending.STOP] == spelling[Ending.TOOL_CALLS]:
        return None
    return Finding("a tool call is labelled {claimed}", claimed=str(reading.reply.claimed))
