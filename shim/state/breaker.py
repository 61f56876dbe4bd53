"""A circuit breaker per upstream and model. It only steers traffic, and never refuses any."""

import logging
from collections.abc import Callable, Sequence
from typing import NamedTuple

from shim.config.settings import BreakerSettings
from shim.judge import Verdict
from shim.records.record import LONGEST_MODEL
from shim.state.memory import State


class HealthChange(NamedTuple):
    """An upstream has just turned degraded, or has recovered."""

    upstream: str
    model: str
    degraded: bool
    verdict: Verdict  # its details are not redacted, and may quote a key


class Breaker:
    def __init__(
        self,
        settings: BreakerSettings,
        state: State,
        listeners: Sequence[Callable[[HealthChange], None]] = (),
    ) -> None:
        self._listeners = listeners
        self._settings = settings
        self._state = state

    async def is_open(self, upstream: str, model: str) -> bool:
        return await self._state.get(_key(upstream, model)) >= self._settings.failures

    async def allows(self, upstream: str, model: str) -> bool:
        """True while closed. While open, true for one probe per cooldown."""
        if not await self.is_open(upstream, model):
            return True
        return await self._state.claim(_key(upstream, model), self._settings.cooldown)

    async def count(self, upstream: str, model: str, verdict: Verdict, failed: bool) -> None:
        """Give it a failure or a usable reply, and nothing that is silent on the upstream's health.

        Both steps are atomic, so of all who share the state exactly one sees each change.
        """
        key = _key(upstream, model)
        threshold = self._settings.failures
        if failed:
            changed = await self._state.strike(key, threshold, self._settings.cooldown) == threshold
        else:
            changed = await self._state.take(key) >= threshold
        if not changed:
            return
        for listener in self._listeners:
            try:
                listener(HealthChange(upstream, model, failed, verdict))
            except Exception:
                logging.getLogger("shim").exception("a change of health could not be reported")


def _key(upstream: str, model: str) -> str:
    return f"failures:{upstream}:{model[:LONGEST_MODEL]}"
