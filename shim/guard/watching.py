"""Feeds one call to the conversation signals. A bug in them never breaks the call."""

import logging
from collections.abc import Sequence
from functools import partial

from shim.guard.attempt import Attempt
from shim.judge import Contract, Signal
from shim.judge.conversation.sizes import OFFLINE, sample_of
from shim.judge.conversation.warnings import Conversations, answered
from shim.state.baselines import Baselines
from shim.wire import Ask

log = logging.getLogger("shim")


class Watch:
    def __init__(self, conversations: Conversations, baselines: Baselines, contract: Contract) -> None:
        self.signals: list[Signal] = []  # those of the client's request
        self.taught: tuple[str, int] | None = None  # a site and its new sample, for the journal
        self._conversations = conversations
        self._baselines = baselines
        self._contract = contract
        self._name = ""
        self._typical = False

    def read(self, ask: Ask, name: str) -> None:
        self._name = name
        try:
            self.signals = self._conversations.asked(ask, self._contract, name)
        except Exception:
            log.exception("watching the conversation failed")

    async def judge(self, attempt: Attempt, offline: bool) -> None:
        """Give an attempt its verdict, and learn from it if it was sound."""
        site, sample = "", 0
        try:
            site, sample = sample_of(attempt.request.ask, attempt.reply, OFFLINE * offline)
        except Exception:
            log.exception("watching the conversation failed")
        recent = await self._baselines.recent(site) if sample else ()
        self._typical = False
        attempt.judge(self._contract, partial(self._context, attempt, sample, recent))
        if self._typical and attempt.verdict.kind == "ok" and not attempt.request.injected.fired:
            await self._baselines.learn(site, sample)
            self.taught = (site, sample) if self._baselines.lasting else None

    def _context(self, attempt: Attempt, sample: int, recent: Sequence[int]) -> list[Signal]:
        ask, signals = attempt.request.ask, self.signals
        if attempt.request.injected.fired:  # a fault may have changed what the provider was sent
            sent = self._conversations.sent(ask, self._contract, self._name)
            signals = [*{signal.name: signal for signal in signals + sent}.values()]
        if self._contract.must_survive:
            self._conversations.survivors.answered(attempt.reply, self._contract)
        signals, self._typical = answered(signals, ask, attempt.reply, sample, recent)
        return signals
