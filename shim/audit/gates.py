"""The limits that a user sets for an audit."""

from collections.abc import Iterator
from dataclasses import dataclass

from shim.audit.result import Audit
from shim.audit.terminal import percent, times
from shim.text import counted, printable


@dataclass(frozen=True)
class Gates:
    min_retention: float | None
    max_growth: float | None
    must_survive: tuple[str, ...]

    def failed(self, audit: Audit) -> Iterator[str]:
        floor = self.min_retention
        lowest = audit.lowest_retention
        if floor is not None and lowest is not None and lowest < floor:
            yield f"retention fell to {percent(lowest)}, under --min-retention {floor * 100:g}%"
        if self.max_growth and audit.growth and audit.growth > self.max_growth:
            yield f"the context came to {times(audit.growth)} its size, over --max-growth {self.max_growth:g}"
        for number, compaction in enumerate(audit.compactions, 1):
            for item, state, _ in compaction.fates:
                if item.sort == "declared" and state != "kept":
                    yield f'compaction {number} {state} "{printable(item.text)}", which must survive'

    def unchecked(self, audits: list[Audit]) -> Iterator[str]:
        """What was asked for and could not be measured must not pass for a success."""
        given = {
            "--min-retention": self.min_retention is not None,
            "--max-growth": self.max_growth is not None,
            "--must-survive": bool(self.must_survive),
        }
        flags = " and ".join(flag for flag in given if given[flag])
        if not flags:
            return
        for audit in audits:
            cannot = f"{audit.name}: {flags} cannot check"
            if audit.restarts:
                yield (
                    f"{cannot} call {printable(audit.restarts[0])}, which starts over: it is a new run, or a "
                    "compaction that keeps nothing. Give each run its own x-shim-conversation"
                )
            if audit.encrypted:
                yield f"{cannot} {counted(audit.encrypted, 'encrypted compaction')}"
            if audit.at_provider:
                yield f"{cannot} {counted(audit.at_provider, 'compaction')} done at the provider"
            elif audit.remote:
                yield f"{cannot} {counted(audit.remote, 'call')} whose history is kept at the provider"
            if self.min_retention is not None and audit.compactions and audit.lowest_retention is None:
                yield f"{audit.name}: --min-retention found nothing to track in what was compacted"
        for phrase in self.must_survive:
            if all(phrase in audit.never_seen for audit in audits):
                yield f'--must-survive cannot check "{printable(phrase)}": no request holds it'
