"""Whether a failed attempt may be repeated, by the guard or by the client."""

from collections.abc import Sequence

from shim.guard.attempt.machine import Attempt
from shim.guard.upstream import Unreachable
from shim.judge.conversation.warnings import ABOUT_THE_REQUEST
from shim.judge.signals.reading import reached_limit
from shim.records.record import is_own_trouble
from shim.wire.causes import Cause, named_cause, refusal_cause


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


def retry_could_help(attempt: Attempt) -> bool:
    kind = attempt.verdict.kind
    if kind == "ok" or not may_repeat(attempt):
        return False
    if kind == "truncated" and reached_limit(attempt.ask, attempt.reply):
        return False  # the same limit would cut it again
    if kind == "error" and (told := attempt.headers.get("x-should-retry")) and attempt.status >= 400:
        return told == "true"
    return is_failure(attempt) or kind == "refused"


def blames_request(attempt: Attempt) -> bool:
    """Whether it failed for an enforced warning that the same target would only earn again."""
    return any(s.level == "fault" and s.name in ABOUT_THE_REQUEST for s in attempt.verdict.signals)


def may_repeat(attempt: Attempt) -> bool:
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
    if blames_request(given) or not all(map(may_repeat, attempts)):
        return True
    if given.verdict.has("deadline"):
        return True  # the client's retries would multiply it
    if failure := given.reply.failure:
        # SDKs retry every 429 and 5xx, also that of a spent account.
        return failure.final and "x-should-retry" not in given.headers
    return len(attempts) > 1 and not is_transient_error(given)  # our own verdict, which a repeat confirmed
