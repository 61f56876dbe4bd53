"""Reads a request in Anthropic Messages."""

from collections.abc import Iterator

from shim.wire.format import Ask
from shim.wire.jsonish import Json, count, obj, objs, string
from shim.wire.terms import ROLES, Message, PastCall, Tool, content_text, stop_sequences

_CLIENT_TOOLS = ("custom", "bash_", "text_editor_", "computer_", "browser_", "memory_", "wait")
_READ_ONLY_TOOLS = ("web_search", "web_fetch", "tool_search_tool", "advisor")


def read_terms(ask: Ask, body: Json) -> None:
    ask.limit = count(body.get("max_tokens"))
    ask.stops = stop_sequences(body.get("stop_sequences"))
    ask.resumes = bool(obj(body.get("resumption")).get("token"))
    contract = obj(obj(body.get("output_config")).get("format") or body.get("output_format"))
    ask.wants_json = bool(contract)
    ask.schema = obj(contract.get("schema")) or None
    # A thread's last message can be continued only once.
    ask.repeatable = not body.get("mcp_servers") and obj(body.get("thread")).get("type") != "continue"
    ask.remote_history = bool(body.get("container") or body.get("thread"))
    ask.unlisted_tools = bool(body.get("mcp_servers"))
    for tool in objs(body.get("tools")) + _added_tools(ask):
        _read_tool(ask, tool)
    choice = obj(body.get("tool_choice"))
    if choice.get("type") == "tool":
        ask.tool_choice = "named"
        ask.allowed_tools = (string(choice.get("name")),)
    elif choice.get("type") == "any":
        ask.tool_choice = "required"
    elif choice.get("type") == "none":
        ask.tool_choice = "none"


def messages(ask: Ask) -> Iterator[Message]:
    if text := content_text(ask.body.get("system")):
        yield Message("system", -1, ask.body, "system", text)
    for index, turn in enumerate(ask.history):
        if type(turn) is not dict:
            continue
        calls = []
        results = 0
        for block in objs(turn.get("content")):
            if block.get("type") == "tool_use":
                calls.append(PastCall(string(block.get("id")), string(block.get("name")), block.get("input")))
            elif block.get("type") == "tool_result":
                results += 1
                text = content_text(block.get("content"))
                id = string(block.get("tool_use_id"))
                yield Message("tool", index, block, "content", text, call_id=id)
        text = content_text(turn.get("content"))
        if text or not results:
            yield Message(
                ROLES.get(string(turn.get("role")), "user"), index, turn, "content", text, (*calls,)
            )


def is_harmless(tool: Json) -> bool:
    """Whether a repeat of the request can do nothing twice through this tool. Unknown ones might."""
    return (string(tool.get("type")) or "custom").startswith(_CLIENT_TOOLS + _READ_ONLY_TOOLS)


def _added_tools(ask: Ask) -> list[Json]:
    """Those that the history defines. A compaction carries over the changes of the turns that it replaced."""
    changes = []
    for turn in ask.history:
        if type(turn) is not dict or type(content := turn.get("content")) is not list:
            continue
        for block in content:
            if type(block) is not dict:
                continue
            if "tool" in block:
                changes.append(block)
            elif "tool_changes" in block:
                changes += objs(block["tool_changes"])
    tools = []
    for change in changes:
        definition = obj(obj(change.get("tool")).get("definition"))
        if definition and change.get("type") == "tool_addition":
            tools.append(definition)
    return tools


def _read_tool(ask: Ask, tool: Json) -> None:
    type = string(tool.get("type")) or "custom"
    if not type.startswith(_CLIENT_TOOLS):
        ask.unlisted_tools = True
        ask.repeatable = ask.repeatable and is_harmless(tool)
    elif "name" in tool:
        if "input_schema" in tool:
            schema = obj(tool["input_schema"])
        else:
            schema = None
        ask.tools[string(tool["name"])] = Tool(schema, tool.get("strict") is True)
    else:
        ask.unlisted_tools = True  # a toolset, whose members the provider names
