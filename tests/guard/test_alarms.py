"""Many alarms share one timer, and none of them rings early, twice, or after it was cancelled."""

import asyncio
from functools import partial
from time import monotonic

from shim.guard.alarms import Alarms


async def test_an_alarm_rings_in_its_own_time_though_the_one_before_was_cancelled():
    alarms = Alarms(0.05)
    rung = asyncio.Queue()
    first, second, third = (partial(rung.put_nowait, name) for name in ("first", "second", "third"))
    alarms.set(first)
    alarms.cancel(first)
    await asyncio.sleep(0.02)
    began = monotonic()
    alarms.set(second)
    alarms.set(third)

    assert [await rung.get(), await rung.get()] == ["second", "third"]
    assert monotonic() - began >= 0.05

    alarms.set(first)  # with no timer left running

    assert await rung.get() == "first"
    assert rung.empty()
