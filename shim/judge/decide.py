"""Turns signals into a verdict."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

from msgspec import structs

from shim.judge.finding import Finding
from shim.judge.signals.reading import Reading
from shim.judge.table import DECISIVE, VECTOR_WARNINGS, rows_for
from shim.judge.verdict import KINDS, Contract, Kind, Signal, Verdict
from shim.wire import Ask, Ending, Reply
from shim.wire.jsonish import dumps, encode
from shim.wire.traffic import Traffic

NO_CONTRACT = Contract()
_ADMISSIONS = (Ending.LENGTH, Ending.CONTENT_FILTER, Ending.ERROR)
_CUTS = [name for kind, name, _, _ in DECISIVE if kind == "truncated"]
# The kind of an enforced warning; any other one is `malformed`.
_ENFORCED: dict[str, Kind] = {
    "output-shrank": "tiny",
    "deliberate-silence": "empty",
    "unclosed-reasoning": "empty",
    "output-missing": "truncated",
    "truncation-marker": "truncated",
    "ends-midway": "truncated",
}


def judge(
    ask: Ask, reply: Reply, contract: Contract = NO_CONTRACT, context: Sequence[Signal] = ()
) -> Verdict:
    """Judge a reply. `context` holds the warnings that came from watching the conversation."""
    verdict = judge_choice(ask, reply, contract, context)
    for index, other in reply.others.items():
        found = judge_choice(ask, structs.replace(other, usage=reply.usage), contract, context)
        if _gravity(found) > _gravity(verdict):
            verdict = _naming_choice(found, index)
    return verdict


def _gravity(verdict: Verdict) -> tuple[bool, int]:
    """A cut leaves the other choices unfinished, so the kinds that come first in order are the causes."""
    return verdict.silent, -KINDS.index(verdict.kind)


def _naming_choice(verdict: Verdict, index: int) -> Verdict:
    number = index + 1
    signals = [
        replace(signal, detail=f"choice {number}: {signal.detail}", facts=signal.facts | {"choice": number})
        for signal in verdict.signals
    ]
    return replace(verdict, signals=tuple(signals))


def judge_choice(
    ask: Ask, reply: Reply, contract: Contract = NO_CONTRACT, context: Sequence[Signal] = ()
) -> Verdict:
    contract = contract_in(ask.traffic, contract)
    reading = Reading(ask, reply, contract)
    decisive_rows, hint_rows = rows_for(reading)
    kind: Kind = "ok"
    signals: list[Signal] = []
    for row_kind, name, _, check in decisive_rows:
        # Later kinds would only restate the first: an interrupted reply is often empty too.
        if signals and kind != row_kind:
            break
        if found := check(reading):
            if not signals:
                found = _with_claim(found, reply)
            kind = row_kind
            signals.append(found.signal(name, "fault"))
    for level, name, _, check in hint_rows:
        if found := check(reading):
            signals.append(found.signal(name, level))
    signals += context
    for name, detail in reply.quirks.items():
        signals.append(Signal(name, "note", detail))
    if not signals:
        return _sound(reply.claimed)
    admitted = kind in ("ok", "error", "refused") or reply.ending in _ADMISSIONS or not reply.status
    return enforced(Verdict(kind, reply.claimed, not admitted, tuple(signals)), contract)


@lru_cache(maxsize=16)
def _sound(claimed: str | None) -> Verdict:
    """Nearly all calls have one of a few such verdicts, and their records can share it."""
    return Verdict("ok", claimed)


def contract_in(traffic: Traffic, contract: Contract) -> Contract:
    """All of the user's contract but the warnings on vectors is about answers in words."""
    if traffic.is_in_words:
        return contract
    return Contract(enforce=contract.enforce.intersection(VECTOR_WARNINGS))


def enforced(verdict: Verdict, contract: Contract) -> Verdict:
    """Make an enforced warning decisive, if the reply would otherwise be passed on: whole, or as a cut."""
    for signal in verdict.signals:
        if signal.name not in contract.enforce or verdict.kind not in ("ok", "truncated"):
            continue
        kind = _ENFORCED.get(signal.name, "malformed")
        if kind == verdict.kind:
            continue
        # An ending that admits a cut does not admit this. The first decisive signal is the evidence.
        others = [other for other in verdict.signals if other is not signal]
        verdict = Verdict(kind, verdict.claimed, True, (replace(signal, level="fault"), *others))
    return verdict


def was_cut(verdict: Verdict) -> bool:
    """Whether it is `truncated`, or was before a warning was enforced."""
    return verdict.kind == "truncated" or any(map(verdict.has, _CUTS))


def turned_away(context: Sequence[Signal], contract: Contract) -> Verdict | None:
    """The verdict on a request that has an enforced warning before it is even sent."""
    decisive = [replace(signal, level="fault") for signal in context if signal.name in contract.enforce]
    if not decisive:
        return None
    others = [signal for signal in context if signal.name not in contract.enforce]
    return Verdict("malformed", signals=(*decisive, *others))


def _with_claim(found: Finding, reply: Reply) -> Finding:
    if reply.failure or not reply.claimed:
        return found
    found = found.followed_by(Finding("; the provider said {claimed}", claimed=reply.claimed[:40]))
    if not reply.usage or reply.usage.output is None:
        return found.followed_by(Finding("; no usage"))
    return found


def as_bytes(body: Any) -> bytes:
    if isinstance(body, bytes | bytearray | memoryview):
        return bytes(body)
    if isinstance(body, str):
        return encode(body)
    if body is None:
        return b""
    return dumps(body)
