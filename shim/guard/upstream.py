"""The seam between the parts: an upstream takes a request and gives a response.

A provider, a replay and the simulator are upstreams, and faults wrap one.
"""

from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from typing import Self

from msgspec import Struct, field
from msgspec.structs import replace
from multidict import CIMultiDict
from yarl import URL

from shim.guard.sigv4 import Scope, signature
from shim.wire import Ask, Failure, Json, read_ask
from shim.wire.jsonish import dumps


class Broken(Exception):
    """The connection ended early, before the headers or in the body. `reset`: with a TCP reset."""

    def __init__(self, message: str = "the connection closed", reset: bool = False) -> None:
        super().__init__(message)
        self.reset = reset


class Unreachable(Broken):
    """The request was never sent, so sending it again is always safe."""


class OwnTrouble(Broken):
    """The proxy itself could not go on, which says nothing of the provider or the client."""

    def __init__(self, signal: str, message: str) -> None:
        super().__init__(message)
        self.signal = signal
        self.failure = Failure(503, f"shim: {message}", f"shim_{signal}")


class Overloaded(OwnTrouble, Unreachable):
    """This machine lacked what it takes to connect."""


class Injected(Struct):
    """What chaos did to one upstream call. The engine only copies it into the journal."""

    fired: list[str] = []
    skipped: list[str] = []
    damaged: bool = False


class Request(Struct):
    """A POST in one of the wire formats. `body` is what goes on the wire; `ask` is its reading."""

    url: URL
    headers: CIMultiDict[str]
    body: bytes
    ask: Ask
    route: str = "default"
    injected: Injected = field(default_factory=Injected)
    resign: Scope | None = None  # set where the proxy signs it for AWS in the client's place
    sealed: bool = False  # a provider will check the client's signature of this very body
    raised_from: Ask | None = None  # what the client asked, where the guard has raised its limit
    refusal: Failure | None = None  # given in the provider's place, because it was meant for another
    site: str = ""  # its x-shim-site: where in the program it was made

    def with_body(self, body: Json, url: URL | None = None) -> "Request":
        url = url or self.url
        headers = self.headers.copy()
        headers.popall("Content-Encoding", None)
        ask = read_ask(url.raw_path_qs, body) or self.ask
        return replace(
            self, url=url, headers=headers, body=dumps(body), ask=ask, sealed=False, raised_from=None
        )

    def with_limit(self, limit: int) -> "Request":
        raised = self.with_body(self.ask.format.with_limit(self.ask.body, limit))
        raised.raised_from = self.ask
        return raised

    @property
    def signed_by_client(self) -> bool:
        """Whether it goes out under the client's AWS signature, which covers the body and soon expires."""
        return not self.resign and signature(self.headers) is not None


class Arrived:
    """A body that came whole with its headers, so that nobody will have to wait for it."""

    def __init__(self, data: bytes) -> None:
        self._unread = data

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        data = self._unread
        if not data:
            raise StopAsyncIteration
        self._unread = b""
        return data


@dataclass(slots=True)
class Response:
    """`body` is decompressed, and may raise Broken. Whoever holds a response calls `close`."""

    status: int
    headers: CIMultiDict[str]
    body: AsyncIterable[bytes]
    close: Callable[[], object] = lambda: None

    @classmethod
    def of(cls, status: int, content_type: str, *chunks: bytes) -> "Response":
        async def body() -> AsyncIterator[bytes]:
            for chunk in chunks:
                yield chunk

        return cls(status, CIMultiDict({"Content-Type": content_type}), body())

    @classmethod
    def error(cls, ask: Ask, failure: Failure) -> "Response":
        response = cls.of(failure.status, "application/json", dumps(ask.format.error_body(failure)))
        response.headers.update(ask.format.error_headers(failure.status))
        return response

    @classmethod
    def refusal(cls, ask: Ask, failure: Failure) -> "Response":
        """An error of our own, which no retry can help."""
        response = cls.error(ask, failure)
        response.headers["x-should-retry"] = "false"
        return response


Upstream = Callable[[Request], Awaitable[Response]]
