"""A request whose tools the provider runs is sent once, wherever it names them."""

import pytest

from tests.fake import fails

CODE = {"type": "code_execution_20260521", "name": "code_execution"}
SEARCH = {"type": "web_search_20250305", "name": "web_search"}
AGENT = {"type": "agent_reference", "name": "desk"}


def addition(tool):
    return {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": tool}}


def history(role, block):
    return {"messages": [{"role": role, "content": [block]}, {"role": "user", "content": "File it."}]}


@pytest.mark.parametrize(
    ("format", "fields", "repeated"),
    [
        ("anthropic", history("system", addition(CODE)), False),
        ("anthropic-bedrock", history("system", addition(CODE)), False),
        ("anthropic", history("assistant", {"type": "compaction", "tool_changes": [addition(CODE)]}), False),
        ("anthropic", history("system", addition(SEARCH)), True),
        ("anthropic", history("system", addition({"name": "chart", "input_schema": {}})), True),
        ("openai-responses", {"agent_reference": AGENT}, False),
        ("openai-responses", {"agent": AGENT}, False),
        ("openai-responses", {"prefix": "/applications/desk/protocols/openai"}, False),
        ("openai-chat", {"agent_reference": AGENT}, False),
        ("openai-chat", {"agent": "a label"}, True),
        ("bedrock-converse", {"additionalModelRequestFields": {"tools": [CODE]}}, False),
        ("bedrock-converse", {"additionalModelRequestFields": {"tools": [SEARCH]}}, True),
    ],
)
async def test_after_a_server_error(proxy, fake, post, format, fields, repeated):
    provider = await fake(fails(500))
    await post(await proxy(provider), format, **fields)
    assert (len(provider.seen) > 1) == repeated


async def test_a_stored_prompt_can_hold_tools(proxy, fake, http):
    provider = await fake(fails(500))
    await http.post((await proxy(provider)).url + "/v1/responses", json={"prompt": {"id": "pmpt_1"}})
    assert len(provider.seen) == 1
