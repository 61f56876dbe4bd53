import time

from shim.records.record import Tokens
from tests.journals import DAY, EMPTY, attempt, call, write

WEEK = 1400  # calls


async def prepare(terminal, fixtures):
    start = time.time() - 14 * DAY
    write(terminal.folder / "calls.jsonl", [_call(number, start) for number in range(2 * WEEK)])


def _call(number, start):
    facts = {
        "time": start + (number + 0.5) * 7 * DAY / WEEK,
        "id": f"5f0c2a9e41d7{number:04x}",
        "conversation": f"report-{number // 200}",
    }
    reply = {"chars": 180 + number * 37 % 900, "duration": 1 + number * 13 % 45 / 10}
    if number % 4 == 0:
        local = attempt(upstream="gpu-box", model="llama3", **reply)
        return call(local, url="http://gpu-box:8000/v1/chat/completions", **facts)
    tokens = Tokens(9000, 150, cache_read=8000)
    attempts = [attempt(tokens=tokens, **reply)]
    if number % (200 if number < WEEK else 20) == 5:
        attempts.insert(0, attempt(EMPTY, tokens=tokens, duration=0.4, request_id=f"req_8d41c07b{number}"))
    return call(*attempts, **facts)
