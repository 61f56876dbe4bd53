import csv
from collections import Counter, defaultdict

from tests.manual.pages import ROOT
from tests.manual.reference import table

EXERCISED = ("survived", "failed-loudly", "hung", "silent-failure")


def frameworks():
    with (ROOT / "examples/frameworks/truth.tsv").open() as file:
        rows = list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))
    outcomes = {(row["app"], row["scenario"], row["mode"]): row["outcome"] for row in rows}
    silent = defaultdict(list)
    played = Counter()
    guarded = Counter()
    for (app, scenario, mode), outcome in outcomes.items():
        if mode == "bare" and outcome in EXERCISED:
            played[app] += 1
        if mode == "bare" and outcome == "silent-failure":
            silent[app].append(scenario)
            guarded[outcomes.get((app, scenario, "shielded"))] += 1
    del guarded[None]
    apps = ", ".join(f"{app} {len(silent[app])}/{played[app]}" for app in sorted(played))
    bare = Counter(outcome for (_, _, mode), outcome in outcomes.items() if mode == "bare")
    counts = table(
        ["Runs", *(f"`{outcome}`" for outcome in EXERCISED)],
        [
            ["Bare, with a fault that struck", *(bare[outcome] for outcome in EXERCISED)],
            [f"{guarded.total()} of the silent ones again, guarded", *(guarded[each] for each in EXERCISED)],
        ],
    )
    return f"{counts}\n\nSilent failures by app, out of its bare runs: {apps}."
