"""Plausible prose that does not repeat itself, from a small grammar."""

import re
from collections.abc import Iterator
from itertools import chain, islice
from random import Random
from typing import Any

from shim.offline.lists import DEEPEST, KEY, ListItem
from shim.text import WORD

NOUNS = """harbour orchard archive bridge workshop library market station garden museum clinic observatory
    reservoir bakery theatre foundry ferry quarry campus vineyard""".split()
_WHO = """the night shift|a second survey|the planning group|last season's trial|an outside review
    |the field team|a small pilot|the latest audit|one long-time supplier|the finance desk
    |a follow-up visit|the repair crew"""
_DID = """confirmed|questioned|traced|simplified|measured|brought forward|documented|reorganised
    |underestimated|improved|compared notes on|took a fresh look at"""
_WHAT = """the delivery schedule|the cost of upkeep|the backlog of requests|its staffing plan
    |the weekly figures|the main cause of delay|the handover routine|the safety margin
    |the order of the work|the spare capacity|the use of energy|the training programme"""
_SO = """which shortened the wait for visitors|although two questions remain open
    |and the results held up well|so the next step can start early
    |while spending stayed within the budget|but the gain was modest|and a fuller report is on its way
    |which surprised nearly everyone|with little disruption to daily work|though the sample was small
    |and others now plan to do the same|which leaves room for a wider test"""
_OPENINGS = "At|Over at|Meanwhile, at|Earlier, at|This month at|Back at|More recently, at"
_SENTENCES_PER_PARAGRAPH = 3
_TRACEABLE = 3  # the fewest words by which a reply can be found in a program's results
_SENTENCE = 20  # words
# What a translation keeps: placeholders, tags and addresses.
_KEPT = re.compile(r"%(?:\(\w+\)|\d\$)?[sdif]|\$?\{\{?[\w .]*\}\}?|</?\w[^<>]{0,80}>|https?://\S+|`[^`]+`")
_LINE_START = re.compile(r"\s*(?:#+ |> )?")


def sentences(random: Random) -> Iterator[str]:
    decks = [_deck(random, choices) for choices in (_OPENINGS, "|".join(NOUNS), _WHO, _DID, _WHAT, _SO)]
    for opening, place, who, did, what, so in zip(*decks, strict=True):
        yield f"{opening} the {place}, {who} {did} {what}, {so}."


def prose(random: Random, length: int) -> str:
    """Whole sentences, as many as fit in `length` characters, and at least one."""
    text = ""
    for number, sentence in enumerate(sentences(random)):
        if number % _SENTENCES_PER_PARAGRAPH:
            gap = " "
        else:
            gap = "\n\n"
        if text and len(text) + len(gap) + len(sentence) > length:
            break
        text += gap + sentence if text else sentence
    return text


def phrase(random: Random) -> str:
    """A few words that no other reply has, and that need no quoting in code."""
    return f"{coined(random).title()} {random.choice(NOUNS)} near {coined(random).title()}"


def words(random: Random, count: int) -> str:
    """Exactly that many. Too few for a sentence begin with words that no other reply has."""
    own = []
    if count < _SENTENCE:
        own = [coined(random).title(), random.choice(NOUNS), coined(random).title()]
    common = chain.from_iterable(sentence.split() for sentence in sentences(random))
    text = " ".join(islice(chain(own, common), count)).rstrip(",.")
    return text if own else f"{text}."


def reworded(random: Random, text: str) -> str:
    """Other words, about as many on each line, in the same layout. It stands in for a translation."""
    lines = []
    is_code = False
    for line in text.split("\n"):
        is_fence = line.startswith("```")
        is_code ^= is_fence
        lines.append(line if is_code or is_fence else _reworded_line(random, line))
    return "\n".join(lines)


def _reworded_line(random: Random, line: str) -> str:
    start = "".join(_LINE_START.findall(line)[:1])
    item = ListItem.of_lines(line.removeprefix(start))
    own = [word for word in WORD.findall(_KEPT.sub(" ", item.text)) if not word[0].isdigit()]
    if not own:
        return line
    text = " ".join([words(random, max(_TRACEABLE, len(own))).rstrip("."), *_KEPT.findall(item.text)])
    stop = item.text[-1] if item.text[-1] in ".!?:" else ""
    return start + item.head + text + stop + item.tail


def reworded_data(random: Random, value: Any, name: str = "", depth: int = 0) -> Any:
    """The same keys, ids and numbers, with every text reworded."""
    if depth > DEEPEST:
        return value
    if type(value) is dict:
        return {key: reworded_data(random, member, key, depth + 1) for key, member in value.items()}
    if type(value) is list:
        return [reworded_data(random, member, name, depth + 1) for member in value]
    if type(value) is str and not (KEY.search(name) and " " not in value):
        return reworded(random, value)
    return value


def coined(random: Random) -> str:
    """One of 24 million words, by which a short value can be traced in a program's output."""
    return "".join(random.choice("bdfgklmnprstvz") + random.choice("aeiou") for _ in range(4))


def _deck(random: Random, choices: str) -> Iterator[str]:
    """Every choice comes once before any comes again."""
    cards = [choice.strip() for choice in choices.split("|")]
    while True:
        yield from random.sample(cards, len(cards))
