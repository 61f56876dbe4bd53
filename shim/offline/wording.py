"""Recognises a request that comes again in slightly other words."""

import re

from shim.wire import Ask

_VARYING = re.compile(r"\d|^(?:Mon|Tues|Wednes|Thurs|Fri|Satur|Sun)day")


def wording(ask: Ask) -> str:
    """Its instructions and last message, less dates and ids."""
    return _steady(f"{ask.instructions}\n{ask.last.text if ask.last else ''}")


def repeats(later: Ask, earlier: Ask) -> bool:
    """Whether `later` holds the whole question of `earlier`, as a retry with an added plea does."""
    if not earlier.last:
        return False
    question = _steady(earlier.last.text)
    return bool(question) and any(question in _steady(message.text) for message in later.messages)


def _steady(text: str) -> str:
    return " ".join([word for word in text.split() if not _VARYING.search(word)])
