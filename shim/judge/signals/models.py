"""Whether the model that answered is the one that was asked for.

Aliases, deployments and routers give one model many names, so only names that contradict each other count.
"""

import re
from functools import lru_cache
from typing import NamedTuple

from shim.judge.finding import Finding
from shim.judge.signals.reading import Reading
from shim.wire.details import lets_provider_choose_model

_FAMILIES = frozenset("gpt o claude gemini gemma llama qwen mistral deepseek grok kimi glm nova phi".split())
_LESSER = frozenset("mini nano lite micro tiny small air haiku".split())
_TIERS = _LESSER | frozenset("medium large pro max ultra flash sonnet opus".split())
_ROUTERS = frozenset(["auto", "router"])
_SIZE = re.compile(r"(?<![a-z\d.])\d+(?:\.\d+)?b\b")
# Dates, builds, quantisations and Bedrock's revisions say nothing of which model it is.
_DETAIL = re.compile(r"\d{4}-\d\d-\d\d|(?<!\d)\d\d-\d\d(?:\d\d)?\b|\d{3,}|v\d+:\d+|\b(?:i?q|b?fp?)\d\w*")
_VERSION = re.compile(r"(\d)(?:[.-]?(\d)(?!\d))?")
_LONGEST = 200


class Name(NamedTuple):
    words: frozenset[str]
    family: str
    version: tuple[str, ...]
    sizes: frozenset[str]


def model_changed(reading: Reading) -> Finding | None:
    """Another family, tier or size of model answers, or an older version."""
    ask = reading.ask
    answered = reading.reply.envelope.get(ask.format.model_key)
    if answered == ask.model or type(answered) is not str:
        return None
    asked = ask.model[-_LONGEST:]
    answered = answered[-_LONGEST:]
    if not _contradict(asked, answered) or lets_provider_choose_model(ask):
        return None
    return Finding("{asked} was asked for, and {answered} answered", asked=asked, answered=answered)


@lru_cache(maxsize=256)
def _contradict(asked_for: str, answered_by: str) -> bool:
    asked = _name(asked_for)
    answered = _name(answered_by)
    if asked.words & _ROUTERS or not asked.family:
        return False
    if asked.family != answered.family:
        # A name of no known family may be a deployment's, and a distilled model has two families.
        return {asked.family, answered.family} <= _FAMILIES and asked.family not in answered.words
    if asked.sizes and answered.sizes and asked.sizes.isdisjoint(answered.sizes):
        return True
    wanted = asked.words & _TIERS
    got = answered.words & _TIERS
    if wanted and got and wanted.isdisjoint(got):
        return True
    if not (asked.version and answered.version):
        return False
    # Providers point a retired name at its successor, so a later version is no contradiction.
    is_older = answered.version < asked.version[: len(answered.version)]
    return is_older or bool((got - wanted) & _LESSER)


def _name(model: str) -> Name:
    text = model.lower().rpartition("/")[2]
    sizes = frozenset(_SIZE.findall(text))
    text = _DETAIL.sub(" ", _SIZE.sub(" ", text))
    words = re.findall(r"[a-z]+", re.sub(r"\do\b", " ", text))
    known = [word for word in words if word in _FAMILIES]
    version: tuple[str, ...] = ()
    if found := _VERSION.search(text):
        version = tuple(digit for digit in found.groups() if digit)
    return Name(frozenset(words), next(iter(known or words), ""), version, sizes)
