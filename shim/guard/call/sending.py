"""Makes one attempt: within the budgets, to the right upstream, judged and counted."""

import logging
from time import monotonic

from shim.config.settings import Policy
from shim.guard import sigv4
from shim.guard.attempt.actions import steps_for
from shim.guard.attempt.repeats import blames_request, is_failure, may_repeat, retry_could_help
from shim.guard.call.context import ConversationContext
from shim.guard.call.driver import Send, drive, handling_of
from shim.guard.call.targets import is_misconfigured_fallback
from shim.guard.facts import AddressedAttempt, CallFacts
from shim.guard.parts import SharedByCalls
from shim.guard.routes import SIMULATOR_URL, Target, addressed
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
        """Call one target, and say whether another attempt should follow."""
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
        attempt = AddressedAttempt(request, target, handling, monotonic())
        call.attempts.append(attempt)
        for listener in shared.listeners.starts:
            listener(call)
        try:
            await drive(attempt, upstream, self._send)
        finally:
            await self._judge_and_count(attempt)
        return self._wants_another(attempt)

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
        if not attempt.unjudged:
            model = call.redactor.name(attempt.ask.model)
            await shared.breaker.count(attempt.target.name, model, attempt.verdict, is_failure(attempt))

    def _wants_another(self, attempt: AddressedAttempt) -> bool:
        call = self._call
        all_were_tried = len(call.attempts) >= len(call.targets)
        if all_were_tried and attempt.verdict.signals and blames_request(attempt):
            return False  # only another upstream might take the request whole
        if len(call.targets) == 1 and _signature_expired(attempt, call):
            return False  # a 403 would hide what went wrong, and the client's own retry is signed anew
        if is_misconfigured_fallback(attempt, call) and may_repeat(attempt):
            return True
        return "retry" in steps_for(attempt, self._policy) and retry_could_help(attempt)


def _signature_expired(attempt: AddressedAttempt, call: CallFacts) -> bool:
    request = attempt.request
    is_old = monotonic() - call.start > sigv4.LIFETIME
    return is_old and not request.resign and sigv4.signature(request.headers) is not None
