"""Which runs to make: where each scenario starts."""

from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import product

from shim.chaos.aim import Onset
from shim.chaos.forecast import Forecast
from shim.chaos.plan import Plan
from shim.chaos.run import QUIRK, Run
from shim.chaos.stages import Stage
from shim.chaos.usual import Usual
from shim.errors import UsageError
from shim.faults.network import Stall
from shim.faults.scenario import Scenario

MOST_STAGES = 12  # at which the library's scenarios are played
_SAMPLE = 20  # of a stage's items, on which a scenario is tried to see whether it can apply


@dataclass(frozen=True)
class Variant:
    name: str  # the argument that names the scenario
    scenario: Scenario
    shield: bool
    onset: Onset
    stage: str  # at which it starts
    from_call: int
    is_first: bool = False  # of a scenario that is played at each stage


@dataclass(eq=False)
class RunSeries:
    """Runs of one scenario, made in turn. If one also strikes a later stage, that stage needs no run."""

    variants: list[Variant]
    obstacles: list[str] = field(default_factory=list)  # if there are any, no fault can fire
    runs: list[Run] = field(default_factory=list)

    @property
    def left(self) -> list[Variant]:
        if self.obstacles:
            return []
        if not self.runs:
            return self.variants
        done = {stage for run in self.runs for stage in (run.stage, *_struck(run))}
        return [variant for variant in self.variants[1:] if variant.stage not in done]


def _struck(run: Run) -> list[str]:
    """The stages that a run has covered. One that met only a quirk is not, if another met damage."""
    return [stage for stage, kinds in run.struck.items() if set(kinds) != {QUIRK}] or list(run.struck)


def schedule(plan: Plan, usual: Usual, names: list[str]) -> list[RunSeries]:
    """The runs for those scenarios. Call it in a thread, since a `Forecast` runs its own event loop."""
    _require_stages(plan, usual)
    whole = Forecast([call.record for call in usual.calls])
    by_stage = {stage: _forecast(stage) for stage in chosen_stages(plan, usual)}
    numbers = {call: number for number, call in enumerate(usual.calls, 1)}
    every_series = []
    for name, shield in product(names, plan.shields):
        scenario = plan.scenarios[name]
        if not plan.goes_by_stage(name):
            for number in range(1, len(usual.calls) + 1) if plan.sweep else [plan.from_call or 1]:
                stage = usual.naming.of(usual.calls[min(number, len(usual.calls)) - 1].wording)
                variant = Variant(name, scenario, shield, Onset(call=number), stage, number)
                every_series.append(
                    RunSeries([variant], [] if scenario.stages else whole.obstacles(scenario, number))
                )
            continue
        obstacles = {stage: forecast.obstacles(scenario) for stage, forecast in by_stage.items()}
        fitting = [stage for stage in by_stage if not obstacles[stage]]
        variants: list[Variant] = []
        for each in fitting or list(by_stage)[:1]:
            is_first = not (variants or plan.stages)
            number = numbers[each.items[0]]
            variants.append(Variant(name, scenario, shield, Onset(each.name), each.name, number, is_first))
        reasons = sorted({reason for own in obstacles.values() for reason in own})
        if fitting and has_stall(scenario):  # each may last until the timeout, so none waits for another
            every_series += [RunSeries([variant]) for variant in variants]
        else:
            every_series.append(RunSeries(variants, [] if fitting else reasons))
    return every_series


def has_stall(scenario: Scenario) -> bool:
    """Whether it has a stall that never ends by itself."""
    faults = [fault for phase in scenario.timeline for fault in phase.faults]
    return any(isinstance(fault, Stall) and fault.lasts is None for fault in faults)


def chosen_stages(plan: Plan, usual: Usual) -> list[Stage]:
    if plan.stages:
        return [stage for stage in usual.stages if any(fnmatchcase(stage.name, each) for each in plan.stages)]
    return usual.stages[:MOST_STAGES]


def _forecast(stage: Stage) -> Forecast:
    return Forecast([call.record for call in stage.items[:_SAMPLE]])


def _require_stages(plan: Plan, usual: Usual) -> None:
    known = [stage.name for stage in usual.stages]
    for name in (*plan.stages, *(name for scenario in plan.scenarios.values() for name in scenario.stages)):
        if not any(fnmatchcase(each, name) for each in known):
            raise UsageError(f"the healthy run has no stage named {name!r}. It has: {', '.join(known)}")
