"""What the pipeline does after a fault. A scenario counts calls, so aiming one means foreseeing retries."""

from collections.abc import Sequence

from shim.chaos.search.kinds import SPARED
from shim.chaos.search.plot import Chain, HealthyCall, PlayedCall, Plot, Script, Seen, script_of


class Habits:
    def __init__(self, stages: Sequence[HealthyCall]) -> None:
        self._stages = stages
        self._further: dict[tuple[int, Chain], int] = {}  # the tries that followed a chain
        self._retried: dict[tuple[int, int], dict[Chain, bool]] = {}  # by stage and length of chain
        self._waits_for: dict[tuple[int, int], int] = {}  # the last stage to begin before a stage's nth try

    def learn(self, seen: Seen) -> None:
        for stage, chain in seen.plot:
            tries = len(seen.tries[stage])
            self._further[stage, chain] = tries - len(chain)
            for length in range(1, len(chain) + 1):
                self._further.setdefault((stage, chain[:length]), 1)
                self._retried.setdefault((stage, length), {})[chain[:length]] = tries > length
        latest = 0
        made = [0] * len(self._stages)
        for call in seen.calls:
            latest = max(latest, call.stage)
            if made[call.stage]:
                self._waits_for[call.stage, made[call.stage]] = latest
            made[call.stage] += 1

    def recovers(self, stage: int, chain: Chain) -> bool:
        """Whether another try is likely to follow."""
        if (stage, chain) in self._further:
            return self._further[stage, chain] > 0
        if self._further.get((stage, chain[-1:])) == 0:
            return False
        alike = self._retried.get((stage, len(chain)), {})
        return 2 * sum(alike.values()) >= len(alike)

    def script(self, plot: Plot) -> Script:
        chains = dict(plot)
        timed = []
        for stage in range(len(self._stages)):
            turn = stage
            for number, kind in enumerate(self._tries(stage, chains.get(stage))):
                turn = max(turn, self._waits_for.get((stage, number), turn))
                timed.append(((turn, turn != stage, stage, number), PlayedCall(stage, kind)))
        return script_of((call for _, call in sorted(timed)), self._stages)

    def _tries(self, stage: int, chain: Chain | None) -> Chain:
        if not chain:
            return (SPARED,)
        further = self._further.get((stage, chain), int(self.recovers(stage, chain)))
        return chain + (SPARED,) * further
