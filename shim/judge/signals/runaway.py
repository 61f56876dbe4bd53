"""Finds output that has fallen into a loop.

A stream is cut while it loops, before anyone knows how it would have ended. So that a file gets the
same verdict, loops are looked for at fixed places in a part's text, which no chunking can move.
"""

from shim.judge.finding import Finding
from shim.judge.signals.reading import Reading
from shim.judge.signals.repeats import RequestedRepetition, is_fenced, is_prose, is_sentence, unit_of
from shim.wire import Ask, Ending, Part
from shim.wire.endings import names_a_loop

# How many characters of one repeated unit make a loop. Data repeats for good reasons (rows of zeros,
# padding, blank cells), and may yet come to a proper end, so it gets far longer than words do.
WHITESPACE = 2048
PROSE = 4096
ENCLOSED = 16_384  # sentences inside data or code, and whitespace inside a fence
DATA = 65_536
EXPLAINED = 262_144  # the request asked for it or supplied it
AT_LIMIT = 800  # output that also ran into the limit has a second signal against it
_FLOOD = 32  # at the limit, a part that is nothing but one character
_FLOOD_TOKENS = 16  # under a lower limit, it may be the start of a ruled line
# With a normal ending. Ollama gives up on a model after about 30 equal tokens, and no answer looks like that.
_ENDED_FLOOD = 30
_ENDED_RULE = 200  # of a character that draws lines or writes numbers
_SPANS = (WHITESPACE, PROSE, ENCLOSED, DATA, EXPLAINED)
_LOOKS_PER_SPAN = 4


class Loops:
    """Looks for loops in the parts of one reply, which may still be growing."""

    def __init__(self, ask: Ask) -> None:
        self._ask = ask
        self._request = RequestedRepetition(ask)
        self._spans: tuple[int, ...] = _SPANS
        if not ask.stream:
            # Nothing is gained by giving up early on a whole response, so its end can speak for it.
            self._spans = (EXPLAINED,)
        self._read: dict[Part, int] = {}

    def within(self, part: Part) -> Finding | None:
        """Describe a loop that the part has run into since the last look, whatever came after it."""
        text = part.text
        read = self._read.get(part, 0)
        self._read[part] = len(text)
        for span in self._spans:
            for end in _places(span, read, len(text)):
                if found := self._loop(part, end, span):
                    return found
        return None

    def at_end(self, part: Part, at_limit: bool) -> Finding | None:
        """Describe the loop that a finished part ends in."""
        size = len(part.text)
        spans = [span for span in reversed(_SPANS) if span <= size]
        if at_limit and size >= AT_LIMIT:
            spans.append(AT_LIMIT)
        elif at_limit and self._is_flood(part.text.strip()):
            return _flood(part)
        for span in spans:
            if found := self._loop(part, size, span, at_limit):
                return found
        return None

    def ended_flood(self, part: Part) -> Finding | None:
        """Describe a text that is one character over and over, or that drowns in one, whatever its ending."""
        text = part.text.strip()
        character = text[-1]
        before = text.rstrip(character)
        length = len(text) - len(before)
        if before:
            # Numbers and base64 end in long runs for good reasons.
            if length < AT_LIMIT or character in "0123456789A" or self._is_enclosed(part, len(before)):
                return None
        elif length < _shortest_flood(character):
            return None
        if self._request.explains_run(character, length):
            return None
        return _flood(part)

    def _is_flood(self, text: str) -> bool:
        if len(text) < _FLOOD or text.strip(text[0]) or (self._ask.limit or _FLOOD_TOKENS) < _FLOOD_TOKENS:
            return False
        return not self._request.explains(text[0], as_data=True)

    def _loop(self, part: Part, end: int, span: int, at_limit: bool = False) -> Finding | None:
        """Describe the `span` characters before `end`, if they are more repetition than is healthy."""
        text = part.text
        start = end - span
        if text[end - 1].isspace() and text[start:end].isspace():
            fenced = part.kind == "text" and is_fenced(text, start)
            if fenced and span < ENCLOSED and not at_limit:
                return None
            if span < EXPLAINED and self._request.supplies_whitespace:
                return None
            blank = Finding("at least {size:,} whitespace characters", size=span, whitespace=True)
            return _place(part).followed_by(blank)
        if span == WHITESPACE or not (unit := unit_of(text, start, end)):
            return None
        allowance = self._allowance(part, unit, start)
        if span < allowance and not at_limit:
            return None
        if span < EXPLAINED and self._request.explains(unit, as_data=allowance > PROSE):
            return None
        repeated = Finding(
            "{unit!r}, repeated at least {times} times",
            unit=unit.strip()[:60],
            times=span // len(unit),
            whitespace=False,
        )
        return _place(part).followed_by(repeated)

    def _allowance(self, part: Part, unit: str, start: int) -> int:
        if part.kind == "call":
            unit = unit.replace("\\n", "\n").replace("\\t", "\t")
        if not is_prose(unit):
            return DATA
        if not self._is_enclosed(part, start):
            return PROSE
        if is_sentence(unit):
            return ENCLOSED
        return DATA

    def _is_enclosed(self, part: Part, at: int) -> bool:
        """Whether this place is inside arguments, JSON, a fence or brackets."""
        if part.kind == "call" or (part.kind == "text" and self._ask.wants_json):
            return True
        text = part.text
        in_brackets = any(text.count(left, 0, at) > text.count(right, 0, at) for left, right in ("[]", "{}"))
        return in_brackets or is_fenced(text, at)


def _places(span: int, after: int, size: int) -> range:
    step = span // _LOOKS_PER_SPAN
    first = max(span, (after // step + 1) * step)
    return range(first, size + 1, step)


def _place(part: Part) -> Finding:
    if part.kind == "call":
        return Finding("the arguments of {tool} end in ", tool=part.name)
    return Finding("the {place} ends in ", place=part.kind)


def _shortest_flood(character: str) -> int:
    if character.isalpha() or character in "!@\ufffd":
        return _ENDED_FLOOD
    if character.isascii():
        return _ENDED_RULE
    return AT_LIMIT  # emoji are counted out, and piled up for effect


def _flood(part: Part) -> Finding:
    flood = Finding("a flood of {unit!r}", unit=part.text.rstrip()[-1], whitespace=False)
    return _place(part).followed_by(flood)


def runaway(ask: Ask, part: Part, at_limit: bool = False) -> Finding | None:
    """Describe the loop in a finished part, if it has one."""
    if len(part.text) < (_FLOOD if at_limit else WHITESPACE):
        return None
    loops = Loops(ask)
    return loops.at_end(part, at_limit) or loops.within(part)


def repetition(reading: Reading) -> Finding | None:
    """The output loops, or the provider says so."""
    at_limit = reading.at_limit or reading.reply.ending is Ending.LENGTH
    for part in reading.reply.parts:
        if found := runaway(reading.ask, part, at_limit):
            return found
    answer = reading.answer
    may_flood = answer and not at_limit and not reading.calls and answer.endswith(answer[-1] * _ENDED_FLOOD)
    if may_flood and (found := Loops(reading.ask).ended_flood(Part("text", [answer]))):
        return found
    if reading.reply.ending is Ending.LENGTH and names_a_loop(reading.reply.claimed):
        return Finding("the provider stopped a loop", whitespace=False)
    return None
