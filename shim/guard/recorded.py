"""Judges recorded exchanges in order, so that each is seen in the light of those before it."""

from shim.judge import Contract, Signal, Verdict, judge
from shim.judge.conversation.sizes import ENOUGH, KEEP, OFFLINE, SITES, sample_of
from shim.judge.conversation.warnings import NAMES, Conversations, answered
from shim.records.record import Record
from shim.wire import Ask, Reply

# These need no settings and no earlier request, so a saved request shows all that the proxy saw.
_IN_THE_REQUEST = {"cut-json-in-prompt", "empty-summary", "orphaned-tool-result", "tool-loop"}


class Past:
    def __init__(self) -> None:
        self._conversations = Conversations()
        self._sizes: dict[str, list[int]] = {}

    def judge(
        self, ask: Ask, reply: Reply, contract: Contract, record: Record | None = None, name: str = ""
    ) -> Verdict:
        """`name` is the client's own for the conversation."""
        if not ask.format.chat:
            return judge(ask, reply, contract)
        signals: list[Signal] = []
        if ask.body:  # with no request saved, everything would seem to be missing from it
            signals = self._conversations.asked(ask, contract, name)
        if contract.must_survive:
            self._conversations.survivors.answered(reply, contract)
        site, sample = _sample(ask, reply, record)
        recent = self._sizes.get(site, ())
        signals, typical = answered(signals, ask, reply, sample, recent)
        if record:
            signals = signals + _known_only_live(record, ask, signals, len(recent))
        verdict = judge(ask, reply, contract, signals)
        faulted = record is not None and any(attempt.faults for attempt in record.attempts[-1:])
        if typical and verdict.kind == "ok" and not faulted and not verdict.has("output-shrank"):
            self.learn(site, sample)
        return verdict

    def learn(self, site: str, sample: int) -> None:
        self._sizes[site] = [*self._sizes.pop(site, ()), sample][-KEEP:]
        if len(self._sizes) > SITES:
            del self._sizes[next(iter(self._sizes))]


def _sample(ask: Ask, reply: Reply, record: Record | None) -> tuple[str, int]:
    if not ask.body:
        return "", 0
    if record and record.upstream in ("simulator", "replay"):
        return sample_of(ask, reply, OFFLINE)
    return sample_of(ask, reply, "")


def _known_only_live(record: Record, ask: Ask, found: list[Signal], samples: int) -> list[Signal]:
    """The proxy knew more than the file holds: older baselines, and what a fault did to the request."""
    unseen = set(NAMES) - {signal.name for signal in found}
    if samples >= ENOUGH:
        unseen.discard("output-shrank")
    if ask.body and not any(attempt.faults for attempt in record.attempts):
        unseen -= _IN_THE_REQUEST
    live = [signal for signal in record.verdict.signals if signal.name in unseen]
    return [Signal(signal.name, "warning", signal.detail) for signal in live]
