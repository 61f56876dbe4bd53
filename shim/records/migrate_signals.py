"""Gives facts to the signals of a journal that was written without any.

It reads them from each signal's sentence, as such journals worded it. Only the facts that
`shim scenario from` needs are recovered.
"""

from dataclasses import replace

from shim.judge import Signal, Verdict


def with_facts(verdict: Verdict) -> Verdict:
    return replace(verdict, signals=tuple(map(_migrated, verdict.signals)))


def _migrated(signal: Signal) -> Signal:
    if signal.facts:
        return signal
    match signal.name:
        case "usage-missing":
            return replace(signal, facts={"counted_zero": "counts" in signal.detail})
        case "repetition":
            return replace(signal, facts={"whitespace": "whitespace" in signal.detail})
        case "cut-arguments":
            return replace(signal, facts={"at_limit": signal.detail.endswith("at the limit")})
        case "no-output":
            return replace(signal, facts={"only_reasoning": "reasoning" in signal.detail})
    return signal
