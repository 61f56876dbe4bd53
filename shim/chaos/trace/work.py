"""Decides from two runs' trails whether the faulty run's work is intact."""

from collections.abc import Iterator
from functools import cached_property

from shim.chaos.trace.arrival import arrived
from shim.chaos.trace.lineup import Stage, line_up
from shim.chaos.trace.text import Text, name_pattern
from shim.chaos.trace.trail import STDOUT, TracedCall, Trail
from shim.wire.traffic import EMBEDDINGS

_QUOTED = 40  # characters of a prompt


class Work:
    def __init__(self, healthy: Trail, faulty: Trail) -> None:
        self._healthy = healthy
        self._faulty = faulty
        self.stages = line_up(healthy, faulty)
        self._by_usual = {stage.usual: stage for stage in self.stages}
        self.lost = sorted((stage for stage in self.stages if stage.lost), key=lambda s: s.tries[0].number)

    @cached_property
    def flaws(self) -> list[str]:
        """Why it is not intact. What follows from a lost reply is not listed beside it."""
        if self.lost:
            return [_loss(stage) for stage in self.lost]
        return [flaw for stage in self.stages for flaw in self._flaws(stage)]

    @property
    def traced(self) -> bool:
        """Whether a trail decided it, and not the calls alone."""
        if self.flaws and not self.lost:
            return True
        stages = self.lost or [stage for stage in self.stages if stage.faulted]
        return any(stage.usual and self._healthy.left_trace(stage.usual) for stage in stages)

    @property
    def notes(self) -> list[str]:
        """The trail of the first stages that met a fault, and what could not be seen."""
        stages = self.lost or [stage for stage in self.stages if stage.faulted]
        notes = [self._trail(stage.usual, stage) for stage in stages[:2] if stage.usual]
        if side := [call for call in self._faulty.side if call.record.damaged]:
            notes.append(f"call {side[0].number} was damaged, but a side call cannot fail a run")
        if self._forks and not self.lost and (skipped := [s.usual for s in self.stages if not s.tries]):
            assert skipped[0]
            notes.append(
                f"the healthy run's call {skipped[0].number} was not made, perhaps rightly, as an earlier"
                " reply chose otherwise; --verify can tell"
            )
        return notes

    def retries_of(self, number: int) -> list[int]:
        for stage in self.stages:
            numbers = [call.number for call in stage.tries]
            if number in numbers:
                return [later for later in numbers if later > number]
        return []

    @cached_property
    def _forks(self) -> list[int]:
        """The healthy calls whose label, score or count came out otherwise, which may change the way."""
        return [
            stage.usual.number
            for stage in self.stages
            if stage.usual and stage.answers and _chose_otherwise(stage.usual, stage.answers[-1])
        ]

    def _flaws(self, stage: Stage) -> Iterator[str]:
        usual = stage.usual
        if not (usual and usual.sound):
            return
        if not stage.tries:
            if not any(fork < usual.number for fork in self._forks):
                yield f'the healthy run\'s call {usual.number} was never made: "{_opening(usual)}"'
            return
        may_be_passed_over = not stage.faulted and any(fork > usual.number for fork in self._forks)
        if may_be_passed_over:
            return
        if place := next(self._missed(usual, stage), None):
            flaw = f"the sound reply of call {stage.answers[-1].number} did not reach {place}"
            yield f"{flaw}, as it does in the healthy run"

    def _missed(self, usual: TracedCall, stage: Stage) -> Iterator[str]:
        """The places that the healthy reply reached, and no sound reply of this stage did."""

        def reached(usual_place: Text, places: list[Text]) -> bool:
            spoiled = stage.spoiled
            return any(arrived(usual, usual_place, c, p, spoiled) for c in stage.answers for p in places)

        for name in self._healthy.results_of(usual):
            if not reached(self._healthy.results[name], self._results_like(name)):
                yield name
        for reader in self._healthy.readers_of(usual):
            tries = self._by_usual[reader].tries
            if tries and not reached(reader.request, [call.request for call in tries]):
                # Another reply can be shared out otherwise, as when each item of a list gets a call.
                is_shared_out = self._forks and any(map(self._faulty.readers_of, stage.answers))
                if not is_shared_out:
                    yield f"the request of call {tries[0].number}"
            elif not tries and not any(map(self._faulty.left_trace, stage.answers)):
                yield "a later request"
        if stage.faulted and not usual.marks:
            yield from self._missed_by_label(usual, stage)

    def _missed_by_label(self, usual: TracedCall, stage: Stage) -> Iterator[str]:
        """A label in a result may be chance, so it proves nothing. But its absence does."""
        labels = {label for call in [usual, *stage.answers] for label in call.labels}
        for name, usual_place in self._healthy.results.items():
            was_there = usual.labels and all(map(usual_place.count, usual.labels))
            if was_there and not any(place.held(labels) for place in self._results_like(name)):
                yield name

    def _results_like(self, name: str) -> list[Text]:
        """A file's name can hold a date or an id, or the model's own words."""
        results = self._faulty.results
        if name in results:
            return [results[name]]
        new = [other for other in results if other != STDOUT and other not in self._healthy.results]
        alike = [other for other in new if name_pattern(other) == name_pattern(name)]
        return [results[other] for other in alike or new]

    def _trail(self, usual: TracedCall, stage: Stage) -> str:
        number = stage.tries[0].number
        places = self._healthy.results_of(usual)
        places += [f"the request of call {reader.number}" for reader in self._healthy.readers_of(usual)]
        if places:
            return f"in the healthy run, the reply to call {number} goes to {' and '.join(places[:3])}"
        if usual.record.traffic is EMBEDDINGS:
            return f"call {number} asks for embeddings, whose use cannot be followed; --verify can tell"
        unseen = f"call {number} left no trace in the healthy run"
        if not stage.lost:
            return f"{unseen}, so what became of its reply could not be seen; --verify can tell"
        return (
            f"{unseen}, and counts as it may be a guardrail or a health check;"
            f" if the work does not need it, add --side-call with words of its prompt"
        )


def _loss(stage: Stage) -> str:
    first = stage.tries[0]
    if first.record.damaged:
        return f"the damaged reply of call {first.number} was never recovered"
    return f"call {first.number} failed and was never recovered"


def _chose_otherwise(usual: TracedCall, call: TracedCall) -> bool:
    """Prose chooses nothing, and in place of a label it is no choice either."""
    if not (usual.is_structured and call.is_structured):
        return False
    return (usual.labels, len(usual.values), usual.tools) != (call.labels, len(call.values), call.tools)


def _opening(call: TracedCall) -> str:
    return " ".join(call.prompt.last.text.split())[:_QUOTED]
