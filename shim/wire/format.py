"""What each wire format provides, and a request as its format has read it."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from http import HTTPStatus
from typing import Any, ClassVar, Literal

from shim.wire.framing import SSE, WHOLE, Event, Framing, Role
from shim.wire.jsonish import Json, dumps, loads, obj, objs, string
from shim.wire.model import CHARS_PER_TOKEN, Ending, Failure, Part, Reply
from shim.wire.reader import Reader
from shim.wire.terms import TRUE, Message, Summary, Terms, ToolResult
from shim.wire.traffic import CHAT, Traffic
from shim.wire.writing import choice_frames

IndexQuirk = Literal["shifted", "shared", "missing"]

_LONG_HISTORY = 16  # messages
_PHRASES = {status.value: status.phrase for status in HTTPStatus}


@dataclass(eq=False)
class Ask(Terms):
    format: "Format"
    source: Json | bytes  # the body, parsed or not

    def without_history(self, raw: bytes) -> "Ask":
        """An equal Ask that holds only the summary of a long history, and parses `raw` if more is wanted.

        Keep it in place of this one while the provider works: memory that is freed at once is still warm
        for the next call. The benchmark's large request shows the gain.
        """
        if len(self.messages) < _LONG_HISTORY:
            return self
        lean = Ask(self.format, raw)
        vars(lean).update(vars(self), source=raw, summary=self.summary)
        del lean.messages
        vars(lean).pop("tool_results", None)
        return lean

    @property
    def body(self) -> Json:
        if isinstance(self.source, bytes):
            self.source = obj(loads(self.source))
        return self.source

    @property
    def history(self) -> list[Any]:
        """The body's own list of turns."""
        turns = self.format.prompt(self.body).get(self.format.history_key)
        if type(turns) is list:
            return turns
        return []

    @cached_property
    def messages(self) -> list[Message]:
        return list(self.format.messages(self))

    @cached_property
    def summary(self) -> Summary:
        return Summary.of(self.messages)

    @cached_property
    def tool_results(self) -> list[ToolResult]:
        return ToolResult.all_in(self.messages)

    @property
    def traffic(self) -> Traffic:
        return self.format.traffic

    @property
    def chars(self) -> int:
        return self.summary.chars

    @property
    def instructions(self) -> str:
        return self.summary.instructions

    @property
    def last(self) -> Message | None:
        return self.summary.last

    @property
    def prefill(self) -> str:
        return self.summary.prefill

    @property
    def secrets(self) -> list[str]:
        """Credentials that the body carries for MCP servers, whose requests are never repeatable."""
        if self.repeatable:
            return []
        return self.format.secrets(self.body)

    @property
    def portable(self) -> bool:
        """Whether another provider could answer it."""
        return not self.remote_history and not self.format.signed(self)


class Format(ABC):
    """A format in another envelope is a subclass that overrides `matches`, `prompt` and `enveloped`."""

    name: ClassVar[str]
    reader: ClassVar[type[Reader]]
    streaming: ClassVar[Framing] = SSE
    traffic: ClassVar[Traffic] = CHAT  # the other kinds are in formats/side

    # Requests.
    method: ClassVar[str] = "POST"
    suffix: ClassVar[str]
    distinctive_path: ClassVar[bool] = False  # no other sort of service has such a path
    key_header: ClassVar[tuple[str, str]] = ("Authorization", "Bearer {}")
    history_key: ClassVar[str] = "messages"
    content_keys: ClassVar[tuple[str, ...]] = ()  # of the conversation and its schemas, which hold no key
    stream_keys: ClassVar[tuple[str, ...]] = ("stream", "stream_options")
    server_keys: ClassVar[tuple[str, ...]] = ("tools",)  # of the lists that can name an MCP server

    # Responses.
    choices_key: ClassVar[str] = ""  # of the list in a response, where it can hold several
    id_key: ClassVar[str] = "id"
    model_key: ClassVar[str] = "model"
    index_key: ClassVar[str] = ""  # of a streamed call's place, where it has one
    id_prefix: ClassVar[str] = ""
    call_prefix: ClassVar[str] = ""
    usual_errors: ClassVar[dict[int, tuple[str, str]]] = {}  # a message and a code, by status
    final_status: ClassVar[int] = 0  # a status that is never retried, where clients ignore x-should-retry
    freeform_calls: ClassVar[bool] = False  # a call's input can be plain text
    names_stop_sequences: ClassVar[bool] = False  # its ending tells a stop sequence from a natural end
    own_domains: ClassVar[tuple[str, ...]] = ()  # of the providers that check a history as `unpaired` does

    # OpenTelemetry's words for it.
    provider: ClassVar[str] = "openai"
    operation: ClassVar[str] = "chat"

    @property
    def spelling(self) -> dict[Ending, str]:
        return self.reader.spelling

    @property
    def own_endings(self) -> frozenset[str]:
        return self.reader.own_endings

    def matches(self, path: str) -> bool:
        return path.endswith(self.suffix)

    def recognises(self, body: Json) -> bool:
        """Whether a request with a matching path is an LLM call. Other APIs have such paths too."""
        return True

    def is_providers(self, path: str, headers: Mapping[str, str]) -> bool:
        """Whether a request that no format reads is for this one's provider, and so expects its errors."""
        return False

    def prompt(self, body: Json) -> Json:
        """The part of a request that is meant for the model, where an envelope holds it."""
        return body

    def endpoint(self, path: str) -> str:
        """The part of a path that follows any host's base URL."""
        return self.suffix

    @abstractmethod
    def ask(self, path: str, query: str, body: Json) -> Ask: ...

    @abstractmethod
    def messages(self, ask: Ask) -> Iterable[Message]: ...

    @abstractmethod
    def signed(self, ask: Ask) -> bool:
        """Whether the history holds reasoning that only its own provider can verify."""

    @abstractmethod
    def whole(self, ask: Ask, reply: Reply) -> Json: ...

    @abstractmethod
    def events(self, ask: Ask, reply: Reply) -> Iterator[Any]: ...

    @abstractmethod
    def error_body(self, failure: Failure) -> Json: ...

    def framing(self, body: Json) -> Framing:
        """The framing that a request asks for, where its body says so."""
        if body.get("stream") in TRUE:
            return self.streaming
        return WHOLE

    def unstreamed(self, body: Json) -> Json:
        """A request's body, less what only says how the reply is to be framed."""
        return {key: value for key, value in body.items() if key not in self.stream_keys}

    def secrets(self, body: Json) -> list[str]:
        servers = [server for key in self.server_keys for server in objs(body.get(key))]
        tokens = [server.get(key) for server in servers for key in ("authorization", "authorization_token")]
        headers = [value for server in servers for value in obj(server.get("headers")).values()]
        return [secret for secret in map(string, tokens + headers) if secret]

    def compactions(self, turn: Json) -> list[Json]:
        """The blocks of a turn in which the provider summarised the history before it."""
        return []

    def refers_to_stored_items(self, ask: Ask) -> bool:
        return False

    def write(self, ask: Ask, reply: Reply) -> bytes:
        """A reply as the body that `ask` expects, whole or streamed."""
        if reply.others:
            frames = choice_frames(reply, partial(self._frames, ask), self.choices_key, ask.stream)
        else:
            frames = self._frames(ask, reply)
        return ask.framing.body([(self.enveloped(frame), self.event_name(frame)) for frame in frames])

    def event_name(self, frame: Any) -> str:
        return string(obj(frame).get("type"))

    def enveloped(self, frame: Any) -> Any:
        return frame

    def _frames(self, ask: Ask, reply: Reply) -> list[Any]:
        if ask.stream:
            return [*self.events(ask, reply)]
        return [self.whole(ask, reply)]

    def error_headers(self, status: int) -> dict[str, str]:
        """Those that go with `error_body`."""
        return {}

    def error_event(self, ask: Ask, failure: Failure, first: bool = False, sequence: int = 0) -> bytes:
        """The bytes that end a stream and make its SDK raise.

        `first`: no event went before. `sequence`: its number, in a format that numbers its events.
        """
        body = self.error_body(failure)
        if ask.stream:
            framing = ask.framing
        else:
            framing = self.streaming
        return framing.error(body, self.event_name(body), first)

    def tells_more(self, error: Event) -> bool:
        """Whether a provider's error, which SDKs read past, is worth sending before ours."""
        return bool(obj(error.data).get("type", "error") != "error")

    def usual_failure(self, status: int, message: str | None, code: str | None) -> Failure:
        """The provider's own words for a status. `error_body` adds the type that goes with it."""
        usual_message, usual_code = self.usual_errors.get(status, (_PHRASES.get(status, "Overloaded"), ""))
        return Failure(status, message or usual_message, code or usual_code)

    def with_wait(self, failure: Failure, seconds: float) -> Failure:
        """The error that asks for a wait, where the provider says that in the body."""
        return failure

    def prompt_tokens(self, ask: Ask) -> int:
        """An estimate of what has to fit the model's context window."""
        chars = ask.chars + sum(len(dumps(tool.schema)) for tool in ask.tools.values())
        return chars // CHARS_PER_TOKEN + 3 * len(ask.messages) + 3

    def too_long(self, ask: Ask, tokens: int, window: int) -> Failure | None:
        """The provider's refusal of a request that does not fit. None if it cuts the request instead."""
        return Failure(400, f"The input of {tokens} tokens exceeds the context window of {window}.")

    def refusal_in_stream(self, ask: Ask, failure: Failure) -> bytes | None:
        """The stream that says `too_long`, where the provider has sent status 200 by then."""
        return None

    def retired(self, ask: Ask, path: str) -> Failure:
        """The provider's refusal of a model that it no longer serves."""
        return Failure(404, f"The model {ask.model} was not found.")

    def unpaired(self, ask: Ask) -> Failure | None:
        """The provider's refusal of a tool call with no result, or of a result with no call.

        The history must be whole: no part of it is at the provider.
        """
        return None

    def acknowledgement(self, ask: Ask) -> bytes | None:
        """The whole response to a request that the model never sees, such as one that only loads it."""
        return None

    def refusal(self, text: str) -> tuple[list[Part], Ending]:
        return [Part("text", [text])], Ending.CONTENT_FILTER

    def identify(self, reply: Reply, unique: str) -> None:
        """Give a made-up reply, its items and its calls ids of their own. Frameworks merge on them."""
        reply.envelope[self.id_key] = self.id_prefix + unique
        for number, part in enumerate(reply.parts):
            if part.kind == "call":
                part.id = f"{self.call_prefix}{unique}{number}"
            else:
                part.id = ""

    def add_logprobs(self, ask: Ask, reply: Reply) -> None:
        """Give a made-up reply's text its log probabilities, if the format has them and `ask` wants them."""
        return

    def misindex(self, event: Event, how: IndexQuirk) -> bool:
        """Make the index of a streamed call wrong, in `event.data`. False if that changes nothing."""
        index = event.data.get(self.index_key)
        if how != "shifted" or event.role is not Role.CALL or type(index) is not int:
            return False
        event.data[self.index_key] = index + 1
        return True

    def raises(self, event: Event) -> bool:
        """Whether SDKs raise on this error event as the provider wrote it."""
        return bool(obj(obj(event.data).get("error"))) and not event.problem

    def holds_cut_arguments(self, ask: Ask) -> bool:
        """Whether arguments travel as text, and so can stop midway."""
        return True

    def with_model(self, path: str, body: Json, model: str) -> tuple[str, Json]:
        return path, {**body, "model": model}

    def with_limit(self, body: Json, limit: int) -> Json:
        """A copy of a request's body that allows this many output tokens."""
        return {**body, "max_tokens": limit}

    def rewrite_message(self, message: Message, text: str) -> None:
        """Replace a message's text in the request body."""
        message.holder[message.key] = message.text = text


def content_type(ask: Ask) -> str:
    return ask.framing.content_type


def usual_failure(ask: Ask, status: int, message: str | None = None, code: str | None = None) -> Failure:
    return ask.format.usual_failure(status, message, code)
