"""Every fault by name: the built-in ones, and those that installed packages add."""

import inspect
import logging
from collections.abc import Iterator
from functools import cache
from importlib.metadata import entry_points
from typing import Any, get_args

from shim.faults import calls, content, context, disguised, embeddings, errors, lists, network, stream, usage
from shim.faults.base import Fault

GROUP = "shim.faults"
# Each class in these modules that names itself in `fault` is a fault. The keys head the reference.
MODULES = {
    "Content": content,
    "Lists": lists,
    "Tool calls": calls,
    "Disguised as an answer": disguised,
    "Context": context,
    "Usage": usage,
    "Streams": stream,
    "Embeddings": embeddings,
    "Errors": errors,
    "Time and network": network,
}

log = logging.getLogger("shim")


def name_of(candidate: Any) -> str | None:
    """The name of a usable fault class, or None for anything else."""
    if not (isinstance(candidate, type) and issubclass(candidate, Fault)) or inspect.isabstract(candidate):
        return None
    field = candidate.model_fields["fault"]
    named = isinstance(field.default, str) and get_args(field.annotation) == (field.default,)
    if named and field.default == folded(field.default):
        return str(field.default)
    return None


def folded(name: str) -> str:
    return name.strip().lower().replace("-", "_")


@cache
def groups() -> dict[str, dict[str, type[Fault]]]:
    found = {
        title: {name: item for item in vars(module).values() if (name := name_of(item))}
        for title, module in MODULES.items()
    }
    added = dict(_added({name for group in found.values() for name in group}))
    if added:
        found["From installed packages"] = added
    return found


def registry() -> dict[str, type[Fault]]:
    return {name: fault for group in groups().values() for name, fault in group.items()}


def _added(taken: set[str]) -> Iterator[tuple[str, type[Fault]]]:
    """One broken package must not take the other faults with it."""
    for point in entry_points(group=GROUP):
        try:
            fault = point.load()
            if not (name := name_of(fault)):
                raise TypeError('expected a complete Fault class with `fault: Literal["a_name"] = "a_name"`')
            if name in taken:
                raise ValueError(f"the name {name} is taken")
        except Exception as error:
            log.warning("the fault %s (%s) is left out: %s", point.name, point.value, error)
        else:
            taken.add(name)
            yield name, fault
