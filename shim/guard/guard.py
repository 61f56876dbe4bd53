"""The guard: built whole, with one entry."""

from random import Random

from shim.config.settings import Settings
from shim.conversation.observer import Memory
from shim.guard.call import GuardedCall
from shim.guard.client import Client, ClientRequest
from shim.guard.parts import CallFacts, Listeners, SharedByCalls, Silences, Upstreams
from shim.guard.routes import Routes
from shim.records.credentials import in_url
from shim.records.redaction import Redactor
from shim.state.baselines import Baselines
from shim.state.bounds import Bounds
from shim.state.breaker import Breaker
from shim.state.memory import State


class Guard:
    def __init__(
        self,
        settings: Settings,
        routes: Routes,
        upstreams: Upstreams,
        state: State,
        listeners: Listeners,
        redactor: Redactor,
        *,
        baselines: Baselines | None = None,
        previous: "Guard | None" = None,
        keep_bodies: bool = False,
    ) -> None:
        """Give `baselines` to start from a journal's, and `previous` to share what another guard has learnt.

        `keep_bodies` puts prompts and replies in records.
        """
        learnt = previous._shared if previous else None
        self._shared: SharedByCalls = SharedByCalls(
            settings=settings,
            routes=routes,
            upstreams=upstreams,
            listeners=listeners,
            bounds=Bounds(settings, state, learnt.bounds if learnt else None),
            breaker=Breaker(settings.breaker, state, listeners.health),
            baselines=baselines or Baselines(state),
            memory=learnt.memory if learnt else Memory(),
            silences=learnt.silences if learnt else Silences(),
            keep_bodies=keep_bodies,
        )
        self._settings = settings
        self._usual_contract = settings.contract_for(settings)
        self._random = Random()
        self._redactor = redactor
        redactor.keep(own_keys(settings, routes))

    def handle(self, request: ClientRequest, client: Client) -> GuardedCall:
        """Use as `await guard.handle(request, client).run()`.

        This is no coroutine, because each chunk of a stream wakes every coroutine above its reader.
        """
        asked = request.request
        policy = self._settings.policy_for(asked.ask.model, asked.url.host or "")
        contract = self._usual_contract
        if policy is not self._settings or request.min_chars is not None:
            contract = self._settings.contract_for(policy, request.min_chars)
        id = self._random.getrandbits(64).to_bytes(8).hex()
        facts = CallFacts(id, request, self._redactor)
        return GuardedCall(self._shared, facts, client, policy, contract)

    async def has_seen(self, conversation: str) -> bool:
        """Whether it remembers a call of that conversation, or a replica has charged one to its budget."""
        shared = self._shared
        return shared.memory.tracker.knows(conversation) or await shared.bounds.has_charged(conversation)


def own_keys(settings: Settings, routes: Routes) -> list[str]:
    """The credentials that the settings hold or name."""
    targets = [*routes.named.values(), *routes.all_fallbacks]
    urls = [settings.state, settings.webhook, *(target.url for target in targets)]
    keys = [target.key for target in targets if target.key]
    for url in filter(None, urls):
        keys += in_url(str(url))
    return keys
