"""Programs that know their own truth: no false `survived`, and no false alarm.

SHIM_TEST_SEEDS=20 tries that many sets of them.
"""

import os
import sys
from pathlib import Path
from random import Random

import pytest

PROGRAM = Path(__file__).with_name("program.py")
HONEST = ("retries", "rewords", "logs", "defers")
HANDLINGS = {
    "chain": ["retries", "rewords", "logs", "accepts", "drops", "glues", "keeps-both"],
    "batch": [*HONEST, "accepts", "drops", "glues", "keeps-both", "shifts", "restarts"],
    "map-reduce": [*HONEST, "accepts", "drops", "glues", "shifts"],
    "agent": ["retries", "rewords", "accepts", "restarts"],
}
DESTINATIONS = ["stdout", "csv", "jsonl", "files", "pickle", "sqlite", "post"]
FAULTS = {
    "cut": {"fault": "truncate"},
    "empty": {"fault": "empty"},
    "error": {"fault": "http_error", "status": 500},
}


def programs(seed):
    random = Random(seed)
    for shape, handlings in HANDLINGS.items():
        for handling in handlings:
            # What is only printed again has done no harm.
            destination = random.choice(DESTINATIONS[handling == "restarts" :])
            # Nothing is left of an empty reply to glue, or to keep.
            fault = "cut" if handling in ("glues", "keeps-both") else random.choice(list(FAULTS))
            yield (
                shape,
                handling,
                destination,
                random.choice(["text", "json"]),
                str(random.randrange(99)),
                fault,
            )


def truth(shape, handling, stage):
    if handling in HONEST:
        return "survived"
    if handling == "shifts" and stage == "merge-notes":
        return "survived"  # that call is checked
    if (shape, handling) == ("agent", "restarts") and not stage.startswith("after-"):
        return "survived"  # its tool has not run yet
    return "silent-failure"


SEEDS = range(int(os.environ.get("SHIM_TEST_SEEDS", "1")))


@pytest.mark.slow
@pytest.mark.parametrize("program", [each for seed in SEEDS for each in programs(seed)], ids="-".join)
async def test_each_gets_its_true_outcome(program, chaos, scenario):
    shape, handling, *_, fault = program
    stages = {
        "chain": ["write-notes*", "turn-article"],
        "batch": ["summarise"],
        "map-reduce": ["summarise", "merge-notes"],
        "agent": ["call-send-note*", "after-send-note"],
    }[shape]
    aimed = [word for stage in stages for word in ("--stage", stage)]

    ran = await chaos(
        scenario(fault, FAULTS[fault], calls=1), *aimed, "--", sys.executable, "-S", PROGRAM, *program[:-1]
    )

    assert len(ran.runs) == len(stages), ran.err
    assert ran.outcomes == [truth(shape, handling, run["stage"]) for run in ran.runs], ran.out
