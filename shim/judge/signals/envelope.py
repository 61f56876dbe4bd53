"""What surrounds an answer: the body that carries it, its count of tokens, and the model that gave it.

Aliases, deployments and routers give one model many names, so only names that contradict each other count.
"""

import re
from functools import lru_cache
from typing import NamedTuple

from shim.judge.finding import Finding
from shim.judge.signals.reading import Reading
from shim.wire import Ending
from shim.wire.details import asks_for_reasoning, lets_provider_choose_model, unwritten_tokens
from shim.wire.jsonish import encode

_UNSEEN = 400  # tokens that a template, a call's wrapping or a short hidden thought may take
_UNSEEN_WORK = frozenset(["reasoning_details", "thinking_blocks", "executed_tools", "groundingMetadata"])
_COUNTABLE = frozenset(["text", "call", "reasoning"])
_FAMILIES = frozenset("gpt o claude gemini gemma llama qwen mistral deepseek grok kimi glm nova phi".split())
_LESSER = frozenset("mini nano lite micro tiny small air haiku".split())
_TIERS = _LESSER | frozenset("medium large pro max ultra flash sonnet opus".split())
_ROUTERS = frozenset(["auto", "router"])
_SIZE = re.compile(r"(?<![a-z\d.])\d+(?:\.\d+)?b\b")
# Dates, builds, quantisations and Bedrock's revisions say nothing of which model it is.
_DETAIL = re.compile(r"\d{4}-\d\d-\d\d|(?<!\d)\d\d-\d\d(?:\d\d)?\b|\d{3,}|v\d+:\d+|\b(?:i?q|b?fp?)\d\w*")
_VERSION = re.compile(r"(\d)(?:[.-]?(\d)(?!\d))?")
_LONGEST = 200


def unreadable(reading: Reading) -> Finding | None:
    """A body or frame is corrupt, or holds a second reply."""
    for problem in reading.reply.flaws.values():
        return Finding("{problem}", problem=problem)
    return None


def unread_content(reading: Reading) -> Finding | None:
    """The answer may be in a field that shim cannot read.

    Beside an answer that we did read, an unknown field is nothing to warn of.
    """
    if reading.reply.failure or reading.reply.flaws or not _lacks_an_answer(reading) or not reading.unread:
        return None
    return Finding("the answer may be in {place}, which shim cannot read", place=reading.unread)


def _lacks_an_answer(reading: Reading) -> bool:
    if reading.calls:
        return any(
            not call.text.strip() and reading.missing(call, parsed) for call, parsed in reading.arguments
        )
    owes_call = reading.reply.ending is Ending.TOOL_CALLS or reading.ask.tool_choice in ("required", "named")
    if owes_call or len(reading.answer) < max(1, reading.contract.min_chars):
        return True
    return reading.owes_json and reading.json.state == "broken"


def usage_missing(reading: Reading) -> Finding | None:
    """The reply has no token counts, or they count no output."""
    reply = reading.reply
    has_ended = reply.ending or reply.terminated
    if not (reading.ask.wants_usage and reading.final and has_ended) or reply.failure:
        return None
    if not reply.usage or reply.usage.output is None:
        return Finding("usage was due and did not come", counted_zero=False)
    if reply.size and not reply.usage.output:
        return Finding("usage counts no output tokens, yet there is output", counted_zero=True)
    return None


def output_missing(reading: Reading) -> Finding | None:
    """Far more output was billed than came."""
    reply = reading.reply
    usage = reply.usage
    if not usage or not usage.output or usage.output < _UNSEEN:
        return None
    billed = usage.output - usage.reasoning
    if billed < _UNSEEN + reply.chars or not reply.chars or not reading.final:
        return None
    ask = reading.ask
    if ask.choices > 1 or reading.kinds - _COUNTABLE or _UNSEEN_WORK & reply.extras.keys() or reading.unread:
        return None
    # Reasoning is often summarised or withheld, and not every host counts it apart.
    if not usage.reasoning and ("reasoning" in reading.kinds or asks_for_reasoning(ask)):
        return None
    # No token is shorter than a byte.
    delivered = sum(len(encode(part.text)) for part in reply.parts if part.kind != "reasoning")
    if billed - unwritten_tokens(usage) < _UNSEEN + delivered:
        return None
    return Finding(
        "{billed:,} output tokens were billed, and {size:characters} came", billed=billed, size=reply.chars
    )


class Name(NamedTuple):
    words: frozenset[str]
    family: str
    version: tuple[str, ...]
    sizes: frozenset[str]


def model_changed(reading: Reading) -> Finding | None:
    """The model that answers is not the one asked for: another family, tier or size, or an older one."""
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
