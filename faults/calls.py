"""Faults in tool calls."""

from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import Field

from shim.faults.base import Ask, Ending, Part, Reply, ReplyFault, Skip, as_text, obj, parse, rewrite, string


class CallFault(ReplyFault):
    def check(self, ask: Ask) -> None:
        if not ask.tools and not ask.remote_history:
            raise Skip("the request offers no tool")


def last_call(reply: Reply) -> Part:
    if not reply.calls:
        raise Skip("the reply has no tool call")
    return reply.calls[-1]


class LostCall(CallFault):
    """The finish reason announces a tool call, and none comes.

    Responses and Gemini have no such finish reason, so there the verdict is `empty` unless the call was
    forced, and `ok` if some text came before the call.
    """

    kind = "malformed"
    damages = True

    fault: Literal["lost_call"] = "lost_call"

    def edit(self, ask: Ask, reply: Reply) -> None:
        last_call(reply)
        reply.parts = [part for part in reply.parts if part.kind != "call"]


class ClaimedCall(CallFault):
    """The model says that it ran the tool, and calls none. The reply is sound, so the verdict is `ok`.

    `--expect-call` catches it.
    """

    damages = True

    fault: Literal["claimed_call"] = "claimed_call"
    text: Annotated[str, Field(min_length=1)] = "I ran {tool}, and everything passed."
    """What it says. `{tool}` stands for the tool that it would have called."""

    def check(self, ask: Ask) -> None:
        super().check(ask)
        if ask.tool_choice in ("required", "named"):
            raise Skip("the request forces a tool call")

    def edit(self, ask: Ask, reply: Reply) -> None:
        claim = self.text.replace("{tool}", last_call(reply).name)
        rewrite(ask, reply, [*reply.of("reasoning"), Part("text", [claim])], Ending.STOP)


class LeakedCall(CallFault):
    """The host fails to parse the call, so its markup arrives as text."""

    kind = "malformed"
    damages = True

    fault: Literal["leaked_call"] = "leaked_call"
    dialect: Literal["hermes", "dsml"] = "hermes"
    """JSON in `<tool_call>` tags, or DeepSeek's tags with the doubled bars that its models drift into."""

    def edit(self, ask: Ask, reply: Reply) -> None:
        last_call(reply)
        lines = filter(None, [reply.text, *map(self._markup, reply.calls)])
        rewrite(ask, reply, [*reply.of("reasoning"), Part("text", ["\n".join(lines)])], Ending.STOP)

    def _markup(self, call: Part) -> str:
        if self.dialect == "hermes":
            return f'<tool_call>\n{{"name": "{call.name}", "arguments": {call.text or "{}"}}}\n</tool_call>'
        tag = "｜｜DSML｜｜"
        lines = [f'<{tag} invoke name="{call.name}">']
        for name, value in obj(parse(call.text).value).items():
            lines.append(f'<{tag} parameter name="{name}">{as_text(value)}</{tag} parameter>')
        return "\n".join([*lines, f"</{tag} invoke>"])


class BrokenArguments(CallFault):
    """A call's arguments are complete, and are not JSON.

    It cannot apply where arguments travel as an object: Gemini, Ollama, and unstreamed Anthropic or Converse.
    """

    kind = "malformed"
    damages = True

    fault: Literal["broken_arguments"] = "broken_arguments"

    def check(self, ask: Ask) -> None:
        super().check(ask)
        if not ask.format.holds_cut_arguments(ask):
            raise Skip("this format carries arguments as an object")

    def edit(self, ask: Ask, reply: Reply) -> None:
        call = last_call(reply)
        if call.freeform:
            raise Skip("the call's input is not meant to be JSON")
        call.text = (call.text.rstrip().removesuffix("}") or "{") + ",}"


class InvalidArguments(CallFault):
    """A call's arguments are JSON that breaks the tool's schema. The guard warns of it."""

    damages = True

    fault: Literal["invalid_arguments"] = "invalid_arguments"
    how: Literal["missing", "wrong_type"] = "missing"
    """Leave out a required argument, or give an argument a value of another type."""

    def edit(self, ask: Ask, reply: Reply) -> None:
        call = last_call(reply)
        tool = ask.tools.get(call.name)
        arguments = obj(parse(call.text).value)
        if not tool:
            raise Skip("the called tool has no schema")
        properties = obj(obj(tool.schema).get("properties"))
        typed = [name for name in properties if string(obj(properties[name]).get("type"))]
        if self.how == "missing":
            sort = "required"
            candidates = tool.required
        else:
            sort = "typed"
            candidates = typed
        names = [name for name in candidates if name in arguments]
        if not names:
            raise Skip(f"the call has no {sort} argument")
        value: Any = arguments.pop(names[0])
        if self.how == "wrong_type":
            if type(value) is str:
                arguments[names[0]] = [value]
            else:
                arguments[names[0]] = as_text(value)
        call.text = as_text(arguments)


class UnknownTool(CallFault):
    """The model calls a tool that was never offered. The guard warns of it."""

    damages = True

    fault: Literal["unknown_tool"] = "unknown_tool"
    name: Annotated[str, Field(min_length=1)] = "run_task_v2"
    """The name that it calls."""

    def edit(self, ask: Ask, reply: Reply) -> None:
        if self.name in ask.tools:
            raise Skip(f"the request offers {self.name}")
        last_call(reply).name = self.name


class RepeatedCall(CallFault):
    """The same call comes several times in one reply, each with its own id. The guard warns of it."""

    fault: Literal["repeated_call"] = "repeated_call"
    times: Annotated[int, Field(ge=2, le=1000)] = 2
    """How often the call comes, in all."""

    def edit(self, ask: Ask, reply: Reply) -> None:
        call = last_call(reply)
        reply.parts += [replace(call, id=f"{call.id}{n}", native={}) for n in range(2, self.times + 1)]
