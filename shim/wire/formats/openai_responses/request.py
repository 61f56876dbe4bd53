"""Reads a request in OpenAI Responses."""

from collections.abc import Iterator

from shim.wire.format import Ask
from shim.wire.formats.openai_shared import names_an_agent, note_agent, read_tool_choice
from shim.wire.jsonish import Json, count, obj, objs, string
from shim.wire.terms import ROLES, Message, PastCall, Tool, content_text

# How the types start of tools that the client runs, and of those that only read.
_HARMLESS_TOOLS = (
    *("function", "custom", "namespace", "computer", "local_shell", "apply_patch"),
    *("web_search", "x_search", "file_search", "clock", "tool_search", "video_", "image_generation"),
)


def read_terms(ask: Ask, body: Json) -> None:
    ask.limit = count(body.get("max_output_tokens"))
    contract = obj(obj(body.get("text")).get("format"))
    ask.wants_json = contract.get("type") in ("json_object", "json_schema")
    ask.schema = obj(contract.get("schema")) or None
    prewarms = obj(body.get("prompt_cache_options")).get("prewarm") or body.get("generate") is False
    compacts = ask.history and obj(ask.history[-1]).get("type") == "compaction_trigger"
    ask.wants_answer = not (prewarms or compacts)
    ask.background = bool(body.get("background"))
    # A stored prompt can hold tools, such as an MCP server.
    ask.repeatable = not (ask.background or body.get("conversation") or obj(body.get("prompt")).get("id"))
    ask.remote_history = any(body.get(key) for key in ("previous_response_id", "conversation", "prompt"))
    if names_an_agent(body):
        note_agent(ask)
    groups = [body, *objs(body.get("input"))]  # an item can add tools, as Codex's `additional_tools` does
    declared = [tool for group in groups if "tools" in group for tool in objs(group["tools"])]
    in_namespaces = [tool for group in declared if "tools" in group for tool in objs(group["tools"])]
    for tool in declared + in_namespaces:
        if tool.get("type") in ("function", "custom"):
            if tool["type"] == "function":
                schema = obj(tool.get("parameters"))
            else:
                schema = None
            ask.tools[string(tool.get("name"))] = Tool(schema, tool.get("strict") is True)
        elif tool.get("type") not in ("namespace", None):
            ask.unlisted_tools = True
            ask.repeatable = ask.repeatable and _harmless(tool)
    read_tool_choice(ask, body.get("tool_choice"))


def messages(ask: Ask) -> Iterator[Message]:
    if text := string(ask.body.get("instructions")):
        yield Message("system", -1, ask.body, "instructions", text)
    if text := string(ask.body.get("input")):
        yield Message("user", 0, ask.body, "input", text)
    for index, item in enumerate(ask.history):
        type = string(obj(item).get("type"))
        id = string(obj(item).get("call_id"))
        if id and type.endswith("_output"):
            yield Message("tool", index, item, "output", content_text(item.get("output")), call_id=id)
        elif id:
            call = PastCall(id, string(item.get("name")) or type, item.get("arguments", item.get("input")))
            yield Message("assistant", index, item, "content", "", (call,))
        elif role := string(obj(item).get("role")):
            text = content_text(item.get("content"))
            yield Message(ROLES.get(role, "user"), index, item, "content", text)


def _harmless(tool: Json) -> bool:
    """Whether a repeat of the request can do nothing twice through this tool. Unknown ones might."""
    if tool.get("execution") == "client":
        return True
    if tool.get("type") == "shell":
        return obj(tool.get("environment")).get("type") in ("local", None)
    return string(tool.get("type")).startswith(_HARMLESS_TOOLS)
