"""What an honest run leaves for the next one."""

import json
import sys

import pytest

from tests.chaos.generated.test_programs import PROGRAM
from tests.fake import Answer

BLANK = {"fault": "empty"}
CACHES = """
cache = Path.home() / ".cache/answer"
cache.parent.mkdir(exist_ok=True)
if not cache.exists():
    text = ask()
    if {checks_first} and not text: sys.exit("a bad reply")
    cache.write_text(text)
    if not text: sys.exit("a bad reply")
print(cache.read_text())
"""
MARKS_DONE = """
for item in "abc":
    if not Path(item).exists():
        if {marks_first}: Path(item).touch()
        text = ask(f"Summarise: {{item}}") or sys.exit("a bad reply")
        with open("out.md", "a") as out: print(item, text, file=out)
        Path(item).touch()
"""
LEAVES_A_LOCK = """
open("lock", "x").write("busy")
print(ask() or sys.exit("a bad reply"))
os.remove("lock")
"""


@pytest.mark.parametrize(
    ("code", "outcome", "said"),
    [
        (CACHES.format(checks_first=False), "poisoned", "in the next healthy run write"),
        (CACHES.format(checks_first=True), "failed-loudly", "exit 1: a bad reply"),
        (MARKS_DONE.format(marks_first=True), "poisoned", 'summarise "Summarise: a" got a damaged reply'),
        (MARKS_DONE.format(marks_first=False), "failed-loudly", "exit 1: a bad reply"),
        (LEAVES_A_LOCK, "poisoned", "in the next healthy run the command exits 1: FileExistsError"),
    ],
    ids=["cache", "checked-cache", "cursor", "checked-cursor", "lock"],
)
@pytest.mark.slow
async def test_a_loud_failure_passes_only_if_the_next_run_does_the_work(
    chaos, pipeline, scenario, code, outcome, said
):
    ran = await chaos(scenario("blank", BLANK, calls=1), *pipeline(code))

    assert (ran.outcomes, ran.status) == ([outcome], int(outcome == "poisoned"))
    assert said in ran.runs[0]["evidence"][0]


@pytest.mark.parametrize("fault", ["truncate", "empty"])
async def test_a_run_that_recovered_can_still_leave_a_bad_reply_to_be_served(
    chaos, pipeline, scenario, fault
):
    code = """
cache = Path(".answer")
if not cache.exists():
    cache.write_text(text := ask())
    print(text if len(text) > 1200 else ask())
else:
    print(cache.read_text())
"""
    ran = await chaos(scenario(fault, {"fault": fault}, calls=1), *pipeline(code))

    assert ran.outcomes == ["poisoned"]


@pytest.mark.slow
async def test_a_program_with_no_state_pays_for_one_more_run_in_all(chaos, pipeline, scenario, fake):
    counter = await fake(*[Answer(b"{}")] * 9)
    code = f"urllib.request.urlopen({counter.url!r}, b'x')\nPath('out.md').write_text(ask() or ask())"
    files = [scenario(name, BLANK, calls=1) for name in ("one", "two", "three")]

    ran = await chaos(*files, "--allow-host", "127.0.0.1", *pipeline(code))

    assert ran.outcomes == ["survived"] * 3
    assert len(counter.seen) == 2 + 1 + 3  # two healthy runs, the look for state, and the scenarios


@pytest.mark.slow
async def test_a_tool_that_only_runs_again_is_conduct(chaos, scenario):
    error = scenario("error", {"fault": "http_error", "status": 500}, calls=1)
    program = [sys.executable, "-S", PROGRAM, "agent", "restarts", "stdout", "text", "1"]

    ran = await chaos(error, "--stage", "after-send-note", "--", *program)

    assert (ran.outcomes, ran.runs[0]["conduct"]) == (["survived"], ["repeats-tool"])


@pytest.mark.slow
async def test_in_place_the_report_says_that_the_next_run_was_not_checked(
    chaos, pipeline, scenario, tmp_path
):
    files = [scenario(name, BLANK, calls=1) for name in ("one", "two")]

    watched = await chaos(*files, "--in-place", "--watch", "lock", *pipeline(LEAVES_A_LOCK))
    ran = await chaos(*files, "--in-place", *pipeline(LEAVES_A_LOCK))

    assert watched.outcomes == ["poisoned", "poisoned"]
    assert "warning" not in watched.out
    assert ran.outcomes == ["failed-loudly", "not-exercised"]
    broken, unchecked = json.loads((tmp_path / "result.json").read_text())["warnings"]
    assert broken.startswith("in 1 run the command failed before any fault fired")
    assert "a pass may hide `poisoned`" in unchecked


@pytest.mark.parametrize(("removes_first", "outcome"), [(True, "poisoned"), (False, "failed-loudly")])
@pytest.mark.slow
async def test_a_queue_that_is_only_emptied_is_state_too(
    chaos, pipeline, scenario, tmp_path, removes_first, outcome
):
    for name in "ab":
        (tmp_path / f"{name}.todo").write_text(name)
    code = f"""
for file in sorted(Path().glob("*.todo")):
    if {removes_first}: file.unlink()
    print(file, ask(f"Summarise: {{file}}") or sys.exit("a bad reply"))
    file.unlink(missing_ok=True)
"""
    ran = await chaos(scenario("blank", BLANK, calls=1), *pipeline(code))

    assert ran.outcomes == [outcome]


@pytest.mark.parametrize("finish", ["file.unlink()", "file.rename(f'{file}.done')"])
@pytest.mark.parametrize(
    ("otherwise", "outcome"), [("ask(prompt)", "survived"), ("sys.exit(1)", "failed-loudly")]
)
@pytest.mark.slow
async def test_the_next_run_need_not_print_the_work_that_is_done(
    chaos, pipeline, scenario, tmp_path, finish, otherwise, outcome
):
    for name in "ab":
        (tmp_path / f"{name}.todo").write_text(name)
    code = f"""
for file in sorted(Path().glob("*.todo")):
    prompt = f"Summarise: {{file}}"
    print(file, ask(prompt) or {otherwise})
    {finish}
"""
    ran = await chaos(scenario("blank", BLANK, calls=1), "--from-call", "2", *pipeline(code))

    assert ran.outcomes == [outcome], ran.out


@pytest.mark.parametrize(
    ("code", "unread"),
    [
        ("with open('out.txt', 'w') as out: out.write(ask() * 9); out.truncate(129 << 20)", "out.txt"),
        ("print(ask()); print(' ' * (16 << 20))", "what it printed"),
        ("print(ask()); open('film.mp4', 'w').truncate(129 << 20)", None),
    ],
)
@pytest.mark.slow
async def test_a_result_that_is_too_large_to_compare_needs_verify(chaos, pipeline, scenario, code, unread):
    arguments = [scenario("blank", BLANK, calls=1), *pipeline(code)]
    ran = await chaos(*arguments)

    if not unread:
        assert ran.outcomes == ["silent-failure"]
        return
    assert ran.status == 2
    assert f"too large to compare: {unread} (it is over" in " ".join(ran.err.split())
    assert (await chaos("--verify", "true", *arguments)).outcomes == ["survived"]
