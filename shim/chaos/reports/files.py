"""A chaos result as JSON, JUnit and Markdown."""

import json
import re
from xml.etree import ElementTree

from shim.chaos.result import Result, Run
from shim.text import printable

_NOT_XML = re.compile("[\ufffe\uffff]")
_MARKDOWN = re.compile(r"[!#$&*:<>@\[\\\]_`|~]|(?<=www)\.")


def as_json(result: Result) -> str:
    runs = [
        {
            "scenario": run.scenario,
            "outcome": run.outcome,
            "shield": run.shield,
            "exit_code": run.exit_code,
            "calls": len(run.records),
            "faults_fired": run.faults_fired,
            "evidence": run.evidence,
            "passed": run.passed,
            "from_call": run.from_call,
            "duration": round(run.duration, 3),
            "fix": run.fix,
            "reproduce": run.reproduce,
            "output": run.output,
        }
        for run in result.runs
    ]
    return json.dumps({"runs": runs}, indent=2) + "\n"


def as_junit(result: Result) -> str:
    skipped = [run for run in result.runs if run.passed and run.outcome == "not-exercised"]
    counts = {
        "tests": len(result.runs),
        "failures": len(result.failures),
        "errors": 0,
        "skipped": len(skipped),
    }
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(root, "testsuite", {name: str(n) for name, n in counts.items()})
    suite.attrib |= {"name": "shim chaos", "time": f"{sum(run.duration for run in result.runs):.3f}"}
    for run in result.runs:
        name = _xml(result.title(run))
        message = _xml(f"{run.outcome}: {run.summary}")
        case = ElementTree.SubElement(
            suite, "testcase", classname="chaos", name=name, time=f"{run.duration:.3f}"
        )
        if not run.passed:
            failure = ElementTree.SubElement(case, "failure", type=run.outcome, message=message)
            failure.text = "\n".join(map(_xml, run.details))
        elif run.outcome == "not-exercised":
            ElementTree.SubElement(case, "skipped", message=message)
    ElementTree.indent(root)
    return ElementTree.tostring(root, "unicode", xml_declaration=True) + "\n"


def _xml(text: str) -> str:
    return _NOT_XML.sub("\ufffd", printable(text))


def as_markdown(result: Result) -> str:
    rows = [f"| {_text(result.title(run))} | {_outcome(run)} | {_text(run.summary)} |" for run in result.runs]
    head = [f"### shim chaos: {result.totals}", "", _text(result.command), "", "| Scenario | Outcome | Why |"]
    details = [line for run in result.first_failures for line in _folded(result, run)]
    return "\n".join([*head, "|---|---|---|", *rows, "", *details]) + "\n"


def _outcome(run: Run) -> str:
    if run.passed:
        return run.outcome
    return f"**{run.outcome}**"


def _folded(result: Result, run: Run) -> list[str]:
    # Nothing can close an indented block from inside.
    code = [f"    {printable(line)}" for line in run.details]
    return [f"<details><summary>{_text(result.title(run))}</summary>", "", *code, "", "</details>", ""]


def _text(text: str) -> str:
    return _MARKDOWN.sub(lambda found: f"&#{ord(found[0])};", printable(text))
