from pathlib import Path

import pytest

from shim.chaos.workspace import layout
from shim.chaos.workspace.copy import Copy
from shim.chaos.workspace.layout import Layout, Size


@pytest.fixture
def project(tmp_path, monkeypatch):
    folder = tmp_path / "my project"
    folder.mkdir()
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def copy_of(tmp_path_factory):
    def make(plan, watched=()):
        copy = Copy(plan, tmp_path_factory.mktemp("copy") / "fs", watched)
        copy.prepare()
        return copy

    return make


def write(*names):
    for name in map(Path, names):
        name.parent.mkdir(parents=True, exist_ok=True)
        name.write_text("mine")


@pytest.mark.parametrize("is_fenced", [True, False])
def test_no_link_of_the_users_leads_out_of_a_copy(project, copy_of, is_fenced):
    outside = project.with_name("outside")
    write("a", outside / "b")
    Path("hard").hardlink_to(outside / "b")
    links = {"absolute": project / "a", "folder": outside, "relative": "../outside/b", "nowhere": "../c"}
    for name, target in links.items():
        Path(name).symlink_to(target)
    copy = copy_of(Layout([Path("a")], [], is_fenced), [Path("a")])
    here = copy.located(Path())

    for name in ("absolute", "hard", "folder/b", "relative", "nowhere"):
        (here / name).write_text("theirs")
    assert (here / "a").read_text() == "theirs"
    for name in ("a", "hard"):
        (here / name).unlink()
    assert copy.removed() == {str(project / "a")}
    (here / "folder").chmod(0)
    copy.prepare()

    assert [(here / name).read_text() for name in ("a", "hard", "folder/b")] == ["mine"] * 3
    assert not (here / "nowhere").exists()
    assert [file.read_text() for file in (project / "a", outside / "b")] == ["mine"] * 2
    assert not project.with_name("c").exists()


def test_paths_are_moved_wherever_they_stand(project, home, monkeypatch):
    write("app.db", "venv/pyvenv.cfg")
    alias = project.with_name("alias")
    alias.symlink_to(project)
    monkeypatch.setenv("PWD", str(alias))
    quoted = str(project).replace(" ", "%20")
    plan = Layout([], [], True)
    expected = {
        f"--out={alias}/a": f"--out=/copy{project}/a",
        f"sqlite:///{project}/app.db?mode=rw": f"sqlite:////copy{project}/app.db?mode=rw",
        f"file://{quoted}/new": f"file:///copy{quoted}/new",
        f"{home}/.x:{project}2:{project}/venv/bin": f"/copy{home}/.x:{project}2:{project}/venv/bin",
        f"https://example.com{project}": f"https://example.com{project}",
    }
    assert {text: plan.moved(text, Path("/copy")) for text in expected} == expected


def test_what_is_too_large_is_linked_behind_a_fence_and_left_out_with_none(project, copy_of, monkeypatch):
    monkeypatch.setattr(layout, "OF_THE_FOLDER", Size(10, 1 << 20))
    write("job.py", "src/a", *(f"{name}/{n}" for name in ("data", "node_modules", "out") for n in range(20)))

    fenced = Layout([Path("out")], [], is_fenced=True)
    here = copy_of(fenced).located(Path())
    assert sorted(path.name for path in here.iterdir() if path.is_symlink()) == ["data", "node_modules"]
    assert fenced.notice == "linked, not copied: data; --watch PATH copies one"

    unfenced = Layout([Path("out")], [], is_fenced=False)
    here = copy_of(unfenced).located(Path())
    assert sorted(path.name for path in here.iterdir()) == ["job.py", "node_modules", "out", "src"]
    assert unfenced.notice == "not copied: data; --watch PATH copies one"


def test_room_is_made_once(project, copy_of, monkeypatch):
    monkeypatch.setattr(layout, "OF_THE_FOLDER", Size(1, 1 << 20))
    write("data/deep/a", "data/deep/b")
    plan = Layout([], [], True)
    copy = copy_of(plan)
    refused = {project / "data/deep/a": True}

    assert [plan.make_room(refused), plan.make_room(refused)] == [True, False]
    copy.prepare()
    copy.located(Path("data/deep/a")).write_text("theirs")
    assert Path("data/deep/a").read_text() == "mine"
