import json
import os
import shutil
import time
from pathlib import Path

import pytest

from shim.chaos.workspace.workspace import Workspace


@pytest.fixture(autouse=True)
def state(tmp_path_factory, tmp_path, monkeypatch):
    folder = tmp_path_factory.mktemp("state")
    monkeypatch.setenv("XDG_STATE_HOME", str(folder))
    monkeypatch.chdir(tmp_path)
    return folder / "shim"


def write(*names, text=None):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text or name)


def read(name):
    return Path(name).read_text()


def kept(state):
    return sorted(path.read_text() for path in state.glob("set-aside/**/*") if path.is_file())


def test_what_lies_behind_links_is_seen_and_restored():
    write("out/a", "disk/one/old", "disk/two/older")
    links = {
        "out/one": "../hop",
        "hop": "./disk/one/",
        "disk/one/two": "../two",
        "disk/two/back": "../../out",
    }
    links |= {"out/nowhere": "../made", "out/cycle": "cycle", "out/up": "..", "watched": "out"}
    for name, target in links.items():
        Path(name).symlink_to(target)

    with Workspace([Path("watched")]) as watched:
        write("out/one/two/older", "out/nowhere", text="the run's")
        assert sorted(map(str, watched.written(Path("watched")))) == ["nowhere", "one/two/older"]
        for name in ("out/one/old", *links):
            Path(name).unlink()
        watched.restore()

    assert {name: os.readlink(name) for name in links} == links  # noqa: PTH115
    assert [read("disk/one/old"), read("disk/two/older")] == ["disk/one/old", "disk/two/older"]
    assert not Path("made").exists()
    assert any("out/up leads to is not restored" in notice for notice in watched.notices)


@pytest.mark.parametrize("watch", ["out", "out/sub/a"])
def test_a_restore_does_not_go_through_a_link_that_took_a_folders_place(watch):
    write("out/sub/a", "elsewhere/a")
    with Workspace([Path(watch), Path("out/sub/a")]) as watched:
        shutil.rmtree("out/sub")
        Path("out/sub").symlink_to("../elsewhere")
        watched.restore()

    assert [read("out/sub/a"), read("elsewhere/a")] == ["out/sub/a", "elsewhere/a"]


@pytest.mark.parametrize("removed", [["out/a"], ["out/a", "out/b"]])
def test_hard_links_are_joined_again(removed, state):
    write("out/a")
    os.link("out/a", "out/b")
    os.link("out/a", "outside")
    with Workspace([Path("out")]) as watched:
        for _ in range(2):
            assert not list(watched.written(Path("out")))
            write("out/a", text="in place")
            for name in removed:
                Path(name).unlink()
            write("out/a", text="a new file")
            watched.restore()

    assert read("outside") == "out/a"
    assert set(kept(state)) == {"a new file", "in place"}
    assert Path("outside").samefile("out/a")
    assert Path("outside").samefile("out/b")


def test_modes_empty_folders_and_pipes_come_back():
    write("out/locked/a", "out/folder/b")
    Path("out/empty").mkdir(0o750)
    os.mkfifo("out/pipe")
    Path("out/to-pipe").symlink_to("pipe")
    Path("out/locked/a").chmod(0o400)
    Path("out/locked").chmod(0o500)
    modes = {path: path.lstat().st_mode for path in Path().rglob("*")}
    with Workspace([Path("out")]) as watched:
        Path("out/locked").chmod(0o700)
        shutil.rmtree("out")
        write("out/folder", "out/pipe", "out/locked/new")
        os.mkfifo("out/locked/a")
        Path("out/locked/new").chmod(0)
        Path("out/locked").chmod(0)
        watched.restore()

    assert {path: path.lstat().st_mode for path in Path().rglob("*")} == modes


def test_each_version_that_a_restore_undoes_is_set_aside_once(state):
    write("notes", "touched")
    with Workspace([Path()]) as watched:
        for run in range(3):
            write("brief", "touched")
            if run == 1:
                write("notes", text="an edit")
            watched.restore()

    [folder] = state.glob("set-aside/*")
    assert kept(state) == ["an edit", "brief"]
    assert read(f"{folder}/run-2{Path.cwd()}/notes") == "an edit"
    assert watched.set_aside == (
        f"set aside 2 changed files (changed in one run only: notes) for up to 7 days in {folder}"
    )


def test_large_ordinary_output_does_not_pile_up(state, monkeypatch):
    monkeypatch.setattr("shim.chaos.workspace.backup.ONE_CHAOS_BYTES", 1)
    with Workspace([Path()]) as watched:
        for run in range(5):
            write("video", text=f"video {run}")
            if run in (2, 3):
                write("notes", text=f"notes {run}")
            watched.restore()

    assert kept(state) == ["notes 2", "notes 3", "video 0", "video 4"]


@pytest.mark.parametrize(("limit", "left"), [(1 << 30, ["2", "3"]), (1, ["3"])])
def test_what_was_set_aside_expires(state, monkeypatch, limit, left):
    monkeypatch.setattr("shim.chaos.workspace.backup.STORE_BYTES", limit)
    for name, days in {"1": 7.1, "2": 6.9, "3": 0.9}.items():
        write(f"{state}/set-aside/{name}/file", text=name)
        os.utime(state / "set-aside" / name, (0, time.time() - days * 86400))

    with Workspace([]):
        assert kept(state) == left


def test_version_control_is_left_alone_and_never_lost(state):
    write(".git/HEAD", "gone/.git/HEAD", "hurt/.hg/store")
    with Workspace([Path()]) as watched:
        write(".git/HEAD", ".git/objects/new", text="a commit")
        assert not list(watched.written(Path()))
        shutil.rmtree("gone")
        Path("hurt/.hg/store").unlink()
        write("clone/.git/HEAD")
        assert watched.removed() == {str(Path.cwd() / "gone/.git")}
        watched.restore()

    assert read(".git/HEAD") == read(".git/objects/new") == "a commit"
    assert read("gone/.git/HEAD") == "gone/.git/HEAD"
    assert not Path("clone").exists()
    assert kept(state) == ["clone/.git/HEAD", "hurt/.hg/store"]


def test_a_backup_of_the_first_release_is_found_and_never_expires(state):
    folder = state / "backups/20200101-000000-abc"
    write(f"{folder}/files{Path.cwd()}/notes")
    write(f"{folder}/watched.json", text=json.dumps({"folder": "/other", "paths": [f"{Path.cwd()}/notes"]}))
    os.utime(folder, (0, 0))

    for _ in range(2):
        with Workspace([Path()]) as watched:
            assert watched.notices[0].endswith(f"before it are in {folder}/files")
