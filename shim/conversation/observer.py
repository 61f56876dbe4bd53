"""Judges a call in the light of those before it. It has no I/O, so live calls and files are seen alike."""

from collections.abc import Sequence
from dataclasses import replace

from shim.conversation import tool_turns
from shim.conversation.cut_json import CutFinder
from shim.conversation.rewrites import empty_summary, not_shrinking
from shim.conversation.sizes import output_shrank, prompt_truncated
from shim.conversation.survival import Survivors
from shim.conversation.tracker import Tracker
from shim.judge.finding import Finding
from shim.judge.verdict import Contract, Signal
from shim.wire import Ask, Reply

_COMPACTION = "compaction-not-shrinking"
_TOOL_TURNS = {
    "retrieval-recompressed": tool_turns.retrieval_recompressed,
    "tool-loop": tool_turns.tool_loop,
    "orphaned-tool-result": tool_turns.orphaned_tool_result,
}


class Memory:
    """What observers keep of earlier calls, within fixed bounds. It holds no setting."""

    def __init__(self) -> None:
        self.tracker = Tracker()
        self.cut_finder = CutFinder()
        self.survivors = Survivors()


class Observer:
    """Of one call, however many attempts it gets.

    `label` is its x-shim-conversation, and `session` the name that its client's own ids give it. With
    neither, a conversation that it begins is called `new_name`.
    """

    def __init__(
        self,
        memory: Memory,
        ask: Ask,
        contract: Contract,
        now: float,
        new_name: str,
        label: str = "",
        session: str = "",
    ) -> None:
        self._memory = memory
        self._contract = contract
        self._label = label
        self.link = memory.tracker.link(ask, now, new_name, label or session)
        self.warnings = self._in_request(ask)  # of the client's request
        call = self.link.call
        if call.outline and call.is_rewritten and (found := not_shrinking(call.streak, call.outline)):
            self.warnings.append(found.signal(_COMPACTION, "warning"))

    def _in_request(self, ask: Ask) -> list[Signal]:
        contract = self._contract
        cut = self._memory.cut_finder.find(ask.messages)
        findings = {"cut-json-in-prompt": cut.finding() if cut else None}
        if ask.tool_results:
            for name, check in _TOOL_TURNS.items():
                findings[name] = check(ask, contract)
        findings["empty-summary"] = empty_summary(ask.messages)
        if contract.must_survive:
            findings["must-survive"] = self._memory.survivors.missing(ask, contract, self._label, cut)
        return [found.signal(name, "warning") for name, found in findings.items() if found]

    def answered(
        self, sent: Ask, reply: Reply, sample: int, recent: Sequence[int], is_edited: bool = False
    ) -> tuple[list[Signal], bool]:
        """An attempt's warnings, and whether its `sample` of size may join the `recent` ones of its site.

        `is_edited`: a fault may have made `sent` differ from the client's request.
        """
        warnings = [_with_usage(signal, reply) for signal in self.warnings]
        if is_edited:
            by_name = {signal.name: signal for signal in warnings + self._in_request(sent)}
            warnings = list(by_name.values())
        if self._contract.must_survive:
            self._memory.survivors.answered(reply, self._contract)
        if truncated := prompt_truncated(sent, reply):
            warnings.append(truncated.signal("prompt-truncated", "warning"))
        if not sample:
            return warnings, False
        shrank, is_typical = output_shrank(sent, reply, sample, recent)
        if shrank:
            warnings.append(shrank.signal("output-shrank", "warning"))
        return warnings, is_typical

    def ended(self, ask: Ask, reply: Reply | None, failed: bool) -> None:
        """`reply` is what the client was given, if anything. If it `failed`, the client may ask again."""
        self._memory.tracker.end(self.link.call, ask, reply, failed)


def _with_usage(signal: Signal, reply: Reply) -> Signal:
    if signal.name != _COMPACTION:
        return signal
    if reply.usage and reply.usage.input:
        usage = Finding("the provider counted {counted:,} input tokens", counted=reply.usage.input)
    else:
        usage = Finding("usage is missing from the reply")
    return replace(signal, detail=f"{signal.detail}; {usage.sentence}", facts=signal.facts | usage.facts)
