import asyncio
import os
import sys
from pathlib import Path

import pytest

from shim.chaos.command import Family, execute
from shim.chaos.plan import Plan
from tests.fake import says

MIXED = """
import urllib.error
try:
    first = ask("First.")
    text = ask("Second: " + first, "https://api.openai.com/v1")
except urllib.error.HTTPError as error:
    if error.code == 503:
        os.remove("out/old.txt")
    if error.code != 400:
        raise
    text = ""
Path("out/new.txt").write_text(text)
"""


@pytest.mark.slow
async def test_outcomes_with_eight_jobs_equal_those_with_one(chaos, pipeline, scenario, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/old.txt").write_text("mine")
    names = [scenario(f"s{status}", {"fault": "http_error", "status": status}) for status in (400, 500, 503)]
    names.append(scenario("slow", {"fault": "stall", "lasts": 0.05}))
    arguments = [*names, "--sweep", "--output", "out", *pipeline(MIXED)]
    many = await chaos("--jobs", "8", *arguments)
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["old.txt"]
    one = await chaos("--jobs", "1", *arguments)
    expected = ["silent-failure", "failed-loudly", "destructive", "survived"]
    assert many.outcomes == one.outcomes == [outcome for outcome in expected for _ in range(2)], many.err
    assert [run["calls"] for run in many.runs] == [run["calls"] for run in one.runs]
    assert many.runs[4]["evidence"][0].endswith(": out/old.txt")


@pytest.mark.slow
async def test_a_run_that_others_held_up_is_not_hung(chaos, pipeline, scenario, tmp_path):
    names = [scenario(name, {"fault": "stall", "lasts": 0.01}) for name in "abc"]
    command = pipeline(TAKES_TURNS)
    ran = await chaos(*names, "--jobs", "3", "--timeout", "2.5", *command, tmp_path.parent)
    assert ran.outcomes == ["survived"] * 3, ran.err


@pytest.mark.slow
async def test_jobs_share_one_live_budget_and_record_only_the_healthy_run(
    chaos, pipeline, scenario, fake, tmp_path
):
    provider = await fake(says(text="The ferry stays in port."))
    names = [scenario(name, {"fault": "empty"}, calls=1) for name in "abcd"]
    command = pipeline(
        "print(ask() or ask(f'Try {os.urandom(8).hex()}.') and ask('More ' + os.urandom(8).hex()))"
    )
    live = ["--upstream", provider.url, "--max-calls", "3", "--record", "calls.jsonl"]
    ran = await chaos(*names, "--jobs", "4", *live, *command)
    assert len(provider.seen) == 3, ran.err
    assert "the budget of 3 live calls" in " ".join(ran.out.split())
    assert len((tmp_path / "calls.jsonl").read_text().splitlines()) == 1


@pytest.mark.slow
async def test_verify_sees_the_copy_that_the_run_wrote(chaos, pipeline, scenario, tmp_path):
    (tmp_path / "brief.md").write_text("mine")
    names = [scenario("empty", {"fault": "empty"}), scenario("usage", {"fault": "drop_usage"})]
    verify = f"test -s brief.md && ! grep -qx mine {tmp_path}/brief.md"
    command = pipeline("Path('brief.md').write_text(ask())")
    ran = await chaos(*names, "--isolate", "--verify", verify, "--no-intercept", *command)
    assert ran.outcomes == ["silent-failure", "survived"], ran.err
    assert (tmp_path / "brief.md").read_text() == "mine"


TAKES_TURNS = """
import fcntl
fcntl.flock(os.open(sys.argv[1], os.O_RDONLY), fcntl.LOCK_EX)
time.sleep(1)
print(ask())
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux hands orphans over")
async def test_a_run_ends_its_own_daemons_and_no_others(tmp_path):
    def run(name, rest):
        script = f"(setsid sh -c 'echo $$ > {name}; exec sleep 9' &); until [ -s {name} ]; do sleep .02; done"
        environment = os.environ | {"SHIM_RUN_DIR": name}
        return execute(["sh", "-c", f"{script}; {rest}"], environment, 20, tmp_path, Family(name))

    def is_alive(name):
        return Path("/proc", (tmp_path / name).read_text().strip()).exists()

    long = asyncio.create_task(run("long", "until [ -e done ]; do sleep .02; done"))
    await run("short", "until [ -s long ]; do sleep .02; done")
    assert (is_alive("short"), is_alive("long")) == (False, True)
    (tmp_path / "done").touch()
    assert (await long).code == 0
    assert not is_alive("long")


def test_shards_share_out_every_scenario_once():
    shares = [Plan(command=(), scenarios=dict.fromkeys("edcba"), shard=(i, 3)).share for i in (1, 2, 3)]
    assert shares == [["d", "a"], ["e", "b"], ["c"]]


@pytest.mark.parametrize(("size", "is_cut"), [(10, False), (11_000, True)])
async def test_a_run_knows_whether_the_start_of_its_stdout_was_dropped(size, is_cut, tmp_path, monkeypatch):
    monkeypatch.setattr("shim.chaos.command.MOST_STDOUT", 10_000)
    command = [sys.executable, "-S", "-c", f"print('x' * {size})"]

    exit = await execute(command, {}, 30, tmp_path, Family(str(tmp_path)))

    assert exit.is_stdout_cut is is_cut


BACKS_OFF = """
import time
for pause in (1, 2, 4, 8):
    if text := ask():
        print(text)
        break
    time.sleep(pause)
"""


@pytest.mark.slow
@pytest.mark.parametrize(("flags", "outcome"), [([], "silent-failure"), (["--timeout", "4"], "hung")])
async def test_a_program_that_backs_off_is_judged_by_how_it_ends(chaos, pipeline, scenario, flags, outcome):
    ran = await chaos(scenario("blank", {"fault": "empty"}), *flags, *pipeline(BACKS_OFF))
    assert ran.outcomes == [outcome], ran.out


MERGES_THE_FIRST_TWO = """
import time
from concurrent.futures import ThreadPoolExecutor, as_completed

def describe(topic):
    while not (text := ask(f"Describe {topic}.")):
        time.sleep(2)
    return text

with ThreadPoolExecutor(3) as pool:
    asked = [pool.submit(describe, topic) for topic in ("apples", "boats")]
    asked.append(pool.submit(lambda: time.sleep(1.2) or describe("cranes")))
    notes = [each.result() for each in as_completed(asked)]
Path("notes.md").write_text("\\n".join(notes))
Path("digest.md").write_text(ask("Merge these older notes:\\n" + "\\n".join(notes[:2])) + "\\n" + notes[2])
"""


@pytest.mark.slow
async def test_a_retry_that_only_comes_too_late_for_a_prompt_is_no_loss(chaos, pipeline, scenario):
    ran = await chaos(scenario("blank", {"fault": "empty"}, calls=1), *pipeline(MERGES_THE_FIRST_TWO))
    assert ran.outcomes == ["survived"], ran.out
