"""Whether each input of an embedding call got a vector of its own. Some hosts drop or zero a blank input."""

from collections import Counter

from shim.judge.finding import Finding
from shim.judge.signals.reading import Reading
from shim.wire.formats.side.embeddings import Embeddings
from shim.wire.jsonish import count
from shim.wire.model import Row

# A model may fold case, drop punctuation or read only the start, and so rightly take two texts for one.
_TELLING = 200  # characters
_FEWEST_DIMENSIONS = 4  # in fewer, vectors meet by chance


def missing_row(reading: Reading) -> Finding | None:
    """An embedding input gets no vector."""
    format = reading.ask.format
    rows = reading.reply.rows
    if reading.reply.vectors is None or not isinstance(format, Embeddings):
        return None
    inputs = format.inputs(reading.ask.body)
    came = len(rows) - rows.count("absent")
    if came >= len(inputs) - _blanks(inputs):
        return None
    return Finding("vectors came for {came:,} of {asked:,} inputs", came=came, asked=len(inputs))


def zero_vector(reading: Reading) -> Finding | None:
    """An embedding is all zeros."""
    zeros = _unexplained(reading, "zero")
    if not zeros:
        return None
    return Finding("only zeros in {zeros:,} of {rows:,} vectors", zeros=zeros, rows=len(reading.reply.rows))


def broken_vector(reading: Reading) -> Finding | None:
    """An embedding holds null, NaN or infinity."""
    broken = _unexplained(reading, "not-numbers")
    if not broken:
        return None
    wording = "null, NaN or infinity in {broken:,} of {rows:,} vectors"
    return Finding(wording, broken=broken, rows=len(reading.reply.rows))


def _unexplained(reading: Reading, state: Row) -> int:
    """How many rows are in this state, or 0 if the request explains them all."""
    format = reading.ask.format
    found = reading.reply.rows.count(state)
    if not found or not isinstance(format, Embeddings):
        return 0
    if format.is_quantised(reading.ask.body):
        return 0  # packed bits can spell a zero or a NaN
    if found <= _blanks(format.inputs(reading.ask.body)):
        return 0
    return found


def same_vector(reading: Reading) -> Finding | None:
    """Different inputs get the very same embedding."""
    format = reading.ask.format
    vectors = reading.reply.vectors or []
    if len({vector.digest for vector in vectors}) == len(vectors) or not isinstance(format, Embeddings):
        return None
    inputs = format.inputs(reading.ask.body)
    if len(inputs) != len(vectors) or format.is_quantised(reading.ask.body):
        return None
    if {vector.place for vector in vectors} == set(range(len(vectors))):
        vectors = sorted(vectors, key=lambda vector: vector.place or 0)
    first_with: dict[int, int] = {}
    for index, vector in enumerate(vectors):
        if vector.state != "sound" or 0 < vector.size < _FEWEST_DIMENSIONS:
            continue
        first = first_with.setdefault(vector.digest, index)
        if first != index and _gist(inputs[first]) != _gist(inputs[index]):
            wording = "inputs {first:,} and {second:,} differ, and got the same vector"
            return Finding(wording, first=first + 1, second=index + 1)
    return None


def _gist(text: str) -> str:
    return "".join(filter(str.isalnum, text[: 2 * _TELLING].casefold()))[:_TELLING]


def wrong_dimensions(reading: Reading) -> Finding | None:
    """Embeddings are not of the size that was asked for, or not all of one size."""
    format = reading.ask.format
    body = reading.ask.body
    sizes = {vector.size for vector in reading.reply.vectors or () if vector.size}
    if not sizes or not isinstance(format, Embeddings) or not format.keeps_size(body):
        return None
    asked = count(format.asked_size(body))
    if asked and sizes != {asked}:
        wording = "{asked:,} dimensions were asked for, and {size:,} came"
        return Finding(wording, asked=asked, size=max(sizes - {asked}))
    if len(sizes) > 1:
        return Finding(
            "the vectors have from {least:,} to {most:,} dimensions", least=min(sizes), most=max(sizes)
        )
    return None


def repeated_index(reading: Reading) -> Finding | None:
    """Several embeddings have the same index."""
    places = Counter(vector.place for vector in reading.reply.vectors or () if vector.place is not None)
    for place, times in places.most_common(1):
        if times > 1:
            return Finding("{times:,} vectors have the index {index}", times=times, index=place)
    return None


def unread_rows(reading: Reading) -> Finding | None:
    reply = reading.reply
    if reply.vectors is not None or reply.failure or not reply.terminated:
        return None
    if not isinstance(reading.ask.format, Embeddings):
        return None
    return Finding("the vectors are in a shape that shim cannot read")


def _blanks(inputs: list[str]) -> int:
    return sum(not text.strip() for text in inputs)
