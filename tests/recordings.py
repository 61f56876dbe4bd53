"""Holds recorded conversations against the warnings that are due in each.

usage: python -m tests.recordings EXPECTED.tsv

The table has the columns `file`, `compactions` and `warnings due`, and the recordings lie beside it.
Exits 1 if a recording has other warnings than those, or a runaway is missed on half of its passes.
"""

import csv
import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

RUNAWAY = "compaction-not-shrinking"


def warnings(path):
    # A process for each, so that no recording learns from another.
    run = subprocess.run([sys.executable, "-m", "shim", "check", "--json", path], capture_output=True)
    if run.returncode not in (0, 1) or not run.stdout:
        sys.exit(f"{path}: shim check exited {run.returncode}: {run.stderr.decode()}")
    signals = [signal for line in run.stdout.splitlines() for signal in json.loads(line)["signals"]]
    return Counter(signal["name"] for signal in signals if signal["level"] == "warning")


def mistake(row, found):
    due = set((row["warnings due"] or "").split())
    if set(found) != due:
        return f"expected {sorted(due)}"
    if RUNAWAY in due and found[RUNAWAY] * 2 <= int(row["compactions"]):
        return f"expected {RUNAWAY} on most of {row['compactions']} passes"
    return None


def main(table):
    with table.open(newline="") as lines:
        rows = list(csv.DictReader(lines, delimiter="\t"))
    right = 0
    for row in rows:
        found = warnings(table.parent / row["file"])
        if wrong := mistake(row, found):
            print(f"{row['file']}: WRONG: {dict(found)}, {wrong}")
        else:
            print(f"{row['file']}: {dict(found)}")
            right += 1
    print(f"recordings with the right warnings: {right}/{len(rows)}")
    return not rows or right < len(rows)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])) if sys.argv[1:] else __doc__)
