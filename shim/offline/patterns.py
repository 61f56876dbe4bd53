"""Makes a text that matches a regular expression, for a schema's `pattern`."""

import re
from random import Random
from re import _parser  # type: ignore[attr-defined]  # the only parser of `re`'s own dialect
from string import ascii_letters, ascii_lowercase, digits, punctuation
from typing import Any

_ALPHABET = ascii_letters + digits + punctuation + " "
_CATEGORIES = {"DIGIT": r"\d", "NOT_DIGIT": r"\D", "SPACE": r"\s", "NOT_SPACE": r"\S", "NOT_WORD": r"\W"}
_TRIES = 30
_LONGEST_MATCH = 10_000


def matching(pattern: str, random: Random, least: int, most: int) -> str:
    """Look-arounds and back-references are not followed, so a pattern that needs them may be missed."""
    try:
        tree = _parser.parse(pattern.replace("(?<", "(?P<").replace("(?P<=", "(?<=").replace("(?P<!", "(?<!"))
    except (re.error, RecursionError, OverflowError):
        return "x" * max(least, 1)
    text = ""
    for extra in (3, *range(_TRIES), least):
        text = _sequence(tree, random, extra)
        if least <= len(text) <= most:
            break
    if pattern.endswith("$"):
        return text
    return text.ljust(least, "x")


def _sequence(nodes: Any, random: Random, extra: int) -> str:
    return "".join(_node(str(kind), value, random, extra) for kind, value in nodes)


def _node(kind: str, value: Any, random: Random, extra: int) -> str:
    if kind == "LITERAL":
        return chr(value)
    if kind == "SUBPATTERN":
        return _sequence(value[-1], random, extra)
    if kind == "BRANCH":
        return _sequence(random.choice(value[1]), random, extra)
    if kind.endswith("_REPEAT"):
        fewest, most, inner = value
        text = ""
        for _ in range(min(fewest + extra, most, _LONGEST_MATCH)):
            if len(text := text + _sequence(inner, random, min(extra, 3) // 2)) > _LONGEST_MATCH:
                break
        return text
    if kind == "IN":
        negated = str(value[0][0]) == "NEGATE"
        allowed = [char for char in _ALPHABET if any(_holds(item, char) for item in value) != negated]
        if not allowed and not negated:
            return _node(str(value[0][0]), value[0][1], random, extra)
        return random.choice([char for char in allowed if char.isalnum()] or allowed or ["é"])
    if kind == "RANGE":
        return chr(value[0])
    if kind in ("ANY", "NOT_LITERAL"):
        return random.choice([char for char in ascii_lowercase if ord(char) != value])
    return ""


def _holds(item: tuple[Any, Any], char: str) -> bool:
    kind, value = item
    if str(kind) == "RANGE":
        return bool(value[0] <= ord(char) <= value[1])
    if str(kind) == "CATEGORY":
        return bool(re.match(_CATEGORIES.get(str(value).removeprefix("CATEGORY_"), r"\w"), char))
    return bool(value == ord(char))
