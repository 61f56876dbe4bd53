import re
import shlex
from xml.etree import ElementTree

import pytest

from shim.chaos.command import Exit
from shim.chaos.outcome import last_words
from tests.builders import PROSE
from tests.chaos.conftest import commands_in
from tests.fake import Answer, says

EMPTY = {"fault": "empty"}
MOODY = """
import shutil, subprocess
text = ask()
if text == "delete": shutil.rmtree("out"); sys.exit(1)
while text == "loop":
    try: ask()
    except OSError: pass
if text == "hang":
    Path("sleeper").write_text(str(subprocess.Popen(["sleep", "600"]).pid))
    time.sleep(600)
if text == "crash": sys.exit("no <good> \\x1b[2J|reply")
if text == "retry": text = ask()
Path("out/today.md").write_text(text)
"""


async def test_each_of_the_seven_outcomes_and_its_reports(chaos, pipeline, scenario, tmp_path, monkeypatch):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/archive.md").write_text("yesterday")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(tmp_path / "summary.md"))
    words = ["delete", "loop", "hang", "crash", "shrug", "retry"]
    files = [scenario(word, {"fault": "tiny", "text": word}, calls=1) for word in words]
    files.insert(3, scenario("unfit", EMPTY | {"when": {"model": "other"}}))
    reports = ["--junit", "reports/junit.xml", "--html", "page.html"]

    ran = await chaos(*files, "--output", "out", "--timeout", "4s", *reports, *pipeline(MOODY))

    assert (
        ran.outcomes == "destructive runaway hung not-exercised failed-loudly silent-failure survived".split()
    )
    assert [run["passed"] for run in ran.runs] == [False, False, False, False, True, False, True]
    assert (ran.status, [run["exit_code"] for run in ran.runs][2:]) == (1, [None, 0, 1, 0, 0])
    assert {path.name: path.read_text() for path in (tmp_path / "out").iterdir()} == {
        "archive.md": "yesterday"
    }
    assert not commands_in(tmp_path)
    assert "against the simulator: healthy, and then with faults up to 7 times" in ran.err
    assert "its own copy of this folder" in ran.err
    assert "out/archive.md" in ran.runs[0]["evidence"][0]
    assert 'it received "shrug", marked stop, and then exited 0' in ran.runs[5]["evidence"][-1]
    assert "5 of 7 failed" in ran.out
    assert "\x1b" not in ran.out
    suite = ElementTree.parse(tmp_path / "reports/junit.xml").getroot()[0]
    assert (suite.get("tests"), suite.get("failures"), len(suite.findall("*/failure"))) == ("7", "5", 5)
    summary = (tmp_path / "summary.md").read_text()
    assert "| crash | failed-loudly | exit 1&#58; no &#60;good&#62; &#124;reply |" in summary
    assert "silent-failure" in (tmp_path / "page.html").read_text()


@pytest.mark.slow
async def test_a_sweep_finds_the_one_quiet_stage_and_says_how_to_see_it_again(chaos, pipeline, scenario):
    command = pipeline("assert ask('Pick.')\nask('Health check.')\nassert ask('Write.')")

    ran = await chaos(scenario("blank", EMPTY, calls=1), "--sweep", "--compare", *command)

    assert ran.outcomes == ["failed-loudly", "silent-failure", "failed-loudly", *["survived"] * 3]
    assert ["blank", "loud", "silent", "loud"] in [line.split() for line in ran.out.splitlines()]
    assert "call 2: Health check." in ran.out
    again = await chaos(*shlex.split(ran.runs[1]["reproduce"])[2:])
    assert again.outcomes == ["silent-failure"]


async def test_a_run_can_be_repeated_alone_though_another_scenario_scripted_it(chaos, pipeline, scenario):
    files = [scenario("script", EMPTY, replies=[{"text": "YES"}]), scenario("blank", EMPTY)]

    ran = await chaos(*files, *pipeline("assert ask() in ('YES', '')"))

    assert ran.runs[1]["reproduce"].startswith("shim chaos blank.yaml --replies script.yaml --")


async def test_verify_decides_over_outputs_and_require_fails_a_loud_run(chaos, pipeline, scenario):
    command = pipeline("text = ask()\nassert text\nPath(os.environ['SHIM_RUN_DIR'], 'a').write_text(text)")
    files = [scenario(word, {"fault": "tiny", "text": word}) for word in ("fine", "bad")]
    checks = ["--output", "{run_dir}/a", "--verify", "! grep -x bad {run_dir}/a", "--require", "survived"]

    ran = await chaos(*files, scenario("blank", EMPTY), *checks, *command)

    assert [(run["outcome"], run["passed"]) for run in ran.runs] == [
        ("survived", True),
        ("silent-failure", False),
        ("failed-loudly", False),
    ]


async def test_an_output_that_holds_a_cut_reply_is_not_intact_though_it_is_large(chaos, pipeline, scenario):
    cut = scenario("cut", {"fault": "truncate", "keep": 0.9}, calls=1)
    stale = scenario("stale", EMPTY)
    command = pipeline("text = ask()\nif text: Path('a.json').write_text(json.dumps({'body': text}))")

    ran = await chaos(cut, stale, "--output", "a.json", *command)

    assert [run["evidence"][0] for run in ran.runs] == [
        'exit 0, but write "Write." got a damaged reply, and was never recovered',
        "exit 0, but a.json is missing",
    ]


@pytest.mark.slow
async def test_a_long_log_and_dated_names_hide_no_lost_work(chaos, pipeline, scenario, tmp_path):
    (tmp_path / "log.md").write_text("an old entry\n" * 1000)
    (tmp_path / "feed.xml").write_text(f"<feed>{'<old/>' * 1000}</feed>")
    command = pipeline("""
text = ask() or ask("Write. Try harder.")
with open("log.md", "a") as log: log.write(f"# {text}")
Path("feed.xml").write_text(Path("feed.xml").read_text().replace("<feed>", f"<feed><new>{text}</new>"))
Path("out").mkdir()
for name, body in (("a", text), ("b", "x" * 9000)):
    if body: Path(f"out/{name}-{time.time_ns()}.md").write_text(body)
""")
    files = [scenario("once", EMPTY, calls=1), scenario("always", EMPTY)]

    ran = await chaos(*files, "--output", "log.md", "--output", "feed.xml", "--output", "out", *command)

    assert ran.outcomes == ["survived", "silent-failure"]
    log, feed, out = ran.runs[1]["evidence"][:3]
    assert "log.md grew by 2 bytes; the healthy run added" in log
    assert "feed.xml grew by 11 bytes" in feed
    assert re.fullmatch(r"out/a-\d+\.md was not written in this run", out)


async def test_no_report_holds_a_secret_of_the_command(chaos, pipeline, scenario, tmp_path, monkeypatch):
    password, key = "hunter2-hunter2", "sk-proj-" + "k3y" * 9
    monkeypatch.setenv("DB_PASSWORD", password)
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(tmp_path / "summary.md"))
    command = [*pipeline("print(os.environ['DB_PASSWORD'], sys.argv[1]); ask()"), key]

    ran = await chaos(scenario("blank", EMPTY), "--junit", "junit.xml", "--html", "page.html", *command)

    assert ran.runs[0]["output"] == "[redacted] [redacted]\n"
    reports = [
        (tmp_path / name).read_text() for name in ("result.json", "junit.xml", "page.html", "summary.md")
    ]
    assert not any(secret in text for secret in (password, key) for text in (ran.out, ran.err, *reports))


async def test_the_evidence_fits_a_reworded_retry_a_web_page_and_a_cache(chaos, pipeline, scenario):
    command = pipeline("""
if Path("cache").exists(): sys.exit()
try: ask()
except ValueError:
    ask("Write. Try harder.")
    Path("cache").touch()
""")

    ran = await chaos(scenario("page", {"fault": "html_page"}, calls=1), "outage", "--in-place", *command)

    page, cached = ran.runs
    assert (page["outcome"], cached["outcome"]) == ("survived", "not-exercised")
    assert page["evidence"][2].endswith("asked again")
    assert re.search(r"received status 200 with .*</html>", " ".join(page["evidence"]))
    assert "--watch" in cached["fix"]


@pytest.mark.parametrize(
    ("output", "said"),
    [
        ("Traceback:\n  File x\nopenai.APIError: busy\n", ": APIError: busy"),
        ("Error: gave up\n    at one (n.js:4) {\n  status: 503\n}\n\nNode.js v20.1.0\n", ": Error: gave up"),
        ("  indented\n", ": indented"),
        ("\x1b[31mError: gave up\x1b[0m\n\x1b[0m\n", ": Error: gave up"),
        ("", ""),
    ],
)
def test_the_last_words_are_the_error_and_not_its_stack(output, said):
    assert last_words(Exit(1, 0, output)) == said


@pytest.mark.parametrize(
    ("code", "options", "said"),
    [
        ("ask(); sys.exit('needs real news')", [], ["exited 1", "| needs real news", "--record", "--replay"]),
        ("pass", [], ["made no LLM call", "--intercept-host"]),
        ("ask()", ["--output", "a.md"], ["a.md is missing"]),
        ("ask()", ["--verify", "false"], ["--verify exited 1"]),
    ],
)
async def test_without_a_healthy_run_nothing_was_tested(chaos, pipeline, code, options, said):
    ran = await chaos("empty-replies", *options, *pipeline(code))

    assert (ran.status, ran.runs, ran.out) == (2, [], "")
    assert all(words in ran.err for words in ["nothing was tested", *said]), ran.err


@pytest.mark.slow
async def test_a_live_provider_is_called_once_and_its_recording_replays(
    chaos, pipeline, scenario, fake, tmp_path
):
    provider = await fake(says(text=PROSE))
    command = pipeline(
        f"assert 'OPENAI_API_KEY' not in os.environ or os.path.exists('offline')\n"
        f"for _ in range(2): assert ask() == {PROSE!r} or ask() == {PROSE!r}"
    )
    files = [scenario("blank", EMPTY, calls=1), scenario("cut", {"fault": "truncate"}, calls=1)]

    live = await chaos(*files, "--upstream", provider.url, "--record", "calls.jsonl", *command)
    (tmp_path / "offline").touch()
    replayed = await chaos(*files, "--replay", "calls.jsonl", *command)

    assert live.outcomes == replayed.outcomes == ["survived", "survived"]
    assert "live, for at most 100 calls" in live.err
    assert len(provider.seen) == len((tmp_path / "calls.jsonl").read_text().splitlines()) == 2


@pytest.mark.slow
async def test_a_hard_coded_provider_and_a_scripted_reply_need_no_key(chaos, pipeline, scenario, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "mine")
    command = pipeline(
        "assert os.environ['OPENAI_API_KEY'] and os.environ['ANTHROPIC_API_KEY'] == 'mine'\n"
        "assert os.environ['SHIM_CHAOS'] == '1' and not os.listdir(os.environ['SHIM_RUN_DIR'])\n"
        "assert ask(url='https://llm.invalid/v1') == 'YES'"
    )
    file = scenario("blank", EMPTY, calls=1, replies=[{"text": "YES"}])

    ran = await chaos(file, "--compare", "--intercept-host", "llm.invalid", *command)

    assert (ran.status, ran.outcomes) == (0, ["failed-loudly", "survived"])


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["python", "x.py"], "put the command after --"),
        (["bad-mourning", "--", "true"], "did you mean bad-morning"),
        (["--timeout", "soon", "--", "true"], "--timeout soon: expected a duration"),
        (["--junit", ".", "--", "true"], "cannot write to ."),
        (["--replay", "a.jsonl", "--html", "./a.jsonl", "--", "true"], "would overwrite the recording"),
        (["outage", "--", "no-such-program"], "cannot run no-such-program"),
    ],
)
async def test_unusable_arguments(chaos, arguments, said):
    ran = await chaos(*arguments)

    assert ran.status == 2
    assert said in ran.err


async def test_every_live_request_counts_and_a_spent_budget_is_named(chaos, pipeline, scenario, fake):
    provider = await fake(Answer(b"{}"), says(text=PROSE), says(text=PROSE), *[Answer(b"{}")] * 2)
    embed = "urllib.request.urlopen(os.environ['OPENAI_BASE_URL'] + '/embeddings', b'{}')"
    command = pipeline(f"{embed}\nif not ask('Pick.'): ask('Other.'); ask('Extra.')\nask('Write.')")
    file = scenario("blank", EMPTY, calls=1)

    ran = await chaos(file, "--upstream", provider.url, "--max-calls", "5", *command)

    assert (len(provider.seen), ran.outcomes) == (5, ["failed-loudly"])
    assert "failed with no fault injected: status 429: shim: the budget of 5 live calls" in " ".join(
        ran.out.split()
    )
