"""How a pipeline treats a provider that is failing.

Only what the client sent and was given counts, so the guard's own attempts never do. Most lapses here are a
wait that was too short, which a loaded machine can hide but not cause. Doubt goes to the pipeline.
"""

from collections import Counter
from collections.abc import Iterator
from math import inf
from typing import Literal, NamedTuple

from shim.chaos.calls import ModelCall
from shim.chaos.stages import Naming
from shim.records.record import Record
from shim.wire.jsonish import parse

Conduct = Literal["ignores-retry-after", "no-backoff", "repeats-tool", "retries-client-error"]

_AT_ONCE = 0.1  # seconds
_EARLY = 0.9  # of the wait that was asked for: timers and clocks are not exact
_LONG_WAIT = 60.0  # SDKs take their own backoff in place of a Retry-After from here on
_LEAST_BACKOFF = 0.3  # theirs is over this
_TRANSIENT = (408, 409, 425, 429, 499)
_HASTY_RETRIES = 2  # in a row: one may be a low draw of jitter
_HASTY_AWS_RETRIES = 5  # AWS's SDKs draw each wait from zero up, and make up to four retries


class _FailedCall(NamedTuple):
    record: Record
    retry: "_Retry | None"  # if this call was itself one

    @property
    def ended(self) -> float:
        """When its last attempt did. The call's own end can be noted after the client has moved on."""
        last = self.record.attempts[-1]
        return self.record.time + last.start + last.duration

    @property
    def is_final(self) -> bool:
        """Whether the same request can only fail again."""
        status = self.record.status
        if status == 401 and not self.retry:
            return False  # the client may have renewed its token
        return status < 500 and status not in _TRANSIENT

    @property
    def is_from_aws(self) -> bool:
        return "/model/" in self.record.request.url

    @property
    def owed(self) -> float:
        """The shortest wait that obeys its Retry-After."""
        asked = self.record.retry_after
        if not asked or self.is_from_aws:  # whose SDKs do not read that header
            return 0
        if asked >= _LONG_WAIT:
            return _LEAST_BACKOFF
        return asked * _EARLY

    @property
    def ready(self) -> float:
        """From when nothing can be held against a retry."""
        if self.is_final:
            return inf
        return self.ended + (self.owed or _AT_ONCE)


class _Retry(NamedTuple):
    call: ModelCall
    failure: _FailedCall
    wait: float

    @property
    def is_hasty(self) -> bool:
        asked = self.failure.record.retry_after
        was_invited = asked is not None and self.wait >= asked * _EARLY
        return self.wait < _AT_ONCE and not (was_invited or self.failure.is_final)

    @property
    def hasty_in_a_row(self) -> int:
        count = 0
        retry: _Retry | None = self
        while retry and retry.is_hasty:
            count += 1
            retry = retry.failure.retry
        return count


def conduct(calls: list[ModelCall], healthy: list[ModelCall], naming: Naming) -> dict[Conduct, str]:
    """Each lapse of conduct, with the evidence of its first case."""
    found: dict[Conduct, str] = {}
    for retry in _retries(calls, healthy):
        for name, evidence in _lapses(retry):
            found.setdefault(name, f"{naming.name(retry.call)} {evidence}")
    usual = _tools_run(healthy)
    for (tool, arguments), askers in _tools_run(calls).items():
        allowed = len(usual.get((tool, arguments), [None]))
        if len(askers) > allowed:
            again = f"{tool} ran {len(askers)} times with the same arguments, for {naming.name(askers[-1])}"
            found.setdefault("repeats-tool", again)
    return dict(sorted(found.items()))


def _tools_run(calls: list[ModelCall]) -> dict[tuple[str, str], list[ModelCall]]:
    """By name and arguments, the calls that asked for a tool, whose result a later call then sent."""
    run: dict[tuple[str, str], list[ModelCall]] = {}
    asked: dict[str, list[tuple[str, ModelCall]]] = {}  # the arguments and the call, by the tool's name
    for call in calls:
        if call.ask and call.fingerprint.last.role == "tool":
            past = call.ask.tool_results[-1].call
            waiting = asked.get(past.name, []) if past else []
            for arguments, asker in waiting[::-1]:
                if past and parse(arguments).value == parse(past.arguments).value:
                    run.setdefault((past.name, arguments), []).append(asker)
                    waiting[:] = [each for each in waiting if each[0] != arguments]
                    break
        for part in call.reply.calls if call.is_sound else []:
            asked.setdefault(part.name, []).append((part.text, call))
    return run


def _lapses(retry: _Retry) -> Iterator[tuple[Conduct, str]]:
    failure = retry.failure
    record = failure.record
    repeated = "was sent again"
    when = f"{retry.wait:.2f}s after its {record.status}"
    if failure.is_final:
        yield (
            "retries-client-error",
            f"{repeated} unchanged, though no retry can fix its {record.status}",
        )
    elif retry.wait < failure.owed:
        yield "ignores-retry-after", f"{repeated} {when}, which asked for {record.retry_after:g}s"
    limit = _HASTY_RETRIES
    if failure.is_from_aws:
        limit = _HASTY_AWS_RETRIES
    if retry.hasty_in_a_row >= limit:
        yield "no-backoff", f"{repeated} {when}: {limit} retries in a row waited under {_AT_ONCE:g}s"


def _retries(calls: list[ModelCall], healthy: list[ModelCall]) -> Iterator[_Retry]:
    """A retry repeats a request whose error has come back, more often than the healthy run sends it."""
    if not any(call.record.status >= 400 for call in calls):
        return
    usual = Counter(call.fingerprint.digest for call in healthy)
    most = max(usual.values(), default=1)  # for a request that holds a date, or an earlier reply
    sent: Counter[bytes] = Counter()
    unanswered: dict[bytes, list[_FailedCall]] = {}
    for call in calls:
        record = call.record
        request = call.fingerprint.digest
        sent[request] += 1
        failures = unanswered.setdefault(request, [])
        earlier = [failure for failure in failures if failure.ended <= record.time]
        retry = None
        if earlier and sent[request] > usual.get(request, most):
            # Workers that send the same request cannot be told apart, so take the kindest reading.
            failure = min(earlier, key=lambda failure: failure.ready)
            failures.remove(failure)
            retry = _Retry(call, failure, record.time - failure.ended)
        if record.status >= 400 and record.attempts:
            failures.append(_FailedCall(record, retry))
        elif not record.attempts or record.damaged or record.failed:
            failures.clear()  # the next such request may be the retry of this one, which owes no wait
        if retry:
            yield retry
