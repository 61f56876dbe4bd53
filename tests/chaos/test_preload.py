import os
import sys
from pathlib import Path

import pytest

from shim.chaos.preload.forks import program_of
from shim.errors import UsageError
from tests.chaos.conftest import PRELUDE

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="--preload needs Linux")

SAYS_SO = "import os, sys; print('importing', file=sys.stderr)\n"
PROGRAM = """
import heavy, own
try:
    text = ask()
except OSError as error:
    sys.exit(f"{sys.argv[1:]} {error.code} {own.__file__ == os.path.abspath('own.py')}")
Path(os.environ["SHIM_RUN_DIR"], "brief.md").write_text(text)
"""


@pytest.fixture
def app(tmp_path, tmp_path_factory, monkeypatch):
    """A program with its own module and an installed one, which says when it is imported."""

    def write(installed="", program=PROGRAM):
        base = tmp_path_factory.mktemp("user")
        packages = base / f"lib/python3.{sys.version_info.minor}/site-packages"
        packages.mkdir(parents=True)
        (packages / "heavy.py").write_text(SAYS_SO + installed)
        (tmp_path / "own.py").write_text("")
        (tmp_path / "app.py").write_text(PRELUDE + program)
        monkeypatch.setenv("PYTHONUSERBASE", str(base))
        monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(packages), str(Path(__file__).parents[2])]))

    return write


@pytest.mark.slow
@pytest.mark.parametrize("start", [["app.py"], ["-u", "-m", "app"]])
async def test_runs_are_forks_with_their_own_folder_output_and_status(chaos, app, scenario, start):
    app()
    names = [
        scenario("down", {"fault": "http_error", "status": 503}),
        scenario("blank", {"fault": "empty"}),
        scenario("slow", {"fault": "stall", "lasts": 0.01}),
    ]
    ran = await chaos(*names, "--preload", "--jobs", "2", "--no-intercept", "--", sys.executable, *start, "x")
    assert ran.outcomes == ["failed-loudly", "silent-failure", "survived"], ran.err
    assert ran.runs[0]["evidence"][0] == "exit 1: ['x'] 503 True"
    assert "importing" in ran.err  # the healthy run's output
    assert not any("importing" in run["output"] for run in ran.runs)
    assert "--preload" not in ran.runs[1]["reproduce"]


@pytest.mark.slow
async def test_a_fork_that_hangs_is_ended(chaos, app, scenario):
    app()
    name = scenario("stuck", {"fault": "stall"})
    ran = await chaos(name, "--preload", "--timeout", "2", "--", sys.executable, "app.py")
    assert ran.outcomes == ["hung"], ran.err


@pytest.mark.slow
@pytest.mark.parametrize(
    ("installed", "program", "why"),
    [
        ("os.environ['SHIM_RUN_DIR']", PROGRAM, "an import reads $SHIM_RUN_DIR, which differs between runs"),
        ("log = open('/dev/zero')", PROGRAM, "an import keeps /dev/zero open"),
        (
            "import threading, time; threading.Thread(target=time.sleep, args=[60], daemon=True).start()",
            PROGRAM,
            "an import starts a thread",
        ),
        (
            "os.getenv('MODE')",
            "os.environ['MODE'] = 'a'" + PROGRAM,
            "the program sets $MODE, which an import reads",
        ),
        ("", PROGRAM + "os._exit(0)", "the program ends without Python's own clean-up"),
        (
            "first = os.getpid()",
            PROGRAM + "if heavy.first == os.getpid(): Path('out.md').write_text(text)",
            "in a fork, the command did not write out.md",
        ),
        (
            "first = os.getpid()",
            PROGRAM + "if heavy.first == os.getpid(): print(text)",
            'in a fork, the sound reply to ask.write "Write." did not reach stdout',
        ),
        (
            "os.getenv('MODE')",
            "os.environ['MODE'] = 'a'" + PROGRAM + "del os.environ['MODE']",
            "the program sets $MODE, which an import reads",
        ),
        ("out = os.dup(1)", PROGRAM, "an import keeps /dev/null open"),
        ("import own", PROGRAM, "an import loads own, which the program has its own version of"),
        (
            "import tempfile; cache = tempfile.TemporaryDirectory()",
            PROGRAM,
            "an import makes a temporary file or folder",
        ),
    ],
)
async def test_runs_start_anew_where_a_fork_would_differ(chaos, app, scenario, installed, program, why):
    app(installed, program)
    name = scenario("blank", {"fault": "empty"})
    ran = await chaos(name, "--preload", "--jobs", "2", "--no-intercept", "--", sys.executable, "app.py")
    assert f"--preload is off, and each run starts anew: {why}" in " ".join(ran.err.split())
    assert ran.outcomes == ["silent-failure"]


@pytest.mark.slow
async def test_imports_see_the_arguments_and_the_script_its_whole_path(chaos, app, scenario):
    program = """
import heavy
assert os.path.isabs(__file__)
text = ask()
print(text if heavy.careless else text or ask())
"""
    app("import sys; careless = '--careless' in sys.argv[1:2]", program)
    name = scenario("blank", {"fault": "empty"}, calls=1)
    ran = await chaos(name, "--preload", "--no-intercept", "--", sys.executable, "app.py", "--careless")
    assert ran.outcomes == ["silent-failure"], ran.err
    assert "importing" not in ran.runs[0]["output"]


@pytest.mark.slow
async def test_an_import_that_keeps_its_folder_and_home_has_those_of_its_job(chaos, app, scenario, tmp_path):
    program = """
import heavy
if not (text := ask()):
    Path(heavy.here, "old.md").unlink(missing_ok=True)
print(text or ask())
"""
    app("here = os.getcwd(); home = os.environ['HOME']", program)
    (tmp_path / "old.md").write_text("mine")
    names = [scenario(name, {"fault": "empty"}, calls=1) for name in "ab"]
    flags = ["--preload", "--jobs", "2", "--watch", "old.md", "--no-intercept"]
    ran = await chaos(*names, *flags, "--", sys.executable, "app.py")
    assert ran.outcomes == ["destructive"] * 2, ran.err
    assert "--preload is off" not in ran.err


def test_a_script_names_its_own_python(tmp_path):
    script = tmp_path / "tool"
    script.write_text("#!/usr/bin/env python3\n")
    script.chmod(0o700)
    assert program_of(["./tool", "-v"], tmp_path) == (["/usr/bin/env", "python3"], [str(script), "-v"])


@pytest.mark.parametrize(
    "command", ["sh -c true", "python -c pass", "python", "python gone.py", "no-such-tool"]
)
def test_other_commands_are_refused(command, tmp_path):
    with pytest.raises(UsageError, match="--preload needs `python SCRIPT`"):
        program_of(command.split(), tmp_path)
