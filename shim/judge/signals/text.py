"""Whether the text is an answer: there at all, JSON where that was demanded, and no gateway's notice."""

import re

from shim.judge.finding import Finding
from shim.judge.signals.reading import FEW_TOKENS, Reading, explains_silence, stop_sequence_cut
from shim.wire import Ending
from shim.wire.jsonish import parse

_LONGEST = 600  # characters
_LABEL = re.compile(r"\W{0,4}(?:(?:api|proxy|upstream|gateway|provider|server) )?error\b ?[\]:\"*(\d]", re.I)
_TROUBLE = re.compile(
    r"rate.?limit|too many requests|quota|overloaded|at capacity|high demand|(?:server|service) is busy"
    r"|(?:add|enough|insufficient|out of|no) (?:credit|funds|balance)|(?:credit|your|account) balance"
    r"|(?:usage|spending|daily|monthly) limit|(?:invalid|incorrect|expired) api.?key|api.?key is"
    r"|unauthori[sz]ed|authentication (?:failed|error)|(?:service|temporarily|currently) unavailable"
    r"|internal (?:server )?error|bad gateway|timed out|time-?out|upstream|try again later"
    r"|an error occurred|something went wrong|context length|error\W+(?:code\W+)?[45]\d\d\b"
    r"|余额不足|额度|服务器?繁忙|请稍后[再重]试",
    re.IGNORECASE,
)


def no_output(reading: Reading) -> Finding | None:
    """The reply has no text and no tool call. Whitespace and reasoning do not count."""
    if not reading.final or reading.answers_otherwise:
        return None
    if chose_silence(reading) or explains_silence(reading.ask, reading.reply):
        return None
    if "hosted" in reading.kinds and "text" not in reading.kinds:
        return None  # a provider-run call is a call
    if thought := len(reading.reply.reasoning.strip() or reading.reply.text.strip()):
        return Finding(
            "no text and no call, only {size:characters} of reasoning", size=thought, only_reasoning=True
        )
    if reading.reply.text:
        return Finding("no text and no call, only whitespace", only_reasoning=False)
    return Finding("no text and no call", only_reasoning=False)


def deliberate_silence(reading: Reading) -> Finding | None:
    """The model chose to say nothing after a tool result."""
    if not chose_silence(reading) or reading.answers_otherwise:
        return None
    return Finding("the model ended its turn after a tool result without a word")


def chose_silence(reading: Reading) -> bool:
    """Whether an empty reply is a model's way of saying that the tool result needs no comment."""
    usage = reading.reply.usage
    if not usage or not usage.input or not 0 < (usage.output or 0) - usage.reasoning <= FEW_TOKENS:
        return False
    last = reading.ask.last
    return reading.reply.ending is Ending.STOP and last is not None and last.role == "tool"


def under_floor(reading: Reading) -> Finding | None:
    """The reply has no tool call, and its text is shorter than `--min-chars`."""
    floor = reading.contract.min_chars
    size = len(reading.answer)
    if size >= floor or not reading.final or reading.answers_otherwise:
        return None
    return Finding("the text has {size:characters}, under the floor of {floor:,}", size=size, floor=floor)


def cut_json(reading: Reading) -> Finding | None:
    """The request asked for JSON, and the JSON stops midway."""
    if reading.reply.flaws or reading.json.state != "cut":
        return None
    if stop_sequence_cut(reading.ask, reading.reply, reading.answer):
        return None
    return Finding(
        "the demanded JSON stops {place} after {size:characters}",
        place=reading.json.problem,
        size=len(reading.answer),
    )


def broken_json(reading: Reading) -> Finding | None:
    """The request asked for JSON, and the reply is not valid JSON."""
    if reading.json.state != "broken" or reading.answers_otherwise:
        return None
    return Finding(
        "JSON was demanded, and the answer that starts {start!r} is not JSON", start=reading.answer[:40]
    )


def unfinished_json(reading: Reading) -> Finding | None:
    """The reply is JSON that stops midway, though the request did not ask for JSON."""
    if (
        reading.owes_json
        or not reading.answer.startswith(('{"', "{\n", "[{", "[\n"))
        or reading.json.state != "cut"
    ):
        return None
    return Finding("the text looks like JSON and stops {place}", place=reading.json.problem)


def fenced_json(reading: Reading) -> Finding | None:
    """The request asked for JSON, and it comes inside a Markdown code fence."""
    if not reading.answer.startswith("```"):
        return None
    if reading.json.state != "whole" or parse(reading.answer).state == "whole":
        return None
    return Finding("the demanded JSON is inside a code fence")


def error_as_text(reading: Reading) -> Finding | None:
    """A short text reads as a provider's error.

    Words alone prove nothing: a model may be explaining an error. No model works for no tokens.
    """
    answer = reading.answer
    if len(answer) > _LONGEST:
        return None
    ask = reading.ask
    usage = reading.reply.usage
    counted_zero = usage is not None and usage.output == 0
    uncounted = counted_zero or (usage is None and ask.wants_usage)
    if not (uncounted or _LABEL.match(answer)) or not (trouble := _TROUBLE.search(answer)):
        return None
    if ask.last:
        asked = ask.last.text.lower()
        is_the_topic = trouble[0].lower() in asked or (not counted_zero and "error" in asked)
        if is_the_topic:
            return None
    return Finding("the text reads as a provider's error, in {size:characters}", size=len(answer))
