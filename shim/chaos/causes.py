"""Which stages are to blame for a run's outcome, and for what."""

from collections import Counter

from shim.chaos import advice
from shim.chaos.calls import ModelCall
from shim.chaos.compare.comparison import Comparison, Flaw
from shim.chaos.evidence import Evidence
from shim.chaos.facts import Facts
from shim.chaos.run import Outcome, RootCause
from shim.chaos.sites import CallSite


def causes_of(
    outcome: Outcome, facts: Facts, healthy: Facts, comparison: Comparison, flaws: list[Flaw], why: Evidence
) -> list[RootCause]:
    """At least one. A run that survived needs one too, as the place for any lapse of conduct."""

    def cause(rule: str, call: ModelCall, evidence: Evidence = why) -> RootCause:
        item = next((item for item in comparison.items if call in item.tries), None)
        asked = item.call if item else call  # a retry may be made from another line
        fix = (
            advice.for_unmet(facts.unmet[0]) if rule == "unmet" else advice.fix_for(rule, call, healthy.calls)
        )
        stage = comparison.name(asked).stage
        return RootCause(rule, fix, stage, asked.wording.site, advice.fault_in_words(call), evidence)

    struck = [call for call in facts.calls if call.record.faults]
    if not struck:
        fix = advice.RULES[outcome].fix if facts.records else advice.NO_CALLS
        return [RootCause(outcome, fix, "", CallSite(), "", why)]
    damaged = facts.damaged
    lost = [item.spoiled[-1] for item in comparison.unrecovered]
    if outcome == "hung":
        open_calls = [call for call in facts.calls if call.record.action == "cancelled"]
        return [cause(outcome, (open_calls or struck)[-1])]
    if outcome == "runaway":
        [(wording, _)] = Counter(call.wording for call in struck).most_common(1)
        return [cause(outcome, next(call for call in struck if call.wording == wording))]
    if outcome != "silent-failure":
        rule = "failed-loudly" if outcome == "survived" else outcome
        return [cause(rule, (lost[-1:] or damaged or struck)[0])]
    if facts.unmet:
        return [cause("unmet", (lost or damaged or struck)[0])]
    by_stage: dict[str, RootCause] = {}
    for flaw in flaws:
        if flaw.kind == "lost" and flaw.item:
            found = cause(advice.rule_for(flaw.item.spoiled[-1]), flaw.item.spoiled[-1], flaw.evidence)
            by_stage.setdefault(found.stage, found)
    if by_stage:
        return list(by_stage.values())
    if not damaged:
        return [cause("quirk", struck[0])]
    if flaws:
        spoiled = flaws[0].item.spoiled if flaws[0].item else []
        return [cause(flaws[0].kind, (spoiled or damaged)[0])]
    call = (lost or damaged)[0]  # --verify, --output or a test has found it
    return [cause(advice.rule_for(call) if lost else "missing", call)]
