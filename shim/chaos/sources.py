"""The healthy provider under a chaos run: the simulator, a recording, or a live one that is reused."""

from collections.abc import Iterable
from weakref import WeakSet

from yarl import URL

from shim.guard.target import SIMULATOR_URL
from shim.guard.upstream import Request, Response, Upstream
from shim.offline.replay import Replay
from shim.offline.script import ScriptedReply
from shim.offline.simulator import Simulator
from shim.records.exchanges import Exchange
from shim.records.record import Record
from shim.server.asks import Rejected

LIVE_CALLS = 100


class Source:
    name: str
    budget = 1000  # of calls in the healthy run
    is_scriptable = False  # --replies decides what it says
    advice: str  # for a healthy run that failed

    def upstream(self) -> Upstream:
        """What answers in one run."""
        raise NotImplementedError

    def charge(self, route: str = "") -> None:
        """Count one live request of any kind, or raise Rejected."""

    def learn(self, records: list[Record], upstream: Upstream) -> None:
        """Told of each run's calls, with what answered them."""


class Simulated(Source):
    name = "the simulator"
    is_scriptable = True
    advice = (
        "If it needs real answers, record them once with `shim run --record calls.jsonl -- CMD` and add"
        " `--replay calls.jsonl`; or script the simulator's answers with --replies."
    )

    def __init__(self, replies: Iterable[ScriptedReply] = ()) -> None:
        self._replies = tuple(replies)

    def upstream(self) -> Upstream:
        return Simulator(self._replies)


class Recorded(Source):
    advice = "If the pipeline has changed, record it again, in a new file: `shim run --record FILE -- CMD`."

    def __init__(self, file: str, exchanges: Iterable[Exchange]) -> None:
        self.name = f"the recording {file}"
        self._exchanges = list(exchanges)

    def upstream(self) -> Upstream:
        return Replay(self._exchanges)


class LiveSource(Source):
    """Each sound answer is kept and replayed, so tokens are spent about once. One budget covers all runs."""

    advice = "Check that it works without shim, against the same provider."

    def __init__(
        self, name: str, provider: Upstream, budget: int | None, replies: Iterable[ScriptedReply] = ()
    ) -> None:
        self.budget = LIVE_CALLS if budget is None else budget
        self._left = self.budget
        self.name = f"{name}, live, for at most {self.budget:,} calls"
        self._provider = provider
        self._replies = tuple(replies)  # for the routes that are not live
        self._exchanges: list[Exchange] = []
        self._went_live: WeakSet[Upstream] = WeakSet()

    def upstream(self) -> Upstream:
        async def live(request: Request) -> Response:
            self._went_live.add(answer)
            return await self._call(request)

        replay = Replay(self._exchanges, live)
        simulator = Simulator(self._replies)  # it counts calls, so each run has its own

        async def answer(request: Request) -> Response:
            if request.url.host == SIMULATOR_URL.host:
                return await simulator(request)
            return await replay(request)

        return answer

    def charge(self, route: str = "") -> None:
        if self._left <= 0:
            raise Rejected(
                429, "budget", f"the budget of {self.budget:,} live calls is spent; --max-calls raises it"
            )
        self._left -= 1

    async def _call(self, request: Request) -> Response:
        try:
            self.charge()
        except Rejected as spent:
            return Response.refusal(request.ask, spent.failure)
        return await self._provider(request)

    def learn(self, records: list[Record], upstream: Upstream) -> None:
        if upstream not in self._went_live:
            return
        known = [exchange.request for exchange in self._exchanges]
        for record in records:
            is_passing_trouble = record.failed and not record.cause  # a final error would come again
            if record.faults or is_passing_trouble or record.request.body in known:
                continue
            exchange = Exchange.from_record(record)
            if URL(exchange.url).host != SIMULATOR_URL.host:  # or it could answer for the live provider
                self._exchanges.append(exchange)
