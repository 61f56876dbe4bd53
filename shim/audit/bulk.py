"""Takes out of a turn what may shrink freely: the middle of logs, rows of results, and code."""

import re
from collections.abc import Iterator
from itertools import groupby, pairwise
from typing import Any

from shim.audit.steps import HistoryTurn
from shim.wire.jsonish import as_text, obj

_TIME = r"""\[?(?:\d{4}[-/]\d\d[-/]\d\d[T ]|[A-Z][a-z]{2}\ +\d{1,2}\ )?
    \d\d?:\d\d:\d\d(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d)?\]?"""
_STAMP = re.compile(rf"^\s*{_TIME}\s*", re.VERBOSE)
_ENTRY = re.compile(
    rf"""\s*(?: .{{0,40}}?{_TIME} | \[?\d{{4}}-\d\d-\d\d | \[\s*\d+\.\d+\]
    | \[?(?:TRACE|DEBUG|INFO|NOTICE|WARN|WARNING|ERROR|FATAL|CRITICAL)\b )""",
    re.VERBOSE,
)
_ROW = re.compile(r"\s*(?:[^|]*\|.*|[^\t]*\t.*|[^,]*(?:,[^, ][^,]*){2,}|[{(].*[})],?|[\w./-]+:\d+:.*)$")
_CODE = re.compile(r"^```[a-z+#]*(?<!text)(?<!log)(?<!console)(?<=[a-z+#])\n.*?(?:^```|\Z)", re.S | re.M)
# As grep -n, cat -n and editors' views print them. A digit after the mark would make it a time or a ratio.
_NUMBERED = re.compile(r"\s*(\d{1,6})(?:(:(?=[^\s\d]|\s\s)|→)|\ ?[:|\t-](?!\d))")
_NUMBERING = re.compile(r"\b(?:[ef]?grep|rg|nl|cat -n)\b", re.IGNORECASE)
_POSITION = re.compile(r"^@@ [-+\d, ]+ @@|\(\d+ (?:more )?lines (?:above|below|total)\)")
_GAP = re.compile(r"(\s)\s+")
_LOG_KEYS = {"level", "severity", "levelname"}
_MANY = 4  # entries or rows
_LONGEST_LINE = 2000
_LONGEST_ENTRY = 30  # lines
_DEEPEST = 6


def essence(turn: HistoryTurn) -> list[str]:
    """The lines that are worth remembering."""
    text = turn.text
    if turn.value is not None:
        text = "\n".join(_members("", turn.value, 0))
    searched = bool(turn.call and _NUMBERING.search(f"{turn.call.name} {turn.call.text}"))
    lines = unnumbered(_CODE.sub("", text).splitlines(), searched)
    lines = [_GAP.sub(r"\1", line)[:_LONGEST_LINE] for line in lines]
    kept: list[str] = []
    for sort, group in groupby(_sorted(lines), key=lambda pair: pair[0]):
        run = [line for _, line in group]
        if sort == "log":
            entries = [line for line in run if _ENTRY.match(line)]
            if len(entries) >= _MANY:
                run = [entries[0], entries[-1]]
            kept += [_STAMP.sub("", line) for line in run]
        elif sort == "text" or len(run) < _MANY:
            kept += run
    return kept


def unnumbered(lines: list[str], searched: bool = False) -> list[str]:
    """The lines without their line numbers. `searched`: they come from a program that prints those."""
    marks = [_NUMBERED.match(line) for line in lines]
    numbers = {index: int(mark[1]) for index, mark in enumerate(marks) if mark}
    bare = []
    for index, (line, mark) in enumerate(zip(lines, marks, strict=True)):
        if mark:
            number = numbers[index]
            counts_up = numbers.get(index - 1) == number - 1 or numbers.get(index + 1) == number + 1
            if mark[2] or searched or counts_up:
                line = line[mark.end() :]
        bare.append(_POSITION.sub("", line))
    return bare


def _sorted(lines: list[str]) -> Iterator[tuple[str, str]]:
    """A few other lines between two entries of a log, such as a traceback, belong to the log."""
    entries = [index for index, line in enumerate(lines) if _ENTRY.match(line)]
    inside = set(entries)
    if len(entries) >= _MANY:
        inside.update(*(range(a, b) for a, b in pairwise(entries) if b - a <= _LONGEST_ENTRY))
    for index, line in enumerate(lines):
        if index in inside:
            yield "log", line
        elif _ROW.match(line):
            yield "rows", line
        else:
            yield "text", line


def _members(name: str, value: Any, depth: int) -> Iterator[str]:
    if depth > _DEEPEST:
        return
    if type(value) is dict:
        task = value.get("content") or value.get("step") or value.get("title")
        if value.get("status") in ("pending", "in_progress", "completed") and name in ("todos", "plan"):
            yield f"- [{'x' if value['status'] == 'completed' else ' '}] {as_text(task)}"
            return
        for key, member in value.items():
            yield from _members(key, member, depth + 1)
    elif type(value) is list:
        if len(value) >= _MANY and name not in ("todos", "plan"):
            is_log = _LOG_KEYS & obj(value[0]).keys() or (type(value[0]) is str and _ENTRY.match(value[0]))
            if not is_log:
                return
            value = [value[0], value[-1]]
        for member in value:
            yield from _members(name, member, depth + 1)
    elif value not in (None, "") and type(value) is not bool:
        text = as_text(value)
        if name and "\n" not in text and not _ENTRY.match(text):
            text = f"{name}: {text}"
        yield text
