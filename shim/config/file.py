"""Reads shim.yaml, and lays `--upstream` over it."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from shim.config.settings import BUILT_IN, DEFAULT, SIMULATOR, Flagged, NamedUpstream, Settings
from shim.config.yaml import load
from shim.errors import UsageError

_ROUTED = re.compile(r"([A-Za-z][A-Za-z0-9_.-]*)=(.*)", re.DOTALL)  # a URL has :// before any =


def read_config(file: str) -> dict[str, Any]:
    """The settings that the file gives. Its paths count from its own folder, wherever cron starts us."""
    settings = load(Path(file), Settings)
    folder = Path(file).parent
    given = {name: getattr(settings, name) for name in settings.model_fields_set}
    if settings.scenario and (folder / settings.scenario).is_file():
        given["scenario"] = str(folder / settings.scenario)
    paths = {name: folder / value.expanduser() for name, value in given.items() if isinstance(value, Path)}
    return given | paths


def split_route(word: str) -> tuple[str, str]:
    """The route and the URL in a value of `--upstream`."""
    if not (routed := _ROUTED.fullmatch(word)):
        return DEFAULT, word
    route, url = routed.groups()
    if route.lower() in BUILT_IN:
        route = route.lower()
    return route, url


def read_upstreams(words: Iterable[str], stored: Mapping[str, NamedUpstream]) -> dict[str, Any]:
    """The settings that `--upstream` gives. A route of the file keeps all but its URL."""
    given: dict[str, Any] = {}
    for route, url in map(split_route, words):
        if route == DEFAULT:
            given["upstream"] = url
            continue
        kept = {}
        if route in stored:
            kept = stored[route].model_dump(exclude_unset=True)
        try:
            given.setdefault("upstreams", dict(stored))[route] = Flagged.model_validate(kept | {"url": url})
        except ValueError:
            raise UsageError(f"--upstream {route}=…: expected an http or https URL, or {SIMULATOR}") from None
    return given
