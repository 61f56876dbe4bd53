"""Cuts that the JSON parser cannot place alone: a record that another follows, and Python's `str(dict)`."""

import re

SHORTEST = 80  # shorter fragments are mostly examples, or openings for the model to complete
_LONGEST = 20_000
_TRIES = 200  # dictionaries read in one text
_NEXT = re.compile(r"""\{\s?["'][\w -]{1,60}["']:""")
_SEPARATOR = re.compile(r"(?:\.\.\.|…)?(?: ?(?:\|\|?|;|-{3,}|={3,}) ?|(, ?| / |\t| ))\Z")
_NEAR = 16
_DICT = re.compile(r"\{'[\w -]{1,60}': ")
_TOKEN = re.compile(
    r"""(?:'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")(?=[,:\]})]|\Z)|[-+\d.e:, ]++|True|False|None"""
    r"|(?P<opens>(?:[A-Za-z_.]{1,40}\()|[{\[(])|(?P<closes>[}\])])"
)
_OPEN_STRING = re.compile(r"""'(?:[^'\\]|\\.)*+\\?|"(?:[^"\\]|\\.)*+\\?""")
_STUMP = re.compile(r"(?:Tr?u?|Fa?l?s?|No?n?)?")
_CLOSING = re.compile(r"(?:\.\.\.|…)?(?: ?\[truncated\])?(?:`|</[\w-]{1,40}>)?\r?\Z")


def is_round(size: int) -> bool:
    return size % 50 == 0 or size % 128 == 0


def before_next_record(text: str, start: int, stop: int) -> str | None:
    """The fragment, if reading stopped at `stop` because another record begins on the same line."""
    following = _NEXT.search(text, max(start + SHORTEST, stop - 3), stop + 80)
    if not following or following.start() > stop + _NEAR:
        return None
    separator = _SEPARATOR.search(text, following.start() - _NEAR, following.start())
    if not separator:
        return None
    fragment = text[start : separator.start()]
    is_plain = bool(separator[1])  # a comma or a space may be the record's own
    if is_round(len(fragment)) or (not is_plain and fragment.startswith(following[0])):
        return fragment
    return None


def cut_dict(text: str) -> str | None:
    """`str(dict)` is one line, which tells it from most source code."""
    at = text.find("{")  # far quicker than the pattern's own search
    if at < 0 or "'" not in text:
        return None
    for _ in range(_TRIES):
        if not (opening := _DICT.search(text, at)):
            break
        start = opening.start()
        line = text[start : start + _LONGEST].partition("\n")[0]
        if len(line) == _LONGEST:
            break
        after = text[start + len(line) : start + len(line) + 200]
        if closing := _CLOSING.search(line, max(0, len(line) - 60)):
            line = line[: closing.start()]
        read, is_closed = _read(line)
        at = start + read
        if is_closed or len(line) < SHORTEST:
            continue
        rest = line[read:]
        # A string that was cut runs on to the quote that opens the next record's first key.
        if inside := _OPEN_STRING.match(rest):
            read += inside.end()
        if found := before_next_record(line, 0, read):
            return found
        carries_on = after[1:2] in (" ", "\t", "'", "}", "]", "+") or line.endswith("\\")
        if inside and read == len(line):
            if is_round(len(line)) or not after.strip():
                return line
        elif _STUMP.fullmatch(rest) and not carries_on:
            is_alone = not start and not after
            if is_round(len(line)) or is_alone:
                return line
    return None


def _read(line: str) -> tuple[int, bool]:
    """How far it reads as literals, and whether the dictionary closed there."""
    at = 0
    depth = 0
    while token := _TOKEN.match(line, at):
        at = token.end()
        if token["opens"]:
            depth += 1
        elif token["closes"]:
            depth -= 1
            if not depth:
                return at, True
    return at, False
