"""Faults in what the model says, and in how it says that it ended."""

from dataclasses import replace
from typing import Annotated, Literal

from pydantic import Field, WithJsonSchema

from shim.faults.base import (
    CHARS_PER_TOKEN,
    Ask,
    Call,
    Ending,
    Part,
    Reply,
    ReplyFault,
    Response,
    Share,
    Skip,
    complete_members,
    cut,
    end,
    meaning,
    recount,
    rewrite,
)

Text = Annotated[str, Field(min_length=1)]
PORTABLE = (Ending.STOP, Ending.TOOL_CALLS, Ending.LENGTH, Ending.CONTENT_FILTER)
_UNDER_ONE = [{"type": "number", "minimum": 0, "exclusiveMaximum": 1}, {"type": "string", "pattern": "%$"}]


class Truncate(ReplyFault):
    """Cut the answer short, with a finish reason that admits it. Add `finish_reason` to mask the cut.

    Where a format sends a tool call's arguments as an object, the members before the cut remain.
    """

    kind = "truncated"
    damages = True

    fault: Literal["truncate"] = "truncate"
    keep: Annotated[Share, Field(lt=1), WithJsonSchema({"anyOf": _UNDER_ONE})] = 0.5
    """The share of the text or arguments that is kept."""
    part: Literal["any", "text", "arguments", "json"] = "any"
    """What to cut. `any` is the last call's arguments, or else the text; `json` is text that is JSON."""
    at_limit: bool = False
    """Report exactly as many output tokens as the request's limit."""

    def check(self, ask: Ask) -> None:
        if self.at_limit and not ask.limit:
            raise Skip("the request sets no token limit")

    def edit(self, ask: Ask, reply: Reply) -> None:
        calls = []
        if self.part in ("any", "arguments"):
            calls = reply.calls[-1:]
        parts = calls
        if not calls and self.part != "arguments":
            parts = reply.of("text")
        size = sum(len(part.text) for part in parts)
        is_json = ask.wants_json or reply.text.lstrip().startswith(("{", "[", "```json"))
        if not size or (self.part == "json" and not is_json):
            raise Skip(f"the reply has no {self.part.replace('any', 'answer').replace('json', 'JSON')}")
        left = int(size * self.keep)
        as_object = calls and not ask.format.holds_cut_arguments(ask)
        if as_object and complete_members(calls[0].text[:left]) == complete_members(calls[0].text):
            raise Skip("this format carries arguments as an object, and the cut would take no member")
        for part in parts:
            if left < len(part.text):
                cut(reply, part, left)
                break
            left -= len(part.text)
        end(ask, reply, Ending.LENGTH)
        recount(reply)
        if self.at_limit and reply.usage:
            reply.usage = replace(reply.usage, output=ask.limit, reasoning=0)


class FinishReason(ReplyFault):
    """Change the finish reason and nothing else. The verdict depends on what the new reason hides or claims.

    After `cut_stream`, it closes the stream as a gateway would. Only a filter or an error counts as damage.
    """

    fault: Literal["finish_reason"] = "finish_reason"
    to: Annotated[Text, Field(examples=[ending.value for ending in PORTABLE])] = "stop"
    """`stop`, `tool_calls`, `length` or `content_filter`, in each format's own words; or any raw value."""
    native: bool = False
    """Say it only in `native_finish_reason`, as a router does. Only Chat has that field."""

    async def apply(self, call: Call) -> Response:
        reply = await call.read()
        if not (reply.parts or reply.ending or reply.terminated):
            raise Skip("the response is unreadable")
        self.edit(call.ask, reply)
        call.fire(damaged=meaning(self.to.replace("-", "_")) in (Ending.ERROR, Ending.CONTENT_FILTER))
        return call.write(reply)

    def edit(self, ask: Ask, reply: Reply) -> None:
        if self.native:
            if ask.format.name != "openai-chat":
                raise Skip("this format has no native_finish_reason")
            reply.beside["native_finish_reason"] = self.to
            return
        claimed = reply.claimed
        ending = reply.ending
        if (name := self.to.lower().replace("-", "_")) in PORTABLE:
            end(ask, reply, Ending(name))
        else:
            reply.claimed = self.to
            reply.ending = meaning(self.to)
        if reply.claimed == claimed and (reply.ending is ending or ending is Ending.STOP):
            raise Skip(f"the reply already ends in {claimed}")


class Empty(ReplyFault):
    """The reply ends normally, with no text and no tool call."""

    kind = "empty"
    damages = True

    fault: Literal["empty"] = "empty"
    compaction: bool = False
    """The reply holds only a compaction item. Only Responses and Anthropic have such items."""

    def check(self, ask: Ask) -> None:
        if self.compaction and not ask.format.name.startswith(("openai-responses", "anthropic")):
            raise Skip("this format has no compaction item")

    def edit(self, ask: Ask, reply: Reply) -> None:
        if not any(part.text or part.kind != "text" for part in reply.parts):
            raise Skip("the reply is already empty")
        parts = []
        if self.compaction:
            item = {"type": "compaction", "content": "The work so far.", "encrypted_content": "c2hpbQ=="}
            parts.append(Part("bookkeeping", native=item))
        rewrite(ask, reply, parts, Ending.STOP)


class Tiny(ReplyFault):
    """A short, confident reply in place of the text or the tool call.

    The guard catches it only with `--min-chars`.
    """

    kind = "tiny"
    damages = True

    fault: Literal["tiny"] = "tiny"
    text: Text = "Done. All set."
    """What the model says."""

    def edit(self, ask: Ask, reply: Reply) -> None:
        if not reply.calls and len(reply.text) <= len(self.text):
            raise Skip("the reply is already that short")
        rewrite(ask, reply, [Part("text", [self.text])], Ending.STOP)


class ReasoningOnly(ReplyFault):
    """The model thinks, and ends normally without an answer."""

    kind = "empty"
    damages = True

    fault: Literal["reasoning_only"] = "reasoning_only"

    def edit(self, ask: Ask, reply: Reply) -> None:
        if not reply.chars:
            raise Skip("the reply has no answer")
        thought = "Let me work out what is being asked, and then put the answer together step by step."
        rewrite(ask, reply, reply.of("reasoning") or [Part("reasoning", [thought])], Ending.STOP)


class Repetition(ReplyFault):
    """Halfway through, the text or the arguments fall into a loop that runs on to the limit."""

    kind = "degenerate"
    damages = True

    fault: Literal["repetition"] = "repetition"
    text: Text = "and so on, and then again, "
    """What is repeated. Use `"\\n"` for runaway whitespace."""
    chars: Annotated[int, Field(ge=1, le=10_000_000)] = 20_000
    """The loop's length, unless the token limit ends it first. Under 800, the verdict is `truncated`."""
    keep: Share = 0.5
    """The share of the answer before the loop. With 0 and a one-character `text`, 32 `chars` are enough."""

    def edit(self, ask: Ask, reply: Reply) -> None:
        if ask.format.holds_cut_arguments(ask):
            calls = reply.calls
        else:
            calls = []
        part = (calls or reply.of("text") or [Part("text")])[-1]
        if part not in reply.parts:
            reply.parts = [*reply.of("reasoning"), part]
        room = min(self.chars, (ask.limit or self.chars) * CHARS_PER_TOKEN)
        cut(reply, part, min(int(len(part.text) * self.keep), room // 10))
        part.text += self.text * (room // len(self.text) + 1)
        cut(reply, part, room)
        end(ask, reply, Ending.LENGTH)
        recount(reply)
        if reply.usage and ask.limit and (reply.usage.output or 0) > ask.limit:
            reply.usage = replace(reply.usage, output=ask.limit, reasoning=0)


class Refusal(ReplyFault):
    """The model declines, in the way that its format marks a refusal."""

    kind = "refused"
    damages = True

    fault: Literal["refusal"] = "refusal"
    text: Text = "I'm sorry, but I can't help with that."
    """What the model says."""

    def edit(self, ask: Ask, reply: Reply) -> None:
        rewrite(ask, reply, *ask.format.refusal(self.text))
