"""Faults that answer in the provider's place, so the provider is never called."""

from dataclasses import replace
from math import ceil
from typing import Annotated, Literal

from pydantic import Field

from shim.faults.base import Call, Duration, Fault, Response, Status, content_type, usual_failure

_PAGE = b"""<!DOCTYPE html>
<html><head><title>Service unavailable</title></head>
<body><h1>We'll be right back</h1><p>The gateway could not reach the origin server.</p></body></html>
"""


class HttpError(Fault):
    """An error status, with a body in the provider's own shape and words."""

    kind = "error"
    damages = True
    on_embeddings = True

    fault: Literal["http_error"] = "http_error"
    status: Status = 503
    """The HTTP status."""
    retry_after: Duration | None = None
    """Send `Retry-After` in whole seconds, and `retry-after-ms` too if that had to be rounded up."""
    message: str | None = None
    """The error's message, in place of the provider's usual one."""
    code: str | None = None
    """The error's code, such as `insufficient_quota`."""

    async def apply(self, call: Call) -> Response:
        call.fire()
        response = Response.error(call.ask, usual_failure(call.ask, self.status, self.message, self.code))
        if self.retry_after is not None:
            response.headers["Retry-After"] = str(ceil(self.retry_after))
            if self.retry_after % 1:
                response.headers["retry-after-ms"] = str(round(self.retry_after * 1000))
        return response


class ErrorIn200(Fault):
    """Status 200, with an error as the whole body or as a stream's only event."""

    kind = "error"
    damages = True
    on_embeddings = True

    fault: Literal["error_in_200"] = "error_in_200"
    status: Status = 503
    """The HTTP status whose error the body carries."""
    message: str | None = None
    """The error's message, in place of the provider's usual one."""

    async def apply(self, call: Call) -> Response:
        call.fire()
        ask = call.ask
        failure = usual_failure(call.ask, self.status, self.message)
        if ask.stream:
            return Response.of(200, content_type(ask), ask.format.error_event(ask, failure, first=True))
        return replace(Response.error(ask, failure), status=200)


class HtmlPage(Fault):
    """A gateway's web page in place of the response. With an error status, the verdict is `error`."""

    kind = "malformed"
    damages = True
    on_embeddings = True

    fault: Literal["html_page"] = "html_page"
    status: Annotated[int, Field(ge=200, le=599)] = 200
    """The HTTP status."""

    async def apply(self, call: Call) -> Response:
        call.fire()
        return Response.of(self.status, "text/html; charset=utf-8", _PAGE)
