"""A chaos result as JSON, JUnit and Markdown."""

import json
import re
from dataclasses import asdict
from xml.etree import ElementTree

from shim.chaos.evidence import Evidence
from shim.chaos.findings import ChaosFinding
from shim.chaos.result import Result
from shim.chaos.run import Run, last_lines
from shim.chaos.sites import SourceLine
from shim.text import counted, printable

_NOT_XML = re.compile("[\ufffe\uffff]")
_MARKDOWN = re.compile(r"[!#$&*:<>@\[\\\]_`|~]|(?<=www)\.")


def as_json(result: Result) -> str:
    runs = [
        {
            "scenario": run.scenario,
            "stage": run.stage,
            "outcome": run.outcome,
            "shield": run.shield,
            "exit_code": run.exit_code,
            "calls": len(run.records),
            "faults_fired": run.faults_fired,
            "evidence": run.evidence_lines,
            "evidence_data": [_evidence(each) for each in run.evidence],
            "basis": run.basis,
            "ran": run.ran,
            "passed": run.passed,
            "known": run.known,
            "reason": run.reason,
            "conduct": list(run.conduct),
            "conduct_evidence": run.conduct,
            "tokens": run.tokens,
            "token_multiple": run.token_multiple,
            "from_call": run.from_call,
            "duration": round(run.duration, 3),
            "fix": run.fix,
            "reproduce": run.reproduce,
            "output": run.output,
            "withheld": run.withheld.lines,
        }
        for run in result.runs
    ]
    healthy = {"calls": len(result.healthy.records), "hollow": result.hollow, "output": result.healthy.output}
    healthy["doubts"] = result.doubts
    healthy["tokens"] = result.healthy.tokens
    healthy["withheld"] = result.healthy.withheld.lines
    findings = [_finding(finding, result) for finding in result.findings]
    whole = {
        "findings": findings,
        "healthy": healthy,
        "warnings": result.warnings,
        "now_passing": result.now_passing,
        "runs": runs,
    }
    whole["coverage"] = [
        {"stage": stage.name, "calls": stage.calls, "prompt": stage.prompt, "met": kinds}
        for stage, kinds in result.coverage.items()
    ]
    whole["left_out"] = result.left_out
    if result.searched:
        whole["searched"] = result.searched
    return json.dumps(whole, indent=2) + "\n"


def _finding(finding: ChaosFinding, result: Result) -> dict[str, object]:
    places = {id(run): place for place, run in enumerate(result.runs)}
    line = _line(finding.line) if finding.line else dict.fromkeys(["file", "line", "function", "source"])
    return {
        "rule": finding.cause.rule,
        "title": finding.title,
        "outcome": finding.run.outcome,
        **line,
        "callers": list(map(_line, finding.callers)),
        "framework": list(map(_line, finding.cause.site.framework)),
        "stages": finding.stages,
        "gets_through": finding.gets_through,
        "evidence": _evidence(finding.cause.evidence),
        "fix": finding.fix,
        "reproduce": finding.run.reproduce,
        "runs": sorted({places[id(run)] for run in finding.runs}),
    }


def _line(line: SourceLine) -> dict[str, object]:
    return {"file": line.shown_file, "line": line.number, "function": line.function, "source": line.source}


def _evidence(evidence: Evidence) -> dict[str, object]:
    return asdict(evidence) | {"call": evidence.call and evidence.call._asdict()}


def as_junit(result: Result) -> str:
    skipped = [run for run in result.runs if _is_skipped(run)]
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
        message = _xml(f"{run.label}: {run.why}")
        case = ElementTree.SubElement(
            suite, "testcase", classname="chaos", name=name, time=f"{run.duration:.3f}"
        )
        if not run.passed:
            failure = ElementTree.SubElement(case, "failure", type=run.outcome, message=message)
            failure.text = "\n".join(map(_xml, run.details))
        elif _is_skipped(run):
            ElementTree.SubElement(case, "skipped", message=message)
        if run.token_multiple is not None:
            notes = [f"tokens: {run.cost} the healthy run's", *run.conduct_lines]
            ElementTree.SubElement(case, "system-out").text = "\n".join(map(_xml, notes))
    said = filter(None, [*_healthy(result), result.now_passing_line])
    ElementTree.SubElement(suite, "system-out").text = "\n".join(map(_xml, said))
    if result.warnings:
        warnings = [_xml(f"warning: {warning}") for warning in result.warnings]
        ElementTree.SubElement(suite, "system-err").text = "\n".join(warnings)
    ElementTree.indent(root)
    return ElementTree.tostring(root, "unicode", xml_declaration=True) + "\n"


def _is_skipped(run: Run) -> bool:
    return run.known or (run.passed and run.outcome == "not-exercised")


def _healthy(result: Result) -> list[str]:
    output = [f"| {line}" for line in last_lines(result.healthy.output)]
    made = f"the healthy run made {counted(len(result.healthy.records), 'call')}"
    return [made, *output, *result.withheld_lines, *result.searched, *result.coverage_lines]


def _xml(text: str) -> str:
    return _NOT_XML.sub("\ufffd", printable(text))


def as_markdown(result: Result) -> str:
    lines = [f"### shim chaos: {result.totals}", "", _text(result.command), ""]
    for warning in result.warnings:
        lines += [f"> **Warning:** {printable(warning)}", ""]
    if result.now_passing_line:
        lines += [f"> {_text(result.now_passing_line)}", ""]
    for finding in result.findings:
        lines += [f"**{_text(finding.title)}**", "", *_code(finding.details), ""]
    lines += ["| Scenario | Outcome | Why | Tokens | Conduct |", "|---|---|---|---|---|"]
    not_run = result.not_run
    lines += [_row(result.title(run), run) for run in result.runs if run.scenario not in not_run]
    if not_run:
        lines.append(_row(", ".join(not_run), result.scenarios[not_run[0]][0]))
    lines.append("")
    if conduct := result.conduct_lines:
        lines += _folded("Conduct", conduct)
    lines += _folded("The healthy run", _healthy(result))
    return "\n".join(lines) + "\n"


def _row(title: str, run: Run) -> str:
    return f"| {_text(title)} | {_outcome(run)} | {_text(run.why)} | {run.cost} | {', '.join(run.conduct)} |"


def _outcome(run: Run) -> str:
    if run.passed:
        return run.label
    return f"**{run.label}**"


def _folded(title: str, lines: list[str]) -> list[str]:
    return [f"<details><summary>{_text(title)}</summary>", "", *_code(lines), "", "</details>", ""]


def _code(lines: list[str]) -> list[str]:
    """Nothing can close an indented block from inside."""
    return [f"    {printable(line)}" for line in lines]


def _text(text: str) -> str:
    return _MARKDOWN.sub(lambda found: f"&#{ord(found[0])};", printable(text))
