"""The search, on a model of a pipeline that meets a script's faults call by call."""

import asyncio

import pytest

from shim.chaos.search.plans import KINDS, HealthyCall, PlayedCall, PlayedRun
from shim.chaos.search.search import Search

EMBEDDINGS = ("missing-row", "zero-vector")
TOOLS = ("lost-call", "broken-arguments", "invalid-arguments", "unknown-tool")
TEXT = HealthyCall(tuple(kind for kind in KINDS if kind not in EMBEDDINGS + TOOLS))
TOOL = HealthyCall(tuple(kind for kind in KINDS if kind not in EMBEDDINGS))
STAGES = [TOOL, TEXT, TEXT, TOOL, TEXT]
ERRORS = ("500", "429", "400", "disconnect")


class Pipeline:
    """Each stage tries its models in turn, and then gives up loudly, unless a bug `accepts` a bad reply."""

    def __init__(self, accepts, models=("big", "big", "big"), stages=STAGES):
        self.accepts = accepts
        self.models = models
        self.stages = stages
        self.played = []

    def run(self, script):
        self.played.append(script)
        faults = iter(script[TEXT.lane])
        calls = []
        outcome = "survived"
        for number, stage in enumerate(self.stages):
            for model in self.models:
                kind = next(faults, "")
                calls.append(PlayedCall(number, kind if kind in stage.kinds else "", model))
                if not calls[-1].kind:
                    break
                if self.accepts(number, tuple(c.kind for c in calls if c.stage == number), calls):
                    outcome = "silent-failure"
                    break
            else:
                return PlayedRun("failed-loudly", False, tuple(calls))
        return PlayedRun(outcome, outcome != "survived", tuple(calls))

    async def play(self, scripts):
        return [self.run(script) for script in scripts]

    async def search(self, runs=200, seed=0):
        search = Search(self.stages, self.play, runs, seed)
        await search.run()
        return search


def planted(*bugs):
    return lambda stage, chain, _: (stage, chain[-2:]) in bugs


def plans(search):
    return {finding.seen.plan for finding in search.findings}


@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.slow)])
async def test_each_planted_pair_is_found_and_shrunk_to_its_two_faults(seed):
    bugs = [
        (0, ("disconnect", "broken-arguments")),
        (1, ("500", "empty")),
        (2, ("429", "truncated")),
        (2, ("empty", "refusal")),
        (4, ("truncated", "500")),
    ]
    pipeline = Pipeline(planted(*bugs))

    search = await pipeline.search(seed=seed)

    assert plans(search) == {(bug,) for bug in bugs}
    assert all(finding.confirmed for finding in search.findings)
    assert len(pipeline.played) == 200
    assert search.agenda.coverage.singles == search.agenda.coverage.all_singles == 78
    for finding in search.findings:
        assert pipeline.run(finding.seen.script(STAGES)).outcome == "silent-failure"


@pytest.mark.slow
async def test_a_fault_that_arms_a_later_stage_is_found():
    def accepts(stage, chain, calls):
        return (stage, chain) == (3, ("empty",)) and PlayedCall(1, "429", "big") in calls

    search = await Pipeline(accepts).search()

    assert plans(search) == {((1, ("429",)), (3, ("empty",)))}


async def test_a_fallback_behind_the_retries_is_reached():
    def accepts(stage, chain, calls):
        return (stage, chain[-1], calls[-1].site) == (2, "truncated", "small")

    search = await Pipeline(accepts, ("big", "big", "big", "small")).search(70)

    assert ((2, ("500", "500", "500", "truncated")),) in plans(search)
    assert len(search.findings) == 1


@pytest.mark.slow
async def test_a_pipeline_with_one_retry_is_searched_too():
    bugs = [(1, ("500", "empty")), (4, ("429", "truncated"))]

    search = await Pipeline(planted(*bugs), ("big", "small")).search(100)

    assert plans(search) == {(bug,) for bug in bugs}


async def test_one_bug_in_shared_code_is_one_finding_in_its_plainest_form():
    def accepts(stage, chain, _):
        return len(chain) > 1 and chain[-2] in ERRORS and chain[-1] in ("empty", "tiny")

    search = await Pipeline(accepts).search(50)

    assert [finding.name for finding in search.findings] == ["silent-failure-on-500-then-empty"]


async def test_the_seed_decides_the_search():
    pipelines = [Pipeline(planted(), stages=STAGES[:2]) for _ in range(3)]

    searches = [await each.search(30, seed) for each, seed in zip(pipelines, (7, 7, 8), strict=True)]

    assert pipelines[0].played == pipelines[1].played != pipelines[2].played
    assert not any(search.findings for search in searches)


@pytest.mark.parametrize("runs", [1, 2, 7, 25])
async def test_shrinking_and_confirming_count_as_runs(runs):
    pipeline = Pipeline(lambda *_: True)

    search = await pipeline.search(runs)

    assert len(pipeline.played) == runs
    assert search.findings


async def test_a_failure_that_does_not_repeat_is_no_finding():
    pipeline = Pipeline(lambda *_: len(pipeline.played) == 1, stages=[TEXT])

    search = await pipeline.search(20)

    assert (search.findings, len(search.unrepeated)) == ([], 1)


async def test_it_stops_when_nothing_is_left():
    pipeline = Pipeline(planted(), ("big",), [HealthyCall(("500", "empty"))])

    search = await pipeline.search()

    assert (search.exhausted, len(pipeline.played)) == (True, 2)


async def test_a_cancelled_search_keeps_the_failure_that_it_was_shrinking():
    pipeline = Pipeline(lambda stage, chain, _: chain == ("empty",))

    async def play(scripts):
        if search.activity == "shrinking":
            raise asyncio.CancelledError
        return await pipeline.play(scripts)

    search = Search(STAGES, play, 200)
    with pytest.raises(asyncio.CancelledError):
        await search.run()

    assert search.findings
    assert not any(finding.confirmed for finding in search.findings)
