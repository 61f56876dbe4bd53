"""A chaos result as one HTML page. It holds no whole bodies, because it often ends up as a CI artifact."""

from collections import Counter
from typing import NamedTuple

from shim.chaos.result import Result
from shim.chaos.run import Run
from shim.pages.calls import Packs, details
from shim.pages.page import page

SPARK = 24  # calls in the small chart of a table's cell


class Shown(NamedTuple):
    run: Run
    number: int  # its name in the page's address
    first: int  # the place of its first call among the page's packed details


# By scenario, stage and mode. Runs that were aimed at no stage, as in a sweep, stand together under "".
Cells = dict[str, dict[str, dict[str, list[Shown]]]]


def html(result: Result) -> str:
    packs = Packs()
    shown = []
    for number, run in enumerate([result.healthy, *result.runs]):
        shown.append(Shown(run, number, packs.count))
        for record in run.records:
            packs.add(details(record, ""))
    healthy, *runs = shown
    numbers = {id(one.run): one.number for one in runs}
    return page(
        "chaos",
        result=result,
        healthy=healthy,
        runs=runs,
        findings=[(finding, numbers[id(finding.run)]) for finding in result.findings],
        cells=_cells(result, runs),
        starts=sorted({run.from_call for run in result.runs}),
        tallies={mode: _tally([run for run in result.runs if run.mode == mode]) for mode in result.modes},
        spark=SPARK,
        packs=packs.data(),
    )


def _cells(result: Result, runs: list[Shown]) -> Cells:
    cells: Cells = {scenario: {} for scenario in result.scenarios}
    # One mode may skip a stage, so the order of the runs is not that of the stages.
    places = {stage.name: place for place, stage in enumerate(result.stages)}
    for one in sorted(runs, key=lambda one: places.get(one.run.stage, 0)):
        run = one.run
        stage = run.stage if run.is_by_stage and len(result.stages) > 1 else ""
        cells[run.scenario].setdefault(stage, {}).setdefault(run.mode, []).append(one)
    return cells


def _tally(runs: list[Run]) -> dict[str, object]:
    return {
        "runs": len(runs),
        "failed": sum(not run.passed for run in runs),
        "outcomes": Counter(run.outcome for run in runs).most_common(),
    }
