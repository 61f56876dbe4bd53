"""What a run finds in its throwaway world, and what it is kept from."""

import json
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from shim.chaos.fence.fence import this_kernel
from shim.chaos.workspace.layout import OF_THE_FOLDER, OF_THE_HOME
from tests.chaos.conftest import PRELUDE

pytestmark = pytest.mark.slow  # test_untouched.py stands for these in the quick set

fenced = pytest.mark.skipif(bool(this_kernel().unprotected), reason="this machine has no whole fence")

# Runs the rest of its arguments as a kernel would that lacks those system calls.
WITHOUT = """
import errno, os, sys, pyseccomp
rules = pyseccomp.SyscallFilter(pyseccomp.ALLOW)
for name in sys.argv[1].split():
    rules.add_rule(pyseccomp.ERRNO(errno.ENOSYS), name)
rules.load()
os.execv(sys.executable, [sys.executable, "-m", "shim", *sys.argv[2:]])
"""


@pytest.fixture
def blank(scenario):
    return [scenario("blank", {"fault": "empty"}), "--no-intercept"]


@pytest.fixture
def elsewhere(tmp_path_factory):
    return tmp_path_factory.mktemp("elsewhere")


def write(path, text="mine"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def crowd(folder, room=OF_THE_HOME):
    """Makes a folder too large to copy."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "model.bin").open("wb") as file:
        file.truncate(room.bytes + 1)
    return folder


def files(folder):
    return {path: path.stat().st_size for path in folder.rglob("*")}


async def test_every_run_starts_from_the_users_files_and_leaves_them(chaos, pipeline, blank, tmp_path, home):
    write(tmp_path / "count", "1")
    write(home / ".config/app/settings", "2")
    write(tmp_path.parent / f"{tmp_path.name}-data/input", "3")
    before = files(home)
    command = pipeline(f"""
import tempfile
places = [Path("count"), Path.home() / ".config/app/settings", Path("../{tmp_path.name}-data/input")]
print([place.read_text() for place in places], os.listdir(tempfile.gettempdir()))
for place in (*places[:2], Path.home() / "new", Path(tempfile.gettempdir(), "new")):
    place.write_text(ask())
""")

    ran = await chaos(*blank, *command)

    assert ran.runs[0]["output"] == "['1', '2', '3'] []\n", ran.err
    assert (tmp_path / "count").read_text() == "1"
    assert files(home) == before


@fenced
async def test_a_write_into_a_large_cache_lands_in_the_runs_own(chaos, pipeline, blank, home, tmp_path):
    cache = crowd(home / ".cache/app")
    for shard in "abcde":
        write(crowd(cache / shard) / "index")
    with closing(sqlite3.connect(crowd(home / ".local/share/app") / "log.db")) as database:
        database.executescript("create table said(text); insert into said values('mine')")
    before = files(home)
    command = pipeline("""
import sqlite3
text = ask()
for shard in "abcde":
    with open(Path.home() / ".cache/app" / shard / "index", "r+") as index:
        assert index.read() == "mine"
        index.write(text)
database = sqlite3.connect(Path.home() / ".local/share/app/log.db")
database.execute("insert into said values(?)", [text])
database.commit()
print(len(database.execute("select * from said").fetchall()), (Path.home() / ".cache/app/model.bin").exists())
""")

    ran = await chaos(*blank, "--record", "calls.jsonl", *command)

    assert (ran.outcomes, ran.runs[0]["output"]) == (["silent-failure"], "2 True\n"), ran.err
    assert files(home) == before
    assert len((tmp_path / "calls.jsonl").read_text().splitlines()) == 1


@fenced
@pytest.mark.parametrize("jobs", ["1", "2"])
async def test_a_write_that_only_a_fault_causes_is_no_loud_failure(chaos, pipeline, scenario, home, jobs):
    crowd(home / "logs")
    names = [scenario(name, {"fault": "empty"}) for name in "ab"]
    command = pipeline("print(ask() or (Path.home() / 'logs/errors').write_text('none'))")
    ran = await chaos(*names, "--no-intercept", "--jobs", jobs, *command)
    assert ran.outcomes == ["silent-failure"] * 2, ran.err
    assert not (home / "logs/errors").exists()


@fenced
async def test_a_large_folder_can_be_deleted_and_a_tokenisers_cache_read(
    chaos, pipeline, blank, tmp_path, elsewhere, monkeypatch
):
    crowd(tmp_path / "index", OF_THE_FOLDER)
    words = write(elsewhere / "data-gym-cache/words")
    monkeypatch.setenv("TMPDIR", str(elsewhere))
    command = pipeline("""
import shutil, tempfile
words = Path(tempfile.gettempdir(), "data-gym-cache/words")
shutil.rmtree("index")
print(words.read_text())
words.write_text(ask())
""")
    ran = await chaos(*blank, *command)
    assert (ran.outcomes, ran.runs[0]["output"]) == (["silent-failure"], "mine\n"), ran.err
    assert (words.read_text(), (tmp_path / "index/model.bin").exists()) == ("mine", True)


@fenced
async def test_whole_paths_in_settings_lead_into_the_copy(chaos, pipeline, blank, tmp_path, home, elsewhere):
    report = write(tmp_path / "out/report.md")
    write(tmp_path / ".env", f"{tmp_path}/out")
    write(home / ".config/app/rc", f"{elsewhere}/cache")
    command = pipeline("""
for settings in (Path(".env"), Path.home() / ".config/app/rc"):
    os.makedirs(settings.read_text(), exist_ok=True)
    Path(settings.read_text(), "report.md").write_text(ask())
""")

    ran = await chaos(*blank, "--output", "out", *command)

    assert "out/report.md has 0 bytes" in " ".join(ran.runs[0]["evidence"]), ran.err
    assert (report.read_text(), list(elsewhere.iterdir())) == ("mine", [])
    assert "set aside" not in ran.err


@pytest.mark.parametrize("style", ["path", "finder"])
async def test_an_editable_install_loads_from_the_copy(chaos, blank, tmp_path, style):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / ".venv"], check=True)
    (packages,) = tmp_path.glob(".venv/lib/*/site-packages")
    code = PRELUDE + "Path(__file__).resolve().with_name('out').write_text(ask()); print(sys.greeting)"
    write(tmp_path / "src/app/__init__.py", code)
    write(packages / "sitecustomize.py", "import sys; sys.greeting = 'my own'")
    write(packages / "app.pth", str(tmp_path / "src") if style == "path" else "import __editable___app")
    finder = f"""
import importlib.util, sys
class Finder:
    @staticmethod
    def find_spec(name, path=None, target=None):
        if name == "app":
            return importlib.util.spec_from_file_location(name, "{tmp_path}/src/app/__init__.py")
sys.meta_path.append(Finder)
"""
    write(packages / "__editable___app.py", finder)

    ran = await chaos(*blank, "--output", "src/app/out", "--", ".venv/bin/python", "-c", "import app")

    assert (ran.outcomes, ran.runs[0]["output"]) == (["silent-failure"], "my own\n"), ran.err
    assert "set aside" not in ran.err
    assert not (tmp_path / "src/app/out").exists()


async def test_a_project_manager_is_told_the_projects_own_environment(chaos, pipeline, blank, tmp_path):
    pipeline("print(os.environ['VIRTUAL_ENV'], os.environ['UV_NO_SYNC']); ask()")
    write(tmp_path / ".venv/pyvenv.cfg")
    script = f'#!/bin/sh\n[ $1 = env ] && echo "/envs/$(pwd -P | cksum)" || {sys.executable} pipeline.py'
    write(tmp_path / "poetry", script).chmod(0o700)
    own = subprocess.run(["./poetry", "env"], cwd=tmp_path, capture_output=True, text=True).stdout.strip()
    ran = await chaos(*blank, "--", "./poetry", "run")
    assert ran.runs[0]["output"] == f"{own} 1\n", ran.err


async def test_a_run_has_its_own_servers_and_processes(chaos, pipeline, scenario):
    command = pipeline("""
import http.server, multiprocessing, socket, threading
class Echo(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        self.send_response(200); self.end_headers()
        self.wfile.write(self.rfile.read(int(self.headers["Content-Length"])))
if __name__ == "__main__":
    server = http.server.HTTPServer(("127.0.0.1", 0), Echo)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    socket.create_connection(server.server_address).close()
    echoed = urllib.request.urlopen(f"http://localhost:{server.server_port}", b"echoed").read()
    with multiprocessing.Manager() as manager, multiprocessing.Pool(1) as pool:
        print(echoed.decode(), manager.list(pool.map(len, ["ab"])), file=open("/dev/stdout", "w"))
    print(ask(), file=sys.stderr)
""")
    ran = await chaos(scenario("usage", {"fault": "drop_usage"}), *command)
    assert "echoed [2]" in ran.runs[0]["output"], ran.err
    assert ran.runs[0]["withheld"] == []


@fenced
async def test_a_failed_healthy_run_gives_the_flags_that_mend_it(chaos, pipeline, blank, elsewhere):
    archive = write(elsewhere / "latest.md")
    with (
        socket.create_server(("127.0.0.1", 0)) as database,
        socket.create_server(str(elsewhere / "s"), family=socket.AF_UNIX) as daemon,
    ):
        port = database.getsockname()[1]
        command = pipeline(f"""
import socket
steps = [
    lambda: Path("{archive}").write_text(ask()),
    lambda: socket.create_connection(("localhost", {port})),
    lambda: socket.socket(socket.AF_UNIX).connect("{daemon.getsockname()}"),
]
failed = 0
for step in steps:
    try: step()
    except OSError: failed = 1
sys.exit(failed)
""")
        refused = await chaos(*blank, *command)
        flags = refused.err.partition("If it needs that, add: ")[2].splitlines()[0].split()
        allowed = await chaos(*blank, *flags, *command)

    assert refused.status == 2
    assert f"refused a write to {archive}\n  refused a connection to 127.0.0.1:{port}\n" in refused.err
    assert flags[:4] == ["--watch", str(archive), "--allow-host", f"127.0.0.1:{port}"]
    assert flags[-2:] == ["--allow-host", str(elsewhere / "s")]
    assert allowed.outcomes == ["silent-failure"], allowed.err
    assert archive.read_text() == "mine"


@fenced
async def test_what_was_withheld_is_listed(chaos, pipeline, scenario, elsewhere, tmp_path):
    command = pipeline(f"""
text = ask()
urllib.request.urlopen("http://hooks.example.com/send", text.encode())
if not text:
    urllib.request.urlopen("http://pager.example.com/", b"help")
    Path("{write(elsewhere / "old.md")}").unlink()
""")
    ran = await chaos(scenario("blank", {"fault": "empty"}), *command)
    assert "kept back 1 POST to hooks.example.com\nkept back 1 POST to pager.example.com, in blank" in ran.out
    assert f"`--watch {elsewhere}/old.md` allows that" in " ".join(ran.out.split())
    assert not json.loads((tmp_path / "result.json").read_text())["healthy"]["hollow"]


@fenced
@pytest.mark.parametrize("is_inside", [False, True])
async def test_an_output_by_its_whole_path_is_restored_under_jobs(
    chaos, pipeline, scenario, tmp_path, elsewhere, is_inside
):
    report = write((tmp_path if is_inside else elsewhere) / "out/report.md")
    neighbour = write(report.with_name("notes.md"))
    names = [scenario("blank", {"fault": "empty"}), scenario("usage", {"fault": "drop_usage"})]
    command = pipeline(f"""
assert Path("{report}").read_text() == "mine"
Path("{report}.tmp").write_text(ask())
os.replace("{report}.tmp", "{report}")
try: Path("{neighbour}").write_text("made up")
except PermissionError: pass
""")

    ran = await chaos(*names, "--no-intercept", "--jobs", "2", "--output", report, *command)

    assert ran.outcomes == ["silent-failure", "survived"], ran.err
    assert [run["basis"] for run in ran.runs] == ["output", "output"]
    assert {path.name: path.read_text() for path in report.parent.iterdir()} == dict.fromkeys(
        ["report.md", "notes.md"], "mine"
    )


@fenced
@pytest.mark.parametrize(
    ("lacking", "said", "archived"),
    [
        ("landlock_create_ruleset", "the fence lacks Landlock", "mine"),
        ("seccomp", "the fence lacks a seccomp listener", "mine"),
        ("landlock_create_ruleset seccomp", "this system has no fence", ""),
    ],
)
async def test_an_old_kernel_keeps_the_copies_and_says_what_it_lacks(
    command, pipeline, blank, tmp_path, home, elsewhere, lacking, said, archived
):
    mine = [write(tmp_path / "brief.md"), write(home / ".cache/app/reply"), write(tmp_path / "out/a")]
    archive = write(elsewhere / "latest.md")
    program = pipeline(f"""
for path in ("brief.md", Path.home() / ".cache/app/reply", "{mine[2]}", "{archive}"):
    try: Path(path).write_text(ask())
    except PermissionError: pass
""")
    old_kernel = [sys.executable, "-c", WITHOUT, lacking]

    process = await command("chaos", *blank, "--watch", "out", *program, program=old_kernel, cwd=tmp_path)
    out, err = await process.communicate()

    assert b"silent-failure" in out, err
    (line,) = [line for line in err.decode().splitlines() if "unprotected" in line]
    assert said in line
    assert [path.read_text() for path in (*mine, archive)] == ["mine", "mine", "mine", archived]


async def test_in_place_has_no_copy_and_no_fence(chaos, pipeline, blank, tmp_path, elsewhere):
    command = pipeline(f"for p in ('runs', '{elsewhere}/runs'): open(p, 'a').write('x')\nask()")
    await chaos(*blank, "--in-place", *command)
    assert [Path(folder, "runs").read_text() for folder in (tmp_path, elsewhere)] == ["xxx", "xxx"]
    for flags in (["--isolate"], ["--jobs", "2"]):
        ran = await chaos(*blank, "--in-place", *flags, *command)
        assert (ran.status, "cannot go with" in ran.err) == (2, True)
    assert (tmp_path / "runs").read_text() == "xxx"
