"""Text that stops midway, though its ending says that all went well.

Titles, labels, lists and verse all end without a full stop, so no sign is enough alone.
"""

import re

from shim.judge.finding import Finding
from shim.judge.signals.last_line import SENTENCE_ENDS, signs_of_a_cut
from shim.judge.signals.reading import Reading
from shim.wire import Ask, Ending, Reply
from shim.wire.details import said_stop_sequence

_SHORTEST = 60  # characters; below this a reply shows nothing of how it would end
_ENOUGH_SIGNS = 2
_CLOSED = frozenset(SENTENCE_ENDS + ")]}>")
_REQUEST_EDGE = 300  # what is wanted is said before or after the material
# The usual stops of agents and chat templates, which come between sentences.
_BETWEEN_SENTENCES = ("\n", "<|", "</s>")

_WANTS_A_FRAGMENT = re.compile(
    r"\b(?:(?:no|without|omit|avoid|not|don't|never)\b[^.\n]{0,30}\b(?:punctuation|periods?|full stops?)"
    r"|mid-?(?:sentence|word)|(?:unfinished|incomplete) sentence|trail off|cliffhanger|auto-?complet"
    r"|fill in the|verbatim|word for word|transcribe|ocr\b|(?:repeat|reply|say|output)(?: with)? exactly"
    r"|(?:first|next|exactly) \d+ (?:words|characters|tokens))"
)
_WANTS_A_BARE_FORM = re.compile(
    r"\b(?:poem|poetry|haiku|verse|lyrics|song|limerick|slogan|tagline|tweet|caption|headline|keywords"
    r"|subject line|commit message|search query|translate|(?:a|the|short) title)s?\b"
)


def ends_midway(reading: Reading) -> Finding | None:
    """Prose looks cut, though its ending is normal."""
    answer = reading.answer
    if len(answer) < _SHORTEST or answer[-1] in _CLOSED or not _should_end_whole(reading):
        return None
    ask = reading.ask
    text = answer
    if ask.prefill:
        text = ask.prefill + reading.reply.text.rstrip()
    stopped_between_lines = bool(ask.stops) and not ask.format.names_stop_sequences
    signs = signs_of_a_cut(text, fences_close=not stopped_between_lines)
    if len(signs) < _ENOUGH_SIGNS or len(signs) < _ENOUGH_SIGNS + _allowance(ask):
        return None
    return Finding(
        "the text seems to stop midway after {size:characters}: {signs}",
        size=len(answer),
        signs=", ".join(signs),
    )


def _should_end_whole(reading: Reading) -> bool:
    """Whether the text is the end of the answer, and no surer signal speaks for it."""
    reply = reading.reply
    if reading.calls or reply.ending is not Ending.STOP or not reading.final:
        return False
    if reading.owes_json or reading.at_limit or reading.answer.startswith(('{"', "{\n", "[{", "[\n")):
        return False
    if reply.parts[-1].kind in ("opaque", "hosted"):
        return False  # the words may lead up to a picture
    return not _stop_could_cut(reading.ask, reply)


def _stop_could_cut(ask: Ask, reply: Reply) -> bool:
    if said_stop_sequence(reply):
        return True
    if ask.format.names_stop_sequences:
        return False
    return not all(stop.startswith(_BETWEEN_SENTENCES) for stop in ask.stops)


def _allowance(ask: Ask) -> float:
    """How many signs the request itself explains."""
    texts = [ask.instructions]
    if ask.last and ask.last.role == "user":
        texts.append(ask.last.text)
    edges = [edge for text in texts for edge in (text[:_REQUEST_EDGE], text[-_REQUEST_EDGE:])]
    wording = "\n".join(edges).lower()
    if _WANTS_A_FRAGMENT.search(wording):
        return float("inf")
    if _WANTS_A_BARE_FORM.search(wording):
        return 2
    return 0
