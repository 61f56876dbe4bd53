"""The client's side of a call, as the guard sees it: what came in, and where the answer goes."""

from typing import Protocol

from msgspec import Struct
from multidict import CIMultiDict

from shim.guard.headers import Headers
from shim.guard.target import Target
from shim.guard.upstream import Request

_LARGE = 1 << 20


class ClientRequest(Struct):
    request: Request  # addressed to `target`
    path: str  # what follows the route's name, to which a fallback's URL is joined
    target: Target
    conversation: str = ""
    min_chars: int | None = None


class Client(Protocol):
    """The guard writes here instead of returning a body, so that it can speak while it waits."""

    status: int  # 0 until it has headers
    last_write: float  # by time.monotonic
    streams: bool  # False if it gets its answer in one piece, and so gains nothing from an early release

    async def start(self, status: int, headers: CIMultiDict[str]) -> None: ...

    async def write(self, data: bytes) -> None: ...

    async def pad(self, blank: bytes) -> None:
        """Send whitespace ahead of a whole body, which is not sent again if the body starts with it."""

    async def finish(self, status: int, headers: CIMultiDict[str], data: bytes) -> None:
        """End the answer. The status and headers count only if it has not started."""

    def abort(self, reset: bool = False) -> None:
        """Break the connection, as the upstream broke ours."""


def is_quick(headers: Headers, body: bytes) -> bool:
    """Whether a body may be parsed on the event loop, and other calls still keep moving."""
    return len(body) <= _LARGE and not headers.get("content-encoding")
