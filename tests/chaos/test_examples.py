import sys
from pathlib import Path

import pytest

from shim.faults import library

NEWSLETTER = Path(__file__).parents[2] / "examples/newsletter"


@pytest.mark.slow
async def test_the_library_passes_the_hardened_newsletter(chaos):
    ran = await chaos("--output", "out", "--", sys.executable, "-S", NEWSLETTER / "hardened.py")

    assert ran.status == 0, ran.out
    assert list(dict.fromkeys(run["scenario"] for run in ran.runs)) == library.names()
    assert set(ran.outcomes) == {"survived", "failed-loudly", "not-exercised"}


@pytest.mark.slow
async def test_the_library_fails_the_naive_newsletter(chaos):
    ran = await chaos(
        "--output", "out", "--timeout", "6s", "--", sys.executable, "-S", NEWSLETTER / "naive.py"
    )

    outcomes = {run["scenario"]: run["outcome"] for run in reversed(ran.runs)}
    assert (ran.status, outcomes["bad-morning"], outcomes["stalls"]) == (1, "silent-failure", "hung")
