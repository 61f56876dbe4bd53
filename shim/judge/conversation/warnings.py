"""The warnings that come from watching requests. docs/explanation/verdicts.md outlines them."""

from collections.abc import Sequence
from dataclasses import replace

from shim.judge.conversation import tool_turns
from shim.judge.conversation.compaction import Histories, not_shrinking
from shim.judge.conversation.cut_json import Cuts
from shim.judge.conversation.empty_summary import empty_summary
from shim.judge.conversation.input_count import prompt_truncated
from shim.judge.conversation.sizes import output_shrank
from shim.judge.conversation.survival import Survivors
from shim.judge.conversation.swelling import FEWEST_CHARS, Swellings
from shim.judge.finding import Finding
from shim.judge.verdict import Contract, Signal
from shim.wire import Ask, Reply

_TOOL_TURNS = {
    "retrieval-recompressed": tool_turns.retrieval_recompressed,
    "tool-loop": tool_turns.tool_loop,
    "orphaned-tool-result": tool_turns.orphaned_tool_result,
}
_COMPACTION = "compaction-not-shrinking"
# These are about what was sent, so sending it again to the same place cannot help.
ABOUT_THE_REQUEST = (
    *_TOOL_TURNS,
    "cut-json-in-prompt",
    "must-survive",
    "empty-summary",
    _COMPACTION,
    "prompt-truncated",
)
NAMES = (*ABOUT_THE_REQUEST, "output-shrank")


class Conversations:
    """Remembers what it must of earlier requests, within fixed bounds."""

    def __init__(self) -> None:
        self._cuts = Cuts()
        self._histories = Histories()
        self._swellings = Swellings()
        self.survivors = Survivors()

    def asked(self, ask: Ask, contract: Contract, name: str = "") -> list[Signal]:
        """Take each request once, however many attempts it gets. `name` is its x-shim-conversation."""
        history = self._histories.follow(ask, name)
        found = None
        if history:
            signals = self.sent(ask, contract, name, history.checked)
            history.clean = not signals
            found = history.finding
        else:
            signals = self.sent(ask, contract, name)
        is_followed = ask.chars >= FEWEST_CHARS and not ask.remote_history
        if is_followed and (run := self._swellings.follow(ask, name)):
            found = found or not_shrinking(run.rewrites, run.began, ask.chars, len(ask.messages))
        if found:
            signals.append(found.signal(_COMPACTION, "warning"))
        return signals

    def sent(self, ask: Ask, contract: Contract, name: str = "", checked: int = 0) -> list[Signal]:
        """The same, without following the conversation. The first `checked` messages are sound."""
        messages = ask.messages
        if checked:
            # The first message is read again all the same, since instructions change from turn to turn.
            messages = messages[:1] + messages[checked:]
        signals = []
        if cut := self._cuts.find(messages):
            signals.append(cut.finding().signal("cut-json-in-prompt", "warning"))
        if pairs := tool_turns.paired(messages):
            if checked and not all(call for call, _ in pairs):
                pairs = tool_turns.paired(ask.messages)
            for signal, check in _TOOL_TURNS.items():
                if found := check(ask, pairs, contract):
                    signals.append(found.signal(signal, "warning"))
        if found := empty_summary(ask.messages):
            signals.append(found.signal("empty-summary", "warning"))
        if contract.must_survive and (found := self.survivors.missing(ask, contract, name, cut)):
            signals.append(found.signal("must-survive", "warning"))
        return signals


def answered(
    asked: list[Signal], ask: Ask, reply: Reply, sample: int = 0, recent: Sequence[int] = ()
) -> tuple[list[Signal], bool]:
    """The request's warnings with those that need its reply, and whether `sample` may join `recent`."""
    signals = [_with_usage(signal, reply) for signal in asked]
    if found := prompt_truncated(ask, reply):
        signals.append(found.signal("prompt-truncated", "warning"))
    if not sample:
        return signals, False
    found, typical = output_shrank(ask, reply, sample, recent)
    if found:
        signals.append(found.signal("output-shrank", "warning"))
    return signals, typical


def _with_usage(signal: Signal, reply: Reply) -> Signal:
    if signal.name != _COMPACTION:
        return signal
    if reply.usage and reply.usage.input:
        usage = Finding("the provider counted {counted:,} input tokens", counted=reply.usage.input)
    else:
        usage = Finding("usage is missing from the reply")
    return replace(signal, detail=f"{signal.detail}; {usage.sentence}", facts=signal.facts | usage.facts)
