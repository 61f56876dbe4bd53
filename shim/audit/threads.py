"""Links each call to the one that it follows, and marks the links at which history was compacted.

A shorter request proves nothing: it may be another conversation, a rerun or a side call. A compaction
needs both halves: earlier turns are gone, and something shows that the same conversation goes on.
"""

import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from itertools import accumulate, takewhile

from shim.audit import summaries
from shim.audit.items import items_of
from shim.audit.steps import Step, Turn
from shim.audit.words import share, stems

_PLACEHOLDER = re.compile(r"(?i).{0,80}\b(?:cleared|removed|omitted|elided|pruned|truncated)\b.{0,80}")
_RECENT = 64  # how many candidates of each sort are looked at
_DISTINCT = 40  # characters, from which a turn is unlikely to recur by chance
_SUBSTANTIAL = 200  # characters
_EDIT = 0.8  # a turn that keeps this share of its words was edited, not dropped


def link(steps: list[Step]) -> None:
    threads = _Threads()
    for step in steps:
        if step.turns:
            threads.add(step)
    # Only hindsight tells a compaction from a side call that borrowed a few turns: the full history goes on.
    last_use = {step: step.number for step in steps}
    for step in reversed(steps):
        if step.parent and not (step.compacts or step.summarises):
            last_use[step.parent] = max(last_use[step.parent], last_use[step])
    for step in steps:
        if step.parent and (step.summarises or last_use[step.parent] > step.number):
            step.compacts = False


class _Threads:
    def __init__(self) -> None:
        self._by_history: dict[int, Step] = {}
        self._by_reply: dict[int, deque[Step]] = defaultdict(lambda: deque(maxlen=_RECENT))
        self._by_last_turn: dict[int, deque[Step]] = defaultdict(lambda: deque(maxlen=_RECENT))
        self._summarisers: deque[Step] = deque(maxlen=_RECENT)
        self._ongoing: deque[Step] = deque(maxlen=4 * _RECENT)

    def add(self, step: Step) -> None:
        keys = (hash((turn.key, turn.id)) for turn in step.turns)
        _, *prefixes, whole = accumulate(keys, lambda a, b: hash((a, b)), initial=hash(step.label))
        base = next((self._by_history[key] for key in reversed(prefixes) if key in self._by_history), None)
        twin = self._by_history.get(whole)
        if twin and _retries(step, twin, base):
            step.parent = twin
            step.retry = True
            twin.children.append(step)
        else:
            rewritten = not (base and _echoes(step, base)) and self._rewrites(step, base)
            if base and not rewritten:
                _attach(step, base, len(base.turns))
        self._by_history[whole] = step
        self._by_last_turn[step.turns[-1].key].append(step)
        if step.reply:
            self._by_reply[step.reply[-1].key].append(step)
        if summaries.may_summarise(step):
            self._summarisers.append(step)
        if any(turn.by_model or turn.role == "summary" for turn in step.turns):
            self._ongoing.append(step)

    def _rewrites(self, step: Step, base: Step | None) -> bool:
        """Attach a step to an earlier one whose history it has changed, if there is one."""
        if step.remote:
            return False
        summariser, summary = self._summariser(step, base)
        own = _with_retries(summariser)
        for earlier, end in self._anchors(step, base):
            if earlier not in own and same_agent(earlier, step):
                had = {turn.key for turn in earlier.context + earlier.reply}
                step.written = [turn for turn in step.system + step.turns[:end] if turn.key not in had]
                compacts = _drops(earlier, step, summary)
                if compacts and earlier.children:
                    _attach(step, earlier)
                else:
                    _attach(step, earlier, end)
                if compacts:
                    _compact(step, summariser)
                return True
        summary = summary or next(filter(summaries.is_summary, step.fresh), None)
        if not summary or (base and not base.children and base not in own):
            return False
        candidates = [
            earlier
            for earlier in self._ongoing
            if earlier not in own
            and not earlier.summarises
            and all(child in own for child in earlier.children)
            and same_agent(earlier, step)
        ]
        if not summariser:
            found = summaries.described(summary, step, candidates)
        elif (found := _asked_in(own[-1], step)) not in candidates:
            found = summaries.summarised(summariser, candidates) or found
        if not found:
            return False
        step.written = [summary]
        _attach(step, found)
        if _drops(found, step, summary):
            _compact(step, summariser)
        return True

    def _summariser(self, step: Step, base: Step | None) -> tuple[Step | None, Turn | None]:
        known = set(base.context if base else ())
        new = [turn for turn in step.context if turn not in known and turn.role not in ("call", "tool")]
        found = [
            (earlier, turn)
            for earlier in reversed(self._summarisers)
            if not (earlier.children or earlier.summarises or earlier is base)
            and (turn := summaries.quoted(earlier, new))
            # While the request for it is still there, a summary is just one more answer in a chat.
            and earlier.turns[-1].key not in _keys(step.turns)
        ]
        if not found:
            return None, None
        return max(found, key=lambda pair: pair[0].reply[0].plain in pair[1].plain)

    def _anchors(self, step: Step, base: Step | None) -> Iterator[tuple[Step, int]]:
        """Earlier steps whose newest turns this one holds, each with the place where its reply starts."""
        turns = step.turns
        start = len(base.turns) if base else 0
        for end in range(len(turns), start, -1):
            found = [
                (weight, earlier.number, earlier, max(0, end - len(earlier.reply)))
                for earlier in self._by_reply.get(turns[end - 1].key, ())
                if (weight := _overlap(earlier.turns + earlier.reply, turns[:end]))
            ]
            # Without a usable reply, as after an error, the end of the request has to do.
            if not (base and not base.children):
                found += [
                    (weight, earlier.number, earlier, end)
                    for earlier in self._by_last_turn.get(turns[end - 1].key, ())
                    if (weight := _overlap(earlier.turns, turns[:end])) and _resumes(earlier, turns[:end])
                ]
            for _, _, earlier, place in sorted(found, key=lambda match: match[:2], reverse=True):
                if not any(_followed_up(child) for child in earlier.children if not child.retry):
                    yield earlier, place


def _attach(step: Step, parent: Step, reply_starts: int | None = None) -> None:
    # Runs of one task that start together look like retries, until more than the last one is followed up.
    if _with_retries(parent)[-1].parent is None:
        for twin in [child for child in parent.children if child.retry]:
            twin.parent = None
            twin.retry = False
            parent.children.remove(twin)
    step.parent = parent
    parent.children.append(step)
    if reply_starts is not None:
        sequel = list(takewhile(lambda turn: turn.role != "user", step.turns[reply_starts:]))
        if any(turn.by_model for turn in sequel):
            parent.sequel = sequel


def _compact(step: Step, summariser: Step | None) -> None:
    step.compacts = True
    step.summariser = summariser
    for call in _with_retries(summariser):
        call.summarises = True


def _with_retries(step: Step | None) -> list[Step]:
    if not step:
        return []
    found = [step]
    while step.parent and step.retry:
        found.append(step := step.parent)
    return found


def _followed_up(step: Step) -> bool:
    while len(step.children) == 1 and step.children[0].retry:
        step = step.children[0]
    return bool(step.children)


def _retries(step: Step, twin: Step, base: Step | None) -> bool:
    """The same request again is a rerun instead, if its twin was followed up or a newer run leads to it."""
    newer_run = base and base.number > twin.number
    return not twin.children and not newer_run and _keys(twin.system) == _keys(step.system)


def _echoes(step: Step, base: Step) -> bool:
    """Whether a step is the base, its reply, and the client's answer to that."""
    added = [turn for turn in step.turns[len(base.turns) :] if turn.by_model]
    return bool(added) and len(added) == len(base.reply) and all(map(_same, added, base.reply))


def _asked_in(summariser: Step, step: Step) -> Step | None:
    """A summary that was asked for in the conversation itself stands for that conversation."""
    parent = summariser.parent
    if parent and same_agent(parent, step):
        return parent
    return None


def _resumes(earlier: Step, turns: list[Turn]) -> bool:
    """The same question after another history is no evidence, unless it failed and the history shrank."""
    if len(earlier.turns) < 2:
        return False
    follows = len(turns) > 1 and _same(earlier.turns[-2], turns[-2])
    return follows or bool(turns[-1].id) or (not earlier.reply and len(turns) < len(earlier.turns))


def _same(one: Turn, other: Turn) -> bool:
    return one.key == other.key and (one.id == other.id or not (one.id and other.id))


def _overlap(earlier: list[Turn], later: list[Turn]) -> int:
    """How many turns two histories share, if they end alike by more than chance. Otherwise 0."""
    pairs = zip(reversed(earlier), reversed(later), strict=False)
    run = [one for one, _ in takewhile(lambda pair: _same(*pair), pairs)]
    if not run or (len(run) == 1 and len(run[0].plain) < _DISTINCT and not (run[0].id or run[0].name)):
        return 0
    return len(run) + len(set(_keys(earlier)) & set(_keys(later)))


def same_agent(earlier: Step, step: Step) -> bool:
    """Instructions may change, by a date or by the summary itself, so their opening is what counts."""
    if earlier.label != step.label or earlier.remote:
        return False
    if earlier.tools and step.tools:
        return bool(earlier.tools & step.tools)
    if earlier.system and earlier.system[0] not in earlier.written:
        opening = stems(earlier.system[0].text[:200])
        if any(share(opening, stems(turn.text[:400])) >= _EDIT for turn in step.system):
            return True
        if not summaries.is_summary(earlier.system[0]):
            return False
    new_orders = step.system and not any(map(summaries.is_summary, step.system))
    return earlier.model == step.model and earlier.tools == step.tools and not new_orders


def _drops(earlier: Step, step: Step, summary: Turn | None) -> bool:
    """Whether turns are gone, and not just merged, touched up, or meant for one request only."""
    if any(turn.role == "summary" for turn in step.written):
        return True
    # Clients add reminders and retrieved text to the newest user turn, and take them out again.
    passing = sum(1 for _ in takewhile(lambda turn: turn.role == "user", reversed(earlier.turns)))
    lasting = earlier.turns[: len(earlier.turns) - passing]
    missing = Counter(_keys(lasting)) - Counter(_keys(step.turns))  # agents repeat themselves
    gone = [turn for turn in lasting if turn.key in missing]
    # A summary that repeats all of the last one is still no edit of it.
    others = [turn for turn in step.written if turn is not summary and not summaries.is_summary(turn)]
    new = [(turn, stems(turn.readable)) for turn in others if gone]
    gone = [turn for turn in gone if not any(_is_edit(turn, *other) for other in new)]
    if any(_is_cleared(turn, step) for turn in gone):
        return True
    # A change of provider sheds a few small turns of bookkeeping, and that is not done to make room.
    return sum(len(turn.text) for turn in gone) >= _SUBSTANTIAL or any(
        items_of(turn) or (turn.role == "user" and not turn.text.startswith("<")) for turn in gone
    )


def _is_cleared(result: Turn, step: Step) -> bool:
    """Whether a tool's result has given way to a placeholder, however short it was."""
    if not (result.role == "tool" and result.id):
        return False
    return any(turn.id == result.id and _PLACEHOLDER.fullmatch(turn.text) for turn in step.turns if turn.call)


def _is_edit(turn: Turn, other: Turn, its_stems: frozenset[str]) -> bool:
    as_long = other.role == turn.role and len(other.plain) >= _EDIT * len(turn.plain)
    return as_long and share(stems(turn.readable), its_stems) >= _EDIT


def _keys(turns: list[Turn]) -> list[int]:
    return [turn.key for turn in turns]
