"""One upstream call: read it, pass on what may be passed on, and cut it off when it must be."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from math import inf
from time import monotonic

from multidict import CIMultiDict

from shim.config.settings import STREAM_STALL, Policy
from shim.guard import shortage
from shim.guard.deadline import Deadline
from shim.guard.gate import Gate
from shim.guard.routes import Target
from shim.guard.upstream import Broken, OwnTrouble, Request, Unreachable, Upstream
from shim.judge import Contract, Kind, Signal, Verdict, judge
from shim.judge.signals.runaway import Loops
from shim.wire import End, Event, Failure, Role, TooBig

MAX_JUDGED = 128 << 20
# Characters of output between looks for a runaway. A look joins the part's text, so in a long reply
# they are spaced by a share of its size.
_SCAN_EVERY, _SCAN_SHARE = 1024, 16
# How long to wait for the end of a body after its terminator, which keeps the connection reusable,
# and for the usage and terminator that follow a finish reason.
_AFTER_TERMINATOR, _AFTER_ENDING = 0.25, 15.0
_OBSERVED_WAIT = 0.25  # an observed whole body may wait this long, so that its headers can carry the verdict
_UNDECIDED = Verdict("interrupted")

log = logging.getLogger("shim")


class Attempt:
    def __init__(self, request: Request, target: Target, policy: Policy, keep_body: bool) -> None:
        self.request = request
        self.target = target
        self.reader = request.ask.format.reader(request.ask, status=0, keep_text=policy.expect_json)
        self.reply = self.reader.reply
        self.gate = Gate(self.reader, policy.hold if request.ask.stream else "full")
        self.verdict = _UNDECIDED
        self.status = 0
        self.headers: CIMultiDict[str] = CIMultiDict()
        self.broken: Broken | None = None
        self.unjudged = ""  # why judging was given up
        self.cancelled = False
        self.running = True
        self.start = self.finish = monotonic()
        self.heard = -inf  # when the provider last sent anything
        self.blank = b""  # whitespace ahead of a whole body, which the client has not had
        self.first_token: float | None = None
        self.body: list[bytes] | None = [] if keep_body else None
        self.unsent: list[bytes] = []  # the provider's own bytes, when nothing is being changed
        self._policy = policy
        self._received = 0
        self._next_scan = _SCAN_EVERY
        self._loops: Loops | None = None
        self._cut = False
        self._stopped: OwnTrouble | None = None
        stall = policy.stall or (STREAM_STALL if request.ask.stream else inf)
        self._dog = Deadline(stall, bites=self._cuts("stalled"))

    def _cuts(self, kind: Kind) -> bool:
        return not self._policy.observe and self._policy.action(kind) != "forward"

    @property
    def untouched(self) -> bool:
        return self._policy.observe or bool(self.unjudged)

    @property
    def flowing(self) -> bool:
        """Whether the provider has accepted the request, and more of its answer is to come."""
        return self.running and 200 <= self.status < 300 and not self._cut and not self.reply.terminated

    @property
    def own_trouble(self) -> OwnTrouble | None:
        return self.broken if isinstance(self.broken, OwnTrouble) else None

    def stop(self, why: OwnTrouble) -> None:
        """The cancellation that follows is the proxy's doing."""
        self._stopped = why

    async def run(self, upstream: Upstream, send: Callable[[bytes], Awaitable[None]]) -> None:
        end: End = "complete"
        self._dog.start()
        try:
            await self._read(upstream, send)
        except Broken as broken:
            end, self.broken = "aborted", broken.with_traceback(None)
        except MemoryError:
            end, self.broken = "aborted", shortage.out_of_memory()
        except asyncio.CancelledError:
            if self._stopped:
                if not self.reply.terminated:
                    end, self.broken = "aborted", self._stopped
                raise
            if self._dog.owns_cancellation():
                end = "stalled"
                return
            # A client that leaves has given up on a stall that we only watched, or has read the
            # terminator and wants no more, or else has cancelled.
            if self.untouched and not self.reply.terminated and monotonic() >= self._dog.deadline:
                end = "stalled"
            self.cancelled = end == "complete" and not (self.untouched and self.reply.terminated)
            raise
        finally:
            self._dog.stop()
            self.finish, self.running = monotonic(), False
            self._close(end)

    async def _read(self, upstream: Upstream, send: Callable[[bytes], Awaitable[None]]) -> None:
        response = await upstream(self.request)
        try:
            self.status = self.reply.status = response.status
            self.headers = response.headers
            self.heard = opened = monotonic()
            if not 200 <= self.status < 300:
                self.gate = Gate(self.reader, "full")
            elif self._policy.observe and self.request.ask.stream:
                opened = -inf
                await send(b"")
            if "Content-Encoding" in self.headers:
                self.unjudged = f"the body is encoded as {self.headers['Content-Encoding'][:20]}"
            async for chunk in response.body:
                data = self._take(chunk)
                if self.unsent and (self.unjudged or monotonic() - opened > _OBSERVED_WAIT):
                    data, self.unsent = data + b"".join(self.unsent), []
                if data:
                    self._dog.excused = True
                    await send(data)
                    self._dog.excused = False
                if self._cut:
                    break
        finally:
            response.close()

    def _take(self, chunk: bytes) -> bytes:
        """Read a chunk, and give the bytes that the client may now see."""
        now, observing, freed = monotonic(), self._policy.observe, b""
        self.heard = now
        if self.body is not None and not self.unjudged:
            self.body.append(chunk)
        if observing or self.unjudged:
            self.unsent.append(chunk)
            if self.unjudged:
                self._dog.deadline = now + self._dog.stall
                return b""
        events: list[Event] = []
        try:
            events = self.reader.framer.feed(chunk)
            self._received += len(chunk)
            if self._received > MAX_JUDGED:
                raise TooBig(f"the response is over {MAX_JUDGED >> 20} MiB")
            for event in events:
                self.reader.take(event)
                self._note(event, now)
                if self._cut:
                    self.gate.held.append(event)
                    break
                if not observing:
                    freed += self.gate.take(event, now)
        except Exception as error:
            self._give_up_judging(error, events)
        if not events:
            self._note_bytes(chunk, now)
        return freed

    def _note_bytes(self, chunk: bytes, now: float) -> None:
        style = self.reader.framer.style
        if style == "whole" and not chunk.isspace():
            self._dog.deadline = now + self._dog.stall
        elif style is None and chunk.isspace() and not self.request.ask.stream:
            self.blank += chunk

    def _note(self, event: Event, now: float) -> None:
        """Move the deadline, and see whether the rest is worth waiting for."""
        reply = self.reply
        if self.status >= 300:
            return  # an error's body is the client's, to its last byte
        if event.grew:
            self._dog.deadline = now + self._dog.stall
            if self.first_token is None:
                self.first_token = now - self.start
        if event.role is Role.ENDING:
            # A finish reason before any output, or on every chunk, does not mean that the end is near.
            near = (
                self.reader.started and self.request.ask.choices == 1 and not (event.grew and self.gate.held)
            )
            if reply.terminated and not self._policy.observe:
                self._dog.bites = True  # even where stalls are forwarded, since the ending is held
            self._dog.hurry(_AFTER_TERMINATOR if reply.terminated else _AFTER_ENDING if near else inf)
        elif event.role is Role.BROKEN:
            self._cut = self._cuts("error" if reply.failure else "malformed")
        if reply.size >= self._next_scan or reply.others:
            self._look_for_runaway()

    def _look_for_runaway(self) -> None:
        choices = [self.reader, *self.reader.others.values()]
        size = sum([choice.reply.size for choice in choices])
        if size < self._next_scan:
            return
        self._next_scan = size + max(_SCAN_EVERY, size // _SCAN_SHARE)
        if self._cuts("degenerate"):
            self._loops = self._loops or Loops(self.request.ask)
            if any(self._loops.within(choice.latest) for choice in choices if choice.latest):
                self._cut = True

    def _give_up_judging(self, error: Exception, events: Sequence[Event] = ()) -> None:
        if isinstance(error, TooBig):
            self.unjudged = str(error)
        else:
            self.unjudged = f"shim failed to judge it ({type(error).__name__})"
            log.exception("judging failed, so the response is relayed as it came")
        if not self._policy.observe:
            waiting = dict.fromkeys(event for event in (*self.gate.held, *events) if not event.sent)
            self.unsent = [*(event.raw for event in waiting), self.reader.framer.pending]
        self.gate.held, self._cut = [], False

    def _close(self, end: End) -> None:
        if self.unjudged:
            self.reply.end = end
            return
        try:
            # After a cut, bytes that happen to have arrived already must not sway the verdict.
            last = [] if self._cut else self.reader.framer.close()
            self.gate.held += last
            for event in last:
                self.reader.take(event)
            self.reader.settle(end, self.gate.held)
        except Exception as error:
            self._give_up_judging(error)
        if self.broken and not self.status:
            self.reply.failure = Failure(502, f"shim: {self.broken}", "shim_error")

    def judge(self, contract: Contract, context: Callable[[], Sequence[Signal]]) -> None:
        if self.cancelled:
            detail = f"the client left after {self.finish - self.start:.1f} s"
            self.verdict = Verdict("interrupted", signals=(Signal("cancelled", "fault", detail),))
        elif trouble := self.own_trouble:
            self.verdict = Verdict("error", signals=(Signal(trouble.signal, "fault", str(trouble)),))
            self.reply.failure = trouble.failure
        elif self.broken and not self.status:
            name = "unreachable" if isinstance(self.broken, Unreachable) else "disconnected"
            self.verdict = Verdict("error", signals=(Signal(name, "fault", str(self.broken)),))
        elif not self.unjudged:
            try:
                self.verdict = judge(self.request.ask, self.reply, contract, context())
            except Exception as error:
                self._give_up_judging(error)
        if self.unjudged and not (self.cancelled or self.own_trouble):
            self.verdict = Verdict("ok", signals=(Signal("unjudged", "warning", self.unjudged),))
