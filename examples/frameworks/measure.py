"""Runs `shim chaos` on each app here, checks the outcomes against truth.tsv, and prints the table.

truth.tsv has each run's true outcome, and what was seen. It is model-labelled, from the exit status and from
what the app printed or wrote, beside its healthy run. A run that exits 0 survived only if its result is a
whole answer that was built on whole answers. To add a row, run its scenario, and read the run's `output` in
build/frameworks/APP-MODE.json. An app that saves brief.md needs a command that also shows that file.

A row is about the run from the first call, unless its scenario names a stage, as in `outage at embeddings`.

Each app has its tool's defaults, and runs in a scratch folder and HOME. Only telemetry, update checks and
downloads are off, and the agents have the flags that they need to run unattended. apps.toml pins the tools,
and not their dependencies. aider needs Python 3.11.

Codex has no row for `outage`: its 30 tries take about as long as the default timeout, so its outcome varies.
"""

import argparse
import csv
import json
import shlex
import sys
from pathlib import Path

import apps

MODES = {"bare": [], "shielded": ["--shield"]}
SHORT = {"survived": "ok", "failed-loudly": "loud", "not-exercised": "-", "silent-failure": "**silent**"}


def read_truth():
    """The true outcome of each (app, mode, scenario) whose output has been read."""
    with (apps.HERE / "truth.tsv").open() as file:
        rows = csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE)
        return {(row["app"], row["mode"], row["scenario"]): row["outcome"] for row in rows}


def differences(outcomes, truth):
    for key, outcome in outcomes.items():
        if key not in truth:
            yield f"{' '.join(key)}: shim says {outcome}, and truth.tsv has no row for it"
        elif outcome != truth[key]:
            yield f"{' '.join(key)}: shim says {outcome}, and the truth is {truth[key]}"


def cell(outcomes, name, scenario):
    found = [outcomes.get((name, mode, scenario)) for mode in MODES]
    return " → ".join(SHORT.get(outcome, f"**{outcome}**") for outcome in found if outcome)


def table(outcomes, names):
    rows = [["Scenario", *names], ["---"] * (len(names) + 1)]
    for scenario in sorted({scenario for name, _, scenario in outcomes if name in names}):
        rows.append([scenario, *(cell(outcomes, name, scenario) for name in names)])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def tables(outcomes):
    """Five apps to a table, so that each fits a page."""
    names = list(dict.fromkeys(name for name, _, _ in outcomes))
    return "\n\n".join(table(outcomes, names[start : start + 5]) for start in range(0, len(names), 5))


def reports(app, options, truth):
    """Each mode's report, which is also saved: it holds what every run printed."""
    environment = options.environments.resolve() / app.name
    if not options.no_install:
        app.install(environment)
    for mode in options.mode or MODES:
        scenarios = options.scenario or [key[2] for key in truth if key[:2] == (app.name, mode)]
        if not scenarios:
            continue
        for stage, names in by_stage(scenarios).items():
            label = " ".join(filter(None, [app.name, mode, stage]))
            print(f"{label}: {' '.join(names)}", file=sys.stderr)
            start = ["--stage", stage] if stage else ["--from-call", "1"]
            report = app.chaos(environment, [*names, *start, *MODES[mode], *shlex.split(options.flags)])
            options.reports.mkdir(parents=True, exist_ok=True)
            (options.reports / f"{label.replace(' ', '-')}.json").write_text(json.dumps(report, indent=2))
            yield mode, stage, report


def by_stage(scenarios):
    names = {}
    for scenario in scenarios:
        name, _, stage = scenario.partition(" at ")
        names.setdefault(stage, []).append(name)
    return names


def parse_options(names):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--app", nargs="+", choices=names, default=names, help="default: all")
    parser.add_argument("--scenario", nargs="+", help="default: those that truth.tsv has for the app")
    parser.add_argument("--mode", nargs="+", choices=MODES, help="default: both")
    parser.add_argument("--environments", type=Path, default=".venv-frameworks", help="one folder an app")
    parser.add_argument("--no-install", action="store_true", help="use the environments as they are")
    parser.add_argument("--reports", type=Path, default="build/frameworks", help="where the JSON is saved")
    parser.add_argument("--flags", default="", help="more options for shim chaos, as in --flags='--jobs 2'")
    return parser.parse_args()


def main():
    known = apps.load()
    options = parse_options(list(known))
    truth = read_truth()
    outcomes = {}
    problems = []
    for name in options.app:
        try:
            for mode, stage, report in reports(known[name], options, truth):
                for run in report["runs"]:
                    scenario = " at ".join(filter(None, [run["scenario"], stage]))
                    outcomes[name, mode, scenario] = run["outcome"]
                if report["healthy"]["hollow"]:
                    problems.append(f"{name} {mode}: the healthy run is hollow")
        except apps.Untested as error:
            problems.append(f"{name} was not tested: {error}")
    print(tables(outcomes))
    problems += differences(outcomes, truth)
    if not outcomes:
        problems.append("Nothing was run")
    if problems:
        sys.exit("\n".join(problems))


if __name__ == "__main__":
    main()
