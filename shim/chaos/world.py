"""Where a job's runs take place: in a throwaway world, or with `--in-place` in the user's own.

A throwaway world has four parts:

- a copy of the user's files (`workspace/layout.py`), and a temporary folder, made as new for each run
- the fence (`fence/`), by which the kernel refuses other writes, and connections that go around shim
- the proxy's `Outside`, which reuses reads and keeps other requests back
- doors (`workspace/doors.py`): watched paths that are written for real, and restored
"""

import json
import os
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from shim.chaos import startup
from shim.chaos.command import Launch, Process, spawn
from shim.chaos.fence.fence import Fence, Kernel
from shim.chaos.plan import Plan
from shim.chaos.withheld import Withheld
from shim.chaos.workspace.copy import Copy
from shim.chaos.workspace.doors import Doors
from shim.chaos.workspace.layout import Layout
from shim.chaos.workspace.tree import remove, way_to, with_journals, written
from shim.chaos.workspace.workspace import Workspace
from shim.config.hosts import AllowedHosts
from shim.server.outside import Outside, Reads

_PROJECT_FILES = ("pyproject.toml", "setup.py")
# These name an environment after the project's path, so in a copy they would make a new, empty one.
_ASKS_FOR_ENVIRONMENT = {"poetry": ["env", "info", "--path"], "pipenv": ["--venv"]}
_UNCOMPILED = 50  # modules; past this, the packages were installed without their bytecode


def project_variables(command: Sequence[str]) -> dict[str, str]:
    """Variables that make a project's tools work in a copy. The user's own values win."""
    project = _project()
    variables = {"SHIM_PROJECT": str(project)}  # see startup/sitecustomize.py
    if (project / ".venv").exists():
        variables["UV_NO_SYNC"] = "1"  # or `uv run` builds and installs the copy, in every run
    if words := _ASKS_FOR_ENVIRONMENT.get(Path(command[0]).name):
        with suppress(OSError, subprocess.CalledProcessError):  # the healthy run then says what is wrong
            asked = subprocess.run(
                [command[0], *words], stdin=subprocess.DEVNULL, capture_output=True, check=True
            )
            variables["VIRTUAL_ENV"] = os.fsdecode(asked.stdout).strip()
    return variables


def _project() -> Path:
    """The folder of which an editable install would be made."""
    here = Path.cwd()
    for folder in (here, *here.parents):
        if any(os.path.isfile(folder / name) for name in _PROJECT_FILES):  # noqa: PTH113 - a Path may raise
            return folder
    return here


def _with_startup(variables: dict[str, str]) -> dict[str, str]:
    """Python and Node then run what is in `startup/`, and after it whatever the user had them run."""
    [folder] = startup.__path__
    places = [folder, variables.get("PYTHONPATH")]
    options = [
        f"--require {json.dumps(f'{folder}/call_sites.cjs', ensure_ascii=False)}",
        variables.get("NODE_OPTIONS"),
    ]
    return variables | {
        "PYTHONPATH": os.pathsep.join(filter(None, places)),
        "NODE_OPTIONS": " ".join(filter(None, options)),
    }


class World:
    """The user's own files and network, as with --in-place. `root` is the job's scratch folder."""

    def __init__(self, root: Path, doors: Doors) -> None:
        self.root = root
        self.doors = doors
        self.folder = Path.cwd()  # where a run starts

    def prepare(self) -> None:
        """Make it ready for the next run. It blocks."""

    @contextmanager
    def in_use(self) -> Iterator[Outside | None]:
        """Held during a run. Gives the `Outside` that answers its HTTP other than LLM calls, if any."""
        with self.doors.in_use():
            yield None

    def spawn(self, launch: Launch) -> Process:
        return spawn(launch)

    def variables(self) -> dict[str, str]:
        """The user's environment, as a run must get it."""
        return _with_startup(dict(os.environ))

    def moved(self, text: str) -> str:
        """Text that may hold paths, as a run must get it."""
        return text

    def unmoved(self, text: str) -> str:
        """What a run printed, with its paths as the user knows them."""
        return text

    def located(self, path: Path) -> tuple[Workspace | Copy, Path]:
        """Where the run wrote what the user knows by this path, and what knows how it was before."""
        return self.doors.workspace, path

    def written(self) -> Iterator[tuple[Path, Path, Path | None]]:
        """Each file that the run wrote: its path as the user knows it, where it is, and its original."""
        workspace = self.doors.workspace
        for root in sorted(workspace.roots):
            for place in workspace.written(root):
                yield root / place, root / place, workspace.original(root / place)

    def removed(self) -> set[str]:
        """The watched files that the run removed."""
        return self.doors.workspace.removed()

    def has_lost_files(self) -> bool:
        """Whether the run is known to have removed any file, watched or not."""
        return bool(self.doors.workspace.removed())

    def withheld(self) -> Withheld:
        return Withheld()

    def own_ports(self) -> set[int]:
        """The ports of the servers that the run started and then called."""
        return set()

    def make_room(self) -> bool:
        """After a run, while no other is under way. Says whether a write that was refused would now work."""
        return False

    def copy_more(self) -> bool:
        """After a healthy run that failed. Says whether the next would find a more faithful copy."""
        return False


class Isolation:
    """What the throwaway worlds of one `shim chaos` share."""

    def __init__(
        self, scratch: Path, kernel: Kernel, layout: Layout, plan: Plan, allowed: AllowedHosts
    ) -> None:
        self.kernel = kernel
        self.layout = layout
        self.watched = plan.watched
        self.project_variables = project_variables(plan.command)
        self.allowed = allowed
        self.bytecode = scratch / "bytecode"
        self.bytecode.mkdir()
        self.keeps_bytecode = False
        (scratch / "reads").mkdir()
        self.reads = Reads(scratch / "reads")

    @property
    def first_doors(self) -> list[Path]:
        """Where we are not told of a write to a watched path's original, each has to be backed up now."""
        return self.layout.outside if self.kernel.filter else self.watched


class Throwaway(World):
    def __init__(self, root: Path, doors: Doors, isolation: Isolation, port: int) -> None:
        super().__init__(root, doors)
        self._isolation = isolation
        self._layout = isolation.layout
        self._copy = Copy(self._layout, root / "fs", isolation.watched)
        self._temporary = root / "tmp"
        self._spare_home = root / "home"
        self._fence = Fence(isolation.kernel, [root, isolation.bytecode], port, isolation.allowed)
        self._outside = self._new_outside()
        self.folder = self._copy.located(Path())

    def prepare(self) -> None:
        self._copy.prepare()
        for folder in (self._temporary, self._spare_home):
            remove(folder)
            folder.mkdir()
        for cache in self._layout.model_caches:
            (self._temporary / cache.name).symlink_to(self._copy.located(cache))
        self._fence.begin(sorted(self.doors.workspace.roots))
        self._outside = self._new_outside()

    def _new_outside(self) -> Outside:
        return Outside(self._isolation.reads, self._isolation.allowed, self._fence.servers.includes)

    @contextmanager
    def in_use(self) -> Iterator[Outside | None]:
        with self.doors.in_use():
            try:
                yield self._outside
            finally:
                self._fence.end()

    def spawn(self, launch: Launch) -> Process:
        return self._fence.spawn(launch)

    def variables(self) -> dict[str, str]:
        variables = {name: self.moved(value) for name, value in os.environ.items()}
        home = self._layout.home
        variables["HOME"] = str(self._copy.located(home) if home else self._spare_home)
        variables["PWD"] = str(self.folder)
        variables |= dict.fromkeys(["TMPDIR", "TMP", "TEMP"], str(self._temporary))
        if self._isolation.keeps_bytecode:
            variables["PYTHONPYCACHEPREFIX"] = str(self._isolation.bytecode)
        return (
            self._isolation.project_variables | _with_startup(variables) | {"SHIM_COPY": str(self._copy.root)}
        )

    def moved(self, text: str) -> str:
        return self._layout.moved(text, self._copy.root)

    def unmoved(self, text: str) -> str:
        return text.replace(f"{self._copy.root}/", "/")

    def located(self, path: Path) -> tuple[Workspace | Copy, Path]:
        copied = self._copy.located(path)
        is_written_for_real = self.doors.covers(path) and any(self.doors.workspace.written(path))
        if is_written_for_real and not any(self._copy.written(copied)):
            return super().located(path)
        return self._copy, copied

    def written(self) -> Iterator[tuple[Path, Path, Path | None]]:
        for place in self._copy.written(self._copy.root):
            path = self._copy.root / place
            yield Path("/", place), path, self._copy.original(path)
        for folder, name in ((self._temporary, tempfile.gettempdir()), (self._spare_home, "~")):
            for place in written(folder, {}, lambda _, state: bool(state.link)):
                yield Path(name, place), folder / place, None
        yield from super().written()

    def removed(self) -> set[str]:
        return self._copy.removed() | super().removed()

    def has_lost_files(self) -> bool:
        return self._copy.has_lost_files() or super().has_lost_files()

    def withheld(self) -> Withheld:
        refused = self._fence.refused
        outside = self._outside
        connections = list(dict.fromkeys([*refused.connections, *outside.refused]))
        return Withheld(
            outside.kept_back, list(refused.writes), connections, outside.distrusting, outside.unreachable
        )

    def own_ports(self) -> set[int]:
        return self._fence.servers.ports

    def make_room(self) -> bool:
        refused = self._fence.refused
        if refused.bytecode > _UNCOMPILED:  # or every run would compile them all again
            self._isolation.keeps_bytecode = True
        if self._layout.make_room(refused.writes):
            return True
        has_opened = False
        for watched in self._isolation.watched:
            roots = with_journals(way_to(watched))
            if any(_may_be_for(path, root) for path in refused.writes for root in roots):
                has_opened |= self.doors.open(watched)
        return has_opened

    def copy_more(self) -> bool:
        return self._layout.copy_the_linked_work()


def _may_be_for(path: Path, watched: Path) -> bool:
    """A new file beside a watched one may be the one that replaces it."""
    if path.is_relative_to(watched):
        return True
    return path.parent == watched.parent and not watched.is_dir() and not os.path.lexists(path)
