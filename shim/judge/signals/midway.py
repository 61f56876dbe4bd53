"""Text that stops midway, though its ending says that all went well.

Titles, labels, lists and verse all end without a full stop, so no sign is enough alone.
"""

import re

from shim.judge.finding import Finding
from shim.judge.signals.reading import Reading
from shim.wire import Ask, Ending, Reply
from shim.wire.details import said_stop_sequence

SENTENCE_ENDS = ".!?…。！？｡।॥؟۔։።။។"
_STOPS = tuple(SENTENCE_ENDS)

_TAIL = 2000  # characters in which the lines are compared
_COMPARED = 3  # earlier lines
_LONG_SENTENCE = 7  # words
_VERY_LONG_SENTENCE = 20
_CHARACTERS_PER_WORD = 2  # in Chinese and Japanese
_CLOSERS = "\"'”’»」』)）*_` "
_PAUSES = ",，、،(（[“「=—"
_PAIRS = {"(": ")", "[": "]", "{": "}", "（": "）", "「": "」"}

# English words that need another after them.
_LEADING_WORDS = frozenset(
    """the a an and or but nor of its their your our my than because although whether which whose
    including into via between as from""".split()
)
_OFTEN_LEADING_WORDS = frozenset("to in on at by for with is are was were be can will that".split())
_OPENING_WORDS = frozenset(
    "The This These They There It You We A An And But By From If When While As During However, Now,".split()
)
_SHORT_WORDS = frozenset(
    "a am an as at be by do go he hi if in is it me my no of oh ok on or pm so to up us we x y z n".split()
)
_WORD = re.compile(r"(?<![a-z])[a-z]+")
_INFLECTION = re.compile(r"e?s|e?d|e?r|e?st|\w?ing|\w?ed|ly|al|ful|ness|ment")

_FENCE = re.compile(r"^[ \t]*(`{3,})([^`\n]*)$", re.MULTILINE)
_MARKER = re.compile(r"^\s*(?:[-*+•]|\d{1,3}[.)])(?:\s+|$)")
_EMPTY_ITEM = re.compile(r"\s*(?:-|\d{1,3}\.) +\*\*")
_ITEM_HEAD = re.compile(r"^\*\*[^*]+(?:\*\*:|:\*\*) +")
_OPEN_BOLD = re.compile(r"(?:^|\s)\*\*[^\W_a-z][^*]*$")  # not `**kwargs` or `2**8`
# Three lower-case letters or a digit come before the stop, since "Dr." and "e.g." end nothing.
# The pattern starts at the stop and looks back, because a search can then skip all other characters.
_SENTENCE_BREAK = re.compile(
    r"""[.!?。！？।؟۔]
    (?: (?<=[^.!?]) \s*
      | (?: (?<=[^\W\dA-Z]{3}.) | (?<=[A-Z]{2}.) | (?<=[\d)*%].) ) (?<!etc.) (?<!Prof.) (?<!approx.)
        ["”)*]* \s+ (?=[^a-z])
    )""",
    re.VERBOSE,
)
_UNSPACED = re.compile(r"[\u3040-\u30ff\u4e00-\u9fff]")
_LINK_OR_TAG = re.compile(r"://|www\.|\w@\w|^[#@/~]\S|\w\.[a-z]{2,4}$|^[:;]-?[(DPp]$")
_LABEL = re.compile(r"\W*(?:\w+[ -]){0,2}\w+\**[:：]")
_FAREWELL = re.compile(
    r"(?:i )?hope|good luck|enjoy|thank|cheers|best\b|(?:kind |warm )?regards|happy|have a|see you|take care"
    r"|let me know|feel free|sincerely|love\b|sent from",
    re.IGNORECASE,
)
_CODE = re.compile(r"[{};]$|\w\(.*[=_]|^\s*(?:#|//|--|\$ )|^(?: {4}|\t)\s*[a-z_]")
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


def signs_of_a_cut(text: str, fences_close: bool) -> list[str]:
    """`fences_close` is false if a stop sequence may have come before the end of a code block."""
    tail = text[-_TAIL:]
    before, _, line = tail.rpartition("\n")
    if line.endswith("```"):
        return []
    if language := _open_fence(text):
        if not fences_close:
            return []
        return ["an open code fence", "code with no end"]
    if line.lstrip().startswith("|"):
        return _in_table(before, line)
    if _EMPTY_ITEM.fullmatch(line):
        return ["an empty list item", "bold text with no end"]
    if _ends_whole(line):
        return []
    if tail.rfind("\\[\n") > tail.rfind("\\]"):
        return ["an open formula", "a last line with no end"]
    return _in_prose(before, line, fenced=language is not None)


def _open_fence(text: str) -> str | None:
    """The language, perhaps blank, of a code block that is never closed.

    Models leave stray bare fences, but one that names a language did open a block.
    """
    if "```" not in text or text.count("```") % 2 == 0:
        return None
    fences = _FENCE.findall(text[-4 * _TAIL :])
    if not fences:
        return None
    return str(fences[-1][1]).strip()


def _in_table(before: str, row: str) -> list[str]:
    if row.endswith("|") or not before.rstrip().endswith("|"):
        return []
    return ["an open table row", "the row before is closed"]


def _ends_whole(line: str) -> bool:
    """Whether it ends in punctuation, an emoji, markup or a link."""
    if _ends_a_sentence(line):
        return True
    last = line[-1]
    if last.isalnum():
        return bool(_LINK_OR_TAG.search(line.rsplit(maxsplit=1)[-1]))
    if last in '*`"':
        return not _has_open_quote(line)
    return last not in _PAUSES


def _in_prose(before: str, line: str, fenced: bool) -> list[str]:
    content = _MARKER.sub("", line, count=1)
    is_item = content != line
    if is_item:
        content = _ITEM_HEAD.sub("", content, count=1)
    *finished, sentence = _SENTENCE_BREAK.split(content)
    words = sentence.split()
    if not words or _FAREWELL.match(sentence) or _CODE.search(line):
        return []
    leads_on = _leads_on(words, before)
    signs = {
        "an open code fence": fenced,
        "an open bracket": _has_open_bracket(content),
        "an open quote or span": _has_open_quote(content),
        "bold text with no end": bool(_OPEN_BOLD.search(content)) and content.count("**") % 2 == 1,
        "a last word or mark that leads on": leads_on,
        "part of a word": _is_part_of_a_word(words, f"{before}\n{line}"),
    }
    if leads_on or not _is_label_or_name(sentence, after_sentences=bool(finished)):
        signs |= {
            "a sentence with no end": _is_sentence(words),
            "a very long one": _is_very_long(words),
            "its paragraph has finished sentences": bool(finished),
            "the earlier sentences are punctuated": len(finished) > 1 or _others_are_closed(before, is_item),
        }
    return [sign for sign, shown in signs.items() if shown]


def _is_sentence(words: list[str]) -> bool:
    if words[-1][-1].isdigit():
        return False  # a full stop after a result is often left out
    if _opens_a_clause(words):
        return True
    unspaced = len(_UNSPACED.findall("".join(words)))
    return len(words) + unspaced // _CHARACTERS_PER_WORD >= _LONG_SENTENCE


def _opens_a_clause(words: list[str]) -> bool:
    return len(words) > 1 and words[0] in _OPENING_WORDS and words[-1].islower()


def _is_very_long(words: list[str]) -> bool:
    """Keywords and casual chat run long too, but with many commas or no capital."""
    commas = sum(word.endswith(",") for word in words)
    return len(words) >= _VERY_LONG_SENTENCE and words[0][0].isupper() and commas * 4 < len(words)


def _leads_on(words: list[str], before: str) -> bool:
    last = words[-1]
    if last[-1] in _PAUSES:
        return True
    if len(words) < 3:
        return False
    # "What it is for" is whole, but a writer who uses full stops would have put one there.
    return last in _LEADING_WORDS or (last in _OFTEN_LEADING_WORDS and ".\n" in before)


def _has_open_bracket(line: str) -> bool:
    return any(line.count(opens) > line.count(closes) for opens, closes in _PAIRS.items() if opens in line)


def _has_open_quote(line: str) -> bool:
    quotes = sum(map(line.count, '"“”„'))
    return any(count % 2 for count in (quotes, line.count("**"), line.count("`")))


def _is_part_of_a_word(words: list[str], tail: str) -> bool:
    """Whether the text never has its last word by itself, and that is a stub or starts a longer one."""
    word = words[-1]
    if len(words) < 2 or not (word.isascii() and word.isalpha() and word.islower()):
        return False
    if word in _SHORT_WORDS or words[-2][-1].isdigit():  # a unit follows a number
        return False
    longer = _words_that_start(word, tail[: -len(word)].lower())
    if word in longer:
        return False
    if len(word) <= 2 and " the " in tail:
        return True
    return bool(longer) and not any(_INFLECTION.fullmatch(known, len(word)) for known in longer)


def _words_that_start(start: str, text: str) -> set[str]:
    words = set()
    at = text.find(start)
    while at >= 0:
        if word := _WORD.match(text, at):
            words.add(word[0])
        at = text.find(start, at + 1)
    return words


def _is_label_or_name(sentence: str, after_sentences: bool) -> bool:
    """Such as "Source: the annual report", a title, or a signature."""
    words = sentence.split()
    if _LABEL.match(sentence) and len(words) < 2 * _LONG_SENTENCE:
        return True
    if sentence.startswith(("—", "–", "- ", "~")):
        return True
    if _UNSPACED.search(sentence):
        return len(sentence) < _LONG_SENTENCE
    if after_sentences and len(words) == 1:
        return not sentence.istitle()  # a name stands on a line of its own, and a marker is in capitals
    if _opens_a_clause(words):
        return False
    lower_case = [word for word in words if not word[0].isupper() and word[0].isalpha()]
    return len(lower_case) * 2 < len(words) or len(words) == 1


def _others_are_closed(before: str, is_item: bool) -> bool:
    """Whether the last lines of the same sort, list items or paragraphs, end as sentences do."""
    if before.rstrip().rstrip("*").endswith((":", "：", ",")):
        return False  # what is announced, or signs a letter, has a form of its own
    closed = []  # the latest first
    for line in map(str.rstrip, reversed(before.split("\n"))):
        if line and bool(_MARKER.match(line)) == is_item and not _is_heading(line):
            closed.append(_ends_a_sentence(line))
        if len(closed) == _COMPARED:
            break
    return bool(closed) and closed[0] and sum(closed) * 2 > len(closed)


def _ends_a_sentence(line: str) -> bool:
    return line.rstrip(_CLOSERS).endswith(_STOPS)


def _is_heading(line: str) -> bool:
    return line.startswith(("#", "---")) or line.endswith((":", "**"))


def ends_midway(reading: Reading) -> Finding | None:
    """Prose looks cut, though its finish reason is normal."""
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
    if reply.ending is not Ending.STOP or not reading.final:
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
