"""A local proxy that catches LLM providers failing quietly."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from shim.guard.saved import classify
    from shim.judge import Signal, Verdict

__all__ = ["Signal", "Verdict", "classify"]


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that `shim --help` and the pytest plugin start fast.
    if name == "classify":
        return import_module("shim.guard.saved").classify
    if name in __all__:
        return getattr(import_module("shim.judge"), name)
    raise AttributeError(f"module 'shim' has no attribute {name!r}")
