"""Puts the records of real runs in the search's terms."""

from shim.chaos.forecast import Forecast
from shim.chaos.result import Run
from shim.chaos.search.kinds import KINDS, SPARED
from shim.chaos.search.plot import HealthyCall, Lane, PlayedCall, Seen
from shim.chaos.trace import trail
from shim.chaos.trace.lineup import line_up
from shim.faults.scenario import Scenario
from shim.records.record import Record, Try


class RunReader:
    """It makes forecasts, so build it outside any loop."""

    def __init__(self, healthy: list[Record]) -> None:
        self._healthy = _trail(healthy)
        self.stages = [HealthyCall(_kinds_for(record), _lane(record)) for record in _faultable(healthy)]

    def seen(self, run: Run) -> Seen:
        faulty = _trail(run.records)
        stage_of = self._stages_of(faulty)
        latest = {stage.lane: number for number, stage in reversed(list(enumerate(self.stages)))}
        timed = []
        for call in sorted([*faulty.calls, *faulty.side], key=lambda call: call.number):
            record = call.record
            lane = _lane(record)
            if lane not in latest:
                continue
            # Work that the healthy run did not do belongs to the stage that led to it.
            latest[lane] = stage_of.get(call, latest[lane])
            for attempt in record.attempts:
                site = f"{attempt.upstream} {attempt.model} {call.site} {record.stream}"
                timed.append((record.time + attempt.start, PlayedCall(latest[lane], _kind(attempt), site)))
        failed = not run.passed and run.outcome != "not-exercised"
        return Seen(run.outcome, failed, tuple(call for _, call in sorted(timed)))

    def _stages_of(self, faulty: trail.Trail) -> dict[trail.TracedCall, int]:
        twins = dict(zip(faulty.side, self._healthy.side, strict=False))
        for stage in line_up(self._healthy, faulty):
            if stage.usual:
                twins |= dict.fromkeys(stage.tries, stage.usual)
        return {call: usual.number - 1 for call, usual in twins.items()}


def _faultable(records: list[Record]) -> list[Record]:
    return [record for record in records if record.attempts and (record.chat or record.embeds)]


def _trail(records: list[Record]) -> trail.Trail:
    return trail.Trail(_faultable(records), {}, ())


def _lane(record: Record) -> Lane:
    if record.chat:
        return "chat"
    return "embeddings"


def _kinds_for(record: Record) -> tuple[str, ...]:
    forecast = Forecast([record])
    return tuple(
        name
        for name, kind in KINDS.items()
        if not forecast.obstacles(Scenario.model_validate({"faults": kind.faults[:1]}))
    )


def _kind(attempt: Try) -> str:
    """Told from what fired, since calls that overlap need not meet the faults in the planned order."""
    status = attempt.response.status
    for name, kind in KINDS.items():
        has_them_all = set(attempt.faults) <= {fault["fault"] for fault in kind.faults}
        if attempt.faults and has_them_all and kind.faults[0].get("status", status) == status:
            return name
    return SPARED
