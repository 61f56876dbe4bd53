"""Finds JSON that was sliced by length inside a request, as `json.dumps(x)[:400]` does."""

import json
import re
from typing import NamedTuple

import msgspec

from shim.judge.finding import Finding
from shim.wire import Message, PastCall

_SHORTEST_ALONE = 30
# The work for one request: a value that parses costs 1, and one that does not costs a pass over its text.
# When half is spent, only the end of each text is read.
_EFFORT = 10_000
_MISS = 50
_TAIL = 4000
_FAR = 500_000  # a miss costs more far into a text, because its error counts the lines before it
_REMEMBERED = 50_000

_validate = msgspec.json.Decoder(msgspec.Raw).decode
_decode = json.JSONDecoder().raw_decode
_OPENING = re.compile(r'\{\s{0,40}"[^"\n]{0,200}(?:"\s{0,9}:|\Z)')
_NESTED = re.compile(r'"\[?\{\\"(?:[^"\\]|\\.)*+"')
_STRING_ENDS = re.compile(r'(?:[^"\\]|\\.){0,20000}+"\s*[,}\]]', re.DOTALL)
_ELLIPSIS = r"(?:\.\.\.|…)?[ \t]?(?:[\[(<][^\n]{0,40}?(?:truncated|omitted|more)[^\n]{0,40}|</[\w-]{1,40}>)?"
_ENDS_IN_ELLIPSIS = re.compile(rf"{_ELLIPSIS}\Z", re.IGNORECASE)
# What a cut leaves of a literal, a number or an escape, and then the end of the line.
_STUMP = re.compile(
    rf"(?:tr?u?|fa?l?s?|nu?l?|-|\.|[eE][+-]?|\\?u[0-9a-f]{{0,4}}|\\)?{_ELLIPSIS}(?=[ \t\r]*(?:\n|\Z))",
    re.IGNORECASE,
)
# A line like this carries on a listing, a diff or an example.
_INDENTED = re.compile(r"[ \t\r]*\n(?:[ \t]+\S|[}\]])")
_CARRIES_ON = re.compile(rf"""{_INDENTED.pattern}|[ \t\r]*\n["'/#.…+*>\d]""")
_PLAIN_KEY = re.compile(r'"([\w-]{1,40})$')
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
_PYTHON_STUMP = re.compile(r"(?:Tr?u?|Fa?l?s?|No?n?)?")
_CLOSING = re.compile(r"(?:\.\.\.|…)?(?: ?\[truncated\])?(?:`|</[\w-]{1,40}>)?\r?\Z")


class CutJson(NamedTuple):
    text: str
    place: str

    def finding(self) -> Finding:
        found = Finding(
            "JSON in {place} stops after {size:,} characters", place=self.place, size=len(self.text)
        )
        if key := _last_key(self.text):
            return found.followed_by(Finding('; the last key that survived is "{key}"', key=key))
        return found


class CutFinder:
    """A history comes again with every turn, so older messages that were found whole are not read twice."""

    def __init__(self) -> None:
        self._whole: set[int] = set()
        self._effort = 0

    def find(self, messages: list[Message]) -> CutJson | None:
        """JSON in the request stops midway.

        This gives the latest cut. The model's own text is left out: a cut there is a reply's, or a prefill.
        """
        self._effort = _EFFORT
        whole = self._whole
        older = False
        if len(whole) > _REMEMBERED:
            whole.clear()
        for message in reversed(messages):
            if message.role == "assistant":
                older = True
                for call in message.calls:
                    if found := self._in_call(call):
                        return CutJson(found, f"the call to {call.name[:80]} in message {message.index + 1}")
            elif "{" in (text := message.text) or text[:2] == '["':
                known = hash(text[-64:]) + len(text)
                if older and known in whole:
                    continue
                if found := self._in_text(text):
                    return CutJson(found, _place(message))
                whole.add(known)
        return None

    def _in_call(self, call: PastCall) -> str | None:
        given = call.input
        if type(given) is dict:
            for value in given.values():
                if type(value) is str and value.startswith(('{"', "[{")) and (found := self._in_value(value)):
                    return found
        elif type(given) is str and len(given) >= _SHORTEST_ALONE and given[0] == "{":
            known = hash(given[-64:]) + len(given)
            if known not in self._whole and (found := self._in_text(given)):
                return found
            self._whole.add(known)
        return None

    def _in_value(self, text: str) -> str | None:
        """Edits and logs quote pieces of JSON, so inside a string only a round length shows a slice."""
        if len(text) < _SHORTEST_ALONE:
            return None
        if is_round(_unmarked_size(text)):
            return self._in_text(text, nested=True)
        return None

    def _in_text(self, text: str, nested: bool = False) -> str | None:
        is_json = text[0] in "{[" and text[-1] in "}]" and _is_whole(text)
        if not is_json and (found := self._scan(text) or cut_dict(text)):
            return found
        if not nested and "\\" in text:
            for quoted in _NESTED.finditer(text):
                self._effort -= 1
                if self._effort < 0:
                    break
                if _is_whole(quoted[0]) and (found := self._in_value(json.loads(quoted[0]))):
                    return found
        return None

    def _scan(self, text: str) -> str | None:
        at = 0
        while self._effort > 0:
            if self._effort < _EFFORT // 2:
                at = max(at, len(text) - _TAIL)
            if (start := _next_start(text, at)) < 0:
                break
            self._effort -= 1
            try:
                at = _decode(text, start)[1]
            except json.JSONDecodeError as error:
                self._effort -= _MISS * (1 + error.pos // _FAR)
                at = max(error.pos, start + 1)
                if found := before_next_record(text, start, error.pos) or _sliced(text, start, error):
                    return found
            except (ValueError, RecursionError):
                self._effort -= _MISS
                return None
        return None


def _place(message: Message) -> str:
    if message.role == "system":
        return "the instructions"
    if message.role == "tool":
        return f"the tool result in message {message.index + 1}"
    return f"message {message.index + 1}"


def _is_whole(text: str) -> bool:
    try:
        _validate(text)
    except (ValueError, RecursionError, msgspec.MsgspecError):
        return False
    return True


def _next_start(text: str, at: int) -> int:
    if not at and text.startswith('["'):
        return 0
    first = text.find("{", at)
    if first < 0 or not (opening := _OPENING.search(text, first)):
        return -1
    before = text[max(at, opening.start() - 20) : opening.start()]
    if before.rstrip().endswith("["):
        return opening.start() - len(before) + before.rindex("[")
    return opening.start()


def _sliced(text: str, start: int, error: json.JSONDecodeError) -> str | None:
    """The fragment, if the parser stopped at a cut and not at code, a template or an example."""
    at = error.pos
    if start and text[start - 1] == "`" and (found := _in_backticks(text, start, error)):
        return found
    in_string = error.msg.startswith(("Unterminated", "Invalid control"))
    if error.msg.startswith("Unterminated"):
        end = len(text)
    elif in_string:
        if text[at] not in "\r\n" or _STRING_ENDS.match(text, at):
            return None  # only a string with a raw tab or line break in it
        end = at
    elif (stump := _STUMP.match(text, at)) and stump.end() == len(text) and (stump[0] or not start):
        end = len(text)
    else:
        end = start + len(text[start:at].rstrip())
        if not (stump := _STUMP.match(text, end) or _STUMP.match(text, at)):
            # More text follows on the same line, so only a round length and no closer can tell.
            size = (at - start) // 100 * 100
            rest = text[at : at + 2000]
            is_closed = "}" in rest or "]" in rest
            if size and start + size >= end and not is_closed:
                return text[start : start + size]
            return None
        end = stump.end()
    last = not text[end : end + 200].strip()
    alone = last and not start
    fragment = text[start:end]
    fragment = fragment[: _unmarked_size(fragment)]
    if len(fragment) < (_SHORTEST_ALONE if alone else SHORTEST):
        return None
    if alone or (len(fragment) % 50 == 0 and (in_string or not _INDENTED.match(text, end))):
        return fragment
    if start and text[start - 1] in "'`" and text[start - 1] in text[end - 4 : end]:
        return None  # a string in source code
    if in_string or last:
        return fragment
    if _CARRIES_ON.match(text, end):
        return None
    # A slice can fall in the space after a comma. An excerpt of whole lines ends at a comma too.
    if (size := (at - start) // 50 * 50) >= len(fragment):
        return text[start : start + size]
    if fragment.rstrip()[-1] in ",[{":
        return None
    return fragment


def _in_backticks(text: str, start: int, error: json.JSONDecodeError) -> str | None:
    """Documents quote the start of an object in this way too, so only a round length shows a slice."""
    end = text.find("`", start, start + _TAIL)
    if end < 0:
        return None
    size = _unmarked_size(text[start:end])
    read_to_the_end = error.msg.startswith("Unterminated") or error.pos >= start + size - len("\\u000")
    if read_to_the_end and size >= SHORTEST and is_round(size):
        return text[start : start + size]
    return None


def _unmarked_size(text: str) -> int:
    """The length without a closing "..." or "[truncated]"."""
    mark = _ENDS_IN_ELLIPSIS.search(text, max(0, len(text) - 100))
    if mark and mark[0].strip():
        return mark.start()
    return len(text)


def _last_key(fragment: str) -> str:
    """Only a plain name is given, because a journal without bodies must hold none of the data."""
    if fragment.startswith("{'"):
        fragment = fragment.replace("'", '"')
    end = len(fragment)
    while (end := fragment.rfind('":', 0, end)) > 0:
        if fragment[end - 1] != "\\":
            key = _PLAIN_KEY.search(fragment, max(0, end - 41), end)
            return key[1] if key else ""
    return ""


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
        elif _PYTHON_STUMP.fullmatch(rest) and not carries_on:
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
