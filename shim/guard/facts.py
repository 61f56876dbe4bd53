"""What is known of one call so far. Its record is made from this, and listeners may read it."""

import time

from multidict import CIMultiDict, istr

from shim.guard.attempt.handling import Deadline, Handling
from shim.guard.attempt.machine import Attempt
from shim.guard.client import ClientRequest
from shim.guard.target import Target
from shim.guard.upstream import Request
from shim.judge import Verdict
from shim.judge.recognition.lineage import Turn
from shim.records.redaction import Redactor
from shim.wire import Failure
from shim.wire.model import Overdue

_ID = istr("x-shim-id")
_ATTEMPTS = istr("x-shim-attempts")
_VERDICT = istr("x-shim-verdict")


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
        self.turn: Turn | None = None  # if it is recognised by its history
        self.may_be_single = False  # it starts such a conversation, which may never go on
        self.redactor = redactor
        self.target = given.target  # the client's own
        self.targets = [given.target]  # with its fallbacks, in the order in which they are tried
        self.attempts: list[AddressedAttempt] = []
        self.raised_limit = 0  # on output tokens, for the attempts to come
        self.cuts: list[AddressedAttempt] = []  # the attempts that it was raised for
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
