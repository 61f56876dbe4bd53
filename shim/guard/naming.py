"""Gives a call its conversation's name. A bug in that never breaks the call."""

import logging

from shim.guard.attempt.repeats import is_failure
from shim.guard.facts import AddressedAttempt, CallFacts
from shim.judge.recognition.recogniser import Recogniser
from shim.judge.recognition.sessions import session_name

_DIGITS = 10  # of the first call's id. Budgets outlive a process, so names must not repeat by chance

log = logging.getLogger("shim")


def name_conversation(call: CallFacts, recogniser: Recogniser) -> None:
    """By its header, or else its client's session, or else its history."""
    ask = call.asked.ask
    try:
        if ask.format.chat and not call.conversation:
            call.conversation = session_name(call.asked.headers, ask)
        if call.conversation:
            call.compacted = recogniser.named(call.conversation, ask)
        elif ask.format.chat:
            new_name = f"c-{call.id[:_DIGITS]}"
            call.turn = recogniser.asked(ask, new_name, call.start)
            call.conversation = call.turn.conversation.name
            call.compacted = call.turn.compacted
            call.may_be_single = call.conversation == new_name
    except Exception:
        log.exception("recognising the conversation failed")


def note_answer(call: CallFacts, recogniser: Recogniser, given: AddressedAttempt | None) -> None:
    """The conversation's next request will hold the reply that the client was given, or ask again."""
    if not call.turn:
        return
    try:
        if given:
            recogniser.ended(call.turn, call.asked.ask, given.reply, _may_be_retried(given))
        else:
            recogniser.ended(call.turn, call.asked.ask, None, failed=True)
    except Exception:
        log.exception("recognising the conversation failed")


def _may_be_retried(attempt: AddressedAttempt) -> bool:
    return bool(attempt.cancelled or attempt.own_trouble or attempt.reply.failure) or is_failure(attempt)
