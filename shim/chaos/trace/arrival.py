"""Whether a sound reply stands in a place as the healthy run's reply did."""

from shim.chaos.trace.text import Mark, Text
from shim.chaos.trace.trail import TracedCall

_WHOLE = 0.8  # of a reply's marks; a log line or a page break in its midst costs a few
_MOST = 0.5
_LEAD = 2  # words before a reply on its line, such as "Final answer"


def arrived(
    usual: TracedCall, usual_place: Text, call: TracedCall, place: Text, spoiled: list[TracedCall]
) -> bool:
    """A cut reply is the start of the whole one, so only what `spoiled` lacks shows the whole one."""
    seen = usual_place.held(usual.marks)
    if call.answers == usual.answers:
        wanted = _beyond(seen, spoiled)
        share = _WHOLE
    elif len(seen) >= _WHOLE * len(usual.marks):
        wanted = _beyond(call.marks or set(call.all_marks), spoiled)
        share = _MOST
    else:  # the pipeline takes a part, and which part of another reply cannot be known
        wanted = call.marks or set(call.all_marks)
        share = 0

    def holds(text: Text) -> bool:
        found = text.held(wanted)
        return bool(found) and len(found) >= share * len(wanted)

    if not wanted:
        return any(map(place.count, call.labels))
    if not holds(place):
        return False
    # A pipeline that logs each reply shows the sound one whatever it goes on to use. Its last copy is
    # the one that counts, and is known by the words that lead up to it.
    usual_copies = _copies(usual, usual_place)
    if not (spoiled and usual_copies):
        return True
    lead, start = usual_copies[-1]
    if len(_from(start, usual_place).held(seen)) < _WHOLE * len(seen):
        return True  # that was only a mention of its start
    copies = _copies(call, place)
    if led := [line for its_lead, line in copies if its_lead == lead]:
        return holds(_from(led[-1], place))
    return not copies or len(copies) >= len(usual_copies)


def _from(line: int, place: Text) -> Text:
    return Text(" ".join(place.lines[line:]))


def _beyond(marks: set[Mark], spoiled: list[TracedCall]) -> set[Mark]:
    damaged = Text("\n".join(answer for call in spoiled for answer in call.answers))
    return marks - damaged.held(marks) or marks


def _copies(call: TracedCall, place: Text) -> list[tuple[Mark, int]]:
    """Each line on which the reply starts: the words before it, and the line's index."""
    if not call.all_marks:
        return []
    opening = f" {' '.join(call.all_marks[0])} "
    found = []
    for index, line in enumerate(place.lines):
        before, there, _ = line.partition(opening)
        if there:
            lead = [word for word in before.split() if word.isalpha()]
            found.append((tuple(lead[-_LEAD:]), index))
    return found
