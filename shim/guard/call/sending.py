"""Makes one attempt: within the budgets, to the right upstream, judged and counted."""

import logging
from dataclasses import replace
from time import monotonic

from shim.config.settings import Policy
from shim.guard import sigv4
from shim.guard.addressing import addressed
from shim.guard.attempt.actions import steps_for
from shim.guard.attempt.limits import higher_limit
from shim.guard.attempt.repeats import (
    blames_request,
    is_failure,
    is_unavailable,
    is_usable,
    may_repeat,
    retry_could_help,
)
from shim.guard.call.context import ConversationContext
from shim.guard.call.driver import Send, drive, handling_of
from shim.guard.call.targets import is_misconfigured_fallback
from shim.guard.call.timing import deadline_of_next, has_time_to_raise
from shim.guard.facts import AddressedAttempt, CallFacts
from shim.guard.parts import SharedByCalls
from shim.guard.target import SIMULATOR_URL, Target
from shim.guard.upstream import Request
from shim.judge import Verdict
from shim.state.bounds import tokens_of
from shim.wire import TooBig

log = logging.getLogger("shim")


class Sender:
    def __init__(
        self, shared: SharedByCalls, call: CallFacts, policy: Policy, context: ConversationContext, send: Send
    ) -> None:
        self._shared = shared
        self._call = call
        self._policy = policy
        self._context = context
        self._send = send

    async def attempt(self, target: Target) -> bool:
        """Call one target, and say whether another attempt should follow. It may raise the call's limit."""
        shared = self._shared
        call = self._call
        if call.asked.ask.format.chat:  # budgets are sized for answers, and one index would spend them
            call.rejection = await shared.bounds.admit(call.conversation, call.may_be_single)
        if call.rejection:
            return False
        is_fallback = target is not call.target
        upstream = shared.upstreams.for_fallback(target) if is_fallback else shared.upstreams.primary
        request = addressed(call.asked, call.path, target, is_fallback)
        handling = handling_of(self._policy, request.ask.stream, shared.keep_bodies)
        if call.raised_limit and self._may_edit(request):
            request = request.with_limit(call.raised_limit)
        now = monotonic()
        deadline = deadline_of_next(call, self._policy, now, raised=bool(call.cuts))
        attempt = AddressedAttempt(request, target, handling, now, deadline)
        call.attempts.append(attempt)
        for listener in shared.listeners.starts:
            listener(call)
        try:
            await drive(call, attempt, upstream, self._send)
        finally:
            await self._judge_and_count(attempt)
        if attempt.verdict.kind == "ok":
            return False
        return self._raises_limit(attempt) or self._wants_another(attempt)

    async def _judge_and_count(self, attempt: AddressedAttempt) -> None:
        shared = self._shared
        call = self._call
        call.redactor.learn_cookies(attempt.headers.getall("Set-Cookie", ()))
        await self._context.judge(attempt, attempt.target.url is SIMULATOR_URL or shared.settings.offline)
        error = attempt.judging_error
        if error and not isinstance(error, TooBig):
            log.error("judging failed, so the response is relayed as it came", exc_info=error)
        if shared.bounds.counts_tokens and attempt.ask.format.chat:
            used = tokens_of(attempt.ask, attempt.reply)
            await shared.bounds.spend(call.conversation, used, call.may_be_single)
        if attempt.timed_out:
            attempt.verdict = _with_timeout(attempt.verdict, attempt.finish - call.start)
        usable = is_usable(attempt)
        if usable or (not attempt.unjudged and (is_failure(attempt) or is_unavailable(attempt))):
            model = call.redactor.name(attempt.ask.model)
            await shared.breaker.count(attempt.target.name, model, attempt.verdict, failed=not usable)

    def _raises_limit(self, attempt: AddressedAttempt) -> bool:
        call = self._call
        policy = self._policy
        attempts_left = policy.attempts - len(call.attempts)
        if not (policy.raise_limit and attempts_left and self._may_edit(attempt.request)):
            return False
        limit = higher_limit(attempt, policy.raise_limit, is_last_chance=attempts_left == 1)
        if limit <= call.raised_limit or not has_time_to_raise(call, policy, monotonic()):
            return False
        call.raised_limit = limit
        call.cuts.append(attempt)
        return True

    def _may_edit(self, request: Request) -> bool:
        return self._shared.settings.offline or not request.signed_by_client

    def _wants_another(self, attempt: AddressedAttempt) -> bool:
        call = self._call
        all_were_tried = len(call.attempts) >= len(call.targets)
        if all_were_tried and attempt.verdict.signals and blames_request(attempt):
            return False  # only another upstream might take the request whole
        if len(call.targets) == 1 and _signature_expired(attempt, call):
            return False  # a 403 would hide what went wrong, and the client's own retry is signed anew
        if is_misconfigured_fallback(attempt, call) and may_repeat(attempt):
            return True
        if "retry" not in steps_for(attempt, self._policy):
            return False
        return retry_could_help(attempt) or (is_unavailable(attempt) and may_repeat(attempt))


def _with_timeout(verdict: Verdict, waited: float) -> Verdict:
    if verdict.kind != "stalled":
        return verdict
    first, *others = verdict.signals
    first = replace(first, detail=f"{first.detail}; the client timed out after {waited:.1f} s")
    return replace(verdict, signals=(first, *others))


def _signature_expired(attempt: AddressedAttempt, call: CallFacts) -> bool:
    return monotonic() - call.start > sigv4.LIFETIME and attempt.request.signed_by_client
