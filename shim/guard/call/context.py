"""Feeds one call to the conversation signals. A bug in them never breaks the call."""

import logging
from collections.abc import Sequence
from functools import partial

from shim.guard.facts import AddressedAttempt, CallFacts
from shim.judge import Contract, Signal
from shim.judge.conversation.sizes import OFFLINE, sample_of
from shim.judge.conversation.warnings import Conversations, answered
from shim.state.baselines import Baselines

log = logging.getLogger("shim")


class ConversationContext:
    def __init__(
        self, call: CallFacts, conversations: Conversations, baselines: Baselines, contract: Contract
    ) -> None:
        self.warnings: list[Signal] = []  # those of the client's request
        self._call = call
        self._conversations = conversations
        self._baselines = baselines
        self._contract = contract
        self._typical = False
        if not call.asked.ask.format.chat:
            return
        try:
            self.warnings = conversations.asked(call.asked.ask, contract, call.given_name)
        except Exception:
            log.exception("watching the conversation failed")

    async def judge(self, attempt: AddressedAttempt, offline: bool) -> None:
        """Give an attempt its verdict, and learn from it if it was sound."""
        if not attempt.ask.format.chat:
            attempt.judge(self._contract)
            return
        site = ""
        sample = 0
        try:
            site, sample = sample_of(attempt.ask, attempt.reply, OFFLINE if offline else "")
        except Exception:
            log.exception("watching the conversation failed")
        recent: Sequence[int] = ()
        if sample:
            recent = await self._baselines.recent(site)
        self._typical = False
        attempt.judge(self._contract, partial(self._context, attempt, sample, recent))
        if self._typical and attempt.verdict.kind == "ok" and not attempt.request.injected.fired:
            await self._baselines.learn(site, sample)
            if self._baselines.lasting:
                self._call.baseline = (site, sample)

    def _context(self, attempt: AddressedAttempt, sample: int, recent: Sequence[int]) -> list[Signal]:
        ask = attempt.ask
        signals = self.warnings
        if attempt.request.injected.fired:  # a fault may have changed what the provider was sent
            sent = self._conversations.sent(ask, self._contract, self._call.given_name)
            signals = [*{signal.name: signal for signal in signals + sent}.values()]
        if self._contract.must_survive:
            self._conversations.survivors.answered(attempt.reply, self._contract)
        signals, self._typical = answered(signals, ask, attempt.reply, sample, recent)
        return signals
