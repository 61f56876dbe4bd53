"""A chaos result's findings for code scanning: as SARIF 2.1.0, and as GitHub's annotations."""

import json
import os
from collections.abc import Iterator
from hashlib import sha256
from importlib.metadata import version
from pathlib import Path
from urllib.parse import quote

from shim.chaos.advice import RULES
from shim.chaos.findings import ChaosFinding
from shim.chaos.result import Result
from shim.chaos.sites import SourceLine
from shim.text import printable

_ROOT = "%SRCROOT%"


def as_sarif(result: Result) -> str:
    findings = result.findings
    rules = [_rule(name) for name in dict.fromkeys(finding.cause.rule for finding in findings)]
    driver = {"name": "shim chaos", "version": version("provider-shim"), "rules": rules}
    run = {"tool": {"driver": driver}, "results": [_result(each, result) for each in findings]}
    return json.dumps({"version": "2.1.0", "runs": [run]}, indent=2) + "\n"


def _rule(name: str) -> dict[str, object]:
    does, fix = RULES[name]
    return {"id": name, "shortDescription": {"text": f"The program {does}"}, "help": {"text": fix}}


def _result(finding: ChaosFinding, result: Result) -> dict[str, object]:
    # With no line in it, so that an alert stays the same one when the file is edited.
    identity = "\0".join([finding.cause.rule, finding.run.mode, *sorted(finding.stages)])
    related = [*finding.callers, *finding.framework]
    return {
        "ruleId": finding.cause.rule,
        "level": "error",
        "message": {"text": _message(finding).replace("{", "{{").replace("}", "}}")},
        "locations": [_location(finding.line or SourceLine(result.script, 1, ""), finding.cause.stage)],
        "relatedLocations": [_location(line, line.function) | {"id": n} for n, line in enumerate(related)],
        "partialFingerprints": {"shimCause/v1": sha256(identity.encode(errors="replace")).hexdigest()},
    }


def _location(line: SourceLine, name: str) -> dict[str, object]:
    """Code scanning shows only what has a file, so with no call site the command's own script stands in."""
    location: dict[str, object] = {"logicalLocations": [{"name": name}]}
    if line.file.startswith("/"):
        inside = _in_the_repository(line)
        artifact = {"uri": quote(inside), "uriBaseId": _ROOT} if inside else {"uri": Path(line.file).as_uri()}
        location["physicalLocation"] = {
            "artifactLocation": artifact,
            "region": {"startLine": max(1, line.number)},
        }
    return location


def _in_the_repository(line: SourceLine) -> str:
    here = Path.cwd()
    checkouts = [folder for folder in (here, *here.parents) if os.path.lexists(folder / ".git")]
    root = Path(os.environ.get("GITHUB_WORKSPACE") or next(iter(checkouts), here)).resolve()
    return str(Path(line.file).relative_to(root)) if Path(line.file).is_relative_to(root) else ""


def _message(finding: ChaosFinding) -> str:
    lines = [finding.title, *finding.details]
    return "\n".join(map(printable, lines))


def annotations(result: Result) -> Iterator[str]:
    for finding in result.findings:
        properties = {"title": f"shim chaos: {finding.cause.does}"}
        if finding.line and (file := _in_the_repository(finding.line)):
            properties = {"file": file, "line": str(finding.line.number)} | properties
        listed = ",".join(f"{name}={_escaped(value, ':,')}" for name, value in properties.items())
        yield f"::error {listed}::{_escaped(_message(finding))}"


def _escaped(text: str, more: str = "") -> str:
    return "".join(f"%{ord(each):02X}" if each in f"%\r\n{more}" else each for each in text)
