"""Has an editable install load from the run's copy, so that what it writes beside its code lands there.

The command's own Python runs this as it starts, so it uses the standard library alone, and loads little.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False  # typing is slow to import
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec

_PROJECT = os.environ.get("SHIM_PROJECT", "")
_COPY = os.environ.get("SHIM_COPY", "")


def _moved(path: str) -> str:
    real = os.path.realpath(path)
    is_installed = (real + "/").startswith(_INSTALLED) or "site-packages" in real
    if (real + "/").startswith(_PROJECT + "/") and not is_installed and not real.startswith(_COPY):
        return _COPY + real
    return path


_INSTALLED = tuple(os.path.realpath(prefix) + "/lib/" for prefix in (sys.prefix, sys.base_prefix))


class _Mapped:
    """Some installers add no folder to the path, but a finder that knows where each package is."""

    def __init__(self, finders: list[object]) -> None:
        self._finders = finders

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        for finder in self._finders:
            spec = finder.find_spec(name, path, target)  # type: ignore[attr-defined]
            if spec and spec.has_location and _moved(spec.origin) != spec.origin:
                from importlib.util import spec_from_file_location

                return spec_from_file_location(name, _moved(spec.origin))
        return None


def _start() -> None:
    here = os.path.dirname(__file__)
    sys.path[:] = [entry for entry in sys.path if entry != here]
    if _PROJECT and _COPY:
        sys.path[:] = [_moved(entry) if os.path.isabs(entry) else entry for entry in sys.path]
        mapping = [each for each in sys.meta_path if "editable" in getattr(each, "__module__", "")]
        if mapping:
            sys.meta_path.insert(sys.meta_path.index(mapping[0]), _Mapped([*mapping]))
    # The user's own, which this one hides.
    ours = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", ours)


if __name__ == "sitecustomize":
    _start()
