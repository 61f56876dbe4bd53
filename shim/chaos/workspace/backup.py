"""Where backups live. Each is a folder that its owner keeps locked, so a kill shows as a free lock."""

import json
import os
import shutil
import stat
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from shim.chaos.workspace.aside import expire
from shim.chaos.workspace.tree import PathState, Snapshot, duplicate
from shim.errors import UsageError
from shim.process.home import private_folder
from shim.process.lock import locked

_MANIFEST = "watched.json"


def own_folders() -> tuple[Path, Path]:
    """Where backups are, and where what a restore sets aside is."""
    return private_folder("backups"), private_folder("set-aside")


class Backup:
    """The backup folder of one `shim chaos`. `files` mirrors the file system from its root."""

    def __init__(self, paths: list[Path]) -> None:
        self.home, self._aside_home = own_folders()
        self.notices: list[str] = []  # about those that were killed here
        self._held = ExitStack()
        with locked(self.home):
            expire(self._aside_home)
            for manifest in sorted(self.home.glob(f"*/{_MANIFEST}")):
                self._inspect(manifest, paths)
            self.folder = Path(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=self.home))
            self._held.enter_context(locked(self.folder))
            described = {"folder": str(Path.cwd()), "paths": [str(path) for path in paths]}
            (self.folder / _MANIFEST).write_text(json.dumps(described))
        self.files = self.folder / "copying"
        self.aside = self._aside_home / self.folder.name

    def _inspect(self, manifest: Path, paths: list[Path]) -> None:
        try:
            described = json.loads(manifest.read_text())
            theirs = [Path(path) for path in described["paths"]]
            here = described["folder"] == str(Path.cwd())
        except (OSError, ValueError, KeyError):
            return
        shared = [a for a in paths for b in theirs if a.is_relative_to(b) or b.is_relative_to(a)]
        try:
            with locked(manifest.parent, wait=False):
                left = self._left_by(manifest.parent)
                if not left:  # killed before any run, or had nothing to keep
                    shutil.rmtree(manifest.parent, ignore_errors=True)
                elif shared or here:
                    self.notices += left
        except BlockingIOError:
            if shared:
                raise UsageError(
                    f"another shim chaos is watching {shared[0]}; wait for it, or give each run its own "
                    "files with $SHIM_RUN_DIR and --output '{run_dir}/NAME'"
                ) from None

    def _left_by(self, folder: Path) -> list[str]:
        backup = folder / "files"
        aside = self._aside_home / folder.name
        lines = []
        if backup.exists():
            lines += [
                f"warning: an earlier run was killed; the files as they were before it are in {backup}",
                "they lie there under their full paths; copy back what you need, then delete that folder",
            ]
        if aside.exists():
            lines.append(f"warning: a run that was killed set aside changed files in {aside}")
        return lines

    def store(self, snapshot: Snapshot) -> Snapshot:
        """Copy its files, links and folders. Returns it as it stands afterwards."""
        stored = dict(snapshot)
        for path, entry in snapshot.items():
            try:
                self._store(Path(path), entry)
            except FileNotFoundError:
                if os.path.lexists(path):
                    raise
                del stored[path]  # such as a lock file
        # A pin is a change to its file.
        return stored | {path: PathState.of(path) for path, e in stored.items() if e.is_file and e.names > 1}

    def _store(self, path: Path, entry: PathState) -> None:
        copy = self.copy_of(path)
        copy.parent.mkdir(parents=True, exist_ok=True)
        if entry.is_folder:
            copy.mkdir(exist_ok=True)
            copy.chmod(entry.mode | stat.S_IRWXU)  # it has to be filled, and deleted
        elif entry.is_file or entry.link:
            duplicate(path, copy)
        if entry.is_file and entry.names > 1:
            with suppress(OSError):  # pinned already, or on another file system
                self.pin_of(entry).hardlink_to(path)

    def pin_of(self, entry: PathState) -> Path:
        """One more name for a file with hard links, to rejoin it with those that are not watched."""
        device, number = entry.inode
        return self.folder / f"pin-{device}-{number}"

    def copy_of(self, path: Path) -> Path:
        return self.files / path.relative_to(path.anchor)

    def seal(self) -> None:
        """Mark the backup as whole."""
        if self.files.exists():
            self.files = self.files.rename(self.folder / "files")

    def close(self, keep: bool) -> None:
        with locked(self.home):
            if not keep:
                (self.folder / _MANIFEST).unlink(missing_ok=True)  # half a backup must not be offered
                shutil.rmtree(self.folder, ignore_errors=True)
            self._held.close()
