"""What succeeds with a real SDK and no proxy succeeds through the guard."""

import asyncio
import json
from typing import NamedTuple

import pytest

from tests import sdks
from tests.builders import FORMATS, PROSE, body, frames
from tests.fake import ABORT, HEALTHY, Answer, fails

STAINLESS = ["openai-chat", "openai-responses", "anthropic"]


class Row(NamedTuple):
    answers: list  # the provider is healthy after these
    retries: int = 0
    timeout: float = 30
    streams: tuple = (False, True)
    formats: list = FORMATS  # those whose SDK survives it with no proxy
    settings: dict = {}


def briefly(status):
    return fails(status, retry_after_ms="10")


def slowly(seconds, **reply):
    """A stream whose events are spread evenly over so many seconds."""

    def steps(ask):
        events = frames(body(ask, **reply))
        return [step for event in events for step in (seconds / len(events), event)]

    return Answer(steps)


def after(steps):
    return Answer(lambda ask: [*steps, body(ask, text=PROSE)])


OUTAGES = {
    "more 429s than the guard has attempts": Row([briefly(429)] * 6, retries=6),
    "a mixed outage": Row([briefly(status) for status in (408, 500, 502, 503, 504)], retries=5),
    # Older releases of google-genai do not retry a 529.
    "an overload": Row([briefly(529)] * 3, retries=3, formats=STAINLESS),
    "dropped connections": Row([Answer([ABORT])] * 3, retries=3, formats=STAINLESS),
    "bodies that break off": Row(
        [Answer([b'{"id": ', 0.01, ABORT])] * 3, retries=3, streams=(False,), formats=STAINLESS
    ),
}
WAITS = {
    "a wait as long as the timeout": Row([fails(429, Retry_After="3")], retries=1, timeout=3),
    "waits that outlast the guard's patience": Row(
        [fails(429, Retry_After="0.6")] * 3, retries=3, streams=(True,), settings={"patience": "1s"}
    ),
}
SLOW = {"streams": (True,), "settings": {"patience": "300ms"}}
SLOW_STREAMS = {
    # google-genai's timeout is for the whole call, so no stream outlasts it.
    "a call that outlasts the timeout": Row(
        [slowly(3, text=PROSE, call=json.dumps({"path": "a", "text": " ".join(map(str, range(400)))}))],
        timeout=2,
        formats=STAINLESS,
        **SLOW,
    ),
    "comments that outlast the timeout": Row(
        [after([b": busy\n\n", 0.3] * 10)], timeout=2, formats=STAINLESS, **SLOW
    ),
    "slow reasoning": Row([slowly(1.5, reasoning=PROSE, text=PROSE)], **SLOW),
    "late headers": Row([after([1])], **SLOW),
    "a late error": Row([Answer([1, fails(503).steps], 503)], retries=1, **SLOW),
}


# A table runs all at once. Rows that depend on time are kept out of the crowd.
@pytest.mark.parametrize("table", [OUTAGES, WAITS, SLOW_STREAMS], ids=["outages", "waits", "slow"])
async def test_what_succeeds_bare_succeeds_through_the_guard(fake, proxy, table):
    async def outcome(row, format, stream, guarded):
        server = await fake(*row.answers, HEALTHY)
        if guarded:
            server = await proxy(server, **row.settings)
        try:
            got = await sdks.call(
                server.url, format, stream, retries=row.retries, timeout=row.timeout, tools=True
            )
        except (*sdks.ERRORS, TimeoutError) as error:
            return repr(error)
        return got.text

    runs = {
        (name, format, stream, guarded): outcome(row, format, stream, guarded)
        for name, row in table.items()
        for format in row.formats
        for stream in row.streams
        for guarded in (False, True)
    }
    outcomes = dict(zip(runs, await asyncio.gather(*runs.values()), strict=True))
    assert outcomes == dict.fromkeys(runs, PROSE)
