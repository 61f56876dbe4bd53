"""`make test-sarif`: what --sarif writes is valid by the schema of SARIF 2.1.0, which $SARIF_SCHEMA names."""

import json
import os
import sys
from pathlib import Path

import jsonschema
import pytest

from tests.chaos.test_findings import HELPER


@pytest.mark.parametrize("python", [[], ["-S"]], ids=["with call sites", "without"])
@pytest.mark.parametrize("scenario", ["empty-replies", "missing-usage"], ids=["a finding", "none"])
async def test_the_report_is_valid(cli, tmp_path, python, scenario):
    (tmp_path / "llm.py").write_text(HELPER)
    (tmp_path / "my job é.py").write_text("import llm\nprint(llm.ask('Write {this}.'))")

    _, out, _ = await cli(
        "chaos", scenario, "--sarif", "-", "--", sys.executable, *python, "my job é.py", cwd=tmp_path
    )

    report = json.loads(out)
    schema = json.loads(Path(os.environ["SARIF_SCHEMA"]).read_text())
    jsonschema.validate(report, schema, format_checker=jsonschema.FormatChecker())
    assert len(report["runs"][0]["results"]) == (scenario == "empty-replies")
