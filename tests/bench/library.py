"""The wall time of the whole chaos library on a real app, as a multiple of its imports' time.

usage: python -m tests.bench.library APP ENVIRONMENT MODULE...

MODULE is each that the app imports. The table shows where the time went.
"""

import argparse
import runpy
import subprocess
import time
from pathlib import Path
from statistics import median

APPS = Path(__file__).parents[2] / "examples/frameworks/apps.py"


def seconds(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("app")
    parser.add_argument("environment", type=Path, help="where the app is, or will be, installed")
    parser.add_argument("modules", nargs="+")
    options = parser.parse_args()
    app = runpy.run_path(str(APPS))["load"]()[options.app]
    environment = options.environment.resolve()
    if not environment.exists():
        app.install(environment)
    importing = [environment / "bin/python", "-c", f"import {', '.join(options.modules)}"]
    imports = median(seconds(lambda: subprocess.run(importing, check=True)) for _ in range(3))
    runs = []
    whole = seconds(lambda: runs.extend(run for run in app.chaos(environment, [])["runs"] if run["ran"]))
    print(f"The imports take {imports:.1f} s.")
    print(f"{len(runs)} runs take {whole:.0f} s, or {whole / imports:.1f} times that.")
    print("\n| Outcome | Runs | Seconds in all | The longest |\n| --- | --- | --- | --- |")
    for outcome in sorted({run["outcome"] for run in runs}):
        times = [run["duration"] for run in runs if run["outcome"] == outcome]
        print(f"| {outcome} | {len(times)} | {sum(times):.1f} | {max(times):.1f} |")


if __name__ == "__main__":
    main()
