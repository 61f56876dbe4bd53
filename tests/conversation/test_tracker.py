"""Which conversation a call belongs to, without a header."""

import gc
import sys
from itertools import count

import pytest
from multidict import CIMultiDict

from shim.conversation.tracker import Tracker
from shim.guard.caller import session_name
from shim.wire import Part, Reply, read_ask
from tests.histories import ask, said, text, used, user

SYSTEM = "You tend an orchard."
TASK = user("Prune the pear trees.")
SUMMARY = user("Summary of the conversation so far: two trees are done.")


class Proxy:
    """Names conversations 0, 1, 2 and so on. `compacted` is of the latest call."""

    def __init__(self):
        self.tracker = Tracker()
        self.names = 0
        self.now = 0
        self.seeds = count(1)

    def call(self, turns, reply=None, system=SYSTEM, **options):
        """With no `reply`, the call fails."""
        return self.asked(
            ask(turns, system=system, **options), reply and Reply(parts=[Part("text", [reply])])
        )

    def asked(self, request, reply):
        self.now += 1
        link = self.tracker.link(request, self.now, str(self.names))
        self.tracker.end(link.call, request, reply, failed=not reply)
        self.compacted = link.relation == "compacts"
        self.names += link.name == str(self.names)
        return int(link.name)

    def step(self, history, reply=None, **options):
        """A call, whose reply joins the history."""
        seed = next(self.seeds)
        reply = reply or f"Tree {seed}. {text(120, seed)}"
        name = self.call(history, reply, **options)
        history += said(reply) + user("Go on.")
        return name

    def agent(self, steps=4, task=TASK):
        history = [*task]
        assert len({self.step(history) for _ in range(steps)}) == 1
        return history


@pytest.fixture
def proxy():
    return Proxy()


def transcript(history):
    return user("\n".join(f"{role}: {content}" for role, content in history))


def test_agents_with_one_task_are_told_apart_by_their_replies(proxy):
    agents = [[*TASK] for _ in range(3)]
    assert [proxy.step(agents[n]) for n in (0, 1, 2, 0, 2, 1, 1, 0)] == [0, 1, 2, 0, 2, 1, 1, 0]


@pytest.mark.parametrize("reply", ["Done.", text(200)])
def test_agents_that_get_the_same_replies_are_told_apart_by_their_tasks_or_instructions(proxy, reply):
    agents = [([*TASK], SYSTEM), (user("Pick the plums."), SYSTEM), ([*TASK], "You keep bees.")]
    assert [proxy.step(each, reply, system=system) for each, system in agents * 4] == [0, 1, 2] * 4


def test_agents_that_are_alike_word_for_word_share_no_budget(proxy):
    agents = [[*TASK], [*TASK]]
    assert sorted(proxy.step(each, "Done.") for each in agents * 4) == [0] * 4 + [1] * 4


def test_a_client_may_rewrite_the_replies(proxy):
    history = [*TASK]
    for n in range(4):
        assert proxy.call(history, "What the model said.") == 0
        history += used("prune", {"tree": n}, "pruned")
    assert proxy.call(SUMMARY + history[-4:], "More.") == 0
    assert proxy.compacted


@pytest.mark.parametrize("prompt", [TASK, user("An example?") + said(text(90)) + TASK])
def test_single_calls_that_share_a_prompt_are_apart(proxy, prompt):
    assert [proxy.call(prompt, "Done.") for _ in range(3)] == [0, 1, 2]


def test_a_batch_on_one_real_exchange_is_no_conversation(proxy):
    start = proxy.agent(1)[:-1]
    assert [proxy.call(start + user(f"Row {n}?"), "Yes.") for n in range(6)] == [0, 0, 0, 1, 2, 3]


def test_a_branch_that_goes_on_beside_another_is_new(proxy):
    one = proxy.agent()
    other = one[:-1] + user("Try it another way.")
    assert [proxy.step(each) for each in (one, other) * 3] == [0, 0, 0, 1, 0, 1]


def test_a_retry_of_a_first_call_stays_for_a_while(proxy):
    assert [proxy.call(TASK), proxy.call(TASK), proxy.call(TASK, "Done."), proxy.call(TASK)] == [0, 0, 0, 1]
    proxy.now += 120
    assert proxy.call(TASK) == 2


def test_a_refused_agent_stays_however_it_goes_on(proxy):
    history = proxy.agent()
    apology = said("The call failed.") + user("Try again.")
    ways = [history] * 9 + [history + user("Hello?"), history[:-1] + user("Other."), history + apology]
    ways += [history + apology * n for n in range(2, 9)]
    assert {proxy.call(way) for way in ways} == {0}


def test_a_sliding_window_is_one_conversation(proxy):
    windows = [proxy.agent(), proxy.agent()]
    for _ in range(5):
        windows = [each[-4:] for each in windows]
        assert [proxy.step(each) for each in windows] == [0, 1]
        assert proxy.compacted


def test_agents_that_end_alike_are_not_guessed_at(proxy):
    agents = [[*TASK], user("Pick the plums.")]
    assert [proxy.step(each, text(90)) for each in agents * 3] == [0, 1] * 3
    assert proxy.step(SUMMARY + agents[0][-4:], text(90)) == 2


@pytest.mark.parametrize("kept", [0, 2, 4])
@pytest.mark.parametrize("within", [False, True])
def test_a_compaction_and_its_summarising_call_stay_in_the_conversation(proxy, kept, within):
    agents = [proxy.agent(), proxy.agent()]
    summaries = [f"Notes {n}: {text(300, n)}" for n in range(2)]
    for name, history in enumerate(agents):
        if within:
            assert proxy.call(history + user("Summarise our work."), summaries[name]) == name
        else:
            assert proxy.call(transcript(history[:4]), summaries[name], "Summarise this.") == name
        assert not proxy.compacted
    for name, history in enumerate(agents):
        compacted = user(f"Carry on from this: {summaries[name]}") + history[len(history) - kept :]
        assert [(proxy.step(compacted), proxy.compacted) for _ in range(2)] == [(name, True), (name, False)]


def test_a_summary_of_unknown_origin_needs_the_task_of_one_agent(proxy):
    proxy.agent()
    assert proxy.call(SUMMARY, "Done.") == 1
    assert proxy.call(TASK + user("And the plums."), "Done.") == 2
    assert proxy.call(TASK + SUMMARY, "Done.") == 0
    twins = [[*TASK], [*TASK]]
    assert [proxy.step(each) for each in twins * 2] == [3, 4, 3, 4]
    assert proxy.call(TASK + SUMMARY, "Done.") == 5


def test_a_sub_agent_and_the_next_stage_are_their_own(proxy):
    history = proxy.agent()
    assert proxy.call(user(history[-2][1]), "Done.") == 1
    report = text(300, 99)
    assert proxy.call(history + user("Summarise your findings."), report) == 0
    assert proxy.call(user(report), "Done.", "You write newsletters.") == 2


@pytest.mark.parametrize(
    ("path", "first", "key", "going_on"),
    [
        ("/v1/responses", {"input": "Go."}, "id", lambda n: {"previous_response_id": n}),
        (
            "/v1/messages",
            {"messages": [{"role": "user", "content": "Go."}], "thread": {"type": "create"}},
            "id",
            lambda n: {"thread": {"type": "continue", "previous_message_id": n}},
        ),
        ("/api/generate", {"prompt": "Go."}, "context", lambda n: {"context": [n]}),
    ],
)
def test_a_history_that_is_not_sent_is_followed_by_its_references(proxy, path, first, key, going_on):
    def call(after, gives):
        body = {"model": "m", **first, **(going_on(after) if after else {})}
        return proxy.asked(
            read_ask(path, body), Reply(envelope={key: [gives] if key == "context" else gives})
        )

    chain = [("", "a1"), ("", "b1"), ("a1", "a2"), ("b1", "b2"), ("a2", "a3"), ("unknown", "c1")]
    assert [call(*link) for link in chain] == [0, 1, 0, 1, 0, 2]


def test_a_named_conversation_has_its_compactions_marked():
    tracker = Tracker()
    long = TASK + (said(text(90)) + user("Go on.")) * 3
    requests = [long, SUMMARY + long[-2:], long, user("Pick the plums."), long, SUMMARY]
    marked = [
        tracker.link(ask(turns), 0, str(n), "night").relation == "compacts"
        for n, turns in enumerate(requests)
    ]
    assert marked == [False, True, False, False, False, True]


def test_memory_is_flat_and_single_calls_push_no_agent_out(monkeypatch):
    monkeypatch.setattr("shim.conversation.tracker._NEWCOMERS", 20)
    monkeypatch.setattr("shim.conversation.tracker._ESTABLISHED", 20)
    proxy = Proxy()
    history = proxy.agent()
    for n in range(100):
        proxy.call(user(f"Row {n}?"), "Yes.")
    assert proxy.step(history) == 0

    def blocks_after(names):
        for n in names:
            task = user(f"Task {n}")
            proxy.step(task, f"Reply {n}")
            proxy.step(task, f"Reply {n}")
            proxy.call(user(f"Row {n}?"))
        gc.collect()
        return sys.getallocatedblocks()

    before = blocks_after(range(300))
    assert blocks_after(range(300, 900)) - before < 300


def session(headers=None, **fields):
    return session_name(CIMultiDict(headers or {}), ask(TASK, "openai-responses", **fields))


@pytest.mark.parametrize(
    "sent",
    [
        lambda id: {"headers": {"X-Claude-Code-Session-Id": id}},
        lambda id: {"headers": {"X-Claude-Code-Session-Id": "parent", "X-Claude-Code-Agent-Id": id}},
        lambda id: {"headers": {"session-id": "parent", "thread-id": id}},
        lambda id: {"headers": {"session_id": id}},
        lambda id: {"headers": {"x-opencode-session-id": id}},
        lambda id: {"metadata": {"user_id": f"user_9f_account__session_{id}"}},
        lambda id: {"metadata": {"user_id": f'{{"device_id":"9f","account_uuid":"","session_id":"{id}"}}'}},
        lambda id: {"prompt_cache_key": f"agents-sdk:session:{id}"},
        lambda id: {"conversation": id},
        lambda id: {"conversation": {"id": id}},
        lambda id: {"request": {"session_id": id}},
    ],
)
def test_a_session_id_gives_a_short_name(sent):
    one, again, other = (session(**sent(id)) for id in ("first-one", "first-one", "other-one"))
    assert one == again != other
    assert len(one) == 12 and "first" not in one


@pytest.mark.parametrize(
    "fields",
    [
        {"user": "ann"},
        {"metadata": {"user_id": "ann"}},
        {"prompt_cache_key": "support-prompt-v2"},
        {"prompt_cache_key": "agents-sdk:group:9f"},
        {"metadata": 7, "conversation": [], "prompt_cache_key": {}, "request": "x"},
    ],
)
def test_an_id_that_many_can_share_gives_none(fields):
    assert session(**fields) == ""
