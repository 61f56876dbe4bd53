"""Judges recorded exchanges in order, so that each is seen in the light of those before it."""

from shim.judge import Contract, Signal, Verdict, judge
from shim.judge.conversation.sizes import KEEP, OFFLINE, SITES, sample_of
from shim.judge.conversation.warnings import NAMES, Conversations, answered
from shim.records.record import Record
from shim.wire import Ask, Reply


class Past:
    def __init__(self) -> None:
        self._conversations = Conversations()
        self._sizes: dict[str, list[int]] = {}

    def judge(self, ask: Ask, reply: Reply, contract: Contract, record: Record | None = None) -> Verdict:
        name = record.conversation if record else ""
        # With no request saved, everything would seem to be missing from it.
        signals = self._conversations.asked(ask, contract, name) if ask.body else []
        if contract.must_survive:
            self._conversations.survivors.answered(reply, contract)
        offline = record is not None and record.upstream in ("simulator", "replay")
        site, sample = sample_of(ask, reply, OFFLINE * offline) if ask.body else ("", 0)
        signals, typical = answered(signals, ask, reply, sample, self._sizes.get(site, ()))
        # The proxy knew more than the file holds: older baselines, and what a fault did to the request.
        unseen = set(NAMES) - {signal.name for signal in signals}
        live = [signal for signal in record.verdict.signals if signal.name in unseen] if record else []
        verdict = judge(ask, reply, contract, signals + [Signal(s.name, "warning", s.detail) for s in live])
        faulted = record is not None and any(attempt.faults for attempt in record.attempts[-1:])
        if typical and verdict.kind == "ok" and not faulted and not verdict.has("output-shrank"):
            self.learn(site, sample)
        return verdict

    def learn(self, site: str, sample: int) -> None:
        self._sizes[site] = [*self._sizes.pop(site, ()), sample][-KEEP:]
        if len(self._sizes) > SITES:
            del self._sizes[next(iter(self._sizes))]
