"""What a guard is given, and what the parts of one call share."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from multidict import CIMultiDict, istr

from shim.config.settings import Settings
from shim.conversation.observer import Memory
from shim.guard.attempt.gate import Deadline, Handling
from shim.guard.attempt.machine import Attempt
from shim.guard.client import ClientRequest
from shim.guard.routes import Routes
from shim.guard.target import SIMULATOR_URL, Target
from shim.guard.upstream import Request, Upstream
from shim.judge import Verdict
from shim.records.record import Record
from shim.records.redaction import Redactor
from shim.state.baselines import Baselines
from shim.state.bounds import Bounds
from shim.state.breaker import Breaker, HealthChange
from shim.wire import Failure
from shim.wire.model import Overdue

_ID = istr("x-shim-id")
_ATTEMPTS = istr("x-shim-attempts")
_VERDICT = istr("x-shim-verdict")
_SHORTEST_TIMEOUT = 1.0  # seconds
_JITTER = 0.05


class AddressedAttempt(Attempt):
    """An attempt, with the request that was sent and where it went."""

    __slots__ = ("request", "target", "timed_out")

    def __init__(
        self, request: Request, target: Target, handling: Handling, now: float, deadline: Deadline
    ) -> None:
        super().__init__(request.ask, handling, now, deadline)
        self.request = request
        self.target = target
        self.timed_out = False  # its client did, while it was silent

    def on_timeout(self, now: float, overdue: Overdue | None) -> None:
        """In place of `on_cancel`. The limit that has passed is the client's, and none of ours."""
        self.timed_out = True
        self.on_stall(now)
        for choice in (self.reply, *self.reply.others.values()):
            choice.overdue = overdue


class CallFacts:
    def __init__(self, id: str, given: ClientRequest, redactor: Redactor) -> None:
        self.id = id
        self.time = time.time()
        self.start = time.monotonic()
        self.asked = given.request
        self.path = given.path
        self.given_name = given.conversation  # its x-shim-conversation
        self.conversation = given.conversation  # that, or the name under which it is recognised
        self.compacted = False
        self.may_be_single = False  # it begins a conversation with no name, which may never go on
        self.redactor = redactor
        self.target = given.target  # the client's own
        self.attempts: list[AddressedAttempt] = []
        self.raised_limit = 0  # on output tokens, for the attempts to come
        self.raised_for: list[AddressedAttempt] = []  # the attempts that were cut at a lower one
        self.given: AddressedAttempt | None = None  # the attempt that it ended with
        self.rejection: Failure | None = None  # why the first attempt, or the next, was not made
        self.request_verdict: Verdict | None = None  # if the request itself was the reason
        self.baseline: tuple[str, int] | None = None  # a call site, and the size that this call taught it

    def latest_at(self, target: Target) -> AddressedAttempt | None:
        return next((attempt for attempt in reversed(self.attempts) if attempt.target is target), None)

    def learn_keys(self) -> None:
        """Those in the body. The server has learnt those in the URL and the headers."""
        self.redactor.learn_body(self.asked.ask)

    def stamp(self, headers: CIMultiDict[str], kind: str) -> CIMultiDict[str]:
        headers[_ID] = self.id
        headers[_ATTEMPTS] = str(len(self.attempts))
        headers[_VERDICT] = kind
        return headers


class Silences:
    """What a guard has seen of clients that left a silent provider, since the last usable reply."""

    def __init__(self) -> None:
        self._stalled: set[str] = set()  # the names of the targets whose clients timed out
        self._left: tuple[float, float] | None = None  # when the latest such attempt began and ended

    def note(self, attempt: AddressedAttempt, is_usable: bool) -> None:
        if is_usable:
            self._stalled.discard(attempt.target.name)
            self._left = None
        elif attempt.last_output is None and (attempt.cancelled or attempt.timed_out):
            self._left = attempt.start, attempt.finish
        if attempt.timed_out:
            self._stalled.add(attempt.target.name)

    def has_stalled(self, target: str) -> bool:
        return target in self._stalled

    def shows_a_timeout(self, attempt: AddressedAttempt, now: float) -> bool:
        """Of a client that declares none. No person gives up twice in a row after just the same wait."""
        if not self._left or attempt.last_output is not None:
            return False
        start, end = self._left
        waited = now - attempt.start
        is_next = attempt.start > end - _JITTER
        return is_next and waited >= _SHORTEST_TIMEOUT - _JITTER and abs(waited - (end - start)) <= _JITTER


class CallListener:
    """Each call that is `started` is `finished` too, once."""

    def started(self, call: CallFacts) -> None:
        pass

    def attempt_started(self, call: CallFacts) -> None:
        pass

    def finished(self, call: CallFacts, record: Record | None) -> None:
        """There is no record if the client left before the first attempt."""


@dataclass(frozen=True)
class Upstreams:
    primary: Upstream  # a call's own target: faults, a replay or the simulator go here
    provider: Upstream  # fallbacks, which never get faults
    simulator: Upstream | None = None  # a fallback named `simulator`

    def for_fallback(self, target: Target) -> Upstream:
        if target.url is SIMULATOR_URL and self.simulator:
            return self.simulator
        return self.provider


@dataclass(frozen=True)
class Listeners:
    records: Sequence[Callable[[Record], None]] = ()
    calls: Sequence[CallListener] = ()  # for those who need more than the record
    health: Sequence[Callable[[HealthChange], None]] = ()


@dataclass(frozen=True)
class SharedByCalls:
    settings: Settings
    routes: Routes
    upstreams: Upstreams
    listeners: Listeners
    bounds: Bounds
    breaker: Breaker
    baselines: Baselines
    memory: Memory
    silences: Silences
    keep_bodies: bool
