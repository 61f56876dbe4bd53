"""What the command's own Python does for a chaos run as it starts. It loads as little as it can.

It has an editable install load from the run's copy, so that what it writes beside its code lands there. It
also sets up the modules beside this one, each of which waits for the program to import what it watches.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False  # typing is slow to import
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

    Patch = Callable[[ModuleType], None]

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


class _Patching:
    """A finder that has the others find a module, and patches it once it has run."""

    def __init__(self, patches: dict[str, Patch]) -> None:
        self._patches = patches
        for name in patches.keys() & sys.modules.keys():
            _apply(patches.pop(name), sys.modules[name])

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in self._patches:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec and spec.loader:
                spec.loader = _PatchingLoader(spec.loader, self._patches[name])  # type: ignore[assignment]
                return spec
        return None


class _PatchingLoader:
    def __init__(self, loader: Any, patch: Patch) -> None:
        self._loader = loader
        self._patch = patch

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        _apply(self._patch, module)


def _apply(patch: Patch, module: ModuleType) -> None:
    try:
        patch(module)
    except AttributeError:  # a version that we do not know, which then runs as it is
        return


def _start() -> None:
    here = os.path.dirname(__file__)
    sites, suites, imports = map(__import__, ["shim_call_sites", "shim_suites", "shim_imports"])
    sys.meta_path.insert(0, _Patching({**sites.PATCHES, **suites.PATCHES}))
    if notes := os.environ.pop("SHIM_IMPORTS", ""):  # popped, so that only the command itself is watched
        imports.watch(notes)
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
