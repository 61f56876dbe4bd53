"""What a reply shows of the tools that the provider ran itself."""

from collections.abc import Iterator
from typing import NamedTuple

from shim.wire.jsonish import Json, obj, objs, string
from shim.wire.model import Part, Reply


class HostedStep(NamedTuple):
    """A call, a result, or both. A result alone has no name: that is its call's, which has the same id."""

    name: str
    id: str
    has_result: bool


def hosted_steps(reply: Reply) -> Iterator[HostedStep]:
    for part in reply.parts:
        if part.kind in ("hosted", "opaque") and (step := _step(part)):
            yield step
    for tool in objs(reply.extras.get("executed_tools")):  # Groq
        yield HostedStep(string(tool.get("name") or tool.get("type")), "", tool.get("output") is not None)
    if obj(reply.extras.get("groundingMetadata")).get("webSearchQueries"):  # Gemini
        yield HostedStep("google_search", "", True)
    if obj(reply.extras.get("urlContextMetadata")).get("urlMetadata"):
        yield HostedStep("url_context", "", True)


def _step(part: Part) -> HostedStep | None:
    block = part.native
    if part.kind == "hosted" and part.name:  # Anthropic and Converse
        return HostedStep(part.name, part.id, False)
    if id := string(block.get("tool_use_id") or obj(block.get("toolResult")).get("toolUseId")):
        return HostedStep("", id, True)
    if (type := string(block.get("type"))).endswith("_call"):  # Responses
        name = string(block.get("name")) or type.removesuffix("_call")
        has_ended = block.get("status", "completed") == "completed" and part.closed
        return HostedStep(name, "", has_ended and not block.get("error"))
    return _gemini_step(block)


def _gemini_step(block: Json) -> HostedStep | None:
    if "executableCode" in block or "codeExecutionResult" in block:
        return HostedStep("code_execution", "", "codeExecutionResult" in block)
    if tool := obj(block.get("toolCall") or block.get("toolResponse")):
        return HostedStep(string(tool.get("toolType")).lower(), "", "toolResponse" in block)
    return None
