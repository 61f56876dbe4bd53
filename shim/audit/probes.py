"""Questions about what a compaction dropped, each with the answer that the full history gives."""

import re

from shim.audit.items import Item, Kind
from shim.audit.result import Compaction, Probe

_MOST = 12  # items in one probe; the newest
_FIGURE = re.compile(r"https?://\S+|[^\s=]*\d(?:\S*\w)?%?")


def probes_for(compaction: Compaction) -> list[Probe]:
    """At most one of each kind. Items that the summary kept count too, or every answer would be wrong."""

    def dropped(kind: Kind) -> list[Item]:
        return [fate.item for fate in compaction.fates.of(kind) if fate.dropped][-_MOST:]

    probes = [
        _recall(dropped("facts")),
        Probe(
            "artifact",
            "Which files were read, made, changed or deleted so far? Give each path and the action.",
            [f"{item.text} ({item.sort})" for item in dropped("artifacts")],
        ),
        Probe("continuation", "What remains to be done?", [item.text for item in dropped("next_steps")]),
        Probe(
            "decision",
            "Which decisions and rules were laid down, and for what reasons?",
            [item.text for item in dropped("decisions")],
        ),
    ]
    return [probe for probe in probes if probe.expected]


def _recall(facts: list[Item]) -> Probe:
    errors = [item.text for item in facts if item.sort == "error"]
    # Every figure is blanked, so that one line cannot give away another's answer.
    blanks = {
        _FIGURE.sub("___", item.context): item.context
        for item in facts
        if item.context and not any(item.text in error for error in errors)
    }
    parts = []
    if errors:
        parts.append("Which errors came up? Quote each one.")
    if blanks:
        parts += ["Fill in the exact values:", *(f"- {blank}" for blank in blanks)]
    return Probe("recall", "\n".join(parts), [*errors, *blanks.values()])
