"""Text that was demanded as JSON, or that looks like it."""

from shim.judge.finding import Finding
from shim.judge.signals.explained import stop_sequence_cut
from shim.judge.signals.reading import Reading
from shim.wire.jsonish import parse


def cut_json(reading: Reading) -> Finding | None:
    """Demanded JSON stops midway."""
    if not reading.owes_json or reading.reply.flaws or reading.json.state != "cut":
        return None
    if stop_sequence_cut(reading.ask, reading.reply, reading.answer):
        return None
    return Finding(
        "the demanded JSON stops {place} after {size:characters}",
        place=reading.json.problem,
        size=len(reading.answer),
    )


def broken_json(reading: Reading) -> Finding | None:
    """Demanded JSON is invalid."""
    if not reading.owes_json or reading.json.state != "broken" or reading.answers_otherwise:
        return None
    return Finding(
        "JSON was demanded, and the answer that starts {start!r} is not JSON", start=reading.answer[:40]
    )


def unfinished_json(reading: Reading) -> Finding | None:
    """JSON that was not demanded stops midway."""
    if (
        reading.owes_json
        or not reading.answer.startswith(('{"', "{\n", "[{", "[\n"))
        or reading.json.state != "cut"
    ):
        return None
    return Finding("the text looks like JSON and stops {place}", place=reading.json.problem)


def fenced_json(reading: Reading) -> Finding | None:
    """Demanded JSON is in a code fence."""
    if not reading.answer.startswith("```") or not reading.owes_json:
        return None
    if reading.json.state != "whole" or parse(reading.answer).state == "whole":
        return None
    return Finding("the demanded JSON is inside a code fence")
