"""What healthy runs show of a program, against which every other run is judged."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property

from shim.chaos.calls import ModelCall
from shim.chaos.compare.comparison import Comparison, Work
from shim.chaos.doubts import Doubt, doubts, was_used
from shim.chaos.facts import Facts
from shim.chaos.stages import Naming, stages_of


class Usual:
    """`again` is a second healthy run in a fresh world, and `after` one in the world that the first left."""

    def __init__(self, naming: Naming, healthy: Facts, again: Facts | None, after: Facts | None) -> None:
        self.naming = naming
        self.healthy = healthy
        self.after = after
        self.stages = stages_of(naming, healthy.calls, (again or healthy).calls)
        self._again = again
        self._work = self.work_of(healthy)
        self._others = [self.work_of(again)] if again else []

    def work_of(self, *runs: Facts) -> Work:
        return Work.of(self.naming, self.healthy, *runs)

    def compared_with(self, work: Work, controls: Sequence[Facts] = ()) -> Comparison:
        """`controls` are more runs that met no fault."""
        return Comparison(self.naming, self._work, work, [*self._others, *map(self.work_of, controls)])

    def compared_with_the_next(self, run: Facts, after: Facts) -> Comparison:
        """What `after` served of the replies that it and `run` got, where it ran in the world `run` left.

        What the run after a healthy one leaves out too, such as work that is already done, is noise.
        """
        control = self._served(self.healthy, self.after or self.healthy)
        return Comparison(self.naming, self._work, self._served(run, after), [*self._others, control])

    def _served(self, run: Facts, after: Facts) -> Work:
        return Work(self.work_of(run, after).items, self.work_of(after).documents)

    @cached_property
    def calls(self) -> list[ModelCall]:
        """In the order in which `--from-call` counts them: as they came, but by prompt where they overlap."""
        calls = [*self.healthy.calls]
        concurrent = [call for stage in self.stages if stage.is_concurrent for call in stage.items]
        for number, call in zip(sorted(call.number for call in concurrent), concurrent, strict=True):
            calls[number - 1] = call
        return calls

    @cached_property
    def keeps_state(self) -> bool:
        """Whether what one run leaves changes what the next one asks."""
        if not self.after:
            return False
        if self.after.exit.code != 0 or _outline(self.after) != _outline(self.healthy):
            return True
        asked = [{call.fingerprint.key for call in run.calls} for run in (self.healthy, self._again) if run]
        return not set.intersection(*asked) <= {call.fingerprint.key for call in self.after.calls}

    @cached_property
    def _by_itself(self) -> Comparison:
        return Comparison(self.naming, self._work, self._work)

    @cached_property
    def doubts(self) -> list[Doubt]:
        if self.healthy.is_a_suite:
            return []
        return doubts(self.stages, self.healthy.work, self._by_itself)

    @cached_property
    def is_hollow(self) -> bool:
        """Whether nothing shows that the program used any reply, so that its runs prove little."""
        calls = [call for call in self.healthy.work if call.is_sound and call.answers]
        if self.healthy.is_a_suite or any(call.wording.follows_a_tool for call in calls):
            return False
        return not any(was_used(call, self._by_itself) for call in calls)


def _outline(run: Facts) -> Counter[int]:
    """How many chat calls it makes with a history of each length."""
    return Counter(len(call.fingerprint.messages) for call in run.calls if call.is_chat)
