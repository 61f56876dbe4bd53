"""Decides whether a run's work is intact, by comparing its result with a healthy run's.

The provider under a chaos run is deterministic, so a program that recovered leaves what a healthy one does.

A *result* is all that a run did: what it printed, wrote and tried to send, and what it passed on to later
calls. Each of those is a *place*, made of records. An *item* is one call of the healthy run, with all the
tries that another run made of it (`lineup.py`). Each reply is found in the records, and stands there for its
item (`places.py`). So it does not matter that a retry got other words, or that a record holds the time.

The work is intact if it has none of these flaws:

| Kind       | The run                                                                    |
|------------|----------------------------------------------------------------------------|
| lost       | got no sound reply for an item, and its result lacks that reply            |
| skipped    | did not ask for an item                                                    |
| damaged    | has a damaged reply in a record like the one that holds the healthy reply  |
| missing    | has an item's sound reply less wholly, or less often, in some place        |
| misplaced  | has it beside what names another item (`neighbours.py`)                    |
| twice      | has it, or any record of a result, more often                              |
| mislabelled| has another label, or none, in a record (`labels.py`)                      |

Where a reply reaches several places, those of the lowest `Rank` are its *results*: a file comes before
stdout, and a log comes last. Any other place may hold a damaged or repeated reply, and need not hold the
sound one if it only tells of the call.

Other healthy runs are compared in the same way. A flaw that one of them shows too, in the same place and
stage, is *noise*, such as the order in which threads finish, and is never evidence.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from shim.chaos.calls import ModelCall
from shim.chaos.compare.excerpts import Excerpts, of_damage, of_repeat
from shim.chaos.compare.labels import first_difference, labelled
from shim.chaos.compare.lineup import WorkItem, line_up
from shim.chaos.compare.neighbours import Neighbours
from shim.chaos.compare.places import (
    HISTORY,
    NUMBER,
    PROMPTS,
    Holding,
    Passage,
    PlaceReader,
    Rank,
    ResultPlace,
    prompts_of,
)
from shim.chaos.documents import Document
from shim.chaos.evidence import CallName, Evidence
from shim.chaos.facts import Facts
from shim.chaos.replies import Content, Finder, Piece
from shim.chaos.stages import Naming
from shim.chaos.words import Words, words_of

FlawKind = Literal["lost", "skipped", "damaged", "missing", "misplaced", "twice", "mislabelled"]

_SLACK = 3  # words of a reply that can fuse with what stands beside it
_TELLING = 7  # words, by which a reply is known not to be there by chance
_QUOTE = 40  # characters at the end of a reply, by which a later request is seen to hold it
_CONTINUES = re.compile(r"(?i)\b(?:continue|go on|carry on|resume|left off|keep going)\b")


class Flaw(NamedTuple):
    kind: FlawKind
    item: WorkItem | None
    evidence: Evidence
    noise: tuple[object, ...] = ()  # equal for flaws that may have one harmless cause; empty if none can


@dataclass(frozen=True, eq=False)
class Work:
    """A run's items and documents. For a run and the next one together, an item has the tries of both."""

    items: list[WorkItem]
    documents: list[Document]

    @classmethod
    def of(cls, naming: Naming, healthy: Facts, *runs: Facts) -> "Work":
        items = line_up(naming, healthy.work, runs[0].work)
        for later in runs[1:]:
            by_usual = {item.usual: item for item in items if item.usual}
            for item in line_up(naming, healthy.work, later.work):
                if item.usual:
                    by_usual[item.usual].tries += item.tries
                else:
                    items.append(item)
        documents = [each for run in runs for each in (*run.documents, *prompts_of(naming, run.work))]
        return cls(items, documents)


class Comparison:
    """`usual` is the healthy run's work, and `others` that of more runs with no fault."""

    def __init__(self, naming: Naming, usual: Work, work: Work, others: Sequence[Work] = ()) -> None:
        self.items = work.items
        self.name = naming.name
        self._contents: dict[Content, Content] = {}  # runs mostly get the same replies
        self._content_of: dict[ModelCall, Content] = {}
        self._sizes = Counter(naming.of(item.call.wording) for item in usual.items)  # of each stage
        self._finder = Finder()
        for run in (usual, *others, work):
            for item in run.items:
                for call in item.answers:
                    self._finder.add(self.content(call), item.call)
        for item in work.items:
            for call in item.spoiled:
                self._finder.add(self.content(call), item.call, is_damaged=not _was_continued(call, item))
        reader = PlaceReader(self._finder)
        self.usual = reader.places(usual.documents)
        self._run = _Differences(self, work, reader)
        self._others = [_Differences(self, other, reader) for other in others]
        self._neighbours: dict[ResultPlace, Neighbours] = {}

    def content(self, call: ModelCall) -> Content:
        if call not in self._content_of:
            asked = call.fingerprint
            given = "\n".join([asked.instructions, asked.messages[0].text, asked.last.text])
            whole = self._contents.setdefault(Content(call.answers), Content(call.answers))
            quoted = frozenset(line for line in whole.lines if line and line in given)
            own = Content(call.answers, quoted)
            self._content_of[call] = self._contents.setdefault(own, own)
        return self._content_of[call]

    def pieces(self, call: ModelCall) -> list[Piece]:
        return self._finder.pieces(self.content(call))

    def neighbours(self, place: ResultPlace) -> Neighbours:
        if place not in self._neighbours:
            self._neighbours[place] = Neighbours(place, _asked)
        return self._neighbours[place]

    @cached_property
    def _places_with(self) -> dict[Piece, list[str]]:
        keys: dict[Piece, list[str]] = {}
        for key, place in self.usual.items():
            for piece in place.holding:
                keys.setdefault(piece, []).append(key)
        return keys

    def reached(self, call: ModelCall) -> list[str]:
        """The places that a healthy call's reply reached."""
        if not call.is_sound:
            return []
        keys = dict.fromkeys(key for piece in self.pieces(call) for key in self._places_with.get(piece, ()))
        stage = self.name(call).stage
        if self._sizes[stage] == 1:  # a reply may quote its own prompt, but cannot reach it
            keys.pop(f"{PROMPTS}{stage}", None)
        return list(keys)

    def is_seen(self, call: ModelCall) -> bool:
        """Whether a healthy call's reply shows in a result, if only as a label."""
        labels = set(self.content(call).labels)
        results = [place for place in self.usual.values() if place.kind != "prompt"]
        return bool(self.reached(call)) or any(labelled(place, labels) for place in results if labels)

    @property
    def unrecovered(self) -> list[WorkItem]:
        return self._run.unrecovered

    @property
    def forks(self) -> list[WorkItem]:
        return self._run.forks

    @cached_property
    def flaws(self) -> list[Flaw]:
        """The worst kind first, and in each kind the items that met a fault."""
        noise = {flaw.noise for other in self._others for flaw in other.flaws(()) if flaw.noise}
        flaws = [flaw for flaw in self._run.flaws(self._others) if flaw.noise not in noise]
        kinds = list(dict.fromkeys(flaw.kind for flaw in flaws))
        return sorted(flaws, key=lambda f: (kinds.index(f.kind), not (f.item and f.item.met_a_fault)))


def _asked(owner: object) -> set[str]:
    assert isinstance(owner, ModelCall)
    return set(words_of(owner.fingerprint.last.text))


def _was_quoted(call: ModelCall, item: WorkItem) -> list[ModelCall]:
    """The later tries that hand this reply back to the model."""
    ends = [answer.strip()[-_QUOTE:] for answer in call.answers]
    quoting = []
    for later in item.tries[item.tries.index(call) + 1 :]:
        messages = later.ask.messages if later.ask else []
        texts = [each.text for each in messages] + [past.arguments for m in messages for past in m.calls]
        if any(end in text for end in ends for text in texts):
            quoting.append(later)
    return quoting


def _was_complained_of(call: ModelCall, item: WorkItem) -> bool:
    """Whether a later try quotes this reply in its question, as an agent does with an error."""
    starts = [answer.strip()[:_QUOTE] for answer in call.answers]
    later = item.tries[item.tries.index(call) + 1 :]
    return any(start in each.fingerprint.last.text for start in starts for each in later)


def _was_continued(call: ModelCall, item: WorkItem) -> bool:
    """A cut reply is a sound start, if the program has the model go on from there."""
    for later in _was_quoted(call, item):
        assert later.ask
        if later.ask.prefill or _CONTINUES.search(later.fingerprint.last.text):
            return True
    return False


class _Mismatch(NamedTuple):
    """What is wrong with one sound reply in one place."""

    kind: FlawKind
    healthy: Passage
    faulty: Passage | None = None


class _Differences:
    """How one run's work departs from the healthy run's."""

    def __init__(self, comparison: Comparison, work: Work, reader: PlaceReader) -> None:
        self._comparison = comparison
        self._usual = comparison.usual
        self._items = work.items
        self._by_owner: dict[object, WorkItem] = {item.call: item for item in work.items}
        self._places = reader.places(work.documents)
        self._excerpts = Excerpts(self._usual, self._place)
        self._compared: dict[tuple[object, ...], _Mismatch | None] = {}

    def flaws(self, others: Sequence["_Differences"]) -> Iterator[Flaw]:
        lost = [item for item in self.unrecovered if not self._is_whole_without(item)]
        if lost:  # what follows from a lost reply is not listed beside it
            first: dict[str, WorkItem] = {}
            for item in lost:
                yield self._loss(item, is_shown=first.setdefault(self._stage(item), item) is item)
            return
        yield from self._skipped(others)
        for item in self._items:
            yield from self._damage(item)
        for item in self._items:
            yield from self._arrivals(item, others)
        for key, usual in self._usual.items():
            yield from self._misplaced(key, others)
            if usual.kind != "prompt":
                yield from self._repeated_records(key)
                yield from self._mislabelled(key)
                yield from self._unexplained(key)

    # The items.

    @cached_property
    def unrecovered(self) -> list[WorkItem]:
        """Each went wrong where the healthy run did not, and never got a sound reply."""
        return sorted(filter(self._is_unrecovered, self._items), key=lambda item: item.tries[0].number)

    def _is_unrecovered(self, item: WorkItem) -> bool:
        if not item.spoiled or (item.usual and not item.usual.is_sound):
            return False
        if not (item.usual or any(call.record.damaged for call in item.tries)):
            return False
        if not item.call.is_chat:
            return not all(map(self._was_embedded_again, item.spoiled))
        return not any(self._can_answer(call, item) for call in item.answers)

    def _can_answer(self, call: ModelCall, item: WorkItem) -> bool:
        """Whether a sound try recovers the item. A guessed one may be other work, as after a guardrail."""
        if call not in item.guesses or not item.usual or self._comparison.is_seen(item.usual):
            return True
        pieces = self._comparison.pieces(call)
        return not any(piece in place.holding for place in self._places.values() for piece in pieces)

    @cached_property
    def _embeddings(self) -> list[ModelCall]:
        return [call for item in self._items for call in item.answers if not call.is_chat]

    @cached_property
    def _embedded_at(self) -> dict[str, float]:
        calls = sorted(self._embeddings, key=lambda call: call.record.time)
        return {text: call.record.time for call in calls for text in call.inputs}

    def _was_embedded_again(self, call: ModelCall) -> bool:
        """Whether its inputs were embedded later, in any batches. If only some were bad, those will do."""
        again = [self._embedded_at.get(text, 0) > call.record.time for text in call.inputs]
        if all(again) or (any(again) and call.record.kind == "malformed"):
            return True
        is_too_long = call.record.cause == "overflow"
        return is_too_long and any(each.fingerprint.shortens(call.fingerprint) for each in self._embeddings)

    @cached_property
    def _has_other_replies(self) -> bool:
        return any(
            item.usual and c.answers != item.usual.answers for item in self._items for c in item.answers
        )

    @cached_property
    def _has_longer_lists(self) -> bool:
        content = self._comparison.content
        pairs = [(content(item.call), content(call)) for item in self._items for call in item.answers]
        return any(len(given.values) > len(usual.values) for usual, given in pairs)

    @cached_property
    def forks(self) -> list[WorkItem]:
        """The items whose label, count or tool came out otherwise, which may rightly change the way."""
        return [item for item in self._items if item.usual and item.answers and self._chose_otherwise(item)]

    def _chose_otherwise(self, item: WorkItem) -> bool:
        """Whether its labels, count of values or tools differ from the healthy reply's. Prose has none."""
        choices = []
        for call in (item.call, item.answers[-1]):
            content = self._comparison.content(call)
            is_prose = tuple(content.values) == call.answers and content.pieces and not call.tools
            if is_prose:
                return False
            choices.append((content.labels, len(content.values), call.tools))
        return choices[0] != choices[1]

    @cached_property
    def _forked_stages(self) -> set[str]:
        return {self._stage(item) for item in self.forks}

    def _may_be_passed_over(self, item: WorkItem) -> bool:
        """Whether another reply may rightly have led around it: one of another stage, or an agent's."""
        is_a_step = item.call.wording.follows_a_tool
        return any(stage != self._stage(item) or is_a_step for stage in self._forked_stages)

    def _stage(self, item: WorkItem) -> str:
        return self._comparison.name(item.call).stage

    def _name(self, item: WorkItem) -> CallName:
        if item.tries:
            return self._comparison.name(item.tries[0])
        return self._comparison.name(item.call, is_healthy=True)

    def _is_whole_without(self, item: WorkItem) -> bool:
        """Whether the result has a lost item's reply anyway, as when another call gives the same one."""
        if not item.usual:
            return False
        pieces = self._comparison.pieces(item.usual)
        keys = self._results_of(item)
        size = sum(len(piece.words) for piece in pieces)
        seen = max((len(_covered(self._usual[key].held(pieces))) for key in keys), default=0)
        if seen < max(_TELLING, size / 2) or any(self._damage(item)):
            return False
        return not any(self._compare(key, item.usual, item.usual, is_counted=True) for key in keys)

    def _loss(self, item: WorkItem, is_shown: bool) -> Flaw:
        """To find the records takes time, and only a stage's first loss is shown."""
        first = item.spoiled[0]
        name = self._comparison.name(first)
        what = "got a damaged reply" if first.record.damaged and first.record.status == 200 else "failed"
        text = f"{name} {what}, and was never recovered"
        evidence = Evidence(text, name)
        if item.usual and is_shown:
            reached = self._comparison.reached(item.usual)
            evidence = self._excerpts.of_loss(evidence, self._comparison.pieces(item.usual), reached)
        return Flaw("lost", item, evidence)

    def _skipped(self, others: Sequence["_Differences"]) -> Iterator[Flaw]:
        was_shortened = any(call.record.cause for item in self._items for call in item.spoiled)
        for item in self._items:
            if not (item.usual and item.usual.is_sound) or self._may_be_passed_over(item):
                continue
            if item.usual.is_chat:
                is_skipped = not item.tries
            else:  # batches may differ, and so may a text that holds a reply or the time
                texts = [text for text in item.usual.inputs if all(text in o._embedded_at for o in others)]
                has_all = all(text in self._embedded_at for text in texts)
                is_skipped = not (has_all or self._has_other_replies or was_shortened)
            if is_skipped:
                name = self._comparison.name(item.usual, is_healthy=True)
                evidence = Evidence(f"{name} was never asked, though the healthy run asks it", name)
                yield Flaw("skipped", item, evidence, ("skipped", name.stage))

    # Where each item's replies are.

    def _results_of(self, item: WorkItem) -> list[str]:
        """Of the places that its healthy reply reached, those of the lowest rank."""
        keys = self._comparison.reached(item.usual) if item.usual else []
        best = min((self._usual[key].rank for key in keys), default=None)
        return [key for key in keys if self._usual[key].rank == best]

    def _place(self, key: str) -> ResultPlace:
        """This run's counterpart of a healthy place. A file may be named by a reply that has changed."""
        if key in self._places or not self._has_other_replies:
            return self._places.get(key, ResultPlace())
        new = [place for name, place in self._places.items() if name not in self._usual]
        alike = [place for place in new if place.kind == self._usual[key].kind]
        return ResultPlace([document for place in alike for document in place.documents])

    def _echoes(self, key: str, usual: ModelCall) -> set[frozenset[str]]:
        """The forms of the lines of stdout that only echo a reply which is printed again later."""
        place = self._usual[key]
        if place.kind != "stdout":
            return set()
        by_form: dict[frozenset[str], Holding] = {}
        copies = place.held(self._comparison.pieces(usual))
        for span, passage in sorted(copies, key=lambda copy: copy[0].start):
            by_form[passage.form] = [*by_form.pop(passage.form, []), (span, passage)]
        echoes = set()
        later: set[tuple[Piece, int]] = set()
        for form, held in reversed(by_form.items()):
            if len(_covered(held) - later) <= _SLACK and later:
                echoes.add(form)
            later |= _covered(held)
        return echoes

    def _damage(self, item: WorkItem) -> Iterator[Flaw]:
        if not (item.usual and item.spoiled):
            return
        results = self._results_of(item)
        for key in self._comparison.reached(item.usual):
            usual = self._usual[key]
            healthy = usual.held(self._comparison.pieces(item.usual), self._echoes(key, item.usual))
            for call in item.spoiled:
                pieces = [piece for piece in self._comparison.pieces(call) if piece.is_damaged]
                there = self._place(key).held(pieces)
                held = [passage for _, passage in there if _is_like(passage, healthy, item)]
                if len(held) <= len(usual.held(pieces)):
                    continue
                is_glued = any(_is_glued(passage, item.call) for passage in held) and usual.rank < Rank.ASIDE
                # An agent shows and keeps what it tells the model was wrong.
                is_kept = (call.tools or usual.rank >= Rank.ASIDE) and _was_quoted(call, item)
                is_shown = usual.rank > Rank.RESULT and (is_kept or _was_complained_of(call, item))
                if is_glued or (key in results and not is_shown):
                    name = self._comparison.name(call)
                    place = self._place(key).name_of[held[0]]
                    said = Evidence(f"the damaged reply to {name} is in {place}", name, place)
                    yield Flaw("damaged", item, of_damage(said, call, healthy[0][1], held[0]))
                    return

    def _arrivals(self, item: WorkItem, others: Sequence["_Differences"]) -> Iterator[Flaw]:
        usual = item.usual
        if not (usual and item.answers) or (self._may_be_passed_over(item) and not item.met_a_fault):
            return
        results = self._results_of(item)
        for key in self._comparison.reached(usual):
            place = self._usual[key]
            if key not in results and self._only_tells_of(key, item, results):
                continue
            if place.kind == "prompt" and self._went_to_another_stage(key, item):
                continue
            is_counted = key in results and place.rank < Rank.ASIDE
            is_counted &= not (usual.tools and place.kind == "stdout")
            found = [self._compare(key, usual, call, is_counted) for call in item.answers]
            if is_counted and (twice := self._in_other_words(key, item)):
                found = [twice]
            if not all(found):
                continue
            assert found[-1]
            kind, healthy, faulty = found[-1]
            name = self._comparison.name(item.answers[-1])
            text = f"the sound reply to {name} did not reach {place.name_of[healthy]}"
            if kind == "twice":
                text = f"the reply to {name} is in {place.name_of[healthy]} more often than in a healthy run"
            noise: tuple[object, ...] = (kind, key, name.stage)
            if item.met_a_fault and not self._holds(key, item) and all(o._holds(key, item) for o in others):
                # Only a run in which this very item is as late can show that it came after that prompt.
                is_kept = any(self._holds(other, item) for other in results)
                noise = (kind, key, usual) if place.kind == "prompt" and is_kept else ()
            evidence = self._excerpts.of_difference(Evidence(text, name), key, healthy, faulty)
            yield Flaw(kind, item, evidence, noise)

    def _went_to_another_stage(self, key: str, item: WorkItem) -> bool:
        """Whether a reply is rightly missing from the prompts of the stage that it reached when healthy.

        A reply can choose another way, and a prompt with a random word can pass for another stage's.
        """
        if key not in self._places and self._forked_stages:
            return True
        if key == HISTORY or self._holds(key, item):
            return False
        usual = {HISTORY, *self._comparison.reached(item.call)}
        others = [
            name for name, place in self._places.items() if place.kind == "prompt" and name not in usual
        ]
        own = self._places.get(f"{PROMPTS}{self._stage(item)}")  # a retry may quote the first try
        return any(self._holds(name, item) for name in others if self._places[name] is not own)

    def _in_other_words(self, key: str, item: WorkItem) -> _Mismatch | None:
        """Work that is there twice in different words: a prompt with the time gets a new reply."""
        if len(item.answers) < 2:
            return None
        asked = item.answers[0].fingerprint.loose_key
        again = {call.answers: call for call in item.answers if call.fingerprint.loose_key == asked}
        if len(again) < 2 or self._usual[key].kind == "prompt":
            return None
        wanted = self._usual[key].held(self._comparison.pieces(item.call), self._echoes(key, item.call))
        passages = []
        for call in again.values():
            held = self._place(key).held(self._comparison.pieces(call))
            passages += [passage for _, passage in held if _is_like(passage, wanted, item)][:1]
        if len(set(passages)) > 1:
            return _Mismatch("twice", wanted[0][1], passages[-1])
        return None

    def _holds(self, key: str, item: WorkItem) -> bool:
        """Whether any of this run's sound replies to that item of any run is there."""
        answers = self._by_owner[item.call].answers
        return any(self._place(key).held(self._comparison.pieces(call)) for call in answers)

    def _only_tells_of(self, key: str, item: WorkItem, results: list[str]) -> bool:
        """Whether a place that is not among the item's `results` only reports on it, and may lack its reply.

        Its name alone cannot show that, since `usage-report.md` may be a second result.
        """
        place = self._usual[key]
        if place.rank is Rank.LOG:
            return True  # its last lines may never be written out
        pieces = self._comparison.pieces(item.call)
        healthy = place.held(pieces)
        in_a_result = max(len(_covered(self._usual[each].held(pieces))) for each in results)
        if place.kind != "prompt" and 2 * len(_covered(healthy)) < in_a_result:
            return True  # it has only a preview
        if not (place.is_a_log and item.spoiled):
            return False
        # It has a like record of the try that failed, with the bad reply or with none.
        for passage in self._place(key).passages:
            is_its_own = not passage.spans or passage.spans[0].piece.owner is item.call
            if is_its_own and _is_like(passage, healthy, item):
                return True
        return False

    def _compare(self, key: str, usual: ModelCall, call: ModelCall, is_counted: bool) -> _Mismatch | None:
        """What is wrong with one sound reply in one place. Scripted items may all have the same reply."""
        memo = (key, usual.answers, call.answers, is_counted, self._by_owner[usual].met_a_fault and usual)
        if memo not in self._compared:
            self._compared[memo] = self._difference(key, usual, call, is_counted)
        return self._compared[memo]

    def _difference(self, key: str, usual: ModelCall, call: ModelCall, is_counted: bool) -> _Mismatch | None:
        wanted_pieces = self._comparison.pieces(usual)
        pieces = self._comparison.pieces(call)
        if not pieces:
            return None
        echoes = self._echoes(key, usual)
        wanted = self._usual[key].held(wanted_pieces, echoes)
        held = self._place(key).held(pieces, echoes)
        healthy = wanted[0][1]
        if pieces == wanted_pieces:
            lacking = _covered(wanted) - _covered(held)
            if len(lacking) > _SLACK or not held:
                first = next(passage for span, passage in wanted if _covered([(span, passage)]) & lacking)
                return _Mismatch("missing", first)
        else:  # the program may take a part, and which part of another reply cannot be known
            share = _share(wanted, wanted_pieces)
            if not held or (share >= 0.5 and _share(held, pieces) < share / 2):
                return _Mismatch("missing", healthy)
        if not is_counted:
            return None
        if self._usual[key].kind == "prompt":  # a call that is made again sends its prompt again
            if _most_copies(self._place(key), held) > _most_copies(self._usual[key], wanted):
                return _Mismatch("twice", healthy, held[-1][1])
            return None
        is_like = {
            passage: _is_like(passage, wanted, self._by_owner[usual]) for passage in {e for _, e in held}
        }
        alike = [(span, passage) for span, passage in held if is_like[passage]]
        surplus = _size(alike) - len(_covered(alike)) * _size(wanted) / len(_covered(wanted))
        if surplus >= _TELLING or _copies(alike) > _copies(wanted):
            return _Mismatch("twice", healthy, alike[-1][1])
        if pieces == wanted_pieces and _copies(held) < _copies(wanted):
            return _Mismatch("missing", healthy)
        return None

    # Each place as a whole.

    def _misplaced(self, key: str, others: Sequence["_Differences"]) -> Iterator[Flaw]:
        usual = self._usual[key]
        place = self._place(key)
        if not usual.holding or key == HISTORY or place.documents == usual.documents:
            return
        for found in self._comparison.neighbours(usual).misplaced(place, [o._place(key) for o in others]):
            item = self._by_owner.get(found.owner)
            other = self._by_owner.get(found.beside)
            if not (item and item.usual and other and other.usual):
                continue  # words that only happen to be those of some other run's reply
            # Only the order tells there, and a log, like an agent's steps, is in the order of the tries.
            if found.is_by_order and (key not in self._results_of(item) or item.usual.tools):
                continue
            name = self._name(item)
            where = place.name_of[found.passage]
            text = f"in {where}, the answer to {name} is in the place of {self._name(other)}"
            healthy = next(passage for passage in usual.passages if found.beside in passage.tokens)
            noise = ("misplaced", key, found.is_by_order)
            evidence = self._excerpts.of_difference(Evidence(text, name), key, healthy, found.passage)
            yield Flaw("misplaced", item, evidence, noise)

    def _repeated_records(self, key: str) -> Iterator[Flaw]:
        """Repeats that hold no reply, such as a charge. A longer list may rightly give more like rows."""
        usual = self._usual[key]
        if usual.rank is not Rank.RESULT:
            return

        def sameness(passage: Passage) -> tuple[object, ...]:
            return tuple(passage.tokens) if self._has_longer_lists else passage.shape

        allowed = Counter(map(sameness, usual.passages))
        passages = self._place(key).passages
        extra = Counter(map(sameness, passages)) - allowed
        for passage in passages:
            same = sameness(passage)
            if same in allowed and extra[same] and not (passage.spans or passage.tells_of_a_call):
                count = allowed[same] + extra[same]
                text = f"{usual.name} has {count:,} records like this one, where {allowed[same]:,} belong"
                healthy = [each for each in usual.passages if sameness(each) == same]
                faulty = [each for each in passages if sameness(each) == same]
                evidence = of_repeat(Evidence(text, place=usual.name), healthy, faulty)
                yield Flaw("twice", None, evidence, ("twice", key))
                return

    @cached_property
    def _by_label(self) -> list[WorkItem]:
        """The items whose replies hold nothing that can be traced."""
        items = [item for item in self._items if item.usual and item.usual.is_chat and item.usual.is_sound]
        return [item for item in items if not self._comparison.reached(item.call)]

    @cached_property
    def _suspects(self) -> list[WorkItem]:
        """The untraceable items that met a fault. In a healthy run, any of them may vary."""
        if any(item.met_a_fault for item in self._items):
            return [item for item in self._by_label if item.met_a_fault]
        return self._by_label

    def _mislabelled(self, key: str) -> Iterator[Flaw]:
        suspects = self._suspects
        if not suspects or self._usual[key].rank >= Rank.ASIDE:
            return
        content = self._comparison.content
        labels: set[Words] = set()
        changed: dict[Words, set[Words]] = {}
        for item in self._by_label:
            given = {label for call in item.answers for label in content(call).labels}
            labels |= {*content(item.call).labels, *given}
            for label in set(content(item.call).labels) - given:
                changed.setdefault(label, set()).update(given)
        usual = labelled(self._usual[key], labels)
        if found := first_difference(usual, labelled(self._place(key), labels), changed):
            name = self._name(suspects[0])
            text = f"after {name}, a short answer in {self._usual[key].name} is not where the healthy one was"
            evidence = self._excerpts.of_difference(Evidence(text, name), key, *found)
            yield Flaw("mislabelled", suspects[0], evidence, ("label", key))

    def _unexplained(self, key: str) -> Iterator[Flaw]:
        """Where a reply only steers the program, the same replies must still lead to the same records."""
        usual = self._usual[key]
        suspects = self._suspects
        if not suspects or self._has_other_replies or usual.rank >= Rank.ASIDE:
            return
        forms = {passage.form for passage in self._place(key).passages}
        for passage in usual.passages:
            words = passage.form - {NUMBER}
            if passage.form in forms or passage.spans or passage.tells_of_a_call or not words:
                continue
            if not any(words <= form for form in forms):
                name = self._name(suspects[0])
                text = f"though {name} got the healthy reply in the end, {usual.name} lacks a record"
                evidence = self._excerpts.of_difference(Evidence(text, name), key, passage)
                yield Flaw("missing", suspects[0], evidence, ("record", key))
                return


def _is_like(passage: Passage, healthy: Holding, item: WorkItem) -> bool:
    """Whether a record says what one of those does around its replies. One that says more is a remark.

    A damaged reply brings words of its own, such as its keys, or half a word with the next reply glued on.
    """
    if any(passage.form == other.form for _, other in healthy):
        return True
    debris = [words_of(answer) for call in item.spoiled for answer in call.answers]
    ends = tuple(words[-1] for words in debris if words)
    own = {word for word in passage.form if not word.startswith(ends)}.difference(*debris)
    return any(own <= other.form <= passage.form for _, other in healthy)


def _is_glued(passage: Passage, owner: ModelCall) -> bool:
    """Whether a sound reply to that item follows a damaged one."""
    first = next(span.start for span in passage.spans if span.piece.is_damaged)
    sound = [span for span in passage.spans if span.piece.owner is owner and not span.piece.is_damaged]
    return any(span.start > first for span in sound)


def _covered(held: Holding) -> set[tuple[Piece, int]]:
    """Each word of the reply that is there."""
    spans = {(span.piece, span.offset, span.end - span.start) for span, _ in held}
    return {(piece, word) for piece, offset, size in spans for word in range(offset, offset + size)}


def _share(held: Holding, pieces: list[Piece]) -> float:
    return len(_covered(held)) / sum(len(piece.words) for piece in pieces)


def _size(held: Holding) -> int:
    return sum(span.end - span.start for span, _ in held)


def _copies(held: Holding) -> int:
    return round(_size(held) / max(1, len(_covered(held))))


def _most_copies(place: ResultPlace, held: Holding) -> int:
    """The most copies of a reply that any one of the place's documents has."""
    by_document: dict[int, Holding] = {}
    for span, passage in held:
        by_document.setdefault(place.number_of[passage], []).append((span, passage))
    return max(map(_copies, by_document.values()), default=0)
