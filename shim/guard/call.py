"""One guarded call, from its request to its record.

Theory of operation
-------------------
A *call* is one request of a client's, with the answer that it gets. An *attempt* is one try at it, sent to a
*target*: the client's own upstream, or a fallback. `GuardedCall.run` goes through these steps:

1. The observer links the request to its conversation, and looks for warnings in it. An enforced one ends
   the call here.
2. The breakers choose the first target, and the budgets admit the attempt.
3. `driver.py` feeds the response to the attempt, which holds back what could still be repaired or retried,
   and passes on the rest. Meanwhile `keep_alive.py` keeps the client from timing out.
4. The attempt is judged, and counted against the budgets and its target's breaker.
5. Unless it was sound, `retry.py` decides on another, and steps 3 and 4 are repeated.
6. `delivery.py` chooses the attempt that the client gets, and what is still to be sent of it.
7. `recording.py` makes the record. Listeners get it before the client has its last bytes, so that a client
   with an answer can find its record.

Only this file changes a call's `CallFacts`. The call runs in its client's task, which is cancelled when the
client leaves, so a departure is recorded on the way out. A bug in watching or recording never breaks a call.
"""

import asyncio
import logging
from collections.abc import Sequence
from dataclasses import replace
from time import monotonic

from shim.config.settings import Policy
from shim.conversation.observer import Observer
from shim.conversation.sizes import OFFLINE, sample_of
from shim.guard.addressing import addressed
from shim.guard.caller import is_retry, session_name
from shim.guard.client import Client, is_quick
from shim.guard.delivery import break_off, final_answer
from shim.guard.driver import drive, handling_of
from shim.guard.keep_alive import KeepAlive
from shim.guard.parts import AddressedAttempt, CallFacts, SharedByCalls
from shim.guard.recording import record_of
from shim.guard.retry import (
    NextAttempt,
    Retries,
    deadline_of_next,
    is_failure,
    is_unavailable,
    is_usable,
    may_edit,
)
from shim.guard.target import SIMULATOR_URL, Target
from shim.guard.upstream import OwnTrouble
from shim.judge import Contract, Signal, Verdict
from shim.judge.decide import turned_away
from shim.records.record import Action, Record
from shim.state.bounds import tokens_of
from shim.wire import Failure, TooBig

# Of a first call's id, in its conversation's name. Budgets outlive a process, so none may repeat.
_DIGITS = 10

log = logging.getLogger("shim")


class GuardedCall:
    def __init__(
        self, shared: SharedByCalls, call: CallFacts, client: Client, policy: Policy, contract: Contract
    ) -> None:
        self._shared = shared
        self._call = call
        self._client = client
        self._policy = policy
        self._contract = contract
        self._keep_alive = KeepAlive(client, call, shared.settings.patience)
        self._observer: Observer | None = None
        self._is_stopped = False
        self._is_published = False

    def stop(self, why: OwnTrouble) -> None:
        """The cancellation that follows is the proxy's doing, and the client is still there to be told."""
        self._is_stopped = True
        if self._call.attempts:
            self._call.attempts[-1].stop(why)

    async def run(self) -> None:
        shared = self._shared
        call = self._call
        call.learn_keys()
        self._observe()
        for listener in shared.listeners.calls:
            listener.started(call)
        try:
            try:
                if not self._turn_away():
                    if call.asked.ask.stream and not self._policy.observe:
                        self._keep_alive.start()
                    targets = await self._targets()
                    self._let_go_of_history()
                    first = await self._attempt(NextAttempt(targets[0]))
                    if first and first.verdict.kind != "ok":
                        await Retries(call, targets, self._policy, shared.settings, self._client).run(
                            self._attempt
                        )
            except asyncio.CancelledError:
                if not (self._is_stopped and call.attempts):
                    await self._record_departure()
                    raise
            finally:
                self._keep_alive.stop()
            await self._answer()
        finally:
            if not self._is_published:
                self._publish(None)

    def _observe(self) -> None:
        """A conversation is named by its header, or else by its client's session, or else by its history."""
        call = self._call
        ask = call.asked.ask
        if not ask.traffic.is_in_words:
            return
        new_name = f"c-{call.id[:_DIGITS]}"
        try:
            session = "" if call.given_name else session_name(call.asked.headers, ask)
            memory = self._shared.memory
            self._observer = Observer(
                memory, ask, self._contract, call.start, new_name, call.given_name, session
            )
        except Exception:
            log.exception("watching the conversation failed")
            return
        link = self._observer.link
        call.conversation = link.name
        call.compacted = link.relation == "compacts"
        call.may_be_single = call.conversation == new_name

    def _turn_away(self) -> bool:
        """No reply could answer an enforced warning about the request, so none is paid for."""
        if not (self._observer and self._observer.warnings):
            return False
        if self._policy.observe or self._policy.action("malformed") == "forward":
            return False
        verdict = turned_away(self._observer.warnings, self._contract)
        if verdict is None:
            return False
        message = f"shim: {verdict.signals[0].name}: {verdict.evidence}; the request was not sent"
        self._call.rejection = Failure(502, message, f"shim_{verdict.kind}")
        self._call.request_verdict = verdict
        return True

    async def _targets(self) -> list[Target]:
        """In the order in which they are tried, from the first whose breaker lets a call through."""
        call = self._call
        fallbacks = self._shared.routes.fallbacks(call.target, self._policy)
        if not fallbacks or self._policy.observe or not call.asked.ask.portable:
            return [call.target]
        targets = [call.target, *fallbacks]
        for index, target in enumerate(targets):
            # A job of one call never opens a breaker, and its client has only two or three tries.
            if self._shared.silences.has_stalled(target.name) and is_retry(call.asked.headers):
                continue
            model = call.redactor.name(target.model or call.asked.ask.model)
            if await self._shared.breaker.allows(target.name, model):
                return targets[index:] + targets[:index]
        return targets

    def _let_go_of_history(self) -> None:
        asked = self._call.asked
        if not self._shared.keep_bodies and is_quick(asked.headers, asked.body):
            asked.ask = asked.ask.without_history(asked.body)

    async def _attempt(self, planned: NextAttempt) -> AddressedAttempt | None:
        """None if a budget or a pause refuses it."""
        shared = self._shared
        call = self._call
        if planned.higher_limit:
            call.raised_limit = planned.higher_limit
            call.raised_for.append(call.attempts[-1])
        if call.asked.ask.traffic.is_budgeted:
            call.rejection = await shared.bounds.admit(call.conversation, call.may_be_single)
        if call.rejection:
            return None
        target = planned.target
        is_fallback = target is not call.target
        upstream = shared.upstreams.for_fallback(target) if is_fallback else shared.upstreams.primary
        request = addressed(call.asked, call.path, target, is_fallback)
        handling = handling_of(self._policy, request.ask.stream, shared.keep_bodies)
        if call.raised_limit and may_edit(request, shared.settings):
            request = request.with_limit(call.raised_limit)
        now = monotonic()
        attempt = AddressedAttempt(request, target, handling, now, deadline_of_next(call, self._policy, now))
        call.attempts.append(attempt)
        for listener in shared.listeners.calls:
            listener.attempt_started(call)
        try:
            await drive(call, attempt, upstream, self._keep_alive, shared.silences)
        finally:
            call.redactor.learn_cookies(attempt.headers.getall("Set-Cookie", ()))
            await self._judge(attempt)
            await self._count(attempt)
        return attempt

    async def _judge(self, attempt: AddressedAttempt) -> None:
        """Give it its verdict, and learn its size if it was sound."""
        observer = self._observer
        baselines = self._shared.baselines
        is_edited = bool(attempt.request.injected.fired)
        site, sample = self._sample(attempt)
        recent = await baselines.recent(site) if sample else ()
        is_typical = False

        def context() -> Sequence[Signal]:
            nonlocal is_typical
            if not observer:
                return ()
            warnings, is_typical = observer.answered(attempt.ask, attempt.reply, sample, recent, is_edited)
            return warnings

        attempt.judge(self._contract, context)
        if attempt.judging_error and not isinstance(attempt.judging_error, TooBig):
            log.error("judging failed, so the response is relayed as it came", exc_info=attempt.judging_error)
        if attempt.timed_out:
            attempt.verdict = _with_timeout(attempt.verdict, attempt.finish - self._call.start)
        if is_typical and attempt.verdict.kind == "ok" and not is_edited:
            await baselines.learn(site, sample)
            if baselines.lasting:
                self._call.baseline = (site, sample)

    def _sample(self, attempt: AddressedAttempt) -> tuple[str, int]:
        is_offline = attempt.target.url is SIMULATOR_URL or self._shared.settings.offline
        try:
            if self._observer:
                return sample_of(attempt.ask, attempt.reply, OFFLINE if is_offline else "")
        except Exception:
            log.exception("watching the conversation failed")
        return "", 0

    async def _count(self, attempt: AddressedAttempt) -> None:
        shared = self._shared
        call = self._call
        if shared.bounds.counts_tokens and attempt.ask.traffic.is_budgeted:
            used = tokens_of(attempt.ask, attempt.reply)
            await shared.bounds.spend(call.conversation, used, call.may_be_single)
        usable = is_usable(attempt)
        shared.silences.note(attempt, usable)
        if usable or (not attempt.unjudged and (is_failure(attempt) or is_unavailable(attempt))):
            model = call.redactor.model(attempt.ask)
            await shared.breaker.count(attempt.target.name, model, attempt.verdict, failed=not usable)

    async def _answer(self) -> None:
        client = self._client
        streaming = bool(client.status) and self._call.asked.ask.stream
        answer = final_answer(self._call, self._policy, streaming)
        attempt, verdict, delivery = answer
        self._end_with(attempt)
        await self._record(verdict, delivery.action, client.status or delivery.status)
        if delivery.abort:
            await break_off(client, answer)
        else:
            await client.finish(delivery.status, delivery.headers, delivery.data)

    async def _record_departure(self) -> None:
        if not self._call.attempts:
            self._end_with(None)
            return
        last = self._call.attempts[-1]
        self._end_with(last)
        action: Action = "cancelled"
        if self._policy.observe and not (last.cancelled or last.timed_out):
            action = "observed"
        await self._record(last.verdict, action, self._client.status)

    def _end_with(self, given: AddressedAttempt | None) -> None:
        """The conversation's next request will hold the reply that the client was given, or ask again."""
        self._call.given = given
        if not self._observer:
            return
        try:
            if given:
                failed = bool(given.cancelled or given.own_trouble or given.reply.failure) or is_failure(
                    given
                )
                self._observer.ended(self._call.asked.ask, given.reply, failed)
            else:
                self._observer.ended(self._call.asked.ask, None, failed=True)
        except Exception:
            log.exception("watching the conversation failed")

    async def _record(self, verdict: Verdict, action: Action, status: int) -> None:
        try:
            record = await record_of(self._call, verdict, action, status, self._shared.keep_bodies)
        except Exception:
            log.exception("the call could not be recorded")
        else:
            self._publish(record)

    def _publish(self, record: Record | None) -> None:
        """One listener's failure does not keep the record from the others."""
        self._is_published = True
        listeners = self._shared.listeners
        for take in listeners.records:
            try:
                if record:
                    take(record)
            except Exception:
                log.exception("the call could not be recorded")
        for listener in listeners.calls:
            try:
                listener.finished(self._call, record)
            except Exception:
                log.exception("the call could not be recorded")


def _with_timeout(verdict: Verdict, waited: float) -> Verdict:
    if verdict.kind != "stalled":
        return verdict
    first, *others = verdict.signals
    first = replace(first, detail=f"{first.detail}; the client timed out after {waited:.1f} s")
    return replace(verdict, signals=(first, *others))
