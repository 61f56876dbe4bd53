"""What a request asks for, in terms that all formats share."""

from dataclasses import dataclass, field
from typing import Any, Literal

from msgspec import Struct

from shim.wire.framing import WHOLE, Framing
from shim.wire.jsonish import Json, as_text, obj, objs, string


class Tool(Struct, frozen=True):
    """A tool that the client runs. `schema` is None when its input is not ours to check."""

    schema: Json | None
    strict: bool = False

    @property
    def required(self) -> list[str]:
        names = obj(self.schema).get("required")
        if type(names) is list:
            return [name for name in names if type(name) is str]
        return []


# Structs, because a long history makes hundreds of these for each call.
class PastCall(Struct, frozen=True, gc=False):
    id: str
    name: str
    input: Any

    @property
    def arguments(self) -> str:
        return as_text(self.input)


class Message(Struct, gc=False):
    """One turn. Each tool result is a message of its own, whatever the format."""

    role: Literal["system", "user", "assistant", "tool"]
    index: int  # its place in Ask.history; -1 for instructions kept outside it
    holder: Json  # holder[key] is its content in the request body
    key: str
    text: str
    calls: tuple[PastCall, ...] = ()
    call_id: str = ""
    name: str = ""


class ToolResult(Struct, gc=False):
    call: PastCall | None  # None if the request does not hold it, as with a history kept at the provider
    message: Message

    @classmethod
    def all_in(cls, messages: list[Message]) -> list["ToolResult"]:
        results = []
        unanswered: list[PastCall] = []  # of the model's latest turn
        latest: dict[str, PastCall] = {}  # for a result that comes late, or twice. Ids may be reused
        is_after_result = False
        for message in messages:
            if message.calls:
                if is_after_result:
                    unanswered = []
                is_after_result = False
                for call in message.calls:
                    unanswered.append(call)
                    latest[call.id or call.name] = call
            elif message.role == "tool":
                is_after_result = True
                own = _take_call(message, unanswered)
                own = own or latest.get(message.call_id) or latest.get(message.name)
                results.append(cls(own, message))
        return results


def _take_call(result: Message, unanswered: list[PastCall]) -> PastCall | None:
    """By id, or else by name, or else in order: Gemini's results may have no id, and Ollama's no name."""
    for call in unanswered:
        if result.call_id and call.id:
            fits = call.id == result.call_id
        else:
            fits = result.name in ("", call.name)
        if fits:
            unanswered.remove(call)
            return call
    return None


class Summary(Struct, gc=False):
    """All that the judging of a sound reply needs to know of the history."""

    chars: int  # the size of the prompt's text and past calls
    instructions: str
    last: Message | None  # the last user or tool message: what the reply has to answer
    prefill: str  # the start of the reply, if the client wrote that itself

    @classmethod
    def of(cls, messages: list[Message]) -> "Summary":
        chars = 0
        instructions = []
        for message in messages:
            chars += len(message.text)
            if message.calls:
                for call in message.calls:
                    chars += len(call.input if type(call.input) is str else call.arguments)
            if message.role == "system":
                instructions.append(message.text)
        last = None
        for message in reversed(messages):
            if message.role in ("user", "tool"):
                last = message
                break
        prefill = ""
        if messages and messages[-1].role == "assistant":
            prefill = messages[-1].text
        return cls(chars, "\n".join(instructions), last, prefill)


@dataclass(eq=False, kw_only=True)
class Terms:
    """What a reply is held to. A reader needs no more of the request than this."""

    model: str = ""
    framing: Framing = WHOLE
    limit: int | None = None
    choices: int = 1
    wants_json: bool = False
    schema: Json | None = None
    wants_usage: bool = True
    wants_answer: bool = True  # false if it only warms a cache or compacts the history
    resumes: bool = False  # the reply is the rest of an earlier one
    stops: tuple[str, ...] = ()
    tools: dict[str, Tool] = field(default_factory=dict)
    tool_choice: Literal["auto", "none", "required", "named"] = "auto"
    allowed_tools: tuple[str, ...] = ()  # the named tool, or the subset that may be called
    unlisted_tools: bool = False  # the model may call names that `tools` does not hold
    repeatable: bool = True  # false if sending it again could run something twice
    remote_history: bool = False  # part of the conversation lives at the provider
    background: bool = False  # the work outlives the connection, and the response's id is the handle on it
    skips_errors: bool = False  # its client reads past an error in a stream
    turns: int = 0  # the length of the history, where a reader derives ids from it

    @property
    def stream(self) -> bool:
        return self.framing.streams

    @property
    def prefill(self) -> str:
        """The start of the reply, if the client wrote that itself."""
        return ""


def content_text(content: Any) -> str:
    """The text of a message's content, which is a string or a list of blocks."""
    if type(content) is str:
        return content
    texts = []
    for block in objs(content):
        text = block.get("text")
        if text and type(text) is str:
            texts.append(text)
    return "\n".join(texts)


def stop_sequences(value: Any) -> tuple[str, ...]:
    if not value:
        return ()
    if type(value) is list:
        listed = value
    else:
        listed = [value]
    return tuple(filter(None, map(string, listed)))


TRUE = (True, "true")  # and 1, which equals True: hosts that validate with pydantic stream for all three

ROLES: dict[str, Literal["system", "user", "assistant", "tool"]] = {
    "user": "user",
    "system": "system",
    "developer": "system",
    "assistant": "assistant",
    "model": "assistant",
    "tool": "tool",
    "function": "tool",
}
