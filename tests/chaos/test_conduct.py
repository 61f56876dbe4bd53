import asyncio

import pytest

from shim.chaos import conduct as judging
from shim.chaos.calls import calls_of
from shim.chaos.stages import Naming
from shim.judge import Verdict
from shim.records.record import Answered, Asked, Record, Tokens, Try
from tests import sdks
from tests.fake import fails


def conduct(records, healthy):
    return judging.conduct(calls_of(records), calls_of(healthy), Naming(calls_of(healthy)))


def call(time, status=200, retry_after=None, body="a", lasts=0.01, attempts=1):
    answer = Answered(status)
    verdict = Verdict("ok" if status == 200 else "error")
    return Record(
        id=str(time),
        version=1,
        time=time,
        request=Asked("http://provider/v1/chat/completions", {"prompt": body}),
        response=answer,
        verdict=verdict,
        action="observed",
        status=status,
        format="openai-chat",
        model="m",
        upstream="u",
        duration=lasts,
        attempts=[Try("u", "m", verdict, answer, Tokens(1, 1), 0, lasts)] * attempts,
        retry_after=retry_after,
    )


CASES = {
    "too early": ([call(0, 429, 2), call(1)], ["ignores-retry-after"]),
    "on time": ([call(0, 429, 2), call(2.01)], []),
    "late, under load": ([call(0, 429, 2), call(9, 503), call(14, 503), call(15)], []),
    "invited at once": ([call(0, 429, 0), call(0.02, 429, 0), call(0.04)], []),
    "an SDK's backoff for a long wait": ([call(0, 429, 90), call(0.4)], []),
    "no wait for a long one": ([call(0, 429, 90), call(0.02)], ["ignores-retry-after"]),
    "hammering": ([call(0, 503), call(0.02, 503), call(0.04, 503)], ["no-backoff"]),
    "one quick retry": ([call(0, 503), call(0.02, 503), call(1)], []),
    "a bad request again": ([call(0, 400), call(5, 400)], ["retries-client-error"]),
    "a corrected request": ([call(0, 400), call(0.02, body="b")], []),
    "a renewed token": ([call(0, 401), call(0.02, 401)], []),
    "a wrong key": ([call(0, 401), call(1, 401), call(2, 401)], ["retries-client-error"]),
    "concurrent": ([call(n / 100, 429, 1, lasts=0.5) for n in range(4)], []),
    "other work": ([call(n / 50, 429, 1, body=str(n)) for n in range(4)], []),
    "the guard's attempts": ([call(0, 429, 1, attempts=3)], []),
}


@pytest.mark.parametrize("case", CASES)
def test_conduct(case):
    calls, expected = CASES[case]
    assert list(conduct(calls, [call(0)])) == expected


def test_the_jitter_of_aws_sdks_is_polite_and_hammering_bedrock_is_not():
    calls = [call(n / 50, 429, 1) for n in range(6)]
    for each in calls:
        each.request.url = "http://provider/model/m/converse"
    assert conduct(calls[:5], calls[:1]) == {}
    assert list(conduct(calls, calls[:1])) == ["no-backoff"]


def test_workers_that_send_the_same_request_are_not_each_others_retries():
    healthy = [call(0), call(0.5), call(0.9)]
    first = [call(0, 429, 1), call(0.5, 429, 1), call(0.9, 429, 1)]
    assert conduct([*first, call(1.02), call(1.52), call(1.92)], healthy) == {}
    assert conduct([*first, call(1.02), call(1.04)], healthy) == {
        "ignores-retry-after": "call was sent again 0.53s after its 429, which asked for 1s"
    }


async def test_the_sdks_default_retries_are_polite(proxy, fake):
    async def judged(format, status, headers):
        shim = await proxy(await fake(*[fails(status, **headers)] * 3), observe=True)
        with pytest.raises(sdks.ERRORS):
            await sdks.call(shim.url, format, retries=2)
        return len(shim.records), shim.records[0].retry_after, conduct(shim.records, shim.records[:1])

    errors = [(429, {"Retry-After": "1"}), (503, {}), (409, {}), (400, {})]
    for_each = [judged(format, *error) for format in ("openai-chat", "anthropic") for error in errors]
    assert await asyncio.gather(*for_each) == [(3, 1, {}), (3, None, {}), (3, None, {}), (1, None, {})] * 2


async def test_require_polite_fails_a_survivor_until_that_is_known(chaos, pipeline, scenario):
    busy = scenario("busy", {"fault": "http_error", "status": 429, "retry_after": "30s"}, calls=1)
    command = pipeline("try: print(ask())\nexcept OSError: print(ask())")
    strict = [busy, "--no-intercept", "--require", "polite", "--require", "survived"]

    red = await chaos(*strict, *command)
    green = await chaos(*strict, "--known", "known.yaml", "--update-known", *command)

    (run,) = red.runs
    assert (red.status, run["outcome"], run["conduct"]) == (1, "survived", ["ignores-retry-after"])
    assert "which asked for 30s" in run["conduct_evidence"]["ignores-retry-after"]
    assert run["token_multiple"] == pytest.approx(1, abs=0.3)
    assert (green.status, green.runs[0]["known"]) == (0, True)
