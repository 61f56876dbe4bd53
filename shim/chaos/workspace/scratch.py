"""The temporary folder of one `shim chaos`. Its owner keeps it locked, so a kill shows as a free lock."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from shim.chaos.workspace.tree import remove
from shim.process.folders import locked

_PREFIX = "shim-chaos-"
_OURS = "made-by-shim"  # a file that is put in once the folder is locked


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """First clears those that were left by a kill."""
    for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*/"):
        with suppress(OSError):
            if not folder.is_symlink() and (folder / _OURS).stat().st_uid == os.getuid():
                with locked(folder, wait=False):
                    _clear(folder)
    folder = Path(tempfile.mkdtemp(prefix=_PREFIX)).resolve()
    with locked(folder):
        try:
            (folder / _OURS).touch()
            yield folder
        finally:
            with suppress(OSError):  # the next run tries again
                _clear(folder)


def _clear(folder: Path) -> None:
    """The file that shows it to be ours goes last."""
    for entry in folder.iterdir():
        if entry.name != _OURS:
            remove(entry)
    remove(folder)
