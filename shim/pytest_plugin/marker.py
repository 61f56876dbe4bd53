"""Reads a test's `chaos` markers."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import pytest
from pydantic import Field, NonNegativeInt

from shim.config.settings import SIMULATOR, Policy, Settings
from shim.config.values import Duration, Names
from shim.config.yaml import validate
from shim.errors import UsageError
from shim.faults import library
from shim.faults.scenario import Scenario
from shim.guard.upstream import Upstream
from shim.mitm_addons.lazy import read_recording

IDLE = Settings(listen="127.0.0.1:0", upstream=SIMULATOR, observe=True, drain=0, log="none")
_NAME = "@pytest.mark.chaos"
_ONE_OF = ("scenario", "faults", "phases")


class Options(Policy):
    """The marker's keywords. The simulator answers at once, so the guard need not be patient."""

    scenario: Path | None = None
    faults: Any = None
    phases: Any = None
    replies: Any = None
    seed: int | None = None
    replay: Path | None = None
    shield: bool = False
    must_fire: bool = True
    side_call: Names = ()
    timeout: Annotated[Duration, Field(gt=0)] = 10.0
    max_calls: NonNegativeInt | None = None
    stall: Annotated[Duration, Field(gt=0)] | None = 2.0
    backoff: Duration = 0.0


@dataclass(frozen=True)
class MarkedPlan:
    settings: Settings
    scenario: Scenario | None
    source: Upstream | None
    timeout: float
    must_fire: bool

    @property
    def has_faults(self) -> bool:
        return bool(self.scenario and any(phase.faults for phase in self.scenario.timeline))


def plan_for(item: pytest.Item) -> MarkedPlan:
    """Markers add up, and the closest one wins: a module can turn the shield on for all its tests."""
    given: dict[str, Any] = {}
    for marker in item.iter_markers("chaos"):
        outdone = _ONE_OF if given.keys() & _ONE_OF else ()
        given = {key: value for key, value in _keywords(marker).items() if key not in outdone} | given
    if "observe" in given:
        raise UsageError(f"{_NAME}: the guard only observes unless shield=True; leave observe out")
    options = validate(given, Options, _NAME)
    source = None
    if options.replay:
        from shim.offline.replay import Replay

        source = Replay(read_recording(_located(options.replay, item)))
    policy = {name: getattr(options, name) for name in (*Policy.model_fields, "max_calls", "side_call")}
    policy["first_token"] = options.first_token or options.stall  # the simulator is never slow to begin
    usual = IDLE.model_dump(exclude_unset=True)
    settings = validate(usual | policy | {"observe": not options.shield}, Settings, _NAME)
    return MarkedPlan(settings, _scenario(options, item), source, options.timeout, options.must_fire)


def _keywords(marker: pytest.Mark) -> dict[str, Any]:
    keywords = dict(marker.kwargs)
    match marker.args:
        case []:
            pass
        case [str() | Path() as scenario]:
            keywords["scenario"] = scenario
        case [dict() as scenario] if scenario.keys() & {"faults", "phases"}:
            keywords |= {
                key: scenario[key] for key in scenario.keys() - {"name", "about", "version", "sources"}
            }
        case [list() | tuple() as faults] | [*faults]:
            keywords["faults"] = faults
    if len(keywords.keys() & _ONE_OF) > 1:
        raise UsageError(f"{_NAME}: give only one of a scenario, faults and phases")
    return keywords


def _scenario(options: Options, item: pytest.Item) -> Scenario | None:
    keys = ("faults", "phases", "replies", "seed")
    inline = {key: getattr(options, key) for key in keys if getattr(options, key) is not None}
    if "faults" in inline:
        inline["faults"] = _as_in_a_file(options.faults)
    if not (options.scenario or inline):
        return None
    if not options.scenario:
        return validate(inline, Scenario, _NAME)
    name = str(options.scenario)
    if name not in library.names():
        name = str(_located(options.scenario, item))
    named = library.load(name)
    changes = validate(inline | {"faults": []}, Scenario, _NAME)
    return named.model_copy(update={key: getattr(changes, key) for key in inline})


def _as_in_a_file(faults: Any) -> list[Any]:
    """A marker may give one fault without a list, and a fault by its name alone."""
    if not isinstance(faults, list | tuple):
        faults = [faults]
    return [{"fault": fault} if isinstance(fault, str) else fault for fault in faults]


def _located(path: Path, item: pytest.Item) -> Path:
    """Beside the test or in a folder above it, so that it does not matter where pytest is started."""
    root = item.config.rootpath
    folders = [folder for folder in item.path.parents if folder.is_relative_to(root)]
    return next((folder / path for folder in (*folders, root) if (folder / path).is_file()), path)
