"""Whether a reply that was cut is worth asking for again, and with what limit on output tokens."""

from shim.guard.attempt.machine import Attempt
from shim.guard.attempt.repeats import blames_request
from shim.judge.decide import was_cut
from shim.judge.signals.explained import wants_no_whole_answer
from shim.judge.signals.reading import reached_limit
from shim.wire import Ending, Reply
from shim.wire.details import generated_tokens
from shim.wire.endings import names_another_cut

DELIBERATE = 16  # tokens. A probe or a one-word classifier asks for no more, and Responses allows no fewer.
_GROWTH = 4  # each cut reply is paid for, so the steps are few
_NEARLY = 0.9  # of the limit; hosts differ in what they count


def higher_limit(attempt: Attempt, ceiling: int, is_last_chance: bool) -> int:
    """Zero if there is none that could help.

    It grows in steps, since a model refuses a limit above its own, and rate limits count what is asked for.
    """
    if not _may_ask_again(attempt):
        return 0
    limit = _limit_that_cut(attempt)
    if not DELIBERATE < limit < ceiling:
        return 0
    if is_last_chance:
        return ceiling
    return min(limit * _GROWTH, ceiling)


def _may_ask_again(attempt: Attempt) -> bool:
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
