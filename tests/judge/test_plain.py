"""The rows that are skipped for a plain reply could never have fired on it."""

from itertools import product

from shim.judge import Contract
from shim.judge.signals.reading import Reading
from shim.judge.table import FAULTS, HINTS, PLAIN_FAULTS, PLAIN_HINTS
from shim.wire import Ending, Failure, Part, Reply, read_ask
from shim.wire.model import Overdue

SCHEMA = {"type": "object", "required": ["n"]}
REQUESTS = [
    {},
    {"tools": [{"function": {"name": "read", "parameters": SCHEMA}}]},
    {"response_format": {"type": "json_schema", "json_schema": {"schema": SCHEMA}}},
]
TEXTS = ["", "Done.", '{"n": ', "{}", "```json\n{}\n```"]
CALLS = [[], ['{"n": '], ["no"], ['"{}"'], ["{}", "{}"], ['{"n": "<arg_value>"}']]
LIMITS = [None, Overdue("first-token", 1), Overdue("deadline", 2, taken=1)]


def readings():
    cases = product(REQUESTS, TEXTS, CALLS, [None, *Ending], LIMITS, [None, Failure(500, "")], [False, True])
    for request, text, calls, ending, overdue, failure, terminated in cases:
        ask = read_ask("/chat/completions", {"model": "m", "messages": [], **request})
        parts = [Part("text", [text]), *(Part("call", [arguments], "write") for arguments in calls)]
        reply = Reply(200, parts, "said", ending, terminated, "stalled", overdue, failure=failure)
        yield Reading(ask, reply, Contract())


def test_every_skipped_row_fires_on_some_reply_and_never_on_a_plain_one():
    skipped = {name: check for _, name, check in {*FAULTS, *HINTS} - {*PLAIN_FAULTS, *PLAIN_HINTS}}
    fired = {True: set(), False: set()}

    for reading in readings():
        fired[reading.is_plain] |= {name for name, check in skipped.items() if check(reading)}

    assert fired == {True: set(), False: set(skipped)}
