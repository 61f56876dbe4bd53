"""Compares what shim gets wrong in the labelled exchange files with tests/known-misses.tsv.

usage: python -m tests.corpora FOLDER

A miss is an exchange that a check finds wrong. There are two checks: the folder's `score` compares
verdicts with labels, and tests.traffic looks at what a client gets through a live proxy.

A new miss fails, and so does a known exchange that is now wrong in another way. A known miss that
is gone is only printed. A check that crashes or judges nothing fails, since its misses would
otherwise all seem to be gone.
"""

import os
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

KNOWN = Path(__file__).with_name("known-misses.tsv")
RELAYED = [
    "traffic/recorded.jsonl.gz",
    "traffic/damaged.jsonl.gz",
    "wider/recorded.jsonl.gz",
    "wider/damaged.jsonl.gz",
    "wider/native.jsonl.gz",
    "wider/native-damaged.jsonl.gz",
]
SCORED = [
    "cases/llama.jsonl",
    "cases/reported.jsonl",
    "field/reports.jsonl",
    "field/more-reports.jsonl",
    *RELAYED,
]


class Miss(NamedTuple):
    check: str
    file: str
    exchange: str
    says: str


class BrokenCheck(Exception):
    pass


def read_known(path):
    known = set()
    for number, line in enumerate(path.read_text("utf-8").splitlines(), 1):
        if not line or line.startswith("#"):
            continue
        fields = line.split("\t")
        if len(fields) != len(Miss._fields):
            sys.exit(f"{path}:{number}: expected {', '.join(Miss._fields)}, with tabs between: {line!r}")
        known.add(Miss(*fields))
    return known


def read_misses(check, file, run):
    """Both checks print `ID: WHAT` for each miss, and end with a line of `right: N/TOTAL` tallies."""
    lines = run.stdout.splitlines()
    tallies = re.findall(r"right: (\d+)/(\d+)", lines[-1]) if lines else []
    # A traceback exits 1 as a miss does, so only the last line shows that the check finished.
    if run.returncode not in (0, 1) or not tallies:
        raise BrokenCheck(f"did not finish (exit {run.returncode})\n{run.stderr}")

    misses = []
    for line in lines[:-1]:
        exchange, _, says = line.partition(": ")
        if exchange != run.args[-1]:  # tests.traffic gives its counts under the file's path
            misses.append(Miss(check, file, exchange, says))

    total = sum(int(total) for _, total in tallies)
    wrong = total - sum(int(right) for right, _ in tallies)
    if len(misses) != wrong or run.returncode != (1 if wrong else 0):
        raise BrokenCheck(f"counted {wrong} misses, named {len(misses)} and exited {run.returncode}")
    if sum(miss.says == "no verdict" for miss in misses) == total:
        raise BrokenCheck("gave no verdicts")
    return set(misses)


def compare(known, runs):
    """Prints what differs in each (check, file, finished process), and returns whether all passed."""
    passed = True
    unchecked = set(known)
    for check, file, run in runs:
        expected = {miss for miss in known if (miss.check, miss.file) == (check, file)}
        unchecked -= expected
        try:
            found = read_misses(check, file, run)
        except BrokenCheck as error:
            print(f"BROKEN: {check} {file} {error}")
            passed = False
            continue
        print(f"{check} {file}: {run.stdout.splitlines()[-1]}", flush=True)
        for miss in sorted(expected - found):
            print("gone, so delete its line:", *miss, sep="\t")
        for miss in sorted(found - expected):
            print("NEW MISS:", *miss, sep="\t")
            passed = False
    for miss in sorted(unchecked):
        print("NEVER CHECKED:", *miss, sep="\t")
        passed = False
    return passed


def run_checks(folder):
    checks = [
        ("score", [sys.executable, str(folder / "score")], SCORED),
        ("traffic", [sys.executable, "-m", "tests.traffic"], RELAYED),
    ]
    env = {"SHIM": str(Path(sys.executable).with_name("shim")), **os.environ}
    for check, command, files in checks:
        for file in files:
            run = subprocess.run([*command, str(folder / file)], capture_output=True, text=True, env=env)
            yield check, file, run


def main(folder):
    if not compare(read_known(KNOWN), run_checks(folder)):
        sys.exit(f"Failed: see the lines in capitals. The known misses are in {KNOWN}")
    print("No new misses")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
