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
    anchor: str
    first: int  # the place of its first call among the page's packed details


def html(result: Result) -> str:
    packs = Packs()
    shown = []
    for number, run in enumerate([result.healthy, *result.runs]):
        shown.append(Shown(run, f"run-{number}", packs.count))
        for record in run.records:
            packs.add(details(record, ""))
    healthy, *runs = shown
    cells: dict[str, dict[str, dict[int, Shown]]] = {}
    for one in runs:
        cells.setdefault(one.run.scenario, {}).setdefault(one.run.mode, {})[one.run.from_call] = one
    anchors = {id(one.run): one.anchor for one in runs}
    return page(
        "chaos",
        result=result,
        healthy=healthy,
        runs=runs,
        findings=[(finding, anchors[id(finding.run)]) for finding in result.findings],
        cells=cells,
        starts=sorted({run.from_call for run in result.runs}),
        tallies={mode: _tally([run for run in result.runs if run.mode == mode]) for mode in result.modes},
        spark=SPARK,
        packs=packs.data(),
    )


def _tally(runs: list[Run]) -> dict[str, object]:
    return {
        "runs": len(runs),
        "failed": sum(not run.passed for run in runs),
        "outcomes": Counter(run.outcome for run in runs).most_common(),
    }
