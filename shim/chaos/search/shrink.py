"""The simpler plots to try in place of one that failed."""

from collections.abc import Iterator, Sequence

from shim.chaos.search.kinds import KINDS
from shim.chaos.search.plot import Chain, HealthyCall, Plot, Seen, kinds_in, plot_of

_ORDER = list(KINDS)


def size(plot: Plot) -> tuple[int, int]:
    """Fewer faults first, and then plainer ones."""
    kinds = kinds_in(plot)
    return len(kinds), sum(map(_ORDER.index, kinds))


def simpler(seen: Seen, stages: Sequence[HealthyCall]) -> Iterator[Plot]:
    """The boldest step first. A stage that never got a sound reply is the likeliest cause."""
    chains = dict(seen.plot)
    suspects = [stage for stage in chains if not seen.recovered(stage)]
    if len(chains) > 1:
        for stage in suspects or chains:
            yield plot_of({stage: chains[stage]})
        innocent = [stage for stage in chains if stage not in suspects[:1]]
        if suspects and len(innocent) > 1:
            yield from (plot_of({each: chains[each] for each in (other, suspects[0])}) for other in innocent)
        for stage in chains:
            yield plot_of(chains | {stage: ()})
    for stage, chain in chains.items():
        for shorter in _shorter(chain):
            yield plot_of(chains | {stage: shorter})
    for stage, chain in chains.items():
        for kind in dict.fromkeys(filter(None, chain)):
            if KINDS[kind].plainer in stages[stage].kinds:
                swap = {kind: KINDS[kind].plainer}
                yield plot_of(chains | {stage: [swap.get(each, each) for each in chain]})


def _shorter(chain: Chain) -> Iterator[Chain]:
    if len(chain) > 1:
        yield chain[-1:]
        yield chain[: len(chain) // 2]
        yield from (chain[:at] + chain[at + 1 :] for at in range(len(chain)))
