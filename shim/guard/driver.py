"""Does an attempt's I/O: reads the upstream, writes to the client and keeps the time."""

import asyncio
from math import inf
from time import monotonic

from shim.config.settings import STREAM_STALL, Policy
from shim.guard import caller, shortage
from shim.guard.attempt.gate import Handling
from shim.guard.attempt.machine import Attempt
from shim.guard.keep_alive import KeepAlive
from shim.guard.parts import AddressedAttempt, CallFacts, Silences
from shim.guard.upstream import Arrived, Broken, Upstream
from shim.wire.model import Overdue

MAX_JUDGED = 128 << 20
# Seconds between finding an attempt late and calling it stalled: as long as we were held up, within these.
_LEAST_GRACE = 0.02
_MOST_GRACE = 5.0


def handling_of(policy: Policy, stream: bool, keep_body: bool) -> Handling:
    first_token = policy.first_token
    if stream:
        hold = policy.hold
        stall = policy.stall or STREAM_STALL
    else:
        hold = "full"
        stall = policy.stall or inf
        if policy.stall and not first_token:
            first_token = inf  # a whole reply is silent while it is written, and can stall only halfway
    forwarded = [kind for kind, action in policy.actions.items() if action == "forward"]
    return Handling(
        hold, stall, policy.observe, forwarded, policy.expect_json, keep_body, MAX_JUDGED, first_token
    )


async def drive(
    call: CallFacts, attempt: AddressedAttempt, upstream: Upstream, keep_alive: KeepAlive, silences: Silences
) -> None:
    """One coroutine, because each chunk of a stream wakes every coroutine above its reader."""
    timer = _StallTimer(attempt)
    try:
        try:
            response = await upstream(attempt.request)
        finally:
            attempt.ask = attempt.request.ask  # a fault may have changed what the provider was sent
        try:
            if attempt.on_headers(response.status, response.headers, monotonic()):
                await keep_alive.send(b"")
            if not (isinstance(response.body, Arrived) or attempt.untouched):
                keep_alive.start()
            async for chunk in response.body:
                data = attempt.on_bytes(chunk, monotonic())
                if attempt.due < timer.due and attempt.keeps_time:
                    timer.set()
                if data:
                    timer.client_is_slow = True
                    await keep_alive.send(data)
                    timer.client_is_slow = False
                if attempt.is_abandoned:
                    break
        finally:
            response.close()
    except Broken as broken:
        attempt.on_break(broken.with_traceback(None), monotonic())
    except MemoryError:
        attempt.on_break(shortage.out_of_memory(), monotonic())
    except asyncio.CancelledError:
        if not attempt.stopped and timer.owns_cancellation():
            attempt.on_stall(monotonic())
            return
        if attempt.stopped or timer.client_is_slow:  # then the silence is not the provider's
            attempt.on_cancel(monotonic())
        else:
            _note_departure(call, attempt, silences, monotonic())
        raise
    finally:
        timer.cancel()
        if attempt.running:
            attempt.on_end(monotonic())


class _StallTimer:
    """Like asyncio.timeout, but to put it off is free: a new timer for each chunk costs too much."""

    def __init__(self, attempt: Attempt) -> None:
        self.due = inf
        self.client_is_slow = False
        self._attempt = attempt
        self._fired = False
        self._task: asyncio.Task[object] | None = None
        self._handle: asyncio.TimerHandle | None = None
        self.set()

    def set(self) -> None:
        attempt = self._attempt
        due = min(attempt.due, attempt.deadline.at)
        if attempt.keeps_time and due < inf:
            self.cancel()
            self.due = due
            self._task = self._task or asyncio.current_task()
            self._handle = asyncio.get_running_loop().call_later(self.due - monotonic(), self._wake)

    def cancel(self) -> None:
        if self._handle:
            self._handle.cancel()
        self._handle = None
        self.due = inf

    def owns_cancellation(self) -> bool:
        """Whether the CancelledError in hand is ours alone, and so may be swallowed."""
        return self._fired and self._task is not None and self._task.uncancel() == 0

    def _wake(self) -> None:
        """Our own pause is no stall. Timers run before sockets are read, so what came gets its turn first."""
        grace = min(max(monotonic() - self.due, _LEAST_GRACE), _MOST_GRACE)
        self._handle = asyncio.get_running_loop().call_later(grace, self._check)

    def _check(self) -> None:
        assert self._task
        self.cancel()
        if self._attempt.on_time(monotonic(), self.client_is_slow):
            self._fired = True
            self._task.cancel()
        else:
            self.set()


def _note_departure(call: CallFacts, attempt: AddressedAttempt, silences: Silences, now: float) -> None:
    """End the attempt of a client that has left: as a stall, if the provider's silence made it leave."""
    headers = call.asked.headers
    last_output = attempt.last_output
    had_output = last_output is not None
    if attempt.unjudged or attempt.reply.ending or attempt.reply.terminated:
        attempt.on_cancel(now)
    elif caller.has_timed_out(headers, now - (last_output or attempt.start), had_output) or (
        caller.timeout(headers) == inf and silences.shows_a_timeout(attempt, now)
    ):
        attempt.on_timeout(now, None)
    elif not had_output and caller.has_timed_out(headers, now - call.start, had_output):
        # The work is lost, but earlier attempts took the time, so this upstream is not to blame.
        waited = round(now - call.start, 1)
        attempt.on_timeout(now, Overdue("deadline", waited, attempt.start - call.start))
    else:
        attempt.on_cancel(now)
