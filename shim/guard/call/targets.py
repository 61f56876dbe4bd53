"""Which upstreams a call may go to, and in what order."""

from shim.guard.attempt.repeats import is_failure
from shim.guard.facts import AddressedAttempt, CallFacts
from shim.guard.target import Target
from shim.state.breaker import Breaker


async def healthy_first(targets: list[Target], call: CallFacts, breaker: Breaker) -> list[Target]:
    """The same round, starting at the first target whose breaker lets a call through."""
    for index, target in enumerate(targets):
        model = call.redactor.name(target.model or call.asked.ask.model)
        if await breaker.allows(target.name, model):
            return targets[index:] + targets[:index]
    return targets


def is_misconfigured_fallback(attempt: AddressedAttempt, call: CallFacts) -> bool:
    """A fallback's 4xx is about its own key or model, and must not pass for the client's mistake."""
    return attempt.target is not call.target and attempt.status >= 300 and not is_failure(attempt)
