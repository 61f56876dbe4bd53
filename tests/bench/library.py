"""The wall time of the whole chaos library on a real app. docs/evidence.md has the figures.

usage: python -m tests.bench.library APP ENVIRONMENT [--jobs N] [--before PYTHON]
"""

import argparse
import runpy
import sys
import time
from collections import Counter
from pathlib import Path
from unittest.mock import patch

APPS = Path(__file__).parents[2] / "examples/frameworks/apps.py"


def measure(name, app, environment, arguments):
    began = time.perf_counter()
    runs = app.chaos(environment, arguments)["runs"]
    seconds = time.perf_counter() - began
    outcomes = ", ".join(f"{n} {outcome}" for outcome, n in Counter(run["outcome"] for run in runs).items())
    print(f"| {name} | {len(runs)} | {seconds:.0f} s | {outcomes} |", flush=True)
    return seconds


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("app")
    parser.add_argument("environment", type=Path, help="where the app is, or will be, installed")
    parser.add_argument("--jobs", default="4")
    parser.add_argument("--before", help="a Python that has an earlier shim")
    options = parser.parse_args()
    app = runpy.run_path(str(APPS))["load"]()[options.app]
    environment = options.environment.resolve()
    if not environment.exists():
        app.install(environment)
    print("| shim | Scenarios | Time | Outcomes |\n| --- | --- | --- | --- |")
    jobs = ["--jobs", options.jobs]
    times = {
        " ".join(flags): measure(" ".join(flags), app, environment, flags)
        for flags in (jobs, [*jobs, "--preload"])
    }
    if options.before:
        with patch.object(sys, "executable", options.before):
            before = measure("before", app, environment, [])
        for name, seconds in times.items():
            print(f"{name}: {seconds / before:.2f} of the earlier time")


if __name__ == "__main__":
    main()
