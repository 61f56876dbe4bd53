"""Which target the next attempt goes to, and how long it waits first."""

import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from email.utils import parsedate_to_datetime
from math import isfinite

from shim.config.settings import SILENCE, Policy, Settings
from shim.guard.attempt.machine import Attempt
from shim.guard.attempt.repeats import cause_of, is_transient_error, retry_could_help
from shim.guard.call import caller
from shim.guard.call.timing import has_time_to_retry
from shim.guard.client import Client
from shim.guard.facts import CallFacts
from shim.guard.headers import Headers
from shim.guard.target import Target

MAX_BACKOFF = 8.0
MAX_RETRY_AFTER = 60.0  # a longer wait is the client's to decide on


def retry_after(headers: Headers) -> float:
    for name, unit in (("Retry-After-Ms", 0.001), ("X-Amz-Retry-After", 0.001), ("Retry-After", 1.0)):
        with suppress(KeyError, ValueError):
            if isfinite(seconds := float(headers[name]) * unit):
                return seconds
    with suppress(KeyError, ValueError, OverflowError):
        return parsedate_to_datetime(headers["Retry-After"]).timestamp() - time.time()
    return 0.0


def _ready_at(attempt: Attempt) -> float:
    """When its target asked to be called again, in a header or in the error itself."""
    wait = max(0.0, retry_after(attempt.headers))
    if failure := attempt.reply.failure:
        wait = max(wait, failure.retry_after)
    return attempt.finish + wait


def _handover(call: CallFacts, settings: Settings) -> float:
    """Past this, the client is better served by a provider's error than by our waiting."""
    time_left = caller.timeout(call.asked.headers)
    if call.asked.ask.stream:
        # Then the client gets a 200, after which an error can only be an event that no SDK retries.
        time_left = min(time_left, settings.patience or SILENCE)
    return call.start + time_left / 2  # the other half is for the answer itself


class Recovery:
    """The attempts that follow a failed first one."""

    def __init__(self, call: CallFacts, policy: Policy, client: Client, settings: Settings) -> None:
        self._call = call
        self._policy = policy
        self._client = client
        self._client_is_retrying = caller.is_retry(call.asked.headers)
        self._handover = _handover(call, settings)
        self._next = call.target
        self._wait = 0.0

    async def run(self, again: Callable[[Target], Awaitable[bool]]) -> None:
        """`again` adds an attempt, and says whether it failed too."""
        import tenacity  # it loads tornado, which would slow every start

        half = self._policy.backoff / 2
        backoff = tenacity.wait_exponential(half) + tenacity.wait_random(0, half)

        def goes_on(state: tenacity.RetryCallState) -> bool:
            failed = bool(state.outcome and state.outcome.result())
            return failed and self._plan(min(MAX_BACKOFF, backoff(state)))

        retrying = tenacity.AsyncRetrying(retry=goes_on, wait=lambda _: self._wait)

        async def step() -> bool:
            # The first attempt ran outside tenacity, so that a healthy call pays nothing for it.
            return retrying.statistics["attempt_number"] == 1 or await again(self._next)

        await retrying(step)

    def _plan(self, backoff: float) -> bool:
        """Choose the next target and the wait before it, if there is to be another attempt."""
        if len(self._call.attempts) >= self._policy.attempts:
            return False
        last = self._call.attempts[-1]
        if last in self._call.cuts:  # the provider did nothing wrong, and the request is a new one
            self._next = last.target
            self._wait = 0
            return True
        after = self._call.targets.index(last.target) + 1
        for target in self._call.targets[after:] + self._call.targets[:after]:
            wait = self._wait_for(target, backoff)
            if wait is not None and self._has_time_after(wait):
                self._next = target
                self._wait = wait
                return True
        return False

    def _has_time_after(self, wait: float) -> bool:
        call = self._call
        return has_time_to_retry(call, self._policy, time.monotonic() + wait, raised=bool(call.cuts))

    def _wait_for(self, target: Target, backoff: float) -> float | None:
        """None if this target is not to be called again."""
        last = self._call.latest_at(target)
        if last is None:
            return 0
        if cause_of(last) and not retry_could_help(last):
            return None
        now = time.monotonic()
        asked = _ready_at(last) - now
        if asked > MAX_RETRY_AFTER:
            return None
        wait = max(backoff, asked)
        if self._client.status and last.ask.stream:
            return wait  # SDKs never retry a stream that has begun, so only we still can
        too_late = is_transient_error(last) and now + wait > self._handover
        left_to_client = last.status >= 500 and caller.retries_unannounced(self._call.asked.headers)
        if self._client_is_retrying or too_late or left_to_client:
            return None
        return wait
