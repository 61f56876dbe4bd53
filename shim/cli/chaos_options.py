"""What the options of `shim chaos` come to: its settings, its speed and its known failures.

Its shim.yaml may be the one that production uses. So only the command line can ask for a live provider,
or name a file to write, and no fault reaches a deployment's replicas, alerts or traces.
"""

import os
import re
import sys
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import click
from yarl import URL

from shim.chaos import known
from shim.chaos.cores import most_jobs
from shim.chaos.plan import Plan
from shim.chaos.preload.forks import can_preload, program_of
from shim.chaos.reports.terminal import say
from shim.chaos.result import Result
from shim.clients.base_urls import adopt_base_urls
from shim.config.file import split_route
from shim.config.flags import load_settings
from shim.config.settings import BUILT_IN, DEFAULT, SIMULATOR, NamedUpstream, Policy, Rule, Settings, flagged
from shim.errors import UsageError
from shim.guard.target import same_origin

_WithFallback = TypeVar("_WithFallback", Settings, Rule, NamedUpstream)
_UNUSED_KEYS = ("journal", "record", "webhook", "state", "otel", "scenario", "toxiproxy_api")
MAX_JOBS = 64
_OPTIONS = [
    click.option(
        "--jobs",
        metavar="N",
        type=click.IntRange(1, MAX_JOBS),
        help="Make N runs at once. By default, as many as the cores and the memory allow.",
    ),
    click.option("--preload", is_flag=True, help="Explain it if a Python command cannot be preloaded."),
    click.option(
        "--no-preload",
        is_flag=True,
        help="Start a new Python for each run. By default, runs are forks of one that has imported CMD's"
        " packages.",
    ),
    click.option("--shard", metavar="I/N", help="Split the scenarios into N parts, and play part I."),
]


def chaos_settings(flags: dict[str, Any]) -> tuple[Settings, list[str]]:
    """The settings, and the lines that say what of the file was set aside."""
    shared = {name: flags[name] for name in flags.keys() & {*Settings.model_fields, "config"}}
    intercept = not flags.get("no_intercept")
    if flags.get("intercept_host") and not intercept:
        raise UsageError("--intercept-host cannot go with --no-intercept")
    loaded = load_settings(shared | {"listen": "127.0.0.1:0", "intercept": intercept})

    unused = [key for key in _UNUSED_KEYS if getattr(loaded, key) and not flags.get(key)]
    changes = {key: Settings.model_fields[key].default for key in unused}
    if not intercept:
        changes["intercept_host"] = ()
    settings = loaded.model_copy(update=changes)
    settings = _with_asked_upstream(settings, flags.get("upstream") or ())
    settings = _with_simulated_fallbacks(settings, asked=bool(flags.get("fallback")))
    settings = _without_unasked_keys(settings)

    simulated = []
    if loaded.upstream not in (settings.upstream, None, SIMULATOR):
        simulated.append("upstream")
    if _chains(loaded) != _chains(settings):
        simulated.append("fallback")
    return adopt_base_urls(settings, os.environ), _said(flags.get("config"), simulated, unused)


def _with_asked_upstream(settings: Settings, words: Collection[str]) -> Settings:
    if any(split_route(word)[0] == DEFAULT for word in words):
        return settings
    is_live = any(settings.upstreams[route].url != SIMULATOR for route in flagged(settings))
    return settings.model_copy(update={"upstream": None if is_live or settings.replay else SIMULATOR})


def _with_simulated_fallbacks(settings: Settings, asked: bool) -> Settings:
    """`asked`: the top-level chain is that of `--fallback`."""
    changes: dict[str, Any] = {
        "rules": tuple(map(_falling_back_to_simulator, settings.rules)),
        "upstreams": {name: _falling_back_to_simulator(each) for name, each in settings.upstreams.items()},
    }
    if not asked:
        settings = _falling_back_to_simulator(settings)
        changes["fallback_key_env"] = None
    return settings.model_copy(update=changes)


def _falling_back_to_simulator(owner: _WithFallback) -> _WithFallback:
    if not owner.fallback:
        return owner
    return owner.model_copy(update={"fallback": (SIMULATOR,)})


def _without_unasked_keys(settings: Settings) -> Settings:
    """An upstream that will not be called needs no key. It keeps its URL, by which rules know it."""
    asked = [*flagged(settings), *filter(None, [settings.upstream])]
    live = [_url_of(name, settings) for name in asked]
    upstreams = dict(settings.upstreams)
    for name, upstream in settings.upstreams.items():
        if name in asked or name in settings.fallback:
            continue
        changes: dict[str, Any] = {"key_env": None}
        if upstream.key_env and any(same_origin(URL(upstream.url), url) for url in live):
            changes["url"] = SIMULATOR  # or it would be live as well, and get the client's key
        upstreams[name] = upstream.model_copy(update=changes)
    return settings.model_copy(update={"upstreams": upstreams})


def _url_of(upstream: str, settings: Settings) -> URL:
    if upstream in settings.upstreams:
        return URL(settings.upstreams[upstream].url)
    return URL(BUILT_IN.get(upstream, upstream))


def _chains(settings: Settings) -> list[tuple[str, ...] | None]:
    owners: list[Policy | NamedUpstream] = [settings, *settings.rules, *settings.upstreams.values()]
    return [owner.fallback for owner in owners]


def _said(file: str | None, simulated: list[str], unused: list[str]) -> list[str]:
    parts = []
    if simulated:
        parts.append(f"simulates its {' and '.join(simulated)}")
    if unused:
        parts.append(f"does not use its {', '.join(unused)}")
    if not parts:
        return []
    return [f"{file}: chaos {', and '.join(parts)}"]


def speed_options(command: Callable[..., Any]) -> Callable[..., Any]:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def with_speed(plan: Plan, flags: dict[str, Any]) -> Plan:
    if flags["shard"]:
        plan = replace(plan, shard=_shard(flags["shard"]))
        if not plan.share:
            raise UsageError(
                f"--shard {flags['shard']} gets no scenario; use at most {len(plan.scenarios)} shards"
            )
    if plan.in_place and ((flags["jobs"] or 1) > 1 or flags["preload"]):
        name = "preload" if flags["preload"] else "jobs"
        raise UsageError(f"--{name} needs copies, so it cannot go with --in-place")
    if flags["preload"]:
        if flags["no_preload"] or plan.service:
            raise UsageError(f"--preload cannot go with --{'service' if plan.service else 'no-preload'}")
        if sys.platform != "linux":
            raise UsageError("--preload works only on Linux")
        program_of(plan.command, Path.cwd())
    if plan.in_place:
        return plan
    return replace(
        plan,
        jobs=flags["jobs"] or most_jobs(),
        fits_jobs=not flags["jobs"],
        preload=not (flags["no_preload"] or plan.service) and can_preload(plan.command, Path.cwd()),
        preload_asked=flags["preload"],
    )


def _shard(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"([0-9]{1,6})/([0-9]{1,6})", text.strip())
    if not (found and 1 <= int(found[1]) <= int(found[2])):
        raise UsageError(f"--shard {text}: expected I/N with I from 1 to N, such as 2/4")
    return int(found[1]), int(found[2])


def known_options(command: Callable[..., None]) -> Callable[..., None]:
    file = click.option(
        "--known",
        metavar="FILE",
        help="A file of failures that you accept. Only new or changed ones then fail.",
    )
    update = click.option(
        "--update-known",
        is_flag=True,
        help="Accept the failures found now, by writing them to the --known file.",
    )
    return file(update(command))


class Known:
    """Made before the runs, so that a mistake in the file does not cost minutes."""

    def __init__(self, flags: dict[str, Any], written: Iterable[str | Path | None]) -> None:
        self._path = None
        self._updates = flags["update_known"]
        self._entries = []
        if flags["known"] is None:
            if self._updates:
                raise UsageError("--update-known needs the file's name, as in: --known known.yaml")
            return
        self._path = Path(flags["known"]).expanduser()
        if any(file and Path(file).resolve() == self._path.resolve() for file in written):
            raise UsageError(f"another option would overwrite the known failures in {self._path}")
        if self._path.exists():
            self._entries = known.read(self._path)
        elif not self._updates:
            raise UsageError(f"cannot read {self._path}: there is no such file; --update-known writes it")

    def apply(self, result: Result) -> Result:
        if not self._path:
            return result
        now_passing = known.now_passing(result, self._entries)
        if self._updates:
            changes = known.update(self._path, result)
            self._entries = known.read(self._path)
            added = len(changes.added)
            say(
                f"{self._path}: {added} added, {len(changes.changed)} changed, {len(changes.removed)} removed"
            )
        runs = [known.accepted(run, self._entries) for run in result.runs]
        return replace(result, runs=runs, now_passing=now_passing)
