import asyncio
import os
import re
import resource
import shutil
import signal
from pathlib import Path

import pytest

from shim.chaos.workspace.workspace import Workspace
from shim.errors import UsageError

WRECKER = """
if not ask():
    Path("notes.md").unlink()
    Path("pid.tmp").write_text(str(os.getpid()))
    Path("pid.tmp").rename("pid")
    time.sleep(60)
"""


def tree(folder):
    return {
        path: (
            path.lstat().st_mode,
            path.readlink() if path.is_symlink() else path.is_file() and path.read_bytes(),
        )
        for path in folder.rglob("*")
    }


def test_whatever_a_run_does_is_undone(tmp_path):
    (tmp_path / "site/old").mkdir(parents=True)
    for name in ("site/a", "site/b", "site/old/c", "outside"):
        (tmp_path / name).write_text(name)
    (tmp_path / "site/a").chmod(0o640)
    (tmp_path / "site/link").symlink_to("../outside")
    before = tree(tmp_path)

    with Workspace([tmp_path / "site", tmp_path / "new/deep/file"]) as watched:
        for _ in range(2):
            (tmp_path / "site/link").write_text("through the link")
            (tmp_path / "site/a").chmod(0o777)
            (tmp_path / "site/b").unlink()
            (tmp_path / "site/b").mkdir()
            shutil.rmtree(tmp_path / "site/old")
            (tmp_path / "new/deep").mkdir(parents=True)
            (tmp_path / "new/deep/file").touch()
            assert watched.removed() == {str(tmp_path / "site/old/c")}
            watched.restore()
            assert tree(tmp_path) == before
            assert not list(watched.written(tmp_path / "site"))


def test_a_databases_journals_go_with_it(tmp_path):
    (tmp_path / "app.db").write_text("mine")
    (tmp_path / "app.db-wal").write_text("my last writes")
    before = tree(tmp_path)

    with Workspace([tmp_path / "app.db"]) as watched:
        for ending in ("-wal", "-shm", "-journal"):
            (tmp_path / f"app.db{ending}").write_text("the run's")
        watched.restore()

    assert tree(tmp_path) == before


def test_a_restore_needs_no_room_to_set_aside(tmp_path):
    report = tmp_path / "report.md"
    report.write_text("mine")
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)

    with Workspace([report]) as watched:
        report.write_text("x" * (9 << 20))
        resource.setrlimit(resource.RLIMIT_FSIZE, (8 << 20, usual[1]))
        try:
            watched.restore()
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, usual)

    assert report.read_text() == "mine"
    assert watched.set_aside.endswith("had no room to set aside report.md")


def test_two_runs_cannot_watch_the_same_files(tmp_path):
    with Workspace([tmp_path]), pytest.raises(UsageError, match="another shim chaos is watching"):
        Workspace([tmp_path / "a"]).__enter__()


@pytest.fixture
async def wrecking(command, pipeline, scenario, tmp_path):
    """A chaos run whose pipeline has just removed the user's notes."""
    (tmp_path / "notes.md").write_text("mine")
    file = scenario("blank", {"fault": "empty"})
    process = await command(
        "chaos", file, "--in-place", "--watch", "notes.md", *pipeline(WRECKER), cwd=tmp_path
    )
    async with asyncio.timeout(60):
        while not (tmp_path / "pid").exists():
            await asyncio.sleep(0.02)
    return process


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
async def test_an_interrupt_restores_the_files(wrecking, tmp_path, number):
    wrecking.send_signal(number)

    assert await wrecking.wait() == -number
    assert (tmp_path / "notes.md").read_text() == "mine"
    with pytest.raises(ProcessLookupError):
        os.kill(int((tmp_path / "pid").read_text()), 0)


async def test_after_a_kill_the_next_run_says_where_the_backup_is(wrecking, chaos, pipeline, tmp_path):
    wrecking.kill()
    await wrecking.wait()

    ran = await chaos("blank.yaml", *pipeline("ask()"))

    backup = re.search(r"an earlier run was killed; .* are in (.+)", ran.err)[1]
    assert Path(backup + str(tmp_path.resolve()), "notes.md").read_text() == "mine"
