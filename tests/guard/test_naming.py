"""Budgets and pauses on conversations that send no header."""

import re

import pytest
from yarl import URL

from shim.state.memory import State
from shim.wire import read_ask, read_reply
from tests import builders
from tests.fake import fails, says

FORMATS = [*builders.FORMATS, "ollama", "bedrock-converse"]


class Agent:
    """Every one has the same task. It sends each reply back, and asks again if it got none."""

    def __init__(self, http, shim, format="openai-chat", stream=False, headers=None):
        self.http = http
        self.shim = shim
        self.format = format
        self.headers = headers
        self.path, self.body = builders.request(format, stream)

    async def step(self):
        url = URL(self.shim.url + self.path, encoded=True)
        async with self.http.post(url, json=self.body, headers=self.headers) as response:
            data = await response.read()
        if response.status == 200:
            ask = read_ask(self.path, self.body)
            ask.history.extend(
                [self._turn("assistant", read_reply(ask, data).text), self._turn("user", "Go on.")]
            )
        return response.status

    def _turn(self, role, text):
        if self.format == "gemini":
            return {"role": role.replace("assistant", "model"), "parts": [{"text": text}]}
        if self.format == "bedrock-converse":
            return {"role": role, "content": [{"text": text}]}
        return {"role": role, "content": text}


@pytest.fixture
async def upstream(fake):
    return await fake(*[says(text=f"{builders.PROSE} That was bed {n}.") for n in range(12)])


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("format", FORMATS)
async def test_a_budget_stops_only_the_runaway(upstream, proxy, http, format, stream):
    shim = await proxy(upstream, max_conversation_calls=3)
    runaway, other = (Agent(http, shim, format, stream) for _ in range(2))
    order = [runaway, other, runaway, runaway, runaway, other, runaway]
    assert [await agent.step() for agent in order] == [200, 200, 200, 200, 429, 200, 429]
    names = {runaway: f"c-{shim.records[0].id[:10]}", other: f"c-{shim.records[1].id[:10]}"}
    assert [record.conversation for record in shim.records] == [names[agent] for agent in order]


async def test_the_first_call_counts_towards_the_tokens(upstream, proxy, http):
    agent = Agent(http, await proxy(upstream, max_conversation_tokens=100))  # each call uses 60
    assert [await agent.step() for _ in range(3)] == [200, 200, 429]


async def test_retries_of_a_first_call_count(fake, proxy, http):
    failing = await fake(fails(503))
    agent = Agent(http, await proxy(failing, max_conversation_calls=2, attempts=3))
    assert [await agent.step() for _ in range(3)][1:] == [429, 429]
    assert len(failing.seen) == 2


async def test_single_calls_share_no_budget_and_leave_no_counter(upstream, proxy, post):
    state = State()
    shim = await proxy(upstream, max_conversation_calls=1, max_conversation_tokens=1, parts={"state": state})
    assert [(await post(shim)).status for _ in range(3)] == [200] * 3
    assert [await state.get(f"calls:{record.conversation}") for record in shim.records] == [0] * 3


async def test_the_header_wins_over_a_session_and_a_session_over_the_history(upstream, proxy, http):
    shim = await proxy(upstream)
    agent = Agent(http, shim)
    for agent.headers in ({}, {"thread-id": "t"}, {"thread-id": "t", "x-shim-conversation": "night"}):
        await agent.step()
    assert [(record.conversation[:2], record.given_name) for record in shim.records] == [
        ("c-", ""),
        ("s-", ""),
        ("ni", "night"),
    ]


async def test_a_recognised_name_can_be_paused_and_an_unknown_one_says_so(upstream, proxy, http, cli):
    shim = await proxy(upstream)
    runaway, other = Agent(http, shim), Agent(http, shim)
    assert [await runaway.step(), await other.step()] == [200, 200]
    name = shim.records[0].conversation
    assert re.fullmatch("c-[0-9a-f]{10}", name)
    listen = "--listen", f"127.0.0.1:{shim.port}"
    assert await cli("pause", name, *listen) == (0, "", f"paused: {name}\n")
    assert [await agent.step() for agent in (runaway, other, runaway)] == [429, 200, 429]
    status, _, err = await cli("pause", "later", *listen)
    assert status == 0 and "has never seen a conversation named later" in err
    assert await Agent(http, shim, headers={"x-shim-conversation": "later"}).step() == 429


async def test_a_bug_in_recognition_breaks_no_call(upstream, proxy, post, monkeypatch):
    shim = await proxy(upstream)
    for function in ("said_in", "shape_of"):
        monkeypatch.setattr(f"shim.conversation.keys.{function}", lambda *_: 1 / 0)
        assert (await post(shim)).status == 200
