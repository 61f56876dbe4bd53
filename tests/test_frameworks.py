"""The runner of `make frameworks`, on the one app that needs nothing installed."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

FRAMEWORKS = Path(__file__).parents[1] / "examples/frameworks"


@pytest.mark.slow
def test_an_outcome_that_differs_from_the_truth_or_has_none_fails(tmp_path):
    copy = shutil.copytree(FRAMEWORKS, tmp_path / "examples/frameworks")
    (copy / "truth.tsv").write_text(
        "app\tmode\tscenario\toutcome\tseen\n"
        "plain-json\tbare\toutage\tsurvived\tuntrue\n"
        "plain-json\tbare\tmissing-usage\tsurvived\tthe whole answer\n"
    )
    (tmp_path / "plain-json").symlink_to(sys.prefix)
    options = "--no-install --environments . --app plain-json --mode bare"
    scenarios = "--scenario outage missing-usage refusals"

    result = subprocess.run(
        [sys.executable, copy / "measure.py", *options.split(), *scenarios.split()],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )

    assert result.returncode == 1
    assert result.stderr.splitlines()[1:] == [
        "plain-json bare outage: shim says failed-loudly, and the truth is survived",
        "plain-json bare refusals: shim says failed-loudly, and truth.tsv has no row for it",
    ]
    assert result.stdout.splitlines()[2:] == [
        "| missing-usage | ok |",
        "| outage | loud |",
        "| refusals | loud |",
    ]
