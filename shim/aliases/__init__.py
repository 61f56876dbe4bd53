"""Old import paths that faults in other packages may use. New code imports from `shim.faults.base`."""

from collections.abc import Sequence
from functools import partial
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

# An old module, and the one that now has its names.
MOVED = {
    "shim.faults.edits": "shim.wire.edits",
    "shim.faults.places": "shim.offline.places",
    "shim.faults.prose": "shim.offline.prose",
    "shim.faults.when": "shim.offline.when",
    "shim.files.values": "shim.config.values",
    "shim.judge.case": "shim.judge.signals.reading",
    "shim.judge.tool_turns": "shim.judge.conversation.tool_turns",
    "shim.proxy.upstream": "shim.guard.upstream",
    "shim.wire.quirks": "shim.aliases.quirks",
}
_PACKAGES = ("shim.files", "shim.proxy")


class AliasFinder:
    """Python asks it last, so it costs an ordinary import nothing."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in MOVED and name not in _PACKAGES:
            return None
        # Subclassing importlib.abc.Loader would add its slow import to every start.
        return ModuleSpec(name, self, is_package=name in _PACKAGES)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        if new := MOVED.get(module.__name__):
            vars(module)["__getattr__"] = partial(getattr, import_module(new))
