"""Audits a recording with no model: what each compaction kept, what was done twice, and the tokens."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from shim.audit.artifacts import ACTIONS
from shim.audit.hindsight import link
from shim.audit.items import Item, is_done, is_overruled, remembered
from shim.audit.result import Audit, Compaction, Fate, Rework, Spend, Tally
from shim.audit.steps import HistoryStep, HistoryTurn, StepReader, compact_call_tokens
from shim.audit.survival import Context, declared_state, holds
from shim.errors import UsageError
from shim.records.exchanges import Exchange
from shim.wire import format_of


@dataclass(frozen=True)
class _Memory:
    """What earlier compactions of a conversation left behind."""

    carried: tuple[Item, ...] = ()  # items that now live only in what a compaction wrote
    written: frozenset[int] = frozenset()  # the keys of those turns
    forgotten: dict[int, tuple[Compaction, HistoryTurn | None]] = field(
        default_factory=dict
    )  # call: its result
    first_size: int = 0  # of the context before the first of them


def measure(name: str, exchanges: Iterable[Exchange], must_survive: Sequence[str] = ()) -> Audit:
    """Raises UsageError if the recording holds no request to look at."""
    reader = StepReader()
    without_bodies = 0
    compact_calls = []
    for exchange in exchanges:
        if format_of(exchange.url):
            if exchange.request is None:
                without_bodies += 1
            else:
                reader.add(exchange)
        elif tokens := compact_call_tokens(exchange):
            compact_calls.append(tokens)
    steps = reader.steps
    if not steps and without_bodies:
        raise UsageError(
            f"{name} holds no request bodies, so there is no history to audit; use --record, not --journal"
        )
    if not steps:
        raise UsageError(f"{name} holds no chat call in a format that shim reads")
    link(steps)
    total = Spend()
    tasks = _tasks(steps, total)
    by_provider = Spend()
    for tokens in compact_calls:
        total.add(tokens)
        by_provider.add(tokens)
    for step in steps:
        for tokens in step.compacting:
            by_provider.add(tokens)
    compactions, fates = _compactions(steps, tasks, must_survive)
    sent = [turn for step in steps for turn in step.fresh]
    return Audit(
        name=name,
        calls=len(steps),
        tokens=total,
        compactions=compactions,
        fates=fates,
        without_bodies=without_bodies,
        remote=sum(step.remote for step in steps),
        encrypted=len({seal for step in steps for seal in step.sealed}),
        at_provider=sum(step.compacted_unseen for step in steps),
        provider_compaction=by_provider,
        never_seen=[phrase for phrase in must_survive if not any(holds(turn, phrase) for turn in sent)],
        restarts=[step.id for step in steps if step.may_compact],
    )


def _compactions(
    steps: list[HistoryStep], tasks: dict[HistoryStep, Spend], must_survive: Sequence[str]
) -> tuple[list[Compaction], Tally]:
    """With one fate for each item of a conversation: its first loss, or else that it was kept."""
    compactions = []
    memories: dict[HistoryStep | None, _Memory] = {None: _Memory()}
    overall: dict[tuple[int, Item], Fate] = {}
    for step in steps:
        parent = step.parent
        memory = memories[parent]
        if parent and step.compacts and step.sealed <= parent.sealed:
            compaction, memory = _compaction(parent, step, memory, tasks[step])
            compaction.fates[:0] = _declared(must_survive, parent, step)
            compactions.append(compaction)
            for fate in compaction.fates:
                key = (id(tasks[step]), fate.item)
                if key not in overall or overall[key].state == "kept":
                    overall[key] = fate
        if memory.forgotten and not step.summarises and not any(child.retry for child in step.children):
            memory = _count_rework(step, memory)
        memories[step] = memory
    return compactions, Tally(overall.values())


def _tasks(steps: list[HistoryStep], total: Spend) -> dict[HistoryStep, Spend]:
    """Each step's conversation's tokens. A summarising call is billed to the conversation that it served."""
    roots: dict[HistoryStep, HistoryStep] = {}
    for step in steps:
        roots[step] = roots[step.parent] if step.parent else step
    served = {roots[step.summariser]: roots[step] for step in steps if step.compacts and step.summariser}
    spends: dict[HistoryStep, Spend] = defaultdict(Spend)
    tasks = {step: spends[served.get(root, root)] for step, root in roots.items()}
    for step, task in tasks.items():
        for tokens in step.spent:
            task.add(tokens)
            total.add(tokens)
    return tasks


def _declared(phrases: Sequence[str], before: HistoryStep, after: HistoryStep) -> list[Fate]:
    fates = []
    for phrase in phrases:
        if state := declared_state(phrase, before.context + before.sequel, after.context):
            fates.append(Fate(Item("facts", phrase, "declared", phrase), state, dropped=state != "kept"))
    return fates


def _compaction(
    before: HistoryStep, after: HistoryStep, memory: _Memory, task: Spend
) -> tuple[Compaction, _Memory]:
    history = [turn for turn in before.turns + before.sequel if turn.key not in memory.written]
    left = {turn.key for turn in after.turns}
    items = {item: item for item in memory.carried if not is_done(item, history)}
    untouched: set[Item] = set()
    for item, turn in remembered(history):
        known = items.setdefault(item, item)
        if item.kind == "artifacts" and ACTIONS.index(item.sort) < ACTIONS.index(known.sort):
            items[item] = item
        if turn.key in left:
            untouched.add(item)
    decided = [item for item in items if item.kind == "decisions"]
    for index, item in enumerate(decided):
        if is_overruled(item, decided[index + 1 :]):
            del items[item]
    files = {item.key for item in items if item.kind == "artifacts"}
    context = Context(after.context, files, {turn.key for turn in before.context + before.sequel})
    fates = Tally()
    for item in items.values():
        if item in untouched:
            fates.append(Fate(item, "kept", dropped=False))
        else:
            fates.append(Fate(item, context.state(item), dropped=True))
    first_size = memory.first_size or before.chars
    compaction = Compaction(before, after, fates, task, first_size)

    results = {turn.call.key: turn for turn in history if turn.call}
    answered = {(turn.call.key, turn.key) for turn in after.turns if turn.call}
    forgotten = dict(memory.forgotten)
    for call in (turn for turn in history if turn.role == "call"):
        result = results.get(call.key)
        if result:
            if (call.key, result.key) not in answered:
                forgotten[call.key] = compaction, result
        elif call.key not in left:
            forgotten[call.key] = compaction, None
    carried = tuple(fate.item for fate in fates if fate.dropped and fate.state == "kept")
    written = memory.written | {turn.key for turn in after.written}
    return compaction, _Memory(carried, written, forgotten, first_size)


def _count_rework(step: HistoryStep, memory: _Memory) -> _Memory:
    """Once a call has been made again its result is back, so a third time is not the compaction's doing."""
    repeated = {
        turn.key: turn for turn in step.sequel if turn.role == "call" and turn.key in memory.forgotten
    }
    if not repeated:
        return memory
    forgotten = dict(memory.forgotten)
    results = {turn.call.key: turn for turn in step.sequel if turn.call}
    for key, call in repeated.items():
        compaction, old = forgotten.pop(key)
        new = results.get(key)
        compaction.rework.append(Rework(call.name, call.text, bool(old and new and old.key != new.key)))
    return replace(memory, forgotten=forgotten)
