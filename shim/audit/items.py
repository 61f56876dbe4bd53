"""What a conversation has to remember: facts, artifacts, decisions and next steps. Found by patterns."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, get_args
from weakref import WeakKeyDictionary

from shim.audit.artifacts import PATH, files_in_call, files_in_prose
from shim.audit.bulk import essence
from shim.audit.steps import HistoryTurn
from shim.audit.words import plain, share, stances, stems, words
from shim.catalogue.keys import without_keys

ItemKind = Literal["facts", "artifacts", "decisions", "next_steps"]
KINDS: tuple[ItemKind, ...] = get_args(ItemKind)


@dataclass(frozen=True, slots=True)
class Item:
    kind: ItemKind
    key: str  # two mentions with one key are one item
    sort: str = field(compare=False)  # error, id, number or declared; what was done to a file
    text: str = field(compare=False)
    context: str = field(default="", compare=False)  # the words around an id or a number
    claim: str = field(default="", compare=False)  # what a decision says, with its punctuation


_ERROR = re.compile(
    r"""\b[A-Z]\w{0,60}(?:Error|Exception):\ \S.* | \b(?:ERROR|FATAL|CRITICAL|FAILED)\b\]?:?\ +\S.*
    | (?:^|(?<=:\ ))(?i:error|fatal|panic)(?:\[\w+\]|\ [A-Z]+\d+)?:\ \S.*
    | \bE(?:CONN[A-Z]+|NOENT|ACCES|TIMEDOUT)\b.*
    | \b[45]\d\d\ (?:Bad\ \w+|Unauthorized|Forbidden|Not\ Found|Conflict|Too\ Many\ Requests
        |Internal\ Server\ Error|Service\ Unavailable|Gateway\ Time-?out)""",
    re.VERBOSE,
)
_LEVEL = re.compile(r"^(?:ERROR|FATAL|CRITICAL|FAILED|error)\b\]?:? +", re.IGNORECASE)
_TOKEN = re.compile(
    r"https?://[^\s<>\"'`)\]]*[\w/]|[#$€£]?\b\w+(?:(?:[-.:@]|(?<=\d),(?=\d{3}(?!\d)))\w+)*%?", re.A
)
_NUMBER = re.compile(r"[$€£]?\d[\d,]*(?:\.\d+)?(?:%|-?[a-zA-Z]{1,3}|(?:-[a-z]+)+)?")
_TIME = re.compile(r"(?:\d{4}-\d\d-\d\dT)?\d\d?:\d\d:\d\d.*")
COUNTING = re.compile(
    r"(?i)\b(?:step|lines?|line number|turn|part|item|option|attempt|page|round|exit[ _]code):? $"
)
_VALUE = re.compile(r"(?:[=:]|\b(?:is|are|to|at|of)) ?$")
_BULLET = re.compile(r"\s*(?:[-*•+]|\d{1,2}[.)])\s+(\[[ xX]\]\s*)?")
_SENTENCE = re.compile(r"(?<!\be\.g\.)(?<!\bi\.e\.)(?<=[.!?])\s+(?=[A-Z*`])")
_DECISION_LABEL = r"(?:key |final |design )?decisions?(?: made)?|decided|agreed"
_NEXT_LABEL = r"next(?: steps?| up)?|to-?dos?|to do|remaining(?: work| steps| tasks)?|pending(?: tasks)?"
_LABEL = re.compile(rf"(?i)[#*_\s]*(?:({_DECISION_LABEL})|({_NEXT_LABEL}))[*_\s]*(?::[*_\s]*|$)")
_DECIDING = re.compile(
    r"""(?ix)\b(?:(?:we|i)(?:\ have|['’]ve)?\ (?:decided|agreed|chose|chosen|opted|settled)
        (?:\ (?:to|on|that|for))?
    | (?:the|our|my)\ decision\ is(?:\ to)? | ^decided\ (?:to|on|that) | decision:
    | (?:we|i)(?:\ will|['’]ll|\ are|['’]re|\ am|['’]m)\ (?=(?:go(?:ing)?|stick(?:ing)?)\ with\b)
    | we(?:\ will|['’]ll)\ (?=(?:use|keep|not)\b) | let['’]s\ (?=(?:go|stick)\ with\b)
    | (?:i(?:\ will|['’]ll)|let['’]s)\ (?=use\b.*\b(?:instead\ of|rather\ than|because)\b))"""
)
_RULE = re.compile(
    r"(?i)^(?:please )?(?:never|always|do not|don['’]t)\b(?! worry| mind|.*\b(?:yet|for now)\b)"
    r"|\bmust(?: not| never)? \w"
)
_PENDING = re.compile(
    r"""(?ix)\b(?:next\ steps?\ (?:is|are|will\ be)(?:\ to)? | still\ (?:needs?|have|has)\ to | next\ steps?:
    | todo: | what\ remains\ is(?:\ to)?)\ """
)
_REMINDER = re.compile(r"(?i)\b(?:remember|(?:don['’]t|do not) forget) to ")
_NARRATION = re.compile(
    r"(?i)^(?:next|after that|afterwards)(?:, | (?=(?:i|we)\b))"
    r"(?:(?:i|we)(?:['’]ll| will| need to| should) )?"
)
_DONE = re.compile(r"(?i)\[x\]|\b(?:done|finished|completed|i(?: have|['’]ve)? \w+ed)\b")
_NOT_DONE = re.compile(r"(?i)\b(?:not|once|when|until|after|before|if|yet)\b|n['’]t\b")
_SHORT_RESULT = 600  # characters
_MOST_ERRORS = 5  # from one long result
_LONGEST = 400

_cache: WeakKeyDictionary[HistoryTurn, list[Item]] = WeakKeyDictionary()


def items_of(turn: HistoryTurn) -> list[Item]:
    if turn not in _cache:
        _cache[turn] = list(dict.fromkeys(_extract(turn)))
    return _cache[turn]


def remembered(turns: list[HistoryTurn]) -> Iterator[tuple[Item, HistoryTurn]]:
    """Every mention in a history, less the next steps that it shows were taken."""
    for index, turn in enumerate(turns):
        for item in items_of(turn):
            if item.sort == "done":
                continue
            acted = item.sort == "narration" and [t.role for t in turns[index + 1 : index + 2]] == ["call"]
            later = turns[index + 1 :] if item.kind == "next_steps" else []
            if not acted and not is_done(item, later):
                yield item, turn


def is_overruled(item: Item, later: list[Item]) -> bool:
    """A decision that the conversation itself took back is not the compaction's to keep."""
    decided = (other.text for other in later if other.kind == "decisions")
    return item.kind == "decisions" and any(stances(item.claim, text) == {False} for text in decided)


def is_done(item: Item, later: list[HistoryTurn]) -> bool:
    if item.kind != "next_steps":
        return False
    for turn in later:
        for other in items_of(turn):
            if other.sort == "done" and share(stems(item.key), stems(other.key)) >= 0.75:
                return True
    return False


def _extract(turn: HistoryTurn) -> Iterator[Item]:
    if turn.role == "system":
        return
    lines = [without_keys(line) for line in essence(turn)]
    if turn.role == "call":
        yield from (Item("artifacts", path, action, path) for path, action in files_in_call(turn))
        if "todo" in turn.name.lower() or "plan" in turn.name.lower():
            yield from _statements(lines, turn)
    elif turn.role == "tool":
        yield from _result_facts([line for line in lines if line.strip()], turn)
    else:
        for line in lines:
            for sentence in _SENTENCE.split(line):
                yield from _facts(sentence)
                for path, action in files_in_prose(sentence):
                    yield Item("artifacts", path, action, path)
        yield from _statements(lines, turn)


def _result_facts(lines: list[str], turn: HistoryTurn) -> Iterator[Item]:
    """Of a long result only the errors and the two ends count. A file that was read can be read again."""
    if sum(map(len, lines)) <= _SHORT_RESULT:
        yield from (fact for line in lines for fact in _facts(line))
        return
    yield from list(dict.fromkeys(error for line in lines for error in _errors(line)))[:_MOST_ERRORS]
    if not (turn.call and any(action == "read" for _, action in files_in_call(turn.call))):
        yield from (fact for line in (lines[0], lines[-1]) for fact in _facts(line[:_LONGEST]))


def _errors(line: str) -> Iterator[Item]:
    if (found := _ERROR.search(line)) and not line.lstrip().startswith(("except", "raise", "class ", "def ")):
        text = found[0]
        if (quote := line[found.start() - 1 : found.start()]) in ("`", '"', "'"):
            text = text.partition(quote)[0]
        text = text[:_LONGEST].rstrip(" .")
        if stems(key := _LEVEL.sub("", text)):
            yield Item("facts", plain(key), "error", text)


def _facts(line: str) -> Iterator[Item]:
    yield from _errors(line)
    if bullet := _BULLET.match(line):
        line = line[bullet.end() :]
    paths = [found.span() for found in PATH.finditer(line)]
    for found in _TOKEN.finditer(line):
        token = found[0]
        start, end = found.span()
        address = "://" in token
        if not address and (
            not any(map(str.isdigit, token))
            or _TIME.match(token)
            or any(a < end and start < b for a, b in paths)
        ):
            continue
        before = line[max(0, start - 60) : start]
        after = line[end : end + 60]
        context = " ".join(
            "".join([*re.findall(r"\S+\s*", before)[-4:], token, *re.findall(r"\s*\S+", after)[:3]]).split()
        )
        if _NUMBER.fullmatch(token) and not (len(token) >= 7 and re.fullmatch(r"[0-9a-f]+[a-f]", token)):
            digit = len(token) == 1 and not (_VALUE.search(before) and token != "0")
            if not digit and not COUNTING.search(before):
                yield Item("facts", words(token)[0], "number", token, context)
        elif len(token) >= 5 or token[0] == "#":
            yield Item("facts", plain(token), "id", token[:_LONGEST], context)


def _statements(lines: list[str], turn: HistoryTurn) -> Iterator[Item]:
    section: ItemKind | None = None
    for line in filter(str.strip, lines):
        bullet = _BULLET.match(line)
        text = line[bullet.end() :] if bullet else line.strip()
        if bullet and bullet[1] and "x" in bullet[1].lower():
            yield from _statement("next_steps", text, text, "done")
        elif bullet and bullet[1]:
            yield from _statement("next_steps", text, text)
        elif (label := _LABEL.fullmatch(text)) is not None:
            section = _kind_of(label)
        elif bullet and section:
            yield from _statement(section, text, text)
        else:
            section = None
            for sentence in _SENTENCE.split(text):
                yield from _sentence(sentence, turn)


def _kind_of(label: re.Match[str]) -> ItemKind:
    if label[1]:
        return "decisions"
    return "next_steps"


def _sentence(text: str, turn: HistoryTurn) -> Iterator[Item]:
    if text.endswith("?"):
        return
    if label := _LABEL.match(text):
        yield from _statement(_kind_of(label), text, text[label.end() :])
    elif cue := _DECIDING.search(text):
        yield from _statement("decisions", text, text[cue.end() :])
    elif (cue := _PENDING.search(text)) or (turn.role == "user" and (cue := _REMINDER.search(text))):
        yield from _statement("next_steps", text, text[cue.end() :])
    elif cue := _NARRATION.match(text):
        sort = "narration" if turn.by_model else ""
        yield from _statement("next_steps", text, text[cue.end() :], sort)
    elif turn.role == "user" and _RULE.search(text):
        yield from _statement("decisions", text, text.removeprefix("Please "))
    elif _DONE.search(text) and not _NOT_DONE.search(text):
        yield from _statement("next_steps", text, text, "done")


def _statement(kind: ItemKind, text: str, core: str, sort: str = "") -> Iterator[Item]:
    """`core` is the statement without the words that only announce it."""
    if len(stems(core)) > 1:
        yield Item(kind, plain(core), sort, text.strip(), claim=core)
