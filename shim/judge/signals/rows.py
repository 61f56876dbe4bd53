"""Whether each input of an embedding call got a vector. Some hosts drop or zero a blank input."""

from shim.judge.finding import Finding
from shim.judge.signals.reading import Reading
from shim.wire.formats.side.embeddings import Embeddings


def missing_row(reading: Reading) -> Finding | None:
    """An embedding input gets no vector."""
    format = reading.ask.format
    rows = reading.reply.rows
    if rows is None or not isinstance(format, Embeddings):
        return None
    inputs = format.inputs(reading.ask.body)
    came = len(rows) - rows.count("absent")
    if came >= len(inputs) - _blanks(inputs):
        return None
    return Finding("vectors came for {came:,} of {asked:,} inputs", came=came, asked=len(inputs))


def zero_vector(reading: Reading) -> Finding | None:
    """An embedding is all zeros."""
    format = reading.ask.format
    rows = reading.reply.rows or []
    if "zero" not in rows or not isinstance(format, Embeddings) or format.is_quantised(reading.ask.body):
        return None
    zeros = rows.count("zero")
    if zeros <= _blanks(format.inputs(reading.ask.body)):
        return None
    return Finding("only zeros in {zeros:,} of {rows:,} vectors", zeros=zeros, rows=len(rows))


def unread_rows(reading: Reading) -> Finding | None:
    reply = reading.reply
    if reply.rows is not None or reply.failure or not reply.terminated:
        return None
    if not isinstance(reading.ask.format, Embeddings):
        return None
    return Finding("the vectors are in a shape that shim cannot read")


def _blanks(inputs: list[str]) -> int:
    return sum(not text.strip() for text in inputs)
