"""A local proxy that catches LLM providers failing quietly."""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from shim.aliases import AliasFinder

if TYPE_CHECKING:
    from shim.guard.attempt.saved import classify
    from shim.judge import Signal, Verdict

__all__ = ["Signal", "Verdict", "classify"]

sys.meta_path.append(AliasFinder())


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that `shim --help` and the pytest plugin start fast.
    if name == "classify":
        return import_module("shim.guard.attempt.saved").classify
    if name in __all__:
        return getattr(import_module("shim.judge"), name)
    raise AttributeError(f"module 'shim' has no attribute {name!r}")
