"""What a request asks for, in terms that all formats share."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from msgspec import Struct

from shim.wire.framing import Style
from shim.wire.jsonish import Json, as_text, loads, obj, objs, string

if TYPE_CHECKING:
    from shim.wire.format import Format

_LONG_HISTORY = 16  # messages


class Tool(NamedTuple):
    """A tool that the client runs. `schema` is None when its input is not ours to check."""

    schema: Json | None
    strict: bool = False

    @property
    def required(self) -> list[str]:
        names = obj(self.schema).get("required")
        return [name for name in names if type(name) is str] if type(names) is list else []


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


@dataclass(eq=False)
class Ask:
    format: "Format"
    _body: Json | None
    model: str = ""
    style: Style = "whole"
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
    skips_errors: bool = False  # its client reads past an error in a stream
    _source: bytes = b""

    @property
    def body(self) -> Json:
        if self._body is None:
            self._body = obj(loads(self._source))
        return self._body

    def shed(self, source: bytes) -> None:
        """Let go of a long history while the provider works. Whoever needs it again has `source` read anew.

        A sound reply is judged without it, and memory that is freed at once is still warm for the next call.
        """
        if len(self.messages) >= _LONG_HISTORY:
            _ = self.chars, self.instructions, self.last, self.prefill
            self._body, self._source = None, source
            del self.messages

    @property
    def stream(self) -> bool:
        return self.style != "whole"

    @property
    def history(self) -> list[Any]:
        """The body's own list of turns."""
        turns = self.format.prompt(self.body).get(self.format.history_key)
        return turns if type(turns) is list else []

    @cached_property
    def messages(self) -> list[Message]:
        return list(self.format.messages(self))

    @cached_property
    def instructions(self) -> str:
        return "\n".join([message.text for message in self.messages if message.role == "system"])

    @cached_property
    def last(self) -> Message | None:
        """The last user or tool message: what the reply has to answer."""
        for message in reversed(self.messages):
            if message.role in ("user", "tool"):
                return message
        return None

    @cached_property
    def prefill(self) -> str:
        """The start of the reply, if the client wrote that itself."""
        if self.messages and self.messages[-1].role == "assistant":
            return self.messages[-1].text
        return ""

    @cached_property
    def chars(self) -> int:
        """The size of the prompt's text and past calls."""
        size = 0
        for message in self.messages:
            size += len(message.text)
            for call in message.calls:
                size += len(call.input if type(call.input) is str else call.arguments)
        return size

    @property
    def secrets(self) -> list[str]:
        """Credentials that the body carries for MCP servers."""
        servers = [] if self.repeatable else objs(self.body.get("mcp_servers")) + objs(self.body.get("tools"))
        tokens = [server.get(key) for server in servers for key in ("authorization", "authorization_token")]
        headers = [value for server in servers for value in obj(server.get("headers")).values()]
        return [secret for secret in map(string, tokens + headers) if secret]

    @property
    def portable(self) -> bool:
        """Whether another provider could answer it."""
        return not self.remote_history and not self.format.signed(self)


def content_text(content: Any) -> str:
    """The text of a message's content, which is a string or a list of blocks."""
    if type(content) is str:
        return content
    if not content:
        return ""
    return "\n".join([text for block in objs(content) if (text := string(block.get("text")))])


def stop_sequences(value: Any) -> tuple[str, ...]:
    if not value:
        return ()
    listed = value if type(value) is list else [value]
    return tuple(filter(None, map(string, listed)))


TRUE = (True, "true")  # and 1, which equals True: hosts that validate with pydantic stream for all three

ROLES: dict[str, Literal["system", "user", "assistant", "tool"]] = {
    "system": "system",
    "developer": "system",
    "assistant": "assistant",
    "model": "assistant",
    "tool": "tool",
    "function": "tool",
}
