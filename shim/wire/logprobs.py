"""Log probabilities: those that the simulator makes up, and how a stream spreads them over its text."""

import re
from collections.abc import Iterator
from math import log
from typing import Any
from zlib import crc32

from shim.wire.jsonish import Json, count, encode, objs, string
from shim.wire.writing import pieces

_TOKEN = re.compile(r"(?s) ?\w{1,12}| ?\S|.")
_MOST_RIVALS = 20  # as OpenAI, Gemini and Ollama allow
# A classifier or a grader reads the chances of the other answers.
_OPPOSITES = {"yes": "no", "no": "yes", "true": "false", "false": "true"}
_FILLERS = "the a and of to in it is that for on with as this by at or from an be but".split()


def made_up(text: str, wanted: Any) -> list[Json]:
    """One entry for each token, as OpenAI and Ollama write it, with the `wanted` number of likeliest ones."""
    top = min(count(wanted) or 0, _MOST_RIVALS)
    entries = []
    for place, token in enumerate(_TOKEN.findall(text)):
        chance = 0.7 + 0.29 * crc32(encode(f"{place}{token}")) / 2**32
        likeliest = [_entry(token, chance)]
        for rank, rival in enumerate(_rivals(token)[:top], 1):
            likeliest.append(_entry(rival, (1 - chance) / 2**rank))
        entries.append(_entry(token, chance) | {"top_logprobs": likeliest[:top]})
    return entries


def _entry(token: str, chance: float) -> Json:
    return {"token": token, "logprob": round(log(chance), 6), "bytes": list(encode(token))}


def _rivals(token: str) -> list[str]:
    word = token.strip()
    rivals = list(_FILLERS)
    if opposite := _OPPOSITES.get(word.lower()):
        rivals.insert(0, opposite.capitalize() if word.istitle() else opposite)
    elif word.isdecimal():
        rivals[:0] = map(str, sorted(range(10), key=lambda digit: abs(digit - int(word))))
    space = " " if token.startswith(" ") else ""
    return [space + rival for rival in rivals if rival != word]


def spell(text: str, entries: Any) -> bool:
    """Whether there are entries, and their tokens make up this text. A fault may have changed it."""
    return bool(text) and "".join(string(entry.get("token")) for entry in objs(entries)) == text


def streamed(text: str, entries: Any) -> Iterator[tuple[str, list[Json]]]:
    """Each piece of a stream with its own entries: a token at a time, or plain pieces with none."""
    if spell(text, entries):
        yield from ((string(entry.get("token")), [entry]) for entry in objs(entries))
    else:
        yield from ((piece, []) for piece in pieces(text))
