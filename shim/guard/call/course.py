"""The course of one call, from its first attempt to what the client is told."""

import asyncio

from shim.config.settings import Policy
from shim.guard.call.answer import break_off, final_answer
from shim.guard.call.context import ConversationContext
from shim.guard.call.keep_alive import KeepAlive
from shim.guard.call.recording import record_call
from shim.guard.call.recovery import Recovery
from shim.guard.call.sending import Sender
from shim.guard.call.targets import healthy_first
from shim.guard.client import Client, is_quick
from shim.guard.facts import CallFacts
from shim.guard.naming import name_conversation, note_answer
from shim.guard.parts import SharedByCalls
from shim.guard.upstream import OwnTrouble
from shim.judge import Contract
from shim.judge.decide import turned_away
from shim.records.record import Action
from shim.wire import Failure


class GuardedCall:
    def __init__(
        self, shared: SharedByCalls, call: CallFacts, client: Client, policy: Policy, contract: Contract
    ) -> None:
        self._shared = shared
        self._call = call
        self._client = client
        self._policy = policy
        self._contract = contract
        self._stopped = False

    def stop(self, why: OwnTrouble) -> None:
        """The cancellation that follows is the proxy's doing, and the client is still there to be told."""
        self._stopped = True
        if self._call.attempts:
            self._call.attempts[-1].stop(why)

    async def run(self) -> None:
        shared = self._shared
        call = self._call
        policy = self._policy
        call.learn_keys()
        name_conversation(call, shared.recogniser)
        for listener in shared.listeners.starts:
            listener(call)
        context = ConversationContext(call, shared.conversations, shared.baselines, self._contract)
        if context.warnings and self._turn_away(context):
            return await self._finish()
        keep_alive = KeepAlive(self._client, call, shared.settings.patience, shared.hold_alarms)
        sender = Sender(shared, call, policy, context, keep_alive.send)
        if not policy.observe:
            keep_alive.start()
        try:
            fallbacks = shared.routes.fallbacks(call.target, policy)
            if fallbacks and call.asked.ask.portable and not policy.observe:
                call.targets = await healthy_first([call.target, *fallbacks], call, shared.breaker)
            if not shared.keep_bodies and is_quick(call.asked.headers, call.asked.body):
                call.asked.ask = call.asked.ask.summarised(call.asked.body)
            if await sender.attempt(call.targets[0]) and policy.attempts > 1:
                await Recovery(call, policy, self._client, shared.settings).run(sender.attempt)
        except asyncio.CancelledError:
            if not (self._stopped and call.attempts):
                await self._record_departure()
                raise
        finally:
            keep_alive.stop()
        return await self._finish()

    def _turn_away(self, context: ConversationContext) -> bool:
        """No reply could answer an enforced warning about the request, so none is paid for."""
        if self._policy.observe or self._policy.action("malformed") == "forward":
            return False
        verdict = turned_away(context.warnings, self._contract)
        if verdict is None:
            return False
        message = f"shim: {verdict.signals[0].name}: {verdict.evidence}; the request was not sent"
        self._call.rejection = Failure(502, message, f"shim_{verdict.kind}")
        self._call.request_verdict = verdict
        return True

    async def _record_departure(self) -> None:
        if not self._call.attempts:
            note_answer(self._call, self._shared.recogniser, None)
            return
        last = self._call.attempts[-1]
        note_answer(self._call, self._shared.recogniser, last)
        action: Action = "cancelled"
        if self._policy.observe and not (last.cancelled or last.timed_out):
            action = "observed"
        await record_call(self._shared, self._call, last, last.verdict, action, self._client.status)

    async def _finish(self) -> None:
        client = self._client
        streaming = bool(client.status) and self._call.asked.ask.stream
        answer = final_answer(self._call, self._policy, streaming)
        attempt, verdict, delivery = answer
        status = client.status or delivery.status
        note_answer(self._call, self._shared.recogniser, attempt)
        # Before the last bytes, so that a client that has its answer can also find its record.
        await record_call(self._shared, self._call, attempt, verdict, delivery.action, status)
        if delivery.abort:
            await break_off(client, answer)
        else:
            await client.finish(delivery.status, delivery.headers, delivery.data)
