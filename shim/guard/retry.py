"""Whether a call is tried again, where, and after how long. Nothing else decides that, but one table.

An attempt is followed by another if all of these hold:

1. `attempt/actions.py` allows `retry` for it: the client has seen no output, and the policy agrees.
2. A repeat is safe: the request has no side effect, or the failure proves that nothing ran.
3. A repeat could help: the failure may pass, or another upstream could do the work, or `--raise-limit` gives
   a reply that was cut a higher limit.
4. Attempts remain.
5. Some target can be called in time. One that asks for a long wait is left to the client, and so is one whose
   client is retrying already, so that retries do not multiply.

`Retries` applies them in that order. The budgets can still refuse the attempt.
"""

import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from email.utils import parsedate_to_datetime
from math import inf, isfinite

from msgspec import Struct

from shim.config.settings import SILENCE, Policy, Settings
from shim.guard import caller, sigv4
from shim.guard.attempt.actions import steps_for
from shim.guard.attempt.gate import NO_DEADLINE, Deadline
from shim.guard.attempt.machine import Attempt
from shim.guard.client import Client
from shim.guard.headers import Headers
from shim.guard.parts import AddressedAttempt, CallFacts
from shim.guard.target import Target
from shim.guard.upstream import Request, Unreachable
from shim.judge.decide import was_cut
from shim.judge.signals.reading import reached_limit, wants_no_whole_answer
from shim.judge.table import ABOUT_THE_REQUEST
from shim.records.record import is_own_trouble
from shim.wire import Ending, Reply
from shim.wire.causes import Cause, named_cause, refusal_cause
from shim.wire.details import generated_tokens
from shim.wire.endings import names_another_cut
from shim.wire.model import Overdue

DELIBERATE = 16  # tokens. A probe or a one-word classifier asks for no more, and Responses allows no fewer.
_GROWTH = 4  # each cut reply is paid for, so the steps are few
_NEARLY = 0.9  # of the limit; hosts differ in what they count
_SHORTEST_ATTEMPT = 1.0  # seconds; a provider seldom answers in less
_SHORTEST_SHARE = 0.1  # of a deadline, where that is less
_MARGIN = 0.9  # of the client's timeout
MAX_BACKOFF = 8.0
MAX_RETRY_AFTER = 60.0  # a longer wait is the client's to decide on


class NextAttempt(Struct):
    target: Target
    wait: float = 0.0
    higher_limit: int = 0  # on output tokens, if it is made for that


class Retries:
    """The policy for one call whose first attempt was not sound. `targets` are tried in turn."""

    def __init__(
        self, call: CallFacts, targets: list[Target], policy: Policy, settings: Settings, client: Client
    ) -> None:
        self._call = call
        self._targets = targets
        self._policy = policy
        self._settings = settings
        self._client = client

    async def run(self, make: Callable[[NextAttempt], Awaitable[AddressedAttempt | None]]) -> None:
        """`make` gives None if a budget or a pause refuses the attempt."""
        if not self._wants_another(self._call.attempts[0]):
            return
        import tenacity  # it loads tornado, which would slow every start

        half = self._policy.backoff / 2
        backoff = tenacity.wait_exponential(half) + tenacity.wait_random(0, half)
        plans: dict[int, NextAttempt | None] = {}

        def plan(state: tenacity.RetryCallState) -> NextAttempt | None:
            """Both the wait and the stop depend on the target, which is chosen once."""
            if state.attempt_number not in plans:
                plans[state.attempt_number] = self._next(min(MAX_BACKOFF, backoff(state)))
            return plans[state.attempt_number]

        def wait(state: tenacity.RetryCallState) -> float:
            chosen = plan(state)
            return chosen.wait if chosen else 0

        class NoTargetInTime(tenacity.stop.stop_base):
            def __call__(self, retry_state: tenacity.RetryCallState) -> bool:
                return plan(retry_state) is None

        async def attempt() -> AddressedAttempt | None:
            # The first was made before, so that a sound call pays nothing for tenacity.
            chosen = plans.get(len(self._call.attempts))
            return await make(chosen) if chosen else self._call.attempts[0]

        await tenacity.AsyncRetrying(
            retry=tenacity.retry_if_result(self._wants_another),
            stop=tenacity.stop_after_attempt(self._policy.attempts) | NoTargetInTime(),
            wait=wait,
            retry_error_callback=lambda _: None,  # the client is then given what there is
        )(attempt)

    def _wants_another(self, attempt: AddressedAttempt | None) -> bool:
        if attempt is None or attempt.verdict.kind == "ok":
            return False
        if self._higher_limit(attempt):
            return True
        call = self._call
        if len(call.attempts) >= len(self._targets) and blames_request(attempt):
            return False  # only another upstream might take the request whole
        has_expired = attempt.request.signed_by_client and time.monotonic() - call.start > sigv4.LIFETIME
        if has_expired and len(self._targets) == 1:
            return False  # a 403 would hide what went wrong, and the client's own retry is signed anew
        if is_misconfigured_fallback(attempt, call) and _may_repeat(attempt):
            return True
        if "retry" not in steps_for(attempt, self._policy):
            return False
        return _retry_could_help(attempt) or (is_unavailable(attempt) and _may_repeat(attempt))

    def _higher_limit(self, attempt: AddressedAttempt) -> int:
        """Zero if there is none that could help.

        It grows in steps: a model refuses a limit above its own, and rate limits count what is asked for.
        """
        call = self._call
        ceiling = self._policy.raise_limit
        if not (ceiling and may_edit(attempt.request, self._settings) and _may_ask_for_more(attempt)):
            return 0
        limit = _limit_that_cut(attempt)
        # A longer reply takes at least as long as the one that was cut.
        end = time.monotonic() + attempt.finish - attempt.start
        if not DELIBERATE < limit < ceiling or end >= call.start + _allowed(call, self._policy, raised=True):
            return 0
        is_last_chance = len(call.attempts) + 1 == self._policy.attempts
        higher = ceiling if is_last_chance else min(limit * _GROWTH, ceiling)
        return higher if higher > call.raised_limit else 0

    def _next(self, backoff: float) -> NextAttempt | None:
        call = self._call
        last = call.attempts[-1]
        if limit := self._higher_limit(last):  # the provider did nothing wrong, and the request is a new one
            return NextAttempt(last.target, 0, limit)
        allowed = _allowed(call, self._policy, raised=bool(call.raised_limit))
        latest_start = call.start + allowed - min(_SHORTEST_ATTEMPT, allowed * _SHORTEST_SHARE)
        after = self._targets.index(last.target) + 1
        for target in self._targets[after:] + self._targets[:after]:
            wait = self._wait_for(target, backoff)
            if wait is not None and time.monotonic() + wait < latest_start:
                return NextAttempt(target, wait)
        return None

    def _wait_for(self, target: Target, backoff: float) -> float | None:
        """None if this target is not to be called again."""
        last = self._call.latest_at(target)
        if last is None:
            return 0
        if cause_of(last) and not _retry_could_help(last):
            return None
        now = time.monotonic()
        asked = _ready_at(last) - now
        if asked > MAX_RETRY_AFTER:
            return None
        wait = max(backoff, asked)
        if self._client.status and last.ask.stream:
            return wait  # SDKs never retry a stream that has begun, so only we still can
        headers = self._call.asked.headers
        is_too_late = is_transient_error(last) and now + wait > _handover(self._call, self._settings)
        is_left_to_client = last.status >= 500 and caller.has_habit(headers, "retries-unannounced")
        if caller.is_retry(headers) or is_too_late or is_left_to_client:
            return None
        return wait


def may_edit(request: Request, settings: Settings) -> bool:
    return settings.offline or not request.signed_by_client


def is_failure(attempt: Attempt) -> bool:
    """Whether the provider let the client down. Refusals, honest limits and client errors do not count."""
    verdict = attempt.verdict
    if verdict.kind in ("ok", "refused") or attempt.cancelled or is_own_trouble(verdict):
        return False
    if failure := attempt.reply.failure:
        return failure.transient
    return verdict.silent or verdict.kind != "truncated"


def cause_of(attempt: Attempt) -> Cause | None:
    """Why it ended in an error that the same request would meet again. A redirect is no error."""
    failure = attempt.reply.failure
    if not failure or failure.transient or failure.status < 400 or attempt.cancelled:
        return None
    named = named_cause(failure.code, failure.message, failure.native)
    return named or refusal_cause(failure.status, failure.code, failure.message)


def is_lost(attempt: Attempt) -> bool:
    """Whether its work was not done, whoever was to blame."""
    return is_failure(attempt) or is_own_trouble(attempt.verdict) or cause_of(attempt) is not None


def is_unavailable(attempt: Attempt) -> bool:
    """Whether only another upstream could do the work. A refused key is not let in by another door."""
    return cause_of(attempt) in ("account", "model")


def is_usable(attempt: Attempt) -> bool:
    """Whether it shows that the upstream works. An admitted cut or a refusal does."""
    if attempt.unjudged:
        return attempt.accepted and attempt.reply.end == "complete" and not attempt.cancelled
    kind = attempt.verdict.kind
    return kind == "ok" or (kind in ("refused", "truncated") and not is_lost(attempt))


def is_transient_error(attempt: Attempt) -> bool:
    """Whether it failed in a way that the client would see, and could outlast, without the guard."""
    if failure := attempt.reply.failure:
        return failure.transient
    return attempt.broken is not None


def _retry_could_help(attempt: Attempt) -> bool:
    kind = attempt.verdict.kind
    if kind == "ok" or not _may_repeat(attempt):
        return False
    if kind == "truncated" and reached_limit(attempt.ask, attempt.reply):
        return False  # the same limit would cut it again
    if kind == "error" and (told := attempt.headers.get("x-should-retry")) and attempt.status >= 400:
        return told == "true"
    return is_failure(attempt) or kind == "refused"


def blames_request(attempt: Attempt) -> bool:
    """Whether it failed for an enforced warning that the same target would only earn again."""
    return any(signal.is_decisive and signal.name in ABOUT_THE_REQUEST for signal in attempt.verdict.signals)


def _may_repeat(attempt: Attempt) -> bool:
    return attempt.ask.repeatable or _nothing_ran(attempt)


def _nothing_ran(attempt: Attempt) -> bool:
    """Only a refusal proves it. A timeout, a crash or a lost connection can come after the tools have run."""
    status = attempt.status
    failure = attempt.reply.failure
    if status == 503:
        # A provider that sheds load says so in its own format. A gateway that lost it midway does not.
        return bool(failure and failure.native) or "Retry-After" in attempt.headers
    if status in (408, 424, 499):  # a timeout, a failed tool or model, a cancellation
        return False
    return 300 <= status < 500 or status == 529 or isinstance(attempt.broken, Unreachable)


def client_must_not_retry(given: Attempt, attempts: Sequence[Attempt]) -> bool:
    """Whether the error that `given` ends in goes out with `x-should-retry: false`."""
    if blames_request(given) or not all(map(_may_repeat, attempts)):
        return True
    if given.verdict.has("deadline"):
        return True  # the client's retries would multiply it
    if failure := given.reply.failure:
        # SDKs retry every 429 and 5xx, also that of a spent account.
        return failure.final and "x-should-retry" not in given.headers
    return len(attempts) > 1 and not is_transient_error(given)  # our own verdict, which a repeat confirmed


def _may_ask_for_more(attempt: Attempt) -> bool:
    if not was_cut(attempt.verdict) or blames_request(attempt) or attempt.untouched or attempt.gate.opened:
        return False
    return attempt.ask.repeatable and not wants_no_whole_answer(attempt.ask, attempt.reply)


def _limit_that_cut(attempt: Attempt) -> int:
    """Zero if something else cut the reply, or nothing tells what the limit was."""
    ask = attempt.ask
    reply = attempt.reply
    choices = [reply, *reply.others.values()]
    if not (reached_limit(ask, reply) or any(map(_admits_a_limit, choices))):
        return 0
    generated = generated_tokens(reply)
    if ask.limit is None:
        return generated // len(choices)  # the provider's default, as far as it shows
    if 0 < generated < ask.limit * _NEARLY:
        return 0  # most hosts say `length` for a full context window too
    return ask.limit


def _admits_a_limit(choice: Reply) -> bool:
    return choice.ending is Ending.LENGTH and not names_another_cut(choice.claimed)


def deadline_of_next(call: CallFacts, policy: Policy, now: float) -> Deadline:
    seconds = _allowed(call, policy, raised=bool(call.raised_limit))
    if seconds == inf:
        return NO_DEADLINE
    taken = 0.0
    if call.attempts:
        taken = now - call.start
    return Deadline(call.start + seconds, Overdue("deadline", seconds, taken))


def _allowed(call: CallFacts, policy: Policy, raised: bool) -> float:
    seconds = policy.deadline or inf
    if raised and not call.asked.ask.stream:
        # No keep-alive holds this client, and it must not time out while there is a cut reply to give it.
        return min(seconds, caller.timeout(call.asked.headers) * _MARGIN)
    return seconds


def is_misconfigured_fallback(attempt: AddressedAttempt, call: CallFacts) -> bool:
    """A fallback's 4xx is about its own key or model, and must not pass for the client's mistake."""
    return attempt.target is not call.target and attempt.status >= 300 and not is_failure(attempt)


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
