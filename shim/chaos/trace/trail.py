"""Where each reply of one run went: into the result, into later requests, or nowhere visible."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from shim.chaos.trace.damage import answers, reply_of
from shim.chaos.trace.text import Mark, Text, is_label, leaves, marks_of, values, words
from shim.conversation.identity import Fingerprint, site_of
from shim.records.record import Record, ask_of, fingerprint_of

STDOUT = "stdout"


@dataclass(eq=False)
class TracedCall:
    number: int
    record: Record
    marks: set[Mark] = field(default_factory=set)  # those that no other reply has, nor its own request

    @cached_property
    def prompt(self) -> Fingerprint:
        return fingerprint_of(self.record)

    @cached_property
    def site(self) -> str:
        if ask := ask_of(self.record):
            return site_of(ask)
        return self.record.request.url

    @cached_property
    def request(self) -> Text:
        if ask := ask_of(self.record):
            texts = [message.text for message in ask.messages]
            texts += [call.arguments for message in ask.messages for call in message.calls]
            if texts:
                return Text("\n".join(texts))
        return Text("\n".join(leaves(self.record.request.body)))

    @cached_property
    def question(self) -> Text:
        return Text(self.prompt.last.text)

    @cached_property
    def answers(self) -> tuple[str, ...]:
        return tuple(answers(reply_of(self.record)))

    @cached_property
    def values(self) -> list[str]:
        return [value for answer in self.answers for value in values(answer)]

    @cached_property
    def all_marks(self) -> list[Mark]:
        return [mark for value in self.values for mark in marks_of(value)]

    @cached_property
    def labels(self) -> list[Mark]:
        """Its short values, such as "yes" or a score, by which a pipeline may choose its way."""
        return [tuple(words(value).split()) for value in self.values if words(value) and is_label(value)]

    @cached_property
    def tools(self) -> list[str]:
        return [part.name for part in reply_of(self.record).calls]

    @property
    def is_structured(self) -> bool:
        return bool(self.labels or self.tools) or tuple(self.values) != self.answers

    @property
    def sound(self) -> bool:
        record = self.record
        if record.damaged or record.failed or not 200 <= record.status < 300:
            return False
        return record.action != "cancelled" or bool(self.answers)


class Trail:
    """`calls` leaves out the side calls. `results` are stdout and the written files, by name."""

    def __init__(self, records: list[Record], results: Mapping[str, str], side_calls: Iterable[str]) -> None:
        every = [TracedCall(number, record) for number, record in enumerate(records, 1)]
        texts = tuple(side_calls)
        self.calls = [call for call in every if not call.prompt.holds_any(texts)]
        # If it does nothing else, titles are this pipeline's work.
        if work := [call for call in self.calls if not call.prompt.is_housekeeping]:
            self.calls = work
        self.side = sorted({*every} - {*self.calls}, key=lambda call: call.number)
        self.results = {name: Text(text) for name, text in results.items()}
        replies = {call.answers: set(call.all_marks) for call in every if call.sound}
        owners = Counter(mark for marks in replies.values() for mark in marks)
        for call in self.calls:
            if call.sound:
                own = {mark for mark in call.all_marks if owners[mark] == 1}
                call.marks = own - call.request.held(own)

    def results_of(self, call: TracedCall) -> list[str]:
        return [name for name, text in self.results.items() if text.held(call.marks)]

    def readers_of(self, call: TracedCall) -> list[TracedCall]:
        """The first request that holds its reply, and those that ask about it. Others carry it as history."""
        first, *others = self._holders.get(call) or [call]
        if first is call:
            return []
        return [first, *(later for later in others if later.question.held(call.marks))]

    def left_trace(self, call: TracedCall) -> bool:
        return bool(self.results_of(call) or self.readers_of(call))

    @cached_property
    def _holders(self) -> dict[TracedCall, list[TracedCall]]:
        authors: dict[Mark, list[TracedCall]] = {}
        holders: dict[TracedCall, list[TracedCall]] = {}
        lengths: set[int] = set()
        for call in self.calls:
            held = [mark for length in lengths for mark in call.request.runs(length) if mark in authors]
            for author in {author for mark in held for author in authors[mark]}:
                holders.setdefault(author, []).append(call)
            for mark in call.marks:
                authors.setdefault(mark, []).append(call)
                lengths.add(len(mark))
        return holders
