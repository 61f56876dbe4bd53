"""One client call, from its first attempt to what the client is told."""

import asyncio
import logging
from functools import partial

from multidict import CIMultiDict

from shim.config.settings import SILENCE, Policy
from shim.guard import caller
from shim.guard.attempt import Attempt
from shim.guard.client import Client, is_quick
from shim.guard.delivery import Delivery, as_error_event, deliver, failing
from shim.guard.facts import CallFacts
from shim.guard.headers import cors
from shim.guard.parts import SharedByCalls
from shim.guard.recording import record_of
from shim.guard.recovery import Recovery, latest
from shim.guard.repeats import (
    blames_request,
    client_must_not_retry,
    is_failure,
    is_transient_error,
    may_repeat,
    worth_retrying,
)
from shim.guard.routes import SIMULATOR_URL, Target, addressed
from shim.guard.upstream import OwnTrouble
from shim.guard.waiting import Waiting
from shim.guard.watching import Watch
from shim.judge import Contract, Signal, Verdict
from shim.judge.decide import turned_away
from shim.records.record import Action
from shim.state.bounds import tokens_of
from shim.wire import Failure

log = logging.getLogger("shim")


class GuardedCall:
    def __init__(
        self,
        guard: SharedByCalls,
        facts: CallFacts,
        rest: str,
        client: Client,
        policy: Policy,
        contract: Contract,
    ) -> None:
        self._facts = facts
        self.id, self.start, self.asked, self.attempts = facts.id, facts.start, facts.asked, facts.attempts
        self.target = target = facts.target
        self.conversation, self.redactor = facts.conversation, facts.redactor
        self._guard = guard
        self._client = client
        self._rest = rest
        self._policy = policy
        self._contract = contract
        self.watch = Watch(guard.conversations, guard.baselines, self._contract)
        self._chain = [target]
        self._turned_away: Verdict | None = None
        self._rejection: Failure | None = None
        self._stopped: OwnTrouble | None = None

    def stop(self, why: OwnTrouble) -> None:
        """The cancellation that follows is the proxy's doing, and the client is still there to be told."""
        self._stopped = why
        if self.attempts:
            self.attempts[-1].stop(why)

    async def run(self) -> None:
        self._facts.learn_keys()
        for watcher in self._guard.listeners.starts:
            watcher(self._facts)
        self.watch.read(self.asked.ask, self.conversation)
        if self.watch.signals and self._turn_away():
            return await self._finish()
        waiting = Waiting(self._client, self.asked, self.attempts, self._guard.settings, self._stamped)
        attempt = partial(self._attempt, waiting)
        if not self._policy.observe:
            waiting.start()
        try:
            if fallbacks := self._guard.routes.fallbacks(self.target, self._policy):
                self._chain = await self._ordered([self.target, *fallbacks])
            if not self._guard.keep_bodies and is_quick(self.asked.headers, self.asked.body):
                self.asked.ask = self.asked.ask.summarised(self.asked.body)
            if await attempt(self._chain[0]) and self._policy.attempts > 1:
                await self._recovery().run(attempt)
        except asyncio.CancelledError:
            if not (self._stopped and self.attempts):
                self._abandon()
                raise
        finally:
            waiting.stop()
        return await self._finish()

    def _abandon(self) -> None:
        if self.attempts:
            last = self.attempts[-1]
            action: Action = "observed" if self._policy.observe and not last.cancelled else "cancelled"
            self._publish(last, last.verdict, Delivery(action, 0, CIMultiDict(), b""))

    def _recovery(self) -> Recovery:
        headers = self.asked.headers
        time_left = caller.timeout(headers)
        if self.asked.ask.stream:
            # Then the client gets a 200, after which an error can only be an event that no SDK retries.
            time_left = min(time_left, self._guard.settings.patience or SILENCE)
        deadline = self.start + time_left / 2  # the other half is for the answer itself
        return Recovery(
            self.attempts, self._chain, self._policy, self._client, caller.is_retry(headers), deadline
        )

    def _turn_away(self) -> bool:
        """No reply could make good an enforced warning about the request, so none is paid for."""
        if self._policy.observe or self._policy.action("malformed") == "forward":
            return False
        if verdict := turned_away(self.watch.signals, self._contract):
            message = f"shim: {verdict.signals[0].name}: {verdict.evidence}; the request was not sent"
            self._turned_away, self._rejection = verdict, Failure(502, message, f"shim_{verdict.kind}")
        return verdict is not None

    async def _ordered(self, chain: list[Target]) -> list[Target]:
        """The chain, starting at the first target whose breaker lets a call through."""
        guard, ask = self._guard, self.asked.ask
        if self._policy.observe or not ask.portable:
            return chain[:1]
        for index, target in enumerate(chain):
            if await guard.breaker.allows(target.name, self.redactor.name(target.model or ask.model)):
                return chain[index:] + chain[:index]
        return chain

    async def _attempt(self, waiting: Waiting, target: Target) -> bool:
        """Call one target, and say whether another attempt should follow."""
        guard, fallback = self._guard, target is not self.target
        self._rejection = await guard.bounds.admit(self.conversation)
        if self._rejection:
            return False
        request = addressed(self.asked, self._rest, target, fallback)
        upstream = guard.upstreams.for_fallback(target) if fallback else guard.upstreams.primary
        attempt = Attempt(request, target, self._policy, guard.keep_bodies)
        self.attempts.append(attempt)
        for watcher in guard.listeners.starts:
            watcher(self._facts)
        try:
            await attempt.run(upstream, waiting.send)
        finally:
            self.redactor.learn_cookies(attempt.headers.getall("Set-Cookie", ()))
            await self.watch.judge(attempt, target.url is SIMULATOR_URL or guard.settings.offline)
            if guard.bounds.counts_tokens:
                await guard.bounds.spend(self.conversation, tokens_of(request.ask, attempt.reply))
            if not attempt.unjudged:
                model = self.redactor.name(request.ask.model)
                await guard.breaker.count(target.name, model, attempt.verdict, is_failure(attempt))
        if attempt.verdict.signals and blames_request(attempt) and len(self.attempts) >= len(self._chain):
            return False  # only another upstream might take the request whole
        return worth_retrying(attempt, self._policy) or (self._misfit(attempt) and may_repeat(attempt))

    def _misfit(self, attempt: Attempt) -> bool:
        """A fallback's 4xx is about its own key or model, and must not pass for the client's mistake."""
        return attempt.target is not self.target and attempt.status >= 300 and not is_failure(attempt)

    def _stamped(self, headers: CIMultiDict[str], kind: str) -> CIMultiDict[str]:
        headers["x-shim-id"] = self.id
        headers["x-shim-attempts"] = str(len(self.attempts))
        headers["x-shim-verdict"] = kind
        return headers

    def _outcome(self, streaming: bool) -> tuple[Attempt, Delivery]:
        """The attempt that the call ends with, and what the client gets of it."""
        telling = [attempt for attempt in self.attempts if not self._misfit(attempt)] or self.attempts
        attempt = telling[-1]
        delivery = deliver(attempt, self._policy, streaming)
        if streaming or delivery.status < 400:
            return attempt, delivery
        own = latest(self.attempts, self.target)
        if own and own is not attempt and own.status >= 400 and is_transient_error(own):
            # The client's retry goes to its own upstream, so that one's error and Retry-After must guide it.
            attempt, delivery = own, deliver(own, self._policy, streaming)
        if caller.wants_error_events(self.asked.headers):
            delivery = as_error_event(attempt, delivery)
        return attempt, delivery

    def _advise(self, attempt: Attempt | None, headers: CIMultiDict[str]) -> None:
        """Complete the headers of an error."""
        if attempt and self._policy.observe:
            return
        if self._rejection or (attempt and client_must_not_retry(attempt, self.attempts)):
            headers["x-should-retry"] = "false"
        if not cors(headers):
            # A browser hides an error that lacks them, and a lost connection or a fallback gives none.
            given = (cors(earlier.headers) for earlier in self.attempts)
            headers.extend(next(filter(None, given), ()))

    async def _finish(self) -> None:
        client = self._client
        streaming = bool(client.status) and self.asked.ask.stream
        attempt = None
        if self.attempts:
            attempt, delivery = self._outcome(streaming)
            verdict = attempt.verdict
        else:
            assert self._rejection
            signal = Signal(self._rejection.code.removeprefix("shim_"), "fault", self._rejection.message[6:])
            verdict = self._turned_away or Verdict("error", signals=(signal,))
            delivery = failing(self.asked.ask, self._rejection, streaming)._replace(action="rejected")
        headers = self._stamped(
            delivery.headers, "unjudged" if delivery.action == "unjudged" else verdict.kind
        )
        if delivery.status >= 400:
            self._advise(attempt, headers)
        # Before the last bytes, so that a client that has its answer can also find its record.
        self._publish(attempt, verdict, delivery)
        if not delivery.abort:
            return await client.finish(delivery.status, headers, delivery.data)
        if delivery.status and not client.status:
            await client.start(delivery.status, headers)
        await client.write(delivery.data)
        return client.abort(bool(attempt and attempt.broken and attempt.broken.reset))

    def _publish(self, attempt: Attempt | None, verdict: Verdict, delivery: Delivery) -> None:
        status = self._client.status or delivery.status
        try:
            self._facts.baseline = self.watch.taught
            record = record_of(self._facts, attempt, verdict, delivery.action, status)
        except Exception:
            return log.exception("the call could not be recorded")
        for listener in self._guard.listeners.records:
            try:
                listener(record)
            except Exception:
                log.exception("the call could not be recorded")
        return None
