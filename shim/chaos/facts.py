"""All that was seen of one run."""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain

from shim.chaos.calls import ModelCall, calls_of
from shim.chaos.changes import Changes
from shim.chaos.command import Exit
from shim.chaos.documents import Document, records_in
from shim.chaos.replies import Content, Finder
from shim.chaos.withheld import Withheld
from shim.records.record import Record
from shim.runs.expectations import Unmet
from shim.server.outside import OwnAnswer

STDOUT = "stdout"
_IDEMPOTENT = ("PUT", "DELETE")  # to send one of these again does nothing more


def over_budget(record: Record) -> bool:
    return record.stopped_by == "budget"


@dataclass(frozen=True, kw_only=True, eq=False)
class Facts:
    """What a run did, before it is judged. `records` are in the order in which the calls ended."""

    exit: Exit
    records: list[Record]
    timeout: float
    changes: Changes = field(default_factory=Changes)
    withheld: Withheld = field(default_factory=Withheld)
    verify: Exit | None = None
    side_calls: tuple[str, ...] = ()
    unmet: list[Unmet] = field(default_factory=list)  # of --expect-call
    tools_called: str = ""
    is_a_suite: bool = False  # of pytest or unittest, whose tests look at the replies
    failed_tests: dict[str, str] = field(default_factory=dict)  # what each one's assertion said
    service_errors: list[OwnAnswer] = field(default_factory=list)  # that --service gave the command
    ports: set[int] = field(default_factory=set)  # of the servers that it started
    healthy: "Facts | None" = None  # the first healthy run, unless this is that one

    @cached_property
    def calls(self) -> list[ModelCall]:
        return calls_of(self.records)

    @cached_property
    def work(self) -> list[ModelCall]:
        """Its calls, less the side calls. If it asks for nothing but titles, they are its work."""
        calls = [call for call in self.calls if not call.fingerprint.holds_any(self.side_calls)]
        if (self.healthy or self).shows_a_title:
            return calls
        return [call for call in calls if not call.fingerprint.is_housekeeping] or calls

    @cached_property
    def shows_a_title(self) -> bool:
        """Whether a chat's title is among its results, and so is work like any other."""
        titles = {call for call in self.calls if call.fingerprint.asks_for_a_title}
        if not titles:
            return False
        finder = Finder()
        # The other replies are added too, after the titles, since they may share a phrase with one.
        for call in sorted(self.calls, key=lambda call: call not in titles):
            finder.add(Content(call.answers), call)
        results = [tuple(chain(*each.words)) for each in self.documents if not each.is_private]
        return any(span.piece.owner in titles for words in results for span in finder.spans(words))

    @property
    def damaged(self) -> list[ModelCall]:
        """The calls of its work that got a damaged reply."""
        return [call for call in self.work if call.record.damaged]

    @cached_property
    def documents(self) -> list[Document]:
        """What it printed, wrote and tried to send."""
        documents = [Document(STDOUT, "stdout", tuple(records_in(self.exit.stdout))), *self.changes.documents]
        sent = set()
        for request in self.withheld.kept_back:
            if request.method not in _IDEMPOTENT or request not in sent:
                name = f"the {request.method} to {request.host}{request.path}"
                documents.append(Document(name, "request", (request.text or request.path,)))
            sent.add(request)
        return documents

    @property
    def time_in_trouble(self) -> float:
        """For how many of its last seconds it was stalled, or got nothing but faults."""
        since = self.exit.ended
        for call in reversed(self.calls):
            if not call.record.faults:
                break
            since = call.record.time
        stalled = [each.time for each in self.records if each.faults and each.action == "cancelled"]
        return self.exit.ended - min([since, *stalled])

    @property
    def overrun(self) -> Record | None:
        return next(filter(over_budget, self.records), None)
