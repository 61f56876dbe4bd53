"""One upstream response: what of it may be passed on, when to stop waiting for it, and its verdict.

A driver reports what happens, with the time:

    on_headers, then on_bytes for each chunk, then one of on_end, on_break, on_stall and on_cancel

It sends the client whatever `on_bytes` returns, stops reading once `cut` is set, and asks `on_time` when
`due` or the deadline comes. After the end, `judge` sets `verdict`.
"""

from collections.abc import Callable, Sequence
from math import inf, isfinite

from multidict import CIMultiDict

from shim.guard.attempt.gate import NO_DEADLINE, Deadline, Gate, Handling
from shim.guard.upstream import Broken, OwnTrouble, Unreachable
from shim.judge import Contract, Kind, Signal, Verdict, judge
from shim.judge.signals.runaway import Loops
from shim.wire import Ask, End, Event, Failure, Role, TooBig

# Characters of output between looks for a runaway. A look joins the part's text, so in a long reply
# they are spaced by a share of its size.
_SCAN_EVERY = 1024
_SCAN_SHARE = 16
_WAIT_FOR_CLOSE = 0.25  # after the terminator: reading to the body's end keeps the connection reusable
_WAIT_FOR_USAGE = 15.0  # after a finish reason, for the usage and the terminator
_OBSERVED_WAIT = 0.25  # an observed whole body may wait this long, so that its headers can carry the verdict
_FOREIGN = "the answer is not in the format that its path suggests"
_UNDECIDED = Verdict("interrupted")


class Attempt:
    # Python keeps more than 30 attributes in a dictionary, which every chunk would pay for.
    __slots__ = tuple(
        """ask reader reply gate verdict status accepted headers running is_abandoned cancelled broken
        own_trouble unjudged judging_error start finish heard first_token due deadline blank unsent body
        keeps_time _progressed _handling _stall _observing _relay_after _room _next_scan _loops
        _stopped""".split()
    )

    def __init__(self, ask: Ask, handling: Handling, now: float, deadline: Deadline = NO_DEADLINE) -> None:
        self.ask = ask
        self.reader = ask.format.reader(ask, 0, handling.keep_text)
        self.reply = self.reader.reply
        self.gate = Gate(self.reader, handling.hold)
        self.verdict = _UNDECIDED
        self.status = 0
        self.accepted = False  # the status is a 2xx
        self.headers: CIMultiDict[str] = CIMultiDict()
        self.running = True
        self.is_abandoned = False  # the rest is not worth waiting for
        self.cancelled = False
        self.broken: Broken | None = None
        self.own_trouble: OwnTrouble | None = None  # the same, if the proxy was the cause
        self.unjudged = ""  # why judging was given up
        self.judging_error: Exception | None = None
        self.start = self.finish = now
        self.heard = -inf  # when the provider last sent anything
        self.first_token: float | None = None
        self.due = now + (handling.first_token or handling.stall)  # it has stalled then, without progress
        self.deadline = deadline
        self._progressed = False
        self.blank = b""  # whitespace ahead of a whole body, which the client has not had
        self.unsent: list[bytes] = []  # the provider's own bytes, when nothing is being changed
        self.body: list[bytes] | None = [] if handling.keep_body else None
        self._handling = handling
        self._stall = handling.stall
        self._observing = handling.observe
        self.keeps_time = self._abandons("stalled")
        self._relay_after = inf  # when observed bytes stop waiting for the verdict
        self._room = handling.max_bytes
        self._next_scan = _SCAN_EVERY
        self._loops: Loops | None = None
        self._stopped: OwnTrouble | None = None

    @property
    def untouched(self) -> bool:
        return self._observing or bool(self.unjudged)

    @property
    def flowing(self) -> bool:
        """Whether the provider has accepted the request, and more of its answer is to come."""
        return self.running and self.accepted and not self.is_abandoned and not self.reply.terminated

    @property
    def last_output(self) -> float | None:
        """When the reply last grew; keep-alives don't count. Worked out here, to spare each chunk that."""
        if self.unjudged:
            return self.heard
        if self.first_token is None:
            return None
        if self._stall == inf or self.reply.claimed or self.reply.terminated:
            return self.heard  # the time that is due says nothing of the output
        return min(self.due - self._stall, self.heard)

    def on_headers(self, status: int, headers: CIMultiDict[str], now: float) -> bool:
        """True if the client is to have them at once."""
        self.status = self.reply.status = status
        self.accepted = 200 <= status < 300
        self.headers = headers
        self.heard = now
        self._relay_after = now + _OBSERVED_WAIT
        if "Content-Encoding" in headers:
            self.unjudged = f"the body is encoded as {headers['Content-Encoding'][:20]}"
        elif self.reader.is_foreign(headers.get("Content-Type", "")):
            self.unjudged = _FOREIGN
        if not self.accepted:
            self.gate = Gate(self.reader, "full")
        elif self._observing and self.ask.stream:
            self._relay_after = -inf
            return True
        return False

    def on_bytes(self, chunk: bytes, now: float) -> bytes:
        """Gives the bytes that the client may now see."""
        self.heard = now
        if self.unjudged:
            self._progress(now)
            return self._take_unsent() + chunk
        if self.body is not None:
            self.body.append(chunk)
        if self._observing:
            self.unsent.append(chunk)
        freed = b""
        events: list[Event] = []
        try:
            events = self.reader.framer.feed(chunk)
            self._room -= len(chunk)
            if self._room < 0:
                raise TooBig(f"the response is over {int(self._handling.max_bytes) >> 20} MiB")
            for event in events:
                self.reader.take(event)
                self._note(event, now)
                if self.is_abandoned:
                    self.gate.held.append(event)
                    break
                if not self._observing:
                    freed += self.gate.take(event, now)
            if not self.reader.started and self.reader.is_foreign():
                self._relay_the_rest(_FOREIGN, events)
        except Exception as error:
            self._give_up_judging(error, events)
        if not events:
            self._note_bytes(chunk, now)
        if self.unsent and (self.unjudged or now > self._relay_after):
            return freed + self._take_unsent()
        return freed

    def on_time(self, now: float, client_is_slow: bool = False) -> bool:
        """True if it has stalled, and the driver is to stop reading and call `on_stall`."""
        if client_is_slow:  # then nobody has been reading what the provider sent
            self.due = max(self.due, now + self._stall)
        return self.keeps_time and self._is_late(now)

    def on_end(self, now: float) -> None:
        self._close("complete", now)

    def on_break(self, broken: Broken, now: float) -> None:
        self.broken = broken
        if isinstance(broken, OwnTrouble):
            self.own_trouble = broken
        self._close("aborted", now)

    def on_stall(self, now: float) -> None:
        overdue = self._handling.silence_passed(self._progressed or self.first_token is not None)
        if self.deadline.at < self.due:
            overdue = self.deadline.overdue
        if isfinite(overdue.seconds):
            for choice in (self.reader, *self.reader.others.values()):
                choice.reply.overdue = overdue
        self._close("stalled", now)

    def stop(self, why: OwnTrouble) -> None:
        """The cancellation that follows is the proxy's doing."""
        self._stopped = why

    @property
    def stopped(self) -> bool:
        return self._stopped is not None

    def on_cancel(self, now: float) -> None:
        """The client has left, unless `stop` came first."""
        if self.reply.terminated and (self._stopped or self.untouched):
            self.on_end(now)  # nothing more was needed
        elif self._stopped:
            self.on_break(self._stopped, now)
        elif self.untouched and self._is_late(now):
            self.on_stall(now)  # the client gave up on a stall that we only observed
        else:
            self.cancelled = True
            self.on_end(now)

    def judge(self, contract: Contract, context: Callable[[], Sequence[Signal]] = tuple) -> None:
        """`context` gives the conversation's warnings, and is called only if there is a reply to judge."""
        if self.cancelled:
            detail = f"the client left after {self.finish - self.start:.1f} s"
            self.verdict = Verdict("interrupted", signals=(Signal("cancelled", "fault", detail),))
            return
        if trouble := self.own_trouble:
            self.verdict = Verdict("error", signals=(Signal(trouble.signal, "fault", str(trouble)),))
            self.reply.failure = trouble.failure
            return
        if self.broken and not self.status:
            name = "unreachable" if isinstance(self.broken, Unreachable) else "disconnected"
            self.verdict = Verdict("error", signals=(Signal(name, "fault", str(self.broken)),))
        elif not self.unjudged:
            try:
                self.verdict = judge(self.ask, self.reply, contract, context())
            except Exception as error:
                self._give_up_judging(error)
        if self.unjudged:
            self.verdict = Verdict("ok", signals=(Signal("unjudged", "warning", self.unjudged),))

    def _abandons(self, kind: Kind) -> bool:
        return not self._observing and kind not in self._handling.forwarded

    def _is_late(self, now: float) -> bool:
        return now >= min(self.due, self.deadline.at)

    def _progress(self, now: float) -> None:
        """Of bytes that cannot be read yet, or at all."""
        self.due = now + self._stall
        self._progressed = True

    def _take_unsent(self) -> bytes:
        data = b"".join(self.unsent)
        self.unsent = []
        return data

    def _note_bytes(self, chunk: bytes, now: float) -> None:
        framing = self.reader.framer.framing
        if framing and not framing.streams and not chunk.isspace():
            self._progress(now)
        elif framing is None and chunk.isspace() and not self.ask.stream:
            self.blank += chunk

    def _note(self, event: Event, now: float) -> None:
        """Move the time that is due, and see whether the rest is worth waiting for."""
        reply = self.reply
        if self.status >= 300:
            return  # an error's body is the client's, to its last byte
        if event.grew:
            self.due = now + self._stall
            if self.first_token is None:
                self.first_token = now - self.start
        if event.role is Role.ENDING:
            awaits_output = self._handling.first_token and self.first_token is None
            if reply.terminated or not awaits_output:
                self.due = now + min(self._wait_after(event), self._stall)
            if reply.terminated and not self._observing:
                self.keeps_time = True  # even where stalls are forwarded, since the ending is held
        elif event.role is Role.BROKEN:
            self.is_abandoned = self._abandons("error" if reply.failure else "malformed")
        if reply.size >= self._next_scan or reply.others:
            self._look_for_runaway()

    def _wait_after(self, ending: Event) -> float:
        if self.reply.terminated:
            return _WAIT_FOR_CLOSE
        # A finish reason before any output, or on every chunk, does not mean that the end is near.
        on_every_chunk = ending.grew and self.gate.held
        if self.reader.started and self.ask.choices == 1 and not on_every_chunk:
            return _WAIT_FOR_USAGE
        return inf

    def _look_for_runaway(self) -> None:
        choices = [self.reader, *self.reader.others.values()]
        size = sum([choice.reply.size for choice in choices])
        if size < self._next_scan:
            return
        self._next_scan = size + max(_SCAN_EVERY, size // _SCAN_SHARE)
        if self._abandons("degenerate"):
            self._loops = self._loops or Loops(self.ask)
            if any(self._loops.within(choice.latest) for choice in choices if choice.latest):
                self.is_abandoned = True

    def _give_up_judging(self, error: Exception, events: Sequence[Event] = ()) -> None:
        self.judging_error = error
        if isinstance(error, TooBig):
            self._relay_the_rest(str(error), events)
        else:
            self._relay_the_rest(f"shim failed to judge it ({type(error).__name__})", events)

    def _relay_the_rest(self, why: str, events: Sequence[Event]) -> None:
        self.unjudged = why
        if not self._observing:
            waiting = dict.fromkeys(event for event in (*self.gate.held, *events) if not event.sent)
            self.unsent = [*(event.raw for event in waiting), self.reader.framer.drain()]
        self.gate.held = []
        self.is_abandoned = False

    def _close(self, end: End, now: float) -> None:
        self.finish = now
        self.running = False
        if self.unjudged:
            self.reply.end = end
            return
        try:
            if not self.is_abandoned:  # bytes that happen to have arrived since must not sway the verdict
                last = self.reader.framer.close()
                self.gate.held += last
                for event in last:
                    self.reader.take(event)
            self.reader.settle(end, self.gate.held)
        except Exception as error:
            self._give_up_judging(error)
        if self.broken and not self.status:
            self.reply.failure = Failure(502, f"shim: {self.broken}", "shim_error")
