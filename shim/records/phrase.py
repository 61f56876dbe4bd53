"""A call in words, as the log, the pages and mitmproxy's comments give it."""

from shim.records.record import Record


def in_words(record: Record) -> str:
    """What was found and done, in one phrase."""
    notes = []
    if record.recovered:
        first = record.attempts[0].verdict
        notes.append(f"recovered on attempt {len(record.attempts)} from {first.kind}: {first.evidence}")
    elif len(record.attempts) > 1:
        notes.append(f"after {len(record.attempts)} attempts")
    if raised := max([attempt.raised_limit for attempt in record.attempts], default=0):
        notes.append(_raising(raised, record))
    if record.action == "repaired":
        repairs = ", ".join(signal.name for signal in record.verdict.signals if signal.level == "note")
        notes.append(f"repaired {repairs or 'the envelope'}")
    elif record.action == "relabelled":
        notes.append("relabelled")
    if record.verdict.signals and (evidence := record.verdict.evidence):
        if record.verdict.silent:
            evidence = f"silent: {evidence}"
        notes.append(evidence)
    if faults := record.faults:
        notes.append(f"injected {', '.join(dict.fromkeys(faults))}")
    notes += [f"not injected: {why}" for attempt in record.attempts for why in attempt.skipped]
    return "; ".join(notes)


def _raising(limit: int, record: Record) -> str:
    last = record.attempts[-1].verdict
    if record.raised_limit:
        return f"limit raised to {limit:,} tokens"
    return f"limit raised to {limit:,} tokens in vain ({last.kind}: {last.evidence})"
